"""Accounting for every input row of a partition, even across the user's own code.

The user's code may drop rows, or the columns that mark them. So in a graph that holds any, a tap after each of our
steps takes the rejected rows out and notes them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.run.output.folder import Folder

TAP_UNIT = "rows-"
_noted: ContextVar[dict[int, tuple[bool, pa.Table]]] = ContextVar("etl_taps")


@dataclass(frozen=True)
class Tap:
    """With a `folder`, it commits what it sees as a unit of its own, for rows that move on to other tasks."""

    number: int
    is_first: bool
    folder: Folder | None = None

    def __call__(self, frame: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
        ledger = rows.to_table(frame[_marks(frame.columns)])
        if self.folder is None:
            # Dask may also run this by itself while it optimizes, as for the quantiles of a sort.
            _noted.get({})[self.number] = (self.is_first, ledger)
        elif ledger.num_rows:
            ledger = _from(f"partition {(partition_info or {}).get('number', 0)}", ledger)
            mark = hashlib.sha256(repr(ledger.select([0, 1]).slice(0, 1).to_pylist()).encode())
            mark.update(np.asarray(ledger[rows.POSITION]).tobytes())
            self.folder.commit(
                f"{TAP_UNIT}{self.number}-{mark.hexdigest()[:24]}",
                rejects=reject_lines(ledger),
                state={"entered": ledger.num_rows if self.is_first else 0},
            )
        return frame if ledger[rows.REASON].null_count == len(frame) else frame[rows.alive(ledger)]


@dataclass(frozen=True)
class Settled:
    """A finished partition: the rows to write, and the fate of each row that was read."""

    kept: pa.Table
    ledger: pa.Table
    """The ledger's columns for each input row, in order."""
    traceable: bool = True
    """False where the kept rows no longer say which input rows they are."""

    @classmethod
    def nothing(cls) -> Settled:
        return cls(rows.LEDGER.empty_table(), rows.LEDGER.empty_table())

    def head(self, count: int) -> Settled:
        """As if reading had stopped at the last of the first `count` kept rows."""
        kept = self.kept.slice(0, count)
        if not self.traceable:
            unread = np.flatnonzero(rows.alive(self.ledger))[count:]
            return replace(self, kept=kept, ledger=self.ledger.slice(0, unread[0]) if len(unread) else self.ledger)
        ids, all_kept, taken = _ids(self.ledger, self.kept, kept)
        written = np.isin(ids, taken)
        stop = np.flatnonzero(written)[-1] + 1 if written.any() else 0
        read = (np.arange(len(ids)) < stop) & (written | ~np.isin(ids, all_kept))
        return replace(self, kept=kept, ledger=self.ledger.filter(read))

    def tally(self) -> dict[str, Any]:
        """The rows read, as arguments for `Folder.commit`."""
        alive = self.ledger[rows.REASON].null_count
        dropped = 0 if self.traceable else max(0, alive - self.kept.num_rows)
        return {
            "kept": alive - dropped,
            "rejects": reject_lines(self.ledger),
            "unlisted": {rows.DROPPED_BY_USER: dropped},
        }

    def __sizeof__(self) -> int:
        """What Dask weighs when it decides to spill or move this."""
        return int(self.kept.get_total_buffer_size() + self.ledger.get_total_buffer_size())


def settle(task: Any, keys: Sequence[Any], origin: str, *values: Any) -> Settled:
    """Run a partition's Dask task on the `values` of its `keys`. Rows from no file are said to be from `origin`."""
    noted: dict[int, tuple[bool, pa.Table]] = {}
    token = _noted.set(noted)
    try:
        frame = task(dict(zip(keys, values, strict=True)))
    finally:
        _noted.reset(token)
    result = rows.to_table(frame)
    traceable = {rows.SOURCE, rows.POSITION} <= set(result.column_names)
    result = _from(origin, rows.with_ledger(result))
    marks = result.select(_marks(result.column_names))
    entered = [_from(origin, ledger) for is_first, ledger in noted.values() if is_first]
    if not entered:
        return Settled(rows.kept(result), marks)
    ledger = pa.concat_tables(entered)
    later = [_from(origin, seen) for is_first, seen in noted.values() if not is_first]
    if traceable:
        ids, survivors = _ids(ledger, rows.kept(marks))
        gone = ~np.isin(ids, survivors)
        ledger = _with_marks(ledger, [*later, marks], gone)
        return Settled(rows.kept(result), rows.reject(ledger, gone, rows.DROPPED_BY_USER))
    ledger = _with_marks(ledger, later, np.ones(ledger.num_rows, bool))
    return Settled(rows.kept(result), ledger, traceable=False)


def reject_lines(ledger: pa.Table) -> Iterator[dict[str, Any]]:
    names = _marks(ledger.column_names)
    named = rows.rejected(ledger.select(names)).rename_columns([name.removeprefix("_") for name in names])
    for batch in named.to_batches(10_000):
        for line in batch.to_pylist():
            yield line | msgspec.json.decode(line.pop("about", None) or "{}", type=dict[str, msgspec.Raw])


def _marks(columns: Sequence[str]) -> list[str]:
    return [*rows.LEDGER.names, rows.ABOUT] if rows.ABOUT in columns else list(rows.LEDGER.names)


def _from(origin: str, table: pa.Table) -> pa.Table:
    if not table[rows.SOURCE].null_count:
        return table
    return rows.with_column(table, rows.SOURCE, table[rows.SOURCE].fill_null(origin))


def _with_marks(ledger: pa.Table, later: Sequence[pa.Table], gone: npt.NDArray[np.bool_]) -> pa.Table:
    """Give the `gone` rows of `ledger` the reasons that `later` tables hold for them."""
    for marked in map(rows.rejected, later):
        if marked.num_rows:
            ours, theirs = _ids(ledger, marked)
            found = marked.take(pc.index_in(ours, value_set=pa.array(theirs)))
            mask = gone & ~rows.alive(found)
            ledger = rows.reject(ledger, mask, found[rows.REASON], found[rows.DETAIL])
            if rows.ABOUT in found.column_names:
                before = ledger[rows.ABOUT] if rows.ABOUT in ledger.column_names else None
                ledger = rows.with_column(ledger, rows.ABOUT, pc.if_else(mask, found[rows.ABOUT], before))
    return ledger


def _ids(*tables: pa.Table) -> list[npt.NDArray[np.int64]]:
    """For each table, a number for each row that stands for its source and position."""
    sources = pc.unique(tables[0][rows.SOURCE])
    return [
        np.asarray(table[rows.POSITION].fill_null(-1)) * (len(sources) + 1)
        + np.asarray(pc.index_in(table[rows.SOURCE], value_set=sources).fill_null(len(sources)))
        for table in tables
    ]
