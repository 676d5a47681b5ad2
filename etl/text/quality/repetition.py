"""How much of each text repeats itself: the measures of table A1 in the Gopher paper (Rae et al. 2021)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from etl.text.characters import Characters, Hashes, Indices, Mask, extend, mix, place_in_run, run_starts
from etl.text.quality.words import Tokens

Shares = NDArray[np.float64]

TOP_GRAM_SIZES = range(2, 5)
REPEATED_GRAM_SIZES = range(5, 11)


def repeated_spans(characters: Characters, starts: Indices, ends: Indices) -> tuple[Shares, Shares]:
    """For each text, the share of its spans that repeat an earlier one, and the share of its characters in those."""
    text = characters.text_of(starts)
    order, first = _group(characters.hash(starts, ends) + mix(text.astype(np.uint64)))
    again = order[~first]
    repeats = np.bincount(text[again], minlength=characters.count)
    repeated = np.bincount(text[again], (ends - starts)[again], characters.count)
    return repeats / np.maximum(characters.count_in_texts(starts), 1), repeated / np.maximum(characters.lengths, 1)


def repeated_grams(characters: Characters, tokens: Tokens, hashes: Hashes) -> Iterator[tuple[int, Shares]]:
    """For n from 2 to 10, a share of each text's characters.

    Up to 4 it is the share in the most frequent n-gram, and from 5 the share in n-grams that occurred before.
    """
    text = characters.text_of(tokens.starts)
    size = np.maximum(characters.lengths, 1)
    before = np.concatenate(([0], np.cumsum(tokens.ends - tokens.starts)))  # characters in all earlier tokens
    has_next = ~np.roll(run_starts(text), -1)
    at = np.arange(len(text))
    grams = hashes + mix(text.astype(np.uint64))
    for n in (*TOP_GRAM_SIZES, *REPEATED_GRAM_SIZES):
        fits = np.flatnonzero(has_next.take(at + (n - 2)))
        at = at.take(fits)
        grams = extend(grams.take(fits), hashes.take(at + (n - 1)))
        order, first = _group(grams)
        again = np.flatnonzero(~first)
        is_repeat = np.zeros(len(at), bool)
        is_repeat[order[again]] = True
        heads = again[first[again - 1]] - 1  # the first occurrence of each n-gram that has a second
        if n in TOP_GRAM_SIZES:
            counts = np.diff(np.searchsorted(again, heads), append=len(again)) + 1
            yield n, _top_gram(at[order[heads]], counts, n, text, before, characters.count) / size
        else:
            yield n, _covered(at[is_repeat], n, text, before, characters.count) / size
        # An n-gram that occurs once cannot begin a longer one that repeats, so each round has less to sort.
        is_repeat[order[heads]] = True
        repeating = np.flatnonzero(is_repeat)
        at, grams = at.take(repeating), grams.take(repeating)


def _group(hashes: Hashes) -> tuple[Indices, Mask]:
    """The stable order that brings equal hashes together, and where in it each group starts.

    The index rides in the low bits of its hash, because sorting values is several times faster than `argsort`.
    """
    bits = np.uint64(len(hashes).bit_length())
    keys = np.sort(hashes >> bits << bits | np.arange(len(hashes), dtype=np.uint64))
    groups = keys >> bits
    return (keys - (groups << bits)).view(np.int64), run_starts(groups)


def _top_gram(at: Indices, counts: Indices, n: int, text: Indices, before: Indices, texts: int) -> Indices:
    """The characters in all occurrences of each text's most frequent n-gram (the earliest, among equals)."""
    rank = counts * len(text) - at
    best = np.zeros(texts, np.int64)
    np.maximum.at(best, text[at], rank)
    top = rank == best[text[at]]
    at = at[top]
    covered = np.zeros(texts, np.int64)
    covered[text[at]] = counts[top] * (before[at + n] - before[at] + n - 1)
    return covered


def _covered(at: Indices, n: int, text: Indices, before: Indices, texts: int) -> Shares:
    """The characters in the n-grams that start at `at`, taken left to right without overlap."""
    taken = at[place_in_run(run_starts(at - np.arange(len(at)))) % n == 0]
    taken = taken[np.diff(taken, prepend=-n) >= n]
    return np.bincount(text[taken], before[taken + n] - before[taken], texts).astype(np.float64)
