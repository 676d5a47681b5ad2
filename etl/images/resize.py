"""Resizing pixels, with the same result on every machine.

cykooz.resizer does it where that is installed. It has no wheel for ARM Linux, so NumPy can do the same sums. Those are
of whole numbers, which makes them exact in any order, and a test holds the two to equal bytes.
"""

from __future__ import annotations

import math
import os
import threading
from functools import cache
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

try:
    import cykooz_resizer as native
except ModuleNotFoundError:
    native = None

Pixels = npt.NDArray[np.uint8]  # height x width x (1 or 3)
Span = tuple[float, float]
"""Where a stretch of rows or columns starts, and its length. Either may hold a fraction of a pixel."""
Filter = Literal["bilinear", "catmull_rom", "lanczos3"]

_RADIUS = {"bilinear": 1, "catmull_rom": 2, "lanczos3": 3}
_MOST_FRACTION_BITS = 21  # so that a sum fits in 32 bits
_ROWS_AT_ONCE = 24  # of the source. More would mostly multiply by zeros.


def resized(pixels: Pixels, size: tuple[int, int], filter: Filter, box: tuple[Span, Span] | None = None) -> Pixels:
    """`pixels` at this width and height, or only the columns and rows in `box`. The filter widens as they shrink."""
    box = box or ((0, pixels.shape[1]), (0, pixels.shape[0]))
    return (_with_cykooz if native else _with_numpy)(pixels, size, filter, box)


class _Resizer(threading.local):
    """A resizer keeps scratch buffers, so each thread has its own."""

    def __init__(self) -> None:
        self.engine = native.Resizer()
        # Left alone it would use every core. Our workers are held to one already, and save the hop to another thread.
        pool = None if os.environ.get("RAYON_NUM_THREADS") == "1" else native.ResizerThreadPool(1)
        self.options = {
            filter: native.ResizeOptions(native.ResizeAlg.convolution(native.FilterType[filter]), thread_pool=pool)
            for filter in _RADIUS
        }


_resizer = cache(_Resizer)  # Made on first use, so that importing starts no thread.


def _with_cykooz(pixels: Pixels, size: tuple[int, int], filter: Filter, box: tuple[Span, Span]) -> Pixels:
    resizer, (height, width, bands) = _resizer(), pixels.shape
    kind = native.PixelType.U8 if bands == 1 else native.PixelType.U8x3
    source, target = native.ImageData(width, height, kind, pixels.tobytes()), native.ImageData(*size, kind)
    (left, across), (top, down) = box
    options = resizer.options[filter]
    options.crop_box = native.CropBox(left, top, across, down)
    resizer.engine.resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8, size[0] * size[1] * bands).reshape(size[1], size[0], bands)


def _with_numpy(pixels: Pixels, size: tuple[int, int], filter: Filter, box: tuple[Span, Span]) -> Pixels:
    """The height first and then the width, with each pass rounded to 8 bits."""
    pixels = _transposed(_with_height(pixels, size[1], filter, box[1]))
    return _transposed(_with_height(pixels, size[0], filter, box[0]))


def _transposed(pixels: Pixels) -> Pixels:
    whole_pixels = np.ascontiguousarray(pixels).view(f"V{pixels.shape[2]}")  # which copy faster than their bands
    return whole_pixels.swapaxes(0, 1).copy().view(np.uint8)


def _with_height(pixels: Pixels, height: int, filter: Filter, span: Span) -> Pixels:
    top, length = span
    if height == length and top == int(top):
        return pixels[int(top) : int(top) + height]
    rows = pixels.reshape(len(pixels), -1)
    sources, weights = _weights(len(rows), height, filter, span)
    result = np.empty((height, rows.shape[1]), np.uint8)
    step = max(1, int(_ROWS_AT_ONCE * height / length))
    for start in range(0, height, step):
        block = slice(start, start + step)
        first, last = sources[block][0, 0], sources[block][-1, -1]
        matrix = np.zeros((len(sources[block]), last + 1 - first))
        matrix[np.arange(len(matrix))[:, None], sources[block] - first] = weights[block]
        used = rows[first : last + 1]
        sums = matrix[:, : len(used)] @ used.astype(np.float64)
        sums += 0.5
        result[block] = sums.clip(0, 255, out=sums)
    return result.reshape(height, *pixels.shape[1:])


def _weights(before: int, after: int, filter: Filter, span: Span) -> tuple[Any, Any]:
    """For each new row, the old rows that it is made of and their weights, rounded to 16-bit fixed point."""
    scale = span[1] / after
    stretch = max(scale, 1)
    radius = _RADIUS[filter] * stretch
    centres = span[0] + (np.arange(after)[:, None] + 0.5) * scale
    sources = np.floor(centres - radius).clip(0).astype(np.intp) + np.arange(2 * math.ceil(radius) + 1)
    weights = _kernel(np.abs((sources - (centres - 0.5)) * (1 / stretch)), filter) * (sources < before)
    weights /= weights.cumsum(axis=1)[:, -1:]  # `sum` would add in another order
    bits = next((n for n in range(_MOST_FRACTION_BITS) if _rounded(weights.max() * 2 ** (n + 1)) >= 2**15), None)
    unit = 2 ** (_MOST_FRACTION_BITS if bits is None else bits)
    return sources, _rounded(weights * unit) / unit


def _kernel(distance: Any, filter: Filter) -> Any:
    if filter == "bilinear":
        weights = 1 - distance
    elif filter == "lanczos3":
        weights = np.sinc(distance) * np.sinc(distance / 3)
    else:
        near = (1.5 * distance - 2.5) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * -0.5
        weights = np.where(distance < 1, near, far)
    return weights * (distance < _RADIUS[filter])


def _rounded(values: Any) -> Any:
    """With halves away from zero."""
    return np.trunc(values + np.copysign(0.5, values))
