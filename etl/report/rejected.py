"""Finding the text of rejected rows in the inputs that they came from."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import EtlError, InputError
from etl.base.sizes import MIB
from etl.base.storage import Location
from etl.report.redaction import Scrubber
from etl.run.graph import Pipeline
from etl.run.output import Folder, Job, audit
from etl.run.output.audit import Input
from etl.sources.read import read, reading_of
from etl.stats.texts import HTML, Texts

_AT_ONCE = 2000
_FILES_OPEN = 16
_SPLIT_SIZE = 2 * MIB
_IN_A_ZIP = re.compile(r"(?i)^(.*?\.zip)/.*")


def with_texts(folder: Folder, rejects: Iterable[dict[str, Any]], reach: float = math.inf) -> Iterator[dict[str, Any]]:
    """Each reject with its `text` as it was read, or else with `no_text`, which says why there is none.

    If the job or its recipe redacts, the text and the detail are redacted. Each reads about `reach` bytes at most.
    """
    job, scrub = folder.job(), Scrubber.of_job(folder)
    known, present = (
        {file.path: file for file in job.inputs},
        functools.cache(lambda: audit.present_inputs(folder, job)),
    )

    @functools.lru_cache(_FILES_OPEN)
    def opened(path: str) -> _File | str:
        record = known.get(path) or _under_earlier_path(path, job.inputs)
        if record is None or "text_column" not in job.options:
            return "this job read no text from a file"
        try:
            now, options = present()[record.path], _options_for(record.path, job)
            return _File(Location.of(now.path, folder.root.options), (now.bytes, now.version), options, reach)
        except EtlError as error:
            return str(error)

    lines = iter(rejects)
    while batch := list(islice(lines, _AT_ONCE)):
        for line in sorted(batch, key=lambda each: (each["source"] or "", each["position"] or 0)):
            file = opened(line["source"] or "")
            line["text"] = None if isinstance(file, str) else file.text_at(line["position"] or 0)
            if line["text"] is None:
                line["no_text"] = file if isinstance(file, str) else "the row has no text that can be read"
        for name in ("text", "detail"):
            for line, value in zip(batch, scrub.each([line.get(name) for line in batch]), strict=True):
                line[name] = value
        yield from batch


def _options_for(path: str, job: Job) -> Mapping[str, Any]:
    """Each input of a mix is read with options of its own."""
    for number, plan in enumerate(job.plan.get("inputs", ()), 1):
        if path in plan["files"] and (own := job.steps.get(f"source 1 of input {number}")):
            return dict(own)
    return job.options


def _under_earlier_path(path: str, inputs: Sequence[Input]) -> Input | None:
    """A job that resumed after its inputs moved has their new paths, and its first rejects still have the old."""

    def shared(record: Input) -> int:
        is_same = map(str.__eq__, reversed(path.split("/")), reversed(record.path.split("/")))
        return sum(takewhile(bool, is_same))

    best = sorted(inputs, key=shared)[-2:]
    return best[-1] if best and shared(best[-1]) > sum(map(shared, best[:-1])) else None


class _File:
    """Finds rows by position. It remembers each split's span and keeps the last split, so a stream is decoded once."""

    def __init__(self, location: Location, facts: tuple[int, str], options: Mapping[str, Any], reach: float) -> None:
        container = location if location.stat() else replace(location, url=_IN_A_ZIP.sub(r"\1", location.url))
        frame = read(container, split_size=_SPLIT_SIZE, **reading_of(options))
        source = Pipeline.of(frame).sources[0]
        if not any((file.name, file.size, file.version) == (str(location), *facts) for file in source.files):
            raise InputError("the input has changed since the job read it")
        self._texts = Texts.of(frame, options.get("extract", "fast"), options.get("html_column", HTML))
        self._read, self._plan = source.reader(), source.plan([str(location)])
        self._most_reads = reach / _SPLIT_SIZE
        self._is_stream = any(split.sequential for splits in self._plan for split in splits)
        self._spans: dict[int, tuple[int, int] | None] = {}
        """The first and last position in each split that was read. None for one without rows."""
        self._last: tuple[int, Any] = (-1, None)

    def text_at(self, position: int) -> str | None:
        reads = 0
        while (index := self._next_to_try(position)) is not None and reads < self._most_reads:
            table, reads = self._table(index), reads + 1
            if (row := pc.index(table[rows.POSITION], position).as_py()) >= 0:
                return self._text_of(table.slice(row, 1))
            if (span := self._spans[index]) and span[0] <= position <= span[1]:
                break
        return None

    def _text_of(self, row: pa.Table) -> str | None:
        """A page without main text, or a broken conversation, is shown as it is."""
        made: str | None = self._texts.add_to(row)[self._texts.column][0].as_py()
        if made or not self._texts.stages:
            return made
        values = (row[name][0].as_py() for name in self._texts.made_from)
        return "\n".join(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values if v) or None

    def _next_to_try(self, position: int) -> int | None:
        low, high = 0, len(self._plan)
        spans = self._spans.items()
        if (last := self._spans.get(self._last[0])) and last[0] <= position <= last[1]:
            return self._last[0]
        for index, span in spans:
            if span and span[1] < position:
                low = max(low, index + 1)
            elif span and span[0] > position:
                high = min(high, index)
            elif span:
                return index
        unread = [index for index in range(low, high) if index not in self._spans]
        if not unread:
            return None
        follows = unread[0] == self._last[0] + 1 and self._may_be_near(position)
        return unread[0] if self._is_stream or follows else unread[len(unread) // 2]

    def _may_be_near(self, position: int) -> bool:
        span = self._spans.get(self._last[0])
        return span is None or position - span[1] <= span[1] - span[0] + 1

    def _table(self, index: int) -> Any:
        if index != self._last[0]:
            table = self._read(self._plan[index], list(self._texts.made_from))
            positions = np.asarray(table[rows.POSITION])
            self._spans[index] = (int(positions.min()), int(positions.max())) if len(positions) else None
            self._last = (index, table)
        return self._last[1]
