"""Finding a phrase in rows of tokens."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from heapq import merge
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from etl.base.token_columns import IDS
from etl.report.grep.links import BestFit, InOrder, Window
from etl.report.grep.match import Excerpt, Match
from etl.report.grep.phrase import Phrase
from etl.report.grep.segments import Batch, Layout, Segment
from etl.report.grep.vocabulary import vocabulary_of
from etl.report.output_rows import Part
from etl.text.tokens.encoder import Definition

_preparing = threading.Lock()


@dataclass(frozen=True)
class TokenSearch:
    spellings: tuple[str, ...]
    """The phrase, and what the tokenizer makes of it if that differs."""
    definition: Definition
    vocabulary_size: int
    layout: Layout

    def __call__(self, part: Part, wanted: range, neighbours: list[Part]) -> Iterator[Match]:
        """The matches that begin in the batches whose first row is `wanted`."""
        with _preparing:
            phrases = _phrases(self.spellings, self.definition, self.vocabulary_size)
        window = Window([part, *neighbours] if self.layout.spans_files else [part], self.layout)
        finders = [_Finder(phrase, window, self.layout) for phrase in phrases]
        for batch in window.batches(wanted):
            window.forget_before(batch.rows.start - self.layout.reach)
            if batch.rows.start in wanted:
                found = merge(*(finder.matches_in(batch) for finder in finders), key=_place_of)
                yield from (next(same) for _, same in groupby(found, _place_of))


@lru_cache(maxsize=1)
def _phrases(spellings: Sequence[str], definition: Definition, size: int) -> list[Phrase]:
    return [Phrase(text, vocabulary_of(definition, size)) for text in spellings]


def _place_of(match: Match) -> tuple[int, int]:
    return match.rows[0], match.document or 0


class _Found(NamedTuple):
    excerpt: Excerpt
    rows: list[int]
    is_certain: bool


class _Finder:
    def __init__(self, phrase: Phrase, window: Window, layout: Layout) -> None:
        self._phrase, self._layout = phrase, layout
        self.links = BestFit(window, phrase, layout) if layout.cut == "best-fit" else InOrder(window)

    def matches_in(self, batch: Batch) -> Iterator[Match]:
        if not len(batch.tokens):
            return
        # In the layout `packed`, an open segment goes on in the very next token.
        open_ends = batch.stops[batch.is_open] if self._layout.cut == "best-fit" else batch.stops[:0]
        places = self._phrase.sieve(batch.tokens, np.union1d(open_ends, [len(batch.tokens)]))
        firsts, lasts = np.searchsorted(places, batch.starts), np.searchsorted(places, batch.stops)
        for index in np.flatnonzero(firsts < lasts).tolist():
            offsets = places[firsts[index] : lasts[index]] - batch.starts[index]
            if match := self._match_in(Segment(batch, index), offsets.tolist()):
                yield match

    def _match_in(self, segment: Segment, offsets: list[int]) -> Match | None:
        """The first occurrence, with the rows of any that runs on past the segment's end."""
        match, near_end = None, len(segment.ids) - self._phrase.tokens_after
        for offset in offsets:
            if match and not (segment.is_open and offset > near_end):
                continue
            if found := self._beginning_at(segment, offset):
                match = match or self._match(segment, found)
                if found.is_certain and (not match.is_certain or len(found.rows) > len(match.rows)):
                    match = replace(match, rows=found.rows, excerpt=found.excerpt, is_certain=True)
        return match

    def _match(self, segment: Segment, found: _Found) -> Match:
        number = segment.number + 1 if segment.batch.has_documents else None
        file = segment.batch.part.file.name
        return Match(found.rows, file, found.excerpt, segment.origin, IDS, number, found.is_certain)

    def _beginning_at(self, segment: Segment, offset: int) -> _Found | None:
        phrase = self._phrase
        before = segment.ids[max(0, offset - phrase.tokens_before) : offset].tolist()
        ids = segment.ids[offset : offset + phrase.tokens_after].tolist()
        found = self._following(before, ids, [segment], True)
        if self._layout.cut and phrase.needs_more(before):
            found = chain(found, self._after_earlier_rows(segment, before, ids, segment, True))
        return next(found, None)

    def _after_earlier_rows(
        self, first: Segment, before: list[int], ids: list[int], segment: Segment, is_certain: bool
    ) -> Iterator[_Found]:
        for link in self.links.before(first):
            more, is_sure = link.segment.ids[-self._phrase.tokens_before :].tolist() + before, link.is_certain
            yield from self._following(more, ids, [segment], is_certain and is_sure)
            if self._phrase.needs_more(more):
                yield from self._after_earlier_rows(link.segment, more, ids, segment, is_certain and is_sure)

    def _following(self, before: list[int], ids: list[int], path: list[Segment], is_certain: bool) -> Iterator[_Found]:
        """`ids` come from the segments in `path`. While they are too few for the phrase, the next one is added."""
        phrase = self._phrase
        if excerpt := phrase.excerpt(before, ids):
            yield _Found(excerpt, [segment.row for segment in path], is_certain)
        elif path[-1].is_open and len(ids) < phrase.tokens_after and (rests := phrase.rests(ids)):
            for link in self.links.after(path[-1], rests):
                more = ids + link.segment.ids[: phrase.tokens_after].tolist()
                yield from self._following(before, more, [*path, link.segment], is_certain and link.is_certain)
