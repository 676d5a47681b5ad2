"""Rendered conversations as arrays, and making many of them at once from a form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from etl.text.buffers import utf8_of
from etl.text.chat.delimiters import Span
from etl.text.chat.forms import Form

Numbers = npt.NDArray[np.int64]


class Batch(NamedTuple):
    rows: Numbers
    """For each text, the number of its conversation."""
    texts: pa.Array
    spans: pa.Array
    """For each text, a list with the first byte and the end of each passage to train."""

    @classmethod
    def of(cls, rows: Sequence[int], texts: Sequence[bytes], spans: Sequence[Sequence[Span]]) -> Batch:
        edges = pa.array([list(chain.from_iterable(each)) for each in spans], pa.list_(pa.int64()))
        return cls(np.array(rows, np.int64), pa.array(texts, pa.large_binary()).view(pa.large_string()), edges)

    @classmethod
    def merged(cls, batches: Sequence[Batch]) -> Batch:
        """In the order of the rows."""
        rows, texts, spans = zip(*batches, strict=True)
        joined = cls(np.concatenate(rows), pa.concat_arrays(texts), pa.concat_arrays(spans))
        return joined.take(np.argsort(joined.rows))

    def take(self, indices: Numbers) -> Batch:
        return Batch(self.rows[indices], self.texts.take(indices), self.spans.take(indices))

    def slice(self, start: int, count: int) -> Batch:
        return Batch(self.rows[start : start + count], self.texts.slice(start, count), self.spans.slice(start, count))

    def flat_spans(self) -> tuple[Numbers, Numbers]:
        """The index of the text that each span is in, and the spans as pairs."""
        counts = np.asarray(self.spans.value_lengths()) // 2
        return np.repeat(np.arange(len(counts)), counts), np.asarray(self.spans.flatten()).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class MaskedForm:
    """A form whose text is cut at the edges of the spans, so that each span is a range of pieces."""

    literals: list[bytes]
    pieces: Numbers
    """The number of a message, or the complement (`~`) of an index into `literals`."""
    edges: Numbers
    """The piece at which each span starts, and the one before which it stops."""
    sought: frozenset[str]

    @classmethod
    def of(cls, form: Form, contents: Sequence[str], spans: Sequence[Span]) -> MaskedForm:
        """`spans` are those of the form filled with `contents`."""
        edges, literals, pieces, starts = [*chain.from_iterable(spans)], list[bytes](), [], [0]
        for piece in form.pieces:
            start = starts[-1]
            if isinstance(piece, int):
                pieces.append(piece)
                starts.append(start + len(contents[piece].encode()))
                continue
            text = piece.encode()
            for stop in sorted({len(text), *(edge - start for edge in edges if 0 < edge - start < len(text))}):
                pieces.append(~len(literals))
                literals.append(text[starts[-1] - start : stop])
                starts.append(start + stop)
        return cls(literals, np.array(pieces), np.array(list(map(starts.index, edges)), np.int64), form.sought)


def fill(forms: Sequence[MaskedForm], rows: Sequence[Numbers], contents: pa.Array, firsts: Numbers) -> list[Batch]:
    """Fill each form for its `rows`. The messages of a row are in `contents`, from `firsts[row]` on."""
    literals = pa.array([literal for form in forms for literal in form.literals], pa.large_binary())
    pieces = pa.concat_arrays([contents, literals.view(pa.large_string())])
    batches, first_literal = [], len(contents)
    for form, numbers in zip(forms, rows, strict=True):
        wanted = np.where(form.pieces < 0, first_literal + ~form.pieces, firsts[numbers, None] + form.pieces)
        data, offsets = utf8_of(pieces.take(wanted.ravel()))
        width = len(form.pieces)
        buffers = [None, pa.py_buffer(offsets[::width].copy()), pa.py_buffer(data)]
        texts = pa.Array.from_buffers(pa.large_string(), len(numbers), buffers)
        starts = np.arange(len(numbers))[:, None] * width
        edges = offsets[starts + form.edges] - offsets[starts]
        spans = pa.ListArray.from_arrays(np.arange(len(numbers) + 1) * len(form.edges), edges.ravel())
        batches.append(Batch(numbers, texts, spans))
        first_literal += len(form.literals)
    return batches
