"""Where a phrase begins in a run of tokens, however they divide it.

A sieve over all tokens finds the few places where its bytes follow each other. Decoding those places then decides.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from etl.report.grep.match import Excerpt
from etl.report.grep.vocabulary import Vocabulary

_SIEVED = 62
"""The sieve follows so many bytes of the phrase, with a bit for each."""
_WHOLE = np.uint64(1 << 63)
_IN_CACHE = 1 << 18
_CONTEXT_TOKENS = 20


class Phrase:
    """A state is a set of bits. Bit `n` says that the tokens so far end with the first `n` bytes of the phrase."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self.text, self._vocabulary = text, vocabulary
        visible = text.replace(" ", "")
        self._bytes, self._leading_spaces = visible.encode(), len(text) - len(text.lstrip(" "))
        self._with_any_spaces = re.compile(f"(?={' *'.join(map(re.escape, visible))})")
        self._as_bytes = re.compile(b"(?=%s)" % re.escape(self._bytes))
        self.tokens_before = self._leading_spaces + _CONTEXT_TOKENS
        self.tokens_after = len(text.encode()) + _CONTEXT_TOKENS
        """Enough for the phrase and an excerpt, even with a token for each byte."""

        pieces, start = vocabulary.pieces, self._bytes[:_SIEVED]
        self._lengths = np.minimum(np.asarray(pc.binary_length(pieces)), 63).astype(np.uint64)
        self._begins = np.where(np.asarray(pc.match_substring(pieces, start)), _WHOLE, np.uint64(0))
        """For each token, the state after it if the phrase begins in it."""
        self._continues, self._completes = np.zeros((2, len(pieces)), np.uint64)
        """For each token, the states in which it goes on with the phrase, and those in which it reaches its end."""
        for count in range(1, len(start)):
            bit, rest = np.uint64(1 << count), start[count:]
            self._begins[np.asarray(pc.ends_with(pieces, start[:count]))] |= bit
            self._continues[np.asarray(_is_short_of(pieces, rest))] |= bit
            self._completes[np.asarray(pc.starts_with(pieces, rest))] |= bit
        self._pairs = _in_four_bits(self._begins) | _in_four_bits(self._continues | self._completes | _WHOLE) << 4
        """One byte for each token, which tells whether the phrase can begin in one token and go on in the next."""

    def sieve(self, tokens: npt.NDArray[Any], open_ends: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
        """The places of all tokens in which the phrase may begin, in order.

        `open_ends` are the sorted places at which the text goes on elsewhere. The last is the end of the tokens.
        """
        places = np.union1d(self._first_pairs(tokens), open_ends - 1)
        states = self._begins.take(tokens[places], mode="clip")
        found = [places[states >= _WHOLE]]
        is_begun = (states > 0) & (states < _WHOLE)
        places, states, step = places[is_begun], states[is_begun], 1
        room = open_ends[np.searchsorted(open_ends, places, side="right")] - places
        while len(places):
            following = tokens.take(places + step, mode="clip")
            is_found = (room == step) | (states & self._completes.take(following, mode="clip") > 0)
            found.append(places[is_found])
            states &= self._continues.take(following, mode="clip")
            states <<= self._lengths.take(following, mode="clip")
            goes_on = ~is_found & (states > 0)
            places, states, room, step = places[goes_on], states[goes_on], room[goes_on], step + 1
        return np.sort(np.concatenate(found))

    def _first_pairs(self, tokens: npt.NDArray[Any]) -> npt.NDArray[np.int64]:
        found = [np.empty(0, np.int64)]
        for start in range(0, len(tokens), _IN_CACHE):
            codes = self._pairs.take(tokens[start : start + _IN_CACHE + 1], mode="clip")
            found.append(start + np.flatnonzero(codes[:-1] & codes[1:] >> 4 != 0))
        return np.concatenate(found)

    def excerpt(self, before: Sequence[int], ids: Sequence[int]) -> Excerpt | None:
        """The phrase as it is decoded, if its first visible byte is in the first of `ids`."""
        first, joined = self._vocabulary.joined(ids[:1]), self._vocabulary.joined(ids)
        if not 0 <= joined.find(self._bytes) < len(first):
            return None
        earlier = self._vocabulary.joined(before)
        starts = [found.start() - len(earlier) for found in self._as_bytes.finditer(earlier + joined)]
        text = self._vocabulary.decode([*before, *ids])
        # Apart from spaces, the bytes and the text have the same occurrences.
        for start, found in zip(starts, self._with_any_spaces.finditer(text), strict=False):
            place = found.start() - self._leading_spaces
            if 0 <= start < len(first) and place >= 0 and text.startswith(self.text, place):
                left, phrase, right = Excerpt.of(text, place, len(self.text))
                return Excerpt(left.lstrip("\ufffd"), phrase, right.rstrip("\ufffd"))  # from characters that are cut
        return None

    def needs_more(self, before: Sequence[int]) -> bool:
        """Whether these tokens are too few to tell if the spaces that the phrase begins with are there.

        Decoders drop a space at the start of a text, and up to three tokens may be the end of a cut character.
        """
        return bool(self._leading_spaces) and len(before) <= self._leading_spaces + 3

    def rests(self, ids: Sequence[int]) -> set[bytes]:
        """What is left of the phrase after `ids`, for each way in which it can begin in the first of them."""
        joined = self._vocabulary.joined(ids)
        tails = (joined[start:] for start in range(len(self._vocabulary.joined(ids[:1]))))
        return {self._bytes[len(tail) :] for tail in tails if self._bytes.startswith(tail)}

    def heads(self, tokens: npt.NDArray[Any], starts: npt.NDArray[np.int64], stops: npt.NDArray[np.int64]) -> pa.Array:
        """The first bytes of each of these runs of tokens."""
        sizes = np.minimum(stops - starts, _CONTEXT_TOKENS)
        offsets = np.append(0, np.cumsum(sizes))
        ids = tokens[np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])].astype(np.int64)
        pieces = self._vocabulary.pieces.take(np.clip(ids, 0, len(self._lengths) - 1))
        return pc.binary_join(pa.ListArray.from_arrays(offsets, pieces), b"")


def may_begin_with(heads: pa.Array, rest: bytes) -> list[int]:
    """Which of the runs with these `heads` agree with `rest`, as far as both go."""
    agrees = pc.or_(pc.starts_with(heads, rest), _is_short_of(heads, rest))
    return list(pc.indices_nonzero(agrees).to_pylist())


def _is_short_of(pieces: pa.Array, whole: bytes) -> pa.Array:
    return pc.is_in(pieces, pa.array([whole[:count] for count in range(len(whole))], pa.binary()))


def _in_four_bits(states: npt.NDArray[np.uint64]) -> npt.NDArray[np.uint8]:
    """A bit each for one byte of the phrase, two bytes, more, and all."""
    groups = (np.uint64(2), np.uint64(4), _WHOLE - np.uint64(8), _WHOLE)
    return np.packbits([states & group > 0 for group in groups], axis=0, bitorder="little").ravel()
