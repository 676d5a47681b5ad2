"""The documents in rows of tokens, and where one goes on that packing has cut at the end of a row.

A segment is all of a document that lies in one row. It is open if the document goes on in another row.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.token_columns import IDS, LABELS, LENGTHS, MASK, ORIGINS, PART_TOKENS, PROVENANCE
from etl.report.origin import NAMING_COLUMNS, Origin, origins_of
from etl.report.output_rows import Part


@dataclass(frozen=True)
class Layout:
    """How a job laid out its documents."""

    is_packed: bool
    width: int | None
    end: int | None
    """The token that ends each document, if packing cut some of them."""
    cut: str | None
    """`packed` or `best-fit` if it is known how that was done, and the rows are still in that order."""
    is_converted: bool = False
    """True if the rows were cut into files again after packing."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Layout:
        stages = options.get("stages", [])
        if is_converted := bool(options.get("packed_as")):
            options, stages = options["packed_as"], ["pack"]
        if "pack" not in stages:
            return cls(False, None, None, None)
        end = _last(options, "end_token")
        is_in_order = "shuffle" not in stages[stages.index("pack") :]
        cut = _last(options, "layout") if is_in_order and end is not None else None
        return cls(True, _last(options, "max_length"), end, cut, is_converted)

    @property
    def spans_files(self) -> bool:
        """Whether a document can go on in another file."""
        return self.cut == "packed" or (self.cut is not None and self.is_converted)

    @property
    def reach(self) -> int:
        """How many rows away the previous segment of a document can lie."""
        return 2 * PART_TOKENS // (self.width or 1) if self.cut == "best-fit" else 1

    @property
    def columns(self) -> list[str]:
        """Those to read. The lengths of packed documents make the mask needless."""
        return [IDS, LENGTHS, *PROVENANCE, *([] if self.is_packed else [MASK, *NAMING_COLUMNS])]


def _last(options: Mapping[str, Any], name: str) -> Any:
    """An option that a later stage sets differently is listed again, with that stage's number."""
    return next((value for key, value in reversed(list(options.items())) if key.partition(" #")[0] == name), None)


class Batch:
    """Some rows in a row of one part, as their tokens end to end and the range of each segment."""

    def __init__(self, part: Part, start: int, table: pa.Table, layout: Layout) -> None:
        self.part, self._start, self._table = part, start, table
        self.rows = range(part.first + start, part.first + start + table.num_rows)
        if layout.is_packed and LENGTHS not in table.column_names:
            table = self._recorded
        self.has_documents = layout.is_packed or LENGTHS in table.column_names
        """True if a row can hold several."""
        # Where the lengths are known, the padding can stay.
        self.tokens, sizes = rows.real_tokens(table.select([IDS]) if LENGTHS in table.column_names else table)
        edges = np.append(0, np.cumsum(sizes))
        if LENGTHS in table.column_names:
            lengths, counts = np.asarray(pc.list_flatten(table[LENGTHS]), np.int64), _sizes(table[LENGTHS])
            before = np.append(0, np.cumsum(lengths))
            self.starts = before[:-1] + np.repeat(edges[:-1] - before[np.cumsum(counts) - counts], counts)
            self.stops = self.starts + lengths
        else:
            cuts = np.unique(edges) if layout.end is None else np.union1d(edges, _after(self.tokens, layout.end))
            self.starts, self.stops = cuts[:-1], cuts[1:]
        self.row_of = np.searchsorted(edges, self.starts, side="right") - 1 + self.rows.start
        self.is_open = self.tokens[self.stops - 1] != layout.end if layout.cut else np.zeros(len(self.stops), bool)

    @cached_property
    def _recorded(self) -> pa.Table:
        return self.part.with_sidecar(self._start, self._table)

    @property
    def has_origins(self) -> bool:
        return self.part.sidecar is not None or PROVENANCE[0] in self._table.column_names

    def origins_in(self, row: int) -> list[Origin]:
        names = [name for name in self._recorded.column_names if name not in (MASK, LABELS, IDS)]
        values = self._recorded.select(names).slice(row - self.rows.start, 1).to_pylist()
        return origins_of({IDS: (), **values[0]}) if names else []

    def places(self) -> list[tuple[str, int]]:
        """The input file and position of each segment."""
        if ORIGINS in self._recorded.column_names:
            columns = [pc.struct_field(pc.list_flatten(self._recorded[ORIGINS]), name) for name in ("file", "position")]
        else:
            columns = [pc.list_flatten(self._recorded[name]) for name in PROVENANCE]
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def segments_in(self, row: int) -> Iterator[Segment]:
        return (Segment(self, index) for index in range(*np.searchsorted(self.row_of, [row, row + 1])))


class Segment(NamedTuple):
    batch: Batch
    place: int
    """Its index in the batch."""

    @property
    def ids(self) -> Any:
        return self.batch.tokens[self.batch.starts[self.place] : self.batch.stops[self.place]]

    @property
    def row(self) -> int:
        return int(self.batch.row_of[self.place])

    @property
    def is_open(self) -> bool:
        return bool(self.batch.is_open[self.place])

    @property
    def number(self) -> int:
        """Its index in its row."""
        return self.place - int(np.searchsorted(self.batch.row_of, self.row))

    @property
    def origin(self) -> Origin | None:
        origins = self.batch.origins_in(self.row)
        return origins[self.number] if origins else None


def _sizes(lists: pa.ChunkedArray) -> Any:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


def _after(tokens: Any, id: int) -> Any:
    return np.flatnonzero(tokens == id) + 1
