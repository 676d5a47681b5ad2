"""The built-in language model: py3langid's naive Bayes, applied to many texts at once.

py3langid walks its automaton in Python, a byte at a time. Here NumPy takes each step for a whole batch of texts. The
arithmetic and its order are the library's, so the results are equal to the last bit.
"""

from __future__ import annotations

import functools
import math
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from etl.text.characters import run_starts

_BATCH = 256
_NO_FEATURE = -1


class NaiveBayes:
    def __init__(self) -> None:
        from py3langid.langid import MODEL_DIR, MODEL_FILE
        from py3langid.modelio import load_model

        weights, self._priors, self._labels, moves, rows, features = load_model(MODEL_DIR / MODEL_FILE)
        self._weights = weights.astype(np.float32)
        self._moves = np.asarray(moves)
        self._first_move = np.asarray(rows).astype(np.intp) * 256
        """For each state, where its moves for the 256 bytes begin."""
        self._features = np.asarray(features, np.int32)
        # A language with two scripts has two columns.
        firsts = map(self._labels.index, self._labels)
        self._repeated = [(first, column) for column, first in enumerate(firsts) if first != column]

    def classify(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        """The likeliest label of each text, and its probability. The texts must be short."""
        encoded = [unicodedata.normalize("NFC", text.lower() if text.isupper() else text).encode() for text in texts]
        by_length = sorted(range(len(texts)), key=lambda row: len(encoded[row]))
        found: dict[int, tuple[str, float]] = {}
        for start in range(0, len(texts), _BATCH):
            rows = by_length[start : start + _BATCH]
            counted = _counted(self._features_in([encoded[row] for row in rows]))
            for row, (features, counts) in zip(rows, counted, strict=True):
                found[row] = self._best(features, counts, len(encoded[row]))
        return [found[row] for row in range(len(texts))]

    def _features_in(self, texts: list[bytes]) -> NDArray[np.int32]:
        """A row for each text, with the feature that ends at each of its bytes."""
        lengths = np.array([len(text) for text in texts])
        width = max(int(lengths.max()), 1)
        padded = np.frombuffer(b"".join(text.ljust(width) for text in texts), np.uint8).reshape(-1, width)
        states, state = np.empty((width, len(texts)), self._moves.dtype), np.zeros(len(texts), np.intp)
        for place, letters in enumerate(padded.T.astype(np.intp, order="C")):
            state = states[place] = self._moves.take(self._first_move.take(state) + letters)
        return np.where(np.arange(width) < lengths[:, None], self._features.take(states.T), _NO_FEATURE)

    def _best(self, features: NDArray[np.int32], counts: NDArray[np.float32], length: int) -> tuple[str, float]:
        scores = np.zeros(len(self._labels), np.float32)
        if len(features):
            scores = np.log1p(counts) @ self._weights.take(features, axis=0) + self._priors
        scores *= 1.0 / math.sqrt(length or 1)
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
        for first, again in self._repeated:
            scores[first] += scores[again]
            scores[again] = 0
        best = int(scores.argmax())
        return self._labels[best], float(scores[best])


def _counted(features: NDArray[np.int32]) -> Iterator[tuple[NDArray[np.int32], NDArray[np.float32]]]:
    """For each row, its distinct features in the order of their first occurrence, and how often each occurs."""
    rows, width = features.shape
    bits = width.bit_length()
    keys = np.sort(features.astype(np.int64) << bits | np.arange(width), axis=1).ravel()
    is_first = run_starts(keys >> bits)
    is_first[::width] = True
    firsts = np.flatnonzero(is_first)
    counts = np.zeros((rows, width), np.float32)
    counts[firsts // width, keys[firsts] & ((1 << bits) - 1)] = np.diff(firsts, append=len(keys))
    is_counted = (counts > 0) & (features != _NO_FEATURE)
    for row in range(rows):
        places = np.flatnonzero(is_counted[row])
        yield features[row].take(places), counts[row].take(places)


@functools.cache
def built_in_model() -> NaiveBayes:
    """Each process loads it once."""
    return NaiveBayes()
