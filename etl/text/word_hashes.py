"""The words of many texts as one array of hashes, read straight from Arrow's bytes.

Case, punctuation and spacing do not count. In a script without spaces, each character is a word.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from etl.base.arrays import Hashes, Indices, Mask, mix
from etl.text.buffers import utf8_of
from etl.text.characters import DIGIT, LETTER, LONGEST, UNSPACED, batches, character_kinds, extend

# A text longer than `LONGEST` bytes is taken in windows. Any passage of this size lies whole in one of them.
OVERLAP = 1 << 16

_ASCII = bytes(byte if byte > 127 else ord(chr(byte).lower()) * chr(byte).isalnum() for byte in range(256))
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0xD6E8FEB86659FD93)


@dataclass(frozen=True)
class Words:
    """The words of consecutive texts, or of one window of a long text."""

    rows: slice
    """Which texts of the column these are."""
    hashes: Hashes
    bounds: Indices
    """Where each text's words begin in `hashes`, and last their number."""
    is_unspaced: Mask
    """For each word, whether it is one character of a script without spaces."""

    def shingles(self, size: int) -> tuple[Hashes, Indices]:
        """The hash of every `size` words in a row within a text, and how many of them each text has."""
        words = np.diff(self.bounds)
        counts = np.maximum(words - size + 1, 0)
        total = max(0, len(self.hashes) - size + 1)
        hashes = functools.reduce(extend, (self.hashes[n : n + total] for n in range(size)))
        # The last few of each text reach into the next.
        is_within = np.repeat(np.tile([True, False], len(words)), np.column_stack((counts, words - counts)).ravel())
        return mix(hashes[is_within[:total]]), counts


def words_of(texts: pa.Array | pa.ChunkedArray) -> Iterator[Words]:
    """The words of a column without nulls, a batch at a time."""
    first = 0
    for batch in batches(texts):
        data, offsets = utf8_of(batch.combine_chunks() if isinstance(batch, pa.ChunkedArray) else batch)
        # Only the first text of a batch can be longer than a batch.
        if offsets[1] - offsets[0] > LONGEST:
            for window in _windows(data[offsets[0] : offsets[1]]):
                yield _words(window, np.array([0, len(window)]), first)
            first, offsets = first + 1, offsets[1:]
        if len(offsets) > 1:
            yield _words(data[offsets[0] : offsets[-1]], offsets - offsets[0], first)
        first += len(offsets) - 1


def spans(starts: Indices, counts: Indices) -> Indices:
    """`counts[i]` numbers from each `starts[i]` upward, end to end."""
    numbers: Indices = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return numbers


def _windows(text: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
    def character_at(place: int) -> int:
        while place < len(text) and text[place] & 0xC0 == 0x80:
            place += 1
        return place

    for start in range(0, len(text) - OVERLAP, LONGEST - OVERLAP):
        yield text[character_at(start) : character_at(start + LONGEST)]


def _words(data: NDArray[np.uint8], offsets: Indices, first: int) -> Words:
    size = len(data)
    # In lower case, with zeros for all that is in no word, and with room to load eight bytes from anywhere.
    folded = np.frombuffer(bytearray(data).translate(_ASCII) + bytes(8), np.uint8)
    unspaced, unspaced_ends = _fold_beyond_ascii(folded)
    in_word = folded[: size + 1] != 0
    continues = np.zeros(size + 1, bool)
    np.logical_and(in_word[1:], in_word[:-1], out=continues[1:])
    continues[offsets] = continues[unspaced] = continues[unspaced_ends] = False
    starts = np.flatnonzero(in_word > continues)
    lengths = np.flatnonzero(in_word[:-1] > continues[1:]) + 1 - starts
    begins_unspaced = np.zeros(size, bool)
    begins_unspaced[unspaced] = True
    rows = slice(first, first + len(offsets) - 1)
    return Words(rows, _hash(folded, starts, lengths), np.searchsorted(starts, offsets), begins_unspaced.take(starts))


def _fold_beyond_ascii(data: NDArray[np.uint8]) -> tuple[Indices, Indices]:
    """Fold the other characters in place. Gives where those of scripts without spaces begin and end."""
    starts = np.flatnonzero(data >= 0xC0)
    if not len(starts):
        return starts, starts
    codes = np.frombuffer(data[data >= 0x80].tobytes().decode().encode("utf-32-le"), "<u4")
    sizes, kinds = _utf8_sizes(codes), character_kinds().take(codes)
    folded = _folded().take(codes)
    changed = np.flatnonzero(folded != codes)
    # Every lower case letter in the table is as long as its capital, so nothing moves.
    replacements = np.where(folded[changed] == 0, codes[changed], folded[changed]).tobytes().decode("utf-32-le")
    is_kept = np.repeat(folded[changed] != 0, sizes[changed])
    data[spans(starts[changed], sizes[changed])] = np.frombuffer(replacements.encode(), np.uint8) * is_kept
    unspaced = np.flatnonzero(kinds >= UNSPACED)
    return starts.take(unspaced), (starts + sizes).take(unspaced)


def _hash(data: NDArray[np.uint8], starts: Indices, lengths: Indices) -> Hashes:
    """A word of up to eight bytes is its own number. A longer one adds a hash of each further eight."""
    eights = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    hashes: Hashes = eights[starts] & _LOW_BYTES.take(lengths, mode="clip")
    if len(long := np.flatnonzero(lengths > 8)):
        counts = (lengths[long] - 1) // 8
        skipped = 8 * spans(np.ones_like(counts), counts)
        further = eights[np.repeat(starts[long], counts) + skipped]
        further &= _LOW_BYTES.take(np.repeat(lengths[long], counts) - skipped, mode="clip")
        hashes[long] += np.add.reduceat(mix(extend(skipped.view(np.uint64), further)), np.cumsum(counts) - counts)
    hashes *= _ODD
    hashes ^= hashes >> np.uint64(32)
    return hashes


def _utf8_sizes(codes: NDArray[np.uint32]) -> Indices:
    sizes: Indices = 1 + (codes >= 0x80).astype(np.int64) + (codes >= 0x800) + (codes >= 0x10000)
    return sizes


@functools.cache
def _folded() -> NDArray[np.uint32]:
    """For each code point: 0 if it is in no word, and otherwise its lower case where that has as many bytes."""
    folded = np.arange(0x110000, dtype="<u4")
    cased = np.r_[0x80:0xD800, 0xE000:0x20000].astype("<u4")
    text = pc.utf8_lower(pa.scalar(cased.tobytes().decode("utf-32-le"))).as_py()
    lower = np.frombuffer(text.encode("utf-32-le"), "<u4")
    folded[cased] = np.where(_utf8_sizes(lower) == _utf8_sizes(cased), lower, cased)
    folded[character_kinds() & (LETTER | DIGIT) == 0] = 0
    return folded
