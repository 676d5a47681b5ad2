"""Finding the segments that come before and after one in its document, when those are in other rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from etl.report.grep.phrase import Phrase, may_begin_with
from etl.report.grep.segments import Batch, Layout, Segment
from etl.report.output_rows import Part


class Link(NamedTuple):
    segment: Segment
    is_certain: bool


class Window:
    """The batches around the one that is being searched. Each is read once, when it is first needed."""

    def __init__(self, parts: Sequence[Part], layout: Layout) -> None:
        self._parts, self._layout = parts, layout
        self.first_row = min(part.first for part in parts)
        self._held: list[Batch] = []
        self._readers: dict[tuple[str, int], Iterator[tuple[int, pa.Table]]] = {}
        """By the file and the row that they give next."""

    def batch_with(self, row: int) -> Batch | None:
        if held := next((batch for batch in self._held if row in batch.rows), None):
            return held
        part = next((part for part in self._parts if 0 <= row - part.first < part.file.rows), None)
        if part is None:
            return None
        name, wanted = part.file.name, row - part.first
        reader = self._readers.pop((name, wanted), None) or part.batches(wanted, self._layout.columns)
        start, table = next(reader)
        self._readers[name, start + table.num_rows] = reader
        self._held.append(Batch(part, start, table, self._layout))
        return self._held[-1]

    def batches(self, rows: range) -> Iterator[Batch]:
        row = rows.start
        while row < rows.stop and (batch := self.batch_with(row)):
            yield batch
            row = batch.rows.stop

    def segments_in(self, row: int) -> list[Segment]:
        batch = self.batch_with(row)
        return list(batch.segments_in(row)) if batch else []

    def forget_before(self, row: int) -> None:
        self._held = [batch for batch in self._held if batch.rows.stop > row]


@dataclass
class InOrder:
    """The layout `packed`, where a document goes on at the start of the next row."""

    window: Window

    def after(self, segment: Segment, rests: Collection[bytes]) -> Iterator[Link]:
        return (Link(each, True) for each in self.window.segments_in(segment.row + 1)[:1])

    def before(self, segment: Segment) -> Iterator[Link]:
        earlier = self.window.segments_in(segment.row - 1)[-1:] if segment.number == 0 else []
        return (Link(each, True) for each in earlier if each.is_open)


@dataclass
class _Index:
    """What is looked up in one batch, each made when it is first needed."""

    heads: pa.Array | None = None
    by_rest: dict[bytes, list[int]] = field(default_factory=dict)
    places: list[tuple[str, int]] = field(default_factory=list)
    by_place: dict[tuple[str, int], list[int]] = field(default_factory=lambda: defaultdict(list))


class BestFit:
    """A long document fills some rows in a row, and its last segment lies wherever it fitted nearby.

    Only the origins tell which segment that is. Without them, any that goes on with the phrase may be it.
    """

    def __init__(self, window: Window, phrase: Phrase, layout: Layout) -> None:
        self._window, self._phrase, self._width, self._reach = window, phrase, layout.width, layout.reach
        self._indexes: WeakKeyDictionary[Batch, _Index] = WeakKeyDictionary()

    def after(self, segment: Segment, rests: Collection[bytes]) -> Iterator[Link]:
        following = [each for each in self._window.segments_in(segment.row + 1)[:1] if self._is_full(each)]
        if not segment.batch.has_origins:
            yield from (Link(each, False) for each in following)
            yield from (Link(each, False) for each in self._beginning_with(segment, rests) if not self._is_full(each))
            return
        is_last = True
        if following and self._place_of(following[0]) == self._place_of(segment):
            # A document can be repeated, and its next copy can follow at once.
            is_last = np.array_equal(following[0].ids, self._first_of_copies(segment).ids)
            yield Link(following[0], not is_last)
        if is_last:
            yield from (Link(each, True) for each in self._of_same_document(segment) if not self._is_full(each))

    def before(self, segment: Segment) -> Iterator[Link]:
        has_origins = segment.batch.has_origins
        if self._is_full(segment):
            earlier = self._window.segments_in(segment.row - 1)[-1:]
        elif has_origins:
            earlier = [each for each in self._of_same_document(segment) if self._is_full(each)][-1:]
        else:
            earlier = [Segment(batch, int(at)) for batch in self._near(segment) for at in np.flatnonzero(batch.is_open)]
        for each in earlier:
            if each.is_open and (not has_origins or self._place_of(each) == self._place_of(segment)):
                yield Link(each, has_origins)

    def _is_full(self, segment: Segment) -> bool:
        return len(segment.ids) == self._width

    def _first_of_copies(self, segment: Segment) -> Segment:
        while earlier := next(self.before(segment), None):
            segment = earlier.segment
        return segment

    def _near(self, segment: Segment) -> Iterator[Batch]:
        first = max(self._window.first_row, segment.row - self._reach)
        return self._window.batches(range(first, segment.row + self._reach + 1))

    def _beginning_with(self, segment: Segment, rests: Collection[bytes]) -> Iterator[Segment]:
        for batch in self._near(segment):
            index = self._indexes.setdefault(batch, _Index())
            if index.heads is None:
                index.heads = self._phrase.heads(batch.tokens, batch.starts, batch.stops)
            for rest in sorted(rests):
                if rest not in index.by_rest:
                    index.by_rest[rest] = may_begin_with(index.heads, rest)
                yield from (Segment(batch, at) for at in index.by_rest[rest])

    def _of_same_document(self, segment: Segment) -> Iterator[Segment]:
        place = self._place_of(segment)
        for batch in self._near(segment):
            yield from (Segment(batch, at) for at in self._with_places(batch).by_place.get(place, ()))

    def _place_of(self, segment: Segment) -> tuple[str, int]:
        return self._with_places(segment.batch).places[segment.place]

    def _with_places(self, batch: Batch) -> _Index:
        index = self._indexes.setdefault(batch, _Index())
        if not index.places:
            index.places = batch.places()
            for at, place in enumerate(index.places):
                index.by_place[place].append(at)
        return index
