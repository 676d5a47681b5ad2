"""The bytes of one image file to pixels, or to the reason why there are none.

Pillow reads the headers and decodes the rarer formats. Ordinary JPEGs go through TurboJPEG instead, which decodes at a
fraction of full size and reports the damage that Pillow paints over in grey. Plain PNG goes through kornia-rs and plain
WebP through imagecodecs, which are faster and give the same pixels.
"""

from __future__ import annotations

import io
import re
import struct
from functools import cache
from typing import NamedTuple

import imagecodecs
import kornia_rs
import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from etl.base.errors import EtlError
from etl.images import colour
from etl.images.options import PILLOW_MAX_PIXELS, Conversion
from etl.images.reasons import RowError
from etl.images.resize import Pixels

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
_JFIF = b"\xff\xd8\xff\xe0\0\x10JFIF\0"
_START_OF_SCAN = b"\xff\xda"
# The markers of frames, Huffman tables, quantization tables, restart intervals and comments.
_BARE_SEGMENTS = {bytes([0xFF, marker]) for marker in (0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, 0xFE)}
_PNG_BIT_DEPTH = 24  # its place in the file


class Decoded(NamedTuple):
    pixels: Pixels
    size: tuple[int, int]
    """What it is to be stored at, before its turn."""
    original: tuple[int, int]
    """The width and height in the file. The pixels of a JPEG may be some eighths of that, rounded up."""
    turn: tuple[bool, int, int] | None = None
    profile: object = None
    is_drawing: bool = False
    is_unchanged: bool = False
    """True for a JPEG that is stored as it is. Its pixels are then only a reduced view."""


def decode(data: bytes, options: Conversion, with_thumbnail: bool) -> Decoded:
    """A fault of the file raises `RowError`. Any other error is a library's, and must fail the unit."""
    try:
        return _decode(data, options, with_thumbnail)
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
                    "Check the installation of Pillow, simplejpeg, kornia-rs and imagecodecs."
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


def _decode(data: bytes, options: Conversion, with_thumbnail: bool) -> Decoded:
    """All that depends on the file's bytes being sound."""
    return _decode_bare_jpeg(data, options) or _decode_any(data, options, with_thumbnail)


def _decode_bare_jpeg(data: bytes, options: Conversion) -> Decoded | None:
    """Decode a JPEG that is to shrink and has no metadata, without the time that Pillow takes to read its header."""
    if not options.resize or not _is_bare_jpeg(data):
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    if space not in ("YCbCr", "Gray") or min(width, height) <= options.resize or width * height > options.max_pixels:
        return None
    _judge(width, height, options)
    pixels = _decode_jpeg(data, "L" if space == "Gray" else "RGB", min(width, height), options.resize)
    return None if pixels is None else Decoded(pixels, options.stored_size(width, height), (width, height))


def _is_bare_jpeg(data: bytes) -> bool:
    """Whether nothing before the pixels could hold an orientation, a colour profile or a second picture."""
    if not data.startswith(_JFIF):
        return False
    at = 20  # the end of the JFIF segment
    while data[at : at + 2] in _BARE_SEGMENTS:
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return data.startswith(_START_OF_SCAN, at)


def _decode_any(data: bytes, options: Conversion, with_thumbnail: bool) -> Decoded:
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        _judge(*image.size, options)
        is_jpeg = image.format in ("JPEG", "MPO")
        pixels = None if is_jpeg else _decode_plain(data, image)
        if not is_jpeg and pixels is None:
            image.load()  # A TIFF turns itself as it loads, and a PNG may keep its EXIF after the pixels.
        original, size, turn = image.size, options.stored_size(*image.size), _turn(image)
        if is_jpeg:
            unchanged = image.format == "JPEG" and image.mode != "CMYK" and size == image.size and not turn
            # A check reads every coefficient, but need not draw them at full size or in colour.
            mode = "L" if unchanged and image.mode == "RGB" and not with_thumbnail else image.mode
            needed = min(size) if not unchanged else min(*size, _SIDE_FOR_THUMBNAIL) if with_thumbnail else 1
            pixels = _decode_jpeg(data, mode, min(image.size), needed)
            if unchanged and pixels is not None:
                return Decoded(pixels, size, original, is_unchanged=True)
        if pixels is None or image.mode == "CMYK":
            image.draft(None, size)
            pixels = pixels_of(colour.flatten(image))
        # What packs losslessly into under a byte a pixel is a drawing, with coloured edges that 4:2:0 would smear.
        is_drawing = image.format not in _LOSSY and len(data) < image.width * image.height
        profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
        return Decoded(pixels, size, original, turn, profile, is_drawing)


def _turn(image: Image.Image) -> tuple[bool, int, int] | None:
    try:
        # The base method, because a PNG's own would decode the pixels in search of more.
        return _TURNS.get(Image.Image.getexif(image).get(_ORIENTATION, 1))
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return None  # Viewers show a picture with damaged EXIF as it is stored.


def _decode_jpeg(data: bytes, mode: str, shorter_side: int, needed: int) -> Pixels | None:
    """Decode at the smallest scale that keeps `needed`. None means irregular, but perhaps readable by Pillow."""
    # Of TurboJPEG's scales, only the halvings have vector code, which makes up for their extra pixels.
    halvings = min(3, (shorter_side // needed).bit_length() - 1)
    least_side = max(1, shorter_side >> halvings)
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
    is_png = image.format == "PNG" and data[_PNG_BIT_DEPTH] == 8 and b"eXIf" not in data
    if not (is_png or image.format == "WEBP") or image.mode != "RGB" or image.has_transparency_data:
        return None
    if getattr(image, "is_animated", False):
        return None
    try:
        if is_png:
            pixels: Pixels = kornia_rs.io.decode_image_png_u8(data, (image.height, image.width), "rgb")
        else:
            pixels = imagecodecs.webp_decode(data)
    except Exception:  # noqa: BLE001  kornia-rs raises no narrower type
        return None
    return pixels if pixels.dtype == np.uint8 and pixels.shape == (image.height, image.width, 3) else None


def pixels_of(image: Image.Image) -> Pixels:
    return np.asarray(image).reshape(image.height, image.width, -1)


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
