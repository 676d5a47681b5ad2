"""A perceptual hash of a thumbnail, and the test of whether two are of one picture. Three things must agree.

Shape: the low frequencies of the brightness, weighted so that edges count as much as shading, make a vector. Each bit
says on which side of a fixed random plane that lies, so the share of bits that differ measures an angle.
Texture: the signs of higher frequencies, where they are clear. They tell apart two pages of text with one layout.
Looks: colour, contrast and aspect. They tell apart one shirt in two colours.

The sums behind the bits are of whole numbers and exact, so every machine gives the same ones.
"""

from __future__ import annotations

import hashlib
from functools import cache
from typing import Any

import numpy as np

from etl.base.arrays import Hashes, Mask, mix

SIDE = 32
"""Of a thumbnail."""
_BANDS = 8  # Each is a key of 32 bits from the coarsest frequencies, which recompression moves the least.
_SHAPE, _POSITIVE, _NEGATIVE, _LOOKS = slice(0, 4), slice(4, 6), slice(6, 8), slice(8, 9)
KEYS, SKETCH_WORDS = _BANDS + 1, _LOOKS.stop

_MOST_SHAPE_BITS = 36  # of 256
_MOST_OPPOSITE_SIGNS = 2  # of 128
_MOST_LEVELS = 5  # of 255

_ACROSS, _DOWN = np.mgrid[:24, :24]
_RADIUS = np.hypot(_ACROSS, _DOWN)
_IS_TEXTURE = (np.minimum(_ACROSS, _DOWN) >= 8) & ((_ACROSS + _DOWN) % 2 == 0)
_COSINES = np.rint(64 * np.cos(np.pi * np.arange(24)[:, None] * (np.arange(SIDE) + 0.5) / SIDE))
_YCBCR = np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]], np.float64)
_GREY_LEVEL = 256 * 64**2 * SIDE**2 / 2  # About what a wave of one grey level sums to.
# Weaker than these, a picture's detail or one frequency would describe the compression and not the picture.
_LEAST_DETAIL, _LEAST_TEXTURE = 2 * _GREY_LEVEL, _GREY_LEVEL / 20


def fingerprints(thumbnails: Any, aspects: Any, digests: Hashes) -> Hashes:
    """A row of `KEYS` keys and `SKETCH_WORDS` words for each RGB thumbnail. `digests` are 64 bits of each file's hash.

    Equal files always share a key. A flat picture gets nothing else, so that it matches those alone.
    """
    channels, frequencies = spectra(thumbnails)
    weighted = frequencies * np.rint(4 * _RADIUS)
    bands = _sides(weighted[:, :8, :8], 32 * _BANDS).view("<u4").astype(np.uint64)
    keys = mix(bands + (np.arange(_BANDS, dtype=np.uint64) << np.uint64(32)))
    sketch = np.hstack([_sides(weighted[:, :16, :16], 256), *_signs(frequencies), _looks(channels, aspects)])
    words: Hashes = np.hstack([keys, digests[:, None], np.ascontiguousarray(sketch).view("<u8")])
    is_flat = are_flat(frequencies)
    counted = np.add(digests[is_flat, None], np.arange(words.shape[1], dtype=np.uint64))
    words[is_flat] = mix(counted)
    words[is_flat, KEYS + _NEGATIVE.start : KEYS + _NEGATIVE.stop] = 0
    return words


def spectra(thumbnails: Any) -> tuple[Any, Any]:
    """The Y, Cb and Cr of each RGB thumbnail, and the cosine transform of its Y."""
    channels = _YCBCR @ thumbnails.reshape(-1, SIDE * SIDE, 3).transpose(0, 2, 1)
    return channels, _COSINES @ channels[:, 0].reshape(-1, SIDE, SIDE) @ _COSINES.T


def are_flat(frequencies: Any) -> Mask:
    """Whether each picture is no more than a smooth gradient, to within about two grey levels."""
    flat: Mask = np.linalg.norm(frequencies[:, _RADIUS > 2.5], axis=1) < _LEAST_DETAIL
    return flat


def alike(left: Hashes, right: Hashes) -> Mask:
    """For each row of two matrices of sketches, whether they are of one picture."""
    shape = np.bitwise_count(left[:, _SHAPE] ^ right[:, _SHAPE]).sum(axis=1)
    opposite = left[:, _POSITIVE] & right[:, _NEGATIVE] | left[:, _NEGATIVE] & right[:, _POSITIVE]
    texture = np.bitwise_count(opposite).sum(axis=1)
    ours, theirs = (np.ascontiguousarray(each[:, _LOOKS], "<u8").view(np.uint8) for each in (left, right))
    levels = np.abs(ours.astype(np.int16) - theirs).max(axis=1)
    agree: Mask = (shape <= _MOST_SHAPE_BITS) & (texture <= _MOST_OPPOSITE_SIGNS) & (levels <= _MOST_LEVELS)
    return agree


def _sides(frequencies: Any, count: int) -> Any:
    """Unlike the frequencies' own signs, these bits hold steady for a symmetric picture, where most are zero."""
    vectors = frequencies.reshape(len(frequencies), frequencies.shape[1] ** 2)
    return np.packbits(vectors @ _planes(vectors.shape[1], count) > 0, axis=1)


@cache
def _planes(dimensions: int, count: int) -> Any:
    """From a hash function, since NumPy's generators may change between versions."""
    noise = np.frombuffer(hashlib.shake_128(b"planes %d" % dimensions).digest(dimensions * count), np.uint8)
    return (np.bitwise_count(noise) - 4.0).reshape(dimensions, count)


def _signs(frequencies: Any) -> tuple[Any, Any]:
    texture = frequencies[:, _IS_TEXTURE]
    least = np.maximum(_LEAST_TEXTURE, np.median(np.abs(texture), axis=1, keepdims=True) / 4)
    return np.packbits(texture > least, axis=1), np.packbits(texture < -least, axis=1)


def _looks(channels: Any, aspects: Any) -> Any:
    """The mean and spread of Y, Cb and Cr, and how much wider and how much taller than a square it is."""
    means, spreads = channels.mean(axis=2) / 256 + [0, 128, 128], channels.std(axis=2) / 256
    steps = 64 * np.log2(aspects)  # a step is 1.1%
    return np.rint(np.column_stack([means, spreads, steps, -steps])).clip(0, 255).astype(np.uint8)
