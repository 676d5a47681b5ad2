"""A column of texts as one array of code points, so that NumPy can work on all of its documents at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from etl.base.arrays import Hashes as Hashes
from etl.base.arrays import Indices as Indices
from etl.base.arrays import Mask as Mask
from etl.base.arrays import mix as mix
from etl.base.arrays import run_starts as run_starts

# What a character is, as bits.
SPACE, LETTER, DIGIT, UPPER, UNSPACED, ALPHABETIC_UNSPACED = (np.uint8(1 << bit) for bit in range(6))

# Every temporary array of a batch this size stays in the processor's cache.
BATCH_BYTES = 1 << 18
# Working on a text takes up to a hundred bytes for each character, so no more than this is taken on at once.
LONGEST = 1 << 21

# Blocks of scripts that put no space between words: kana and Han; then Thai, Lao, Tibetan, Burmese and Khmer.
_SYLLABIC_BLOCKS = ((0x3040, 0x3100), (0x3400, 0xA000), (0xF900, 0xFB00), (0xFF66, 0xFFA0), (0x20000, 0x40000))
_ALPHABETIC_BLOCKS = ((0x0E00, 0x10A0), (0x1780, 0x1800))
_BASE = 0x9E3779B97F4A7C15


class Characters:
    """The texts of one batch, each with a line feed before and after it so that no word spans two texts."""

    def __init__(self, texts: list[str]) -> None:
        self.count = len(texts)
        self.lengths: Indices = np.fromiter(map(len, texts), np.int64, self.count)
        #: Where each text starts, and last the size of `codes`.
        self.bounds: Indices = np.concatenate(([1], 1 + np.cumsum(self.lengths + 1)))
        self.codes = np.frombuffer("\n".join(["", *texts, ""]).encode("utf-32-le"), "<u4")
        self.kinds: NDArray[np.uint8] = character_kinds().take(self.codes)

    def count_in_texts(self, positions: Indices) -> Indices:
        """How many of the sorted `positions` lie in each text."""
        return np.diff(np.searchsorted(positions, self.bounds))

    def text_of(self, positions: Indices) -> Indices:
        """The text in which each of the sorted `positions` lies."""
        return np.repeat(np.arange(self.count), self.count_in_texts(positions))

    def hash(self, starts: Indices, ends: Indices) -> Hashes:
        """A hash of each span that depends on its characters alone, wherever it lies."""
        sums, inverse_powers = self._polynomial
        return mix((sums.take(ends) - sums.take(starts)) * inverse_powers.take(starts))

    @functools.cached_property
    def _polynomial(self) -> tuple[Hashes, Hashes]:
        size = len(self.codes)
        powers, inverse_powers = _usual_powers() if size < 2 * BATCH_BYTES else _powers(size + 1)
        sums = np.zeros(size + 1, np.uint64)
        np.cumsum(self.codes * powers[:size], out=sums[1:])
        return sums, inverse_powers


def batches(texts: pa.Array | pa.ChunkedArray) -> Iterator[pa.Array | pa.ChunkedArray]:
    """Cut a column without nulls into consecutive slices of about `BATCH_BYTES`. No text is cut."""
    ends = np.cumsum(pc.binary_length(texts).to_numpy() + 1, dtype=np.int64)
    cuts = np.flatnonzero(np.diff(ends // BATCH_BYTES, prepend=-1))
    for start, end in itertools.pairwise([*cuts.tolist(), len(texts)]):
        yield texts.slice(start, end - start)


def extend(hashes: Hashes, following: Hashes) -> Hashes:
    """The hashes of sequences made one element longer."""
    return hashes * np.uint64(_BASE) + following


def place_in_run(first: Mask) -> Indices:
    """0, 1, 2… along each run, given where the runs start."""
    index = np.arange(len(first))
    return index - np.maximum.accumulate(index * first)


def _powers(size: int) -> tuple[Hashes, Hashes]:
    powers, inverse_powers = (np.full(size, base, np.uint64) for base in (_BASE, pow(_BASE, -1, 1 << 64)))
    return powers.cumprod(dtype=np.uint64), inverse_powers.cumprod(dtype=np.uint64)


@functools.cache
def _usual_powers() -> tuple[Hashes, Hashes]:
    return _powers(2 * BATCH_BYTES)


@functools.cache
def character_kinds() -> NDArray[np.uint8]:
    """The kind of every code point. Arrow's tables decide, so the result is the same on every Python."""
    codes = np.r_[0:0xD800, 0xE000:0x20000].astype("<u4")
    characters = pa.array(list(codes.tobytes().decode("utf-32-le")))
    kinds = np.zeros(0x110000, np.uint8)
    for kind, found in (
        (SPACE, pc.utf8_is_space(characters)),
        (LETTER, pc.match_substring_regex(characters, r"[\pL\pM]")),  # vowel signs and accents belong to their word
        (DIGIT, pc.utf8_is_numeric(characters)),
        (UPPER, pc.utf8_is_upper(characters)),
    ):
        kinds[codes[found.to_numpy(zero_copy_only=False)]] |= kind
    kinds[0x20000:0x40000] = LETTER
    for blocks, kind in ((_SYLLABIC_BLOCKS, UNSPACED), (_ALPHABETIC_BLOCKS, UNSPACED | ALPHABETIC_UNSPACED)):
        for low, high in blocks:
            block = kinds[low:high]
            block[block & LETTER != 0] |= kind
    return kinds
