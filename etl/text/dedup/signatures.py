"""Signatures: the few bytes that stand for a text when copies are looked for."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from etl.base import rows
from etl.base.errors import UsageError
from etl.matching import Matcher, SameHash, Signatures, follow, match_rows
from etl.text.characters import (
    DIGIT,
    LETTER,
    LONGEST,
    UNSPACED,
    Characters,
    Hashes,
    Indices,
    Mask,
    batches,
    extend,
    mix,
    run_starts,
)

SHINGLE_WORDS = 5
PERMUTATIONS = 128
#: Below this, so many unrelated texts share a band that LSH no longer narrows the search.
LOWEST_THRESHOLD = 0.3


@dataclass(frozen=True)
class Exact(SameHash):
    """Texts match when their 128-bit MurmurHash3 values do."""

    column: str

    def options(self) -> dict[str, Any]:
        return {"dedup": "exact", "text_column": self.column}

    def check(self, table: pa.Table) -> pa.Table:
        return rows.reject_without_text(table, self.column)

    def hashes(self, table: pa.Table) -> Hashes:
        return hash_texts(table[self.column])


@dataclass(frozen=True)
class Near(Matcher):
    """Texts match when MinHash puts the Jaccard similarity of their shingles at `threshold` or more."""

    column: str
    threshold: float
    seed: int = 0

    reason = "near_duplicate"
    sketch_words = PERMUTATIONS // 32

    def options(self) -> dict[str, Any]:
        return {"dedup": "near", "text_column": self.column, "threshold": self.threshold, "seed": self.seed}

    def check(self, table: pa.Table) -> pa.Table:
        return rows.reject_without_text(table, self.column)

    @property
    def band_size(self) -> int:
        """The longest band with which a pair right at the threshold still shares a band 9 times in 10."""
        sizes = range(2, PERMUTATIONS + 1)
        return max(n for n in sizes if 1 - (1 - self.threshold**n) ** (PERMUTATIONS // n) >= 0.9)

    @property
    def keys(self) -> int:
        return PERMUTATIONS // self.band_size + 1

    def sign(self, table: pa.Table) -> Signatures:
        """Equal texts are signed once."""
        texts, exact, everything = table[self.column], Exact(self.column), np.arange(table.num_rows)
        originals = follow(match_rows(exact.sign(table), exact), everything)
        distinct = np.flatnonzero(originals == everything)
        signatures = self._sign(texts if len(distinct) == len(texts) else texts.take(distinct))
        place = np.searchsorted(distinct, originals)
        return Signatures(signatures.keys[place], signatures.sketches[place])

    def _sign(self, texts: pa.Array | pa.ChunkedArray) -> Signatures:
        keys = np.empty((len(texts), self.keys), np.uint64)
        sketches = np.empty((len(texts), self.sketch_words), np.uint64)
        band_size, offset = self.band_size, 0
        for batch in batches(texts):
            span = slice(offset, offset + len(batch))
            minima = self._minima(pc.utf8_lower(batch).to_pylist())
            keys[span], sketches[span] = _band_keys(minima, band_size), _sketch(minima)
            offset = span.stop
        return Signatures(keys, sketches)

    def alike(self, left: Hashes, right: Hashes) -> Mask:
        difference = left ^ right
        unequal = np.bitwise_count((difference | difference >> np.uint64(1)) & np.uint64(0x5555555555555555))
        # A sketch keeps two bits of each minimum, so a quarter of the unequal minima look equal.
        share = 0.75 * (1 - self.threshold)
        # One standard error of slack lets most pairs at the threshold match, and not just half of them.
        alike: Mask = unequal.sum(axis=1) <= share * PERMUTATIONS + math.sqrt(share * (1 - share) * PERMUTATIONS)
        return alike

    def _minima(self, texts: list[str]) -> NDArray[np.uint32]:
        minima = _minima(*_shingles([text[:LONGEST] for text in texts]), self.seed)
        for row, text in enumerate(texts):
            for start in range(LONGEST, len(text), LONGEST):
                further = _minima(*_shingles([text[start : start + LONGEST]]), self.seed)
                minima[:, row] = np.minimum(minima[:, row], further[:, 0])
        return minima


def checked_seed(seed: int) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 1 << 32:
        raise UsageError(f"A seed is a whole number from 0 to {(1 << 32) - 1}, not {seed!r}.")
    return int(seed)


def hash_texts(texts: pa.Array | pa.ChunkedArray, seed: int = 0) -> Hashes:
    """The 128-bit MurmurHash3 of each text's UTF-8 bytes, as two columns."""
    digest = mmh3.mmh3_x64_128_digest
    digests = (digest(text, seed) for batch in batches(texts) for text in batch.cast(pa.large_binary()).to_pylist())
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


def _shingles(texts: list[str]) -> tuple[Hashes, Indices]:
    """The hash of every five words in a row, and where each text's hashes begin. Every text has at least one.

    Punctuation and spacing do not count. In a script without spaces, each character is a word.
    """
    characters = Characters(texts)
    in_word = characters.kinds & (LETTER | DIGIT) != 0
    unspaced = characters.kinds >= UNSPACED
    cut = run_starts(in_word) | unspaced
    cut[1:] |= unspaced[:-1]
    edges = np.flatnonzero(cut)
    is_start = np.flatnonzero(in_word.take(edges))
    starts = edges.take(is_start)
    words = characters.count_in_texts(starts)

    # Zeros after each text's words keep shingles within a text, and fill up the only shingle of a short one.
    first_slots = np.concatenate(([0], np.cumsum(words + SHINGLE_WORDS)))
    slots = np.zeros(first_slots[-1], np.uint64)
    word_slots = np.arange(len(starts)) + SHINGLE_WORDS * characters.text_of(starts)
    slots[word_slots] = characters.hash(starts, edges.take(is_start + 1))
    wordless = np.flatnonzero(words == 0)
    slots[first_slots[wordless]] = characters.hash(characters.bounds[wordless], characters.bounds[wordless + 1] - 1)

    size = len(slots) - SHINGLE_WORDS + 1
    hashes = functools.reduce(extend, (slots[n : n + size] for n in range(SHINGLE_WORDS)))
    counts = np.maximum(words - SHINGLE_WORDS + 1, 1)
    begins = np.cumsum(counts) - counts
    return mix(hashes.take(np.arange(counts.sum()) + np.repeat(first_slots[:-1] - begins, counts))), begins


def _minima(hashes: Hashes, begins: Indices, seed: int) -> NDArray[np.uint32]:
    """Each text's least shingle under every permutation, as (permutations, texts).

    The hashes are already random, so multiplying by an odd number permutes them well enough, and 32-bit lanes are
    twice as fast. Permutations take turns at the two halves: by one half alone, short texts would collide.
    """
    halves = (hashes.astype(np.uint32), (hashes >> np.uint64(32)).astype(np.uint32))
    multipliers = mix(np.arange(1, PERMUTATIONS + 1, dtype=np.uint64) + np.uint64(seed * PERMUTATIONS))
    minima = np.empty((PERMUTATIONS, len(begins)), np.uint32)
    permuted = np.empty(len(hashes), np.uint32)
    for n, multiplier in enumerate(multipliers.astype(np.uint32) | np.uint32(1)):
        np.multiply(halves[n % 2], multiplier, out=permuted)
        np.minimum.reduceat(permuted, begins, out=minima[n])
    return minima


def _band_keys(minima: NDArray[np.uint32], band_size: int) -> Hashes:
    """A key for each band, and one for all bands together, under which equal texts meet however crowded a band is."""
    count = PERMUTATIONS // band_size
    bands = minima[: count * band_size].reshape(count, band_size, -1)
    keys = np.arange(1, count + 1, dtype=np.uint64)[:, None]
    for n in range(band_size):
        keys = mix(extend(keys, bands[:, n].astype(np.uint64)))
    return np.vstack((keys, mix(keys.sum(axis=0, dtype=np.uint64)))).T


def _sketch(minima: NDArray[np.uint32]) -> Hashes:
    bits = ((minima ^ minima >> np.uint32(15)) * np.uint32(0x2C1B3C6D) >> np.uint32(30)).astype(np.uint8)
    packed = bits[0::4] | bits[1::4] << 2 | bits[2::4] << 4 | bits[3::4] << 6
    return np.ascontiguousarray(packed.T).view("<u8")
