"""MinHash at about the cost of one hash for each shingle, by fast similarity sketching.

In each round, every shingle falls into one of 128 bins, and a bin keeps the least value of the earliest round that
reached it. So two texts agree in a bin with the probability of their Jaccard similarity, as with 128 permutations,
but a text needs no further round once its bins are full. The method is that of Dahlgaard, Knudsen and Thorup (2017).
"""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from etl.base.arrays import Hashes, Indices, mix
from etl.text.characters import extend

BINS = 128
EMPTY = np.uint32(0xFFFFFFFF)
Minima = NDArray[np.uint32]

# Rounds are taken in these steps, between which the texts that are done drop out.
_STEPS = ((0, 1), (1, 2), (2, 4), (4, 8), (8, 16))
_ROUNDS = _STEPS[-1][1]
# A value holds its round above this many random bits.
_VALUE_BITS = 27
_PERMUTATIONS_AT_ONCE = 16


def minima_of(shingles: Hashes, counts: Indices, seed: int) -> Minima:
    """A row of bins for each text, which has `counts` of the `shingles`. A text with none stays `EMPTY`."""
    minima = np.full((len(counts), BINS), EMPTY)
    texts = np.flatnonzero(counts)
    counts, multipliers = counts[texts], _multipliers(seed)
    for first, last in _STEPS:
        # The shingles are random already, so multiplying by an odd number permutes them well enough.
        hashes = multipliers[first:last, None] * shingles
        places = (hashes >> np.uint64(57)).view(np.int64)
        places += np.repeat(texts * BINS, counts)
        values = (hashes >> np.uint64(57 - _VALUE_BITS)).astype(np.uint32)
        values &= np.uint32((1 << _VALUE_BITS) - 1)
        values |= np.arange(first, last, dtype=np.uint32)[:, None] << np.uint32(_VALUE_BITS)
        np.minimum.at(minima.ravel(), places.ravel(), values.ravel())
        has_gaps = minima[texts].max(axis=1) == EMPTY
        shingles, texts, counts = shingles[np.repeat(has_gaps, counts)], texts[has_gaps], counts[has_gaps]
        if not len(texts):
            return minima
    minima[texts] = np.minimum(minima[texts], _by_permutations(shingles, counts, multipliers[_ROUNDS:]).T)
    return minima


def band_keys(minima: Minima, band_size: int) -> Hashes:
    """A key for each band, and one for all bands together, under which equal texts meet however crowded a band is."""
    count = BINS // band_size
    bands = minima[:, : count * band_size].astype(np.uint64).reshape(-1, count, band_size)
    keys = np.arange(1, count + 1, dtype=np.uint64)
    for n in range(band_size):
        keys = extend(keys, bands[:, :, n])
    keys = mix(keys)
    return np.column_stack((keys, mix(keys.sum(axis=1, dtype=np.uint64))))


def sketches(minima: Minima) -> Hashes:
    """Two bits of each bin."""
    bits = ((minima ^ minima >> np.uint32(15)) * np.uint32(0x2C1B3C6D) >> np.uint32(30)).astype(np.uint8)
    # Read as one number, four bytes of two bits each land in the top byte of this product.
    packed = (bits.view("<u4") * np.uint32(0x01041040) >> np.uint32(24)).astype(np.uint8)
    words: Hashes = packed.view("<u8")
    return words


def _by_permutations(shingles: Hashes, counts: Indices, multipliers: Hashes) -> Minima:
    """Plain MinHash as (bins, texts), with values above those of any round. It fills the gaps of short texts.

    32-bit lanes are twice as fast. The bins take turns at the two halves: by one half alone, short texts would collide.
    """
    halves = (shingles.astype(np.uint32), (shingles >> np.uint64(32)).astype(np.uint32))
    minima, begins = np.empty((BINS, len(counts)), np.uint32), np.cumsum(counts) - counts
    for turn, first in enumerate(range(0, BINS, _PERMUTATIONS_AT_ONCE)):
        some = slice(first, first + _PERMUTATIONS_AT_ONCE)
        permuted = multipliers[some, None].astype(np.uint32) * halves[turn % 2]
        np.minimum.reduceat(permuted, begins, axis=1, out=minima[some])
    return minima >> np.uint32(1) | np.uint32(_ROUNDS << _VALUE_BITS)


@functools.cache
def _multipliers(seed: int) -> Hashes:
    """An odd number for each round, and then one for each bin."""
    count = _ROUNDS + BINS
    return mix(np.arange(1, count + 1, dtype=np.uint64) + np.uint64(seed * count)) | np.uint64(1)
