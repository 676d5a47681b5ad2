"""What a stage gives for the kept rows of a partition, and how that is put back among all of its rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.arrays import Mask
from etl.base.errors import UsageError
from etl.base.token_columns import ORIGINS

_MOST_SLICES = 64
"""Kept rows that lie in up to this many runs are given as slices, which copies nothing."""


@dataclass(frozen=True)
class Result:
    """Each column has one value for each row that the stage got. It is an Arrow array, a NumPy array or a list."""

    columns: Mapping[str, Any] = field(default_factory=dict)
    """The columns to add or replace."""
    reasons: Any = None
    """Why each row is rejected, or null for a row that stays."""
    details: Any = None
    """More about each rejected row, for the file of rejects."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """What to add to the counters in the job's summary."""
    drop: Sequence[str] = ()
    """The columns to remove if they are there, before `columns` are added."""
    select: Sequence[str] | None = None
    """The only columns to keep, in this order. Those that account for the rows always stay."""

    def reject(self, mask: Any, reason: str, detail: Any = None) -> Result:
        """This result, with the rows rejected where `mask` is true. A row keeps the first reason that it got.

        `detail` is one string for all rows, or a column.
        """
        mask = as_column(mask, pa.bool_())
        nulls = pa.nulls(len(mask), pa.string())
        reasons, details = (nulls if each is None else as_strings(each) for each in (self.reasons, self.details))
        is_new = pc.and_(mask.fill_null(False), reasons.is_null())
        if not pc.any(is_new).as_py():
            return self
        if detail is not None:
            details = pc.if_else(is_new, detail if isinstance(detail, str) else as_strings(detail), details)
        return replace(self, reasons=pc.if_else(is_new, reason, reasons), details=details)


def kept_rows_of(table: pa.Table) -> pa.Table:
    """The rows that no stage has rejected."""
    if table[rows.REASON].null_count == table.num_rows:
        return table
    edges = np.flatnonzero(np.diff(rows.alive(table), prepend=False, append=False)).reshape(-1, 2)
    if not 0 < len(edges) <= _MOST_SLICES:
        return rows.kept(table)
    return pa.concat_tables(table.slice(start, stop - start) for start, stop in edges.tolist())


def with_result(table: pa.Table, result: Result, stage: str) -> pa.Table:
    """`table` with the `result` that this `stage` gave for its kept rows."""
    is_kept = rows.alive(table)
    columns = {name: as_column(values) for name, values in result.columns.items()}
    reasons, details = (None if each is None else as_strings(each) for each in (result.reasons, result.details))
    for name, values in (*columns.items(), ("reasons", reasons), ("details", details)):
        if values is not None and len(values) != is_kept.sum():
            raise UsageError(f"The stage {stage} got {is_kept.sum():,} rows, and gave {len(values):,} for {name}.")
    table = table.drop_columns([name for name in table.column_names if name in result.drop])
    for name, values in columns.items():
        table = rows.with_column(table, name, _among_all_rows(table, name, values, is_kept))
    if reasons is not None and reasons.null_count < len(reasons):
        reasons = rows.spread(reasons, is_kept)
        table = rows.reject(
            table, reasons.is_valid(), reasons, None if details is None else rows.spread(details, is_kept)
        )
    if result.select is None:
        return table
    # Without `_split`, held-out rows would be written among those for training.
    names = dict.fromkeys([*result.select, *rows.STATUS.names, rows.SPLIT, rows.PLACE, ORIGINS])
    return table.select([name for name in names if name in table.column_names or name not in rows.BOOKKEEPING])


def _among_all_rows(table: pa.Table, name: str, values: Any, is_kept: Mask) -> Any:
    """`values` in the kept rows. The other rows keep what they had in this column, or get nulls."""
    if is_kept.all() or name not in table.column_names or table[name].type != values.type:
        return rows.spread(values, is_kept)
    # Arrow's `if_else` does not know every type, and `take` does.
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    both = pa.chunked_array([*chunks, *table[name].filter(~is_kept).chunks], values.type)
    return both.take(np.where(is_kept, np.cumsum(is_kept) - 1, len(values) + np.cumsum(~is_kept) - 1))


def as_column(values: Any, kind: pa.DataType | None = None) -> Any:
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, kind)


def as_strings(values: Any) -> Any:
    return as_column(values).cast(pa.string())
