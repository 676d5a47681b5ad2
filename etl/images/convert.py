"""The bytes of one image file to an upright JPEG.

Pillow reads every header and decodes the rarer formats. Ordinary JPEGs go through TurboJPEG instead, which
decodes at a fraction of full size and reports the damage that Pillow paints over in grey. Plain PNG and
WebP go through imagecodecs, which is faster.
"""

from __future__ import annotations

import hashlib
import io
import re
import struct
import threading
from functools import cache
from typing import NamedTuple

import cykooz_resizer as resizer
import imagecodecs
import numpy as np
import numpy.typing as npt
import simplejpeg
from PIL import Image, UnidentifiedImageError

from etl.base.errors import EtlError
from etl.images import colour, perceptual
from etl.images.options import PILLOW_MAX_PIXELS, Conversion
from etl.images.reasons import RowError

Pixels = npt.NDArray[np.uint8]  # height x width x (1 or 3)

# Named one by one, since some of Pillow's other readers start outside programs or decode while they open.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF", "PPM", "JPEG2000")
_LOSSY = ("JPEG", "MPO", "WEBP", "AVIF")
_OTHER_FORMATS = {
    "HEIF": re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)(?!.{0,32}avi[fs])", re.DOTALL),
    "JPEG XL": re.compile(rb"\xff\x0a|\0\0\0\x0cJXL "),
    "SVG": re.compile(rb"(?!.*<html).*<svg", re.DOTALL | re.IGNORECASE),
    "ICO": re.compile(rb"\0\0\x01\0"),
    "PSD": re.compile(rb"8BPS"),
    "PDF": re.compile(rb"%PDF"),
}
_LOST_PIXELS = re.compile(r"premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_SIDE_FOR_THUMBNAIL = 128  # A reduced decode rounds its size up, which stretches a smaller one too much.
_JPEG_MAX_SIDE = 65_500
_ORIENTATION = 0x0112
# For each EXIF orientation: whether to swap the axes, then the step along rows and along columns.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class Jpeg(NamedTuple):
    """A stored image."""

    data: bytes
    width: int
    height: int
    sha256: str
    thumbnail: Pixels | None = None
    """The same picture squeezed into a small square, if that was asked for."""


class _Decoded(NamedTuple):
    pixels: Pixels
    size: tuple[int, int]
    """What it is to be stored at, before its turn."""
    turn: tuple[bool, int, int] | None = None
    profile: object = None
    is_drawing: bool = False
    is_unchanged: bool = False
    """True for a JPEG that is stored as it is. Its pixels are then only a reduced view."""


def convert(data: bytes, options: Conversion, with_thumbnail: bool = False) -> Jpeg:
    """Return `data` itself if it is a sound JPEG that needs no change, or else a new JPEG.

    A fault of the file raises `RowError`. Any other error is a library's, and must fail the unit.
    """
    try:
        decoded = _decode(data, options, with_thumbnail)
    except (RowError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise RowError("too_many_pixels", f"the header claims more than {PILLOW_MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Decoders raise nearly every kind of exception on damaged input.
        if "out of memory" in str(error).lower():
            raise MemoryError(str(error)) from error
        _try_decoder_of(data)
        is_unknown = isinstance(error, UnidentifiedImageError)
        raise _unidentified(data, "" if is_unknown else str(error) or type(error).__name__) from error
    pixels, (width, height) = decoded.pixels, decoded.size
    if not decoded.is_unchanged:
        pixels = _as_stored(decoded, options.crop)
        height, width, bands = pixels.shape
        space, sampling = ("GRAY", "Gray") if bands == 1 else ("RGB", "444" if decoded.is_drawing else "420")
        data = simplejpeg.encode_jpeg(pixels, options.quality, space, sampling)
    side = perceptual.SIDE
    thumbnail = _resized(pixels, (side, side), resizer.FilterType.bilinear) if with_thumbnail else None
    return Jpeg(data, width, height, hashlib.sha256(data).hexdigest(), thumbnail)


def _try_decoder_of(data: bytes) -> None:
    """Raise unless a sound file of the same format can be decoded. Only then is `data` to blame."""
    Image.init()
    for name in FORMATS:
        accepts = Image.OPEN[name][1]
        if accepts and accepts(data[:16]):
            try:
                _decode(_sound_file(name), Conversion(resize=8), False)
            except Exception as error:
                raise EtlError(
                    f"The {name} decoder fails on a sound file too, so no image is blamed: {error!r}. "
                    "Check the installation of Pillow, simplejpeg and imagecodecs."
                ) from error


@cache
def _sound_file(format: str) -> bytes:
    file = io.BytesIO()
    Image.new("RGB", (16, 16), "teal").save(file, format)
    return file.getvalue()


def _judge(width: int, height: int, options: Conversion) -> None:
    size = f"{width} x {height}"
    if width * height > options.max_pixels:
        raise RowError("too_many_pixels", f"{size} is more than {options.max_pixels:,} pixels")
    if min(width, height) < options.min_size:
        raise RowError("too_small", f"{size} has a side below {options.min_size}")
    if options.max_aspect and max(width, height) / min(width, height) > options.max_aspect:
        raise RowError("aspect_ratio", f"{size} is beyond {options.max_aspect:g} to 1")
    if max(options.stored_size(width, height)) > _JPEG_MAX_SIDE:
        raise RowError("too_many_pixels", f"{size} has a side above JPEG's limit of {_JPEG_MAX_SIDE:,}")


def _decode(data: bytes, options: Conversion, with_thumbnail: bool) -> _Decoded:
    """All that depends on the file's bytes being sound."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        _judge(*image.size, options)
        is_jpeg = image.format in ("JPEG", "MPO")
        pixels = None if is_jpeg else _decode_plain(data, image)
        if not is_jpeg and pixels is None:
            image.load()  # A TIFF turns itself as it loads, and a PNG may keep its EXIF after the pixels.
        size, turn = options.stored_size(*image.size), _turn(image)
        if is_jpeg:
            unchanged = image.format == "JPEG" and image.mode != "CMYK" and size == image.size and not turn
            # A check reads every coefficient, but need not draw them at full size or in colour.
            mode = "L" if unchanged and image.mode == "RGB" and not with_thumbnail else image.mode
            needed = min(size) if not unchanged else min(*size, _SIDE_FOR_THUMBNAIL) if with_thumbnail else 1
            # Of TurboJPEG's scales, only the halvings have vector code, which makes up for their extra pixels.
            halvings = min(3, (min(image.size) // needed).bit_length() - 1)
            pixels = _decode_jpeg(data, mode, max(1, min(image.size) >> halvings))
            if unchanged and pixels is not None:
                return _Decoded(pixels, size, is_unchanged=True)
        if pixels is None or image.mode == "CMYK":
            image.draft(None, size)
            pixels = _pixels(colour.flatten(image))
        # What packs losslessly into under a byte a pixel is a drawing, with coloured edges that 4:2:0 would smear.
        is_drawing = image.format not in _LOSSY and len(data) < image.width * image.height
        return _Decoded(pixels, size, turn, None if image.mode == "CMYK" else image.info.get("icc_profile"), is_drawing)


def _as_stored(decoded: _Decoded, crop: bool) -> Pixels:
    pixels = decoded.pixels
    if pixels.shape[1::-1] != decoded.size:
        pixels = _resized(_central_square(pixels) if crop else pixels, decoded.size)
    mode = "L" if pixels.shape[2] == 1 else "RGB"
    if colour.changes_colours(decoded.profile, mode):
        pixels = _pixels(colour.to_srgb(Image.fromarray(pixels[..., 0] if mode == "L" else pixels), decoded.profile))
    if decoded.turn:
        swap, down, across = decoded.turn
        pixels = (pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across].copy()
    return pixels


def _turn(image: Image.Image) -> tuple[bool, int, int] | None:
    try:
        # The base method, because a PNG's own would decode the pixels in search of more.
        return _TURNS.get(Image.Image.getexif(image).get(_ORIENTATION, 1))
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return None  # Viewers show a picture with damaged EXIF as it is stored.


def _decode_jpeg(data: bytes, mode: str, least_side: int) -> Pixels | None:
    """Decode at the smallest scale that keeps `least_side`. None means irregular, but perhaps readable by Pillow."""
    try:
        space = "GRAY" if mode == "L" else mode
        pixels: Pixels = simplejpeg.decode_jpeg(data, space, min_height=least_side, min_width=least_side, strict=True)
    except (ValueError, KeyError) as error:
        if _LOST_PIXELS.search(str(error)):
            raise RowError("undecodable", f"a JPEG that is cut short or damaged ({error})") from error
        return None
    return pixels


def _decode_plain(data: bytes, image: Image.Image) -> Pixels | None:
    """Decode a still, opaque, 8-bit RGB PNG or WebP. None leaves the file, and the verdict on any damage, to Pillow."""
    is_png = image.format == "PNG" and b"eXIf" not in data
    if not (is_png or image.format == "WEBP") or image.mode != "RGB" or image.has_transparency_data:
        return None
    if getattr(image, "is_animated", False):
        return None
    try:
        pixels: Pixels = imagecodecs.spng_decode(data) if is_png else imagecodecs.webp_decode(data)
    except (RuntimeError, ValueError):
        return None
    return pixels if pixels.dtype == np.uint8 and pixels.shape == (image.height, image.width, 3) else None


def _pixels(image: Image.Image) -> Pixels:
    return np.asarray(image).reshape(image.height, image.width, -1)


class _Resizers(threading.local):
    """A resizer keeps scratch buffers, so each thread has its own. Left alone it would use every core."""

    def __init__(self) -> None:
        self.engine = resizer.Resizer()
        self.one_core = resizer.ResizerThreadPool(1)


_resizers: _Resizers | None = None


def _central_square(pixels: Pixels) -> Pixels:
    height, width, _ = pixels.shape
    side = min(width, height)
    top, left = (height - side) // 2, (width - side) // 2
    return pixels[top : top + side, left : left + side]


def _resized(pixels: Pixels, size: tuple[int, int], filter: resizer.FilterType = resizer.FilterType.lanczos3) -> Pixels:
    global _resizers  # Made on first use, so that importing starts no thread.
    _resizers = _resizers or _Resizers()
    height, width, bands = pixels.shape
    kind = resizer.PixelType.U8 if bands == 1 else resizer.PixelType.U8x3
    source, target = resizer.ImageData(width, height, kind, pixels.tobytes()), resizer.ImageData(*size, kind)
    options = resizer.ResizeOptions(resizer.ResizeAlg.convolution(filter), thread_pool=_resizers.one_core)
    _resizers.engine.resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8, size[0] * size[1] * bands).reshape(size[1], size[0], bands)


def _unidentified(data: bytes, complaint: str = "") -> RowError:
    head = data[:1024]
    for name, signature in _OTHER_FORMATS.items():
        if signature.match(head) and not (complaint and name == "SVG"):
            return RowError("unsupported_format", name)
    if complaint:
        return RowError("undecodable", complaint)
    if re.search(rb"<(!doctype html|html|head|body)", head, re.IGNORECASE):
        return RowError("undecodable", "an HTML page, not an image")
    return RowError("undecodable", f"no readable image header in {data[:16]!r}" if data else "an empty file")
