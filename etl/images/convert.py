"""The bytes of one image file to an upright JPEG."""

from __future__ import annotations

import hashlib
import math
from typing import NamedTuple

import simplejpeg
from PIL import Image

from etl.images import colour, perceptual
from etl.images.decode import Decoded, decode, pixels_of
from etl.images.options import Conversion
from etl.images.resize import Pixels, resized

RESIZE_RULES = 2
"""A job stores this number, and goes on under the rules with which it began. Jobs under the first rules stored none."""
_SCALES = [eighths / 8 for eighths in range(8, 0, -1)]  # at which a JPEG can be decoded


class Jpeg(NamedTuple):
    """A stored image."""

    data: bytes
    width: int
    height: int
    sha256: str
    thumbnail: Pixels | None = None
    """The same picture squeezed into a small square, if that was asked for."""


def convert(data: bytes, options: Conversion, with_thumbnail: bool = False, rules: int = RESIZE_RULES) -> Jpeg:
    """Return `data` itself if it is a sound JPEG that needs no change, or else a new JPEG.

    A fault of the file raises `RowError`. Any other error is a library's, and must fail the unit.
    """
    decoded = decode(data, options, with_thumbnail)
    pixels, (width, height) = decoded.pixels, decoded.size
    if not decoded.is_unchanged:
        pixels = _as_stored(decoded, options.crop, rules)
        height, width, bands = pixels.shape
        space, sampling = ("GRAY", "Gray") if bands == 1 else ("RGB", "444" if decoded.is_drawing else "420")
        data = simplejpeg.encode_jpeg(pixels, options.quality, space, sampling)
    side = perceptual.SIDE
    thumbnail = resized(pixels, (side, side), "bilinear") if with_thumbnail else None
    return Jpeg(data, width, height, hashlib.sha256(data).hexdigest(), thumbnail)


def _as_stored(decoded: Decoded, crop: bool, rules: int) -> Pixels:
    pixels = decoded.pixels
    if pixels.shape[1::-1] != decoded.size:
        pixels = _shrunk(decoded, crop) if rules > 1 else _shrunk_by_first_rules(decoded, crop)
    mode = "L" if pixels.shape[2] == 1 else "RGB"
    if colour.changes_colours(decoded.profile, mode):
        pixels = pixels_of(colour.to_srgb(Image.fromarray(pixels[..., 0] if mode == "L" else pixels), decoded.profile))
    if decoded.turn:
        swap, down, across = decoded.turn
        pixels = (pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across].copy()
    return pixels


def _shrunk(decoded: Decoded, crop: bool) -> Pixels:
    """The last column and row of a reduced decode are partly padding. Counted whole, they would shift the picture."""
    pixels, (width, height) = decoded.pixels, decoded.original
    scale = next(s for s in _SCALES if pixels.shape[:2] == (math.ceil(height * s), math.ceil(width * s)))
    across, down = (min(width, height),) * 2 if crop else (width, height)
    columns = ((width - across) // 2 * scale, across * scale)
    rows = ((height - down) // 2 * scale, down * scale)
    return resized(pixels, decoded.size, "catmull_rom", (columns, rows))


def _shrunk_by_first_rules(decoded: Decoded, crop: bool) -> Pixels:
    height, width, _ = decoded.pixels.shape
    across, down = (min(width, height),) * 2 if crop else (width, height)
    top, left = (height - down) // 2, (width - across) // 2
    return resized(decoded.pixels[top : top + down, left : left + across], decoded.size, "lanczos3")
