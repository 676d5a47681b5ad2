"""What only some stages do. A stage has one of these by having its members, and need not inherit from it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import pyarrow as pa

from etl.base.arrays import Hashes, Indices
from etl.run.graph.pool import Reuse
from etl.run.graph.result import Result

Shorten: TypeAlias = Callable[[pa.Table, int], pa.Table]
"""Cuts a table of one row down to a size, in the measure of a budget."""


@runtime_checkable
class ReadsColumns(Protocol):
    @property
    def reads(self) -> Sequence[str]:
        """The only columns that `apply` gets, besides the status columns and `_split`. No other is copied for it."""


@runtime_checkable
class WritesColumns(Protocol):
    @property
    def writes(self) -> Sequence[str]:
        """The only columns that it adds or changes, besides the text. A condition on others can then run before it."""


@runtime_checkable
class CountsTokens(Protocol):
    @property
    def counted_column(self) -> str | None:
        """The column for which it sets `_tokens`, if it does. No later stage may change that column."""


@runtime_checkable
class Screens(Protocol):
    def screen(self, table: pa.Table) -> pa.Table:
        """The partition with the rows rejected that `apply` cannot take, such as those without a text."""


@runtime_checkable
class Judges(Protocol):
    """A slow stage with a quick second half, so that a recipe can change a threshold and keep the slow results."""

    @property
    def thresholds(self) -> Collection[str]:
        """The names of the options that only `judge` uses."""

    def judge(self, rows: pa.Table, measured: Result, /) -> Result:
        """The result for the kept `rows`, given what `apply` has `measured` of them."""


@runtime_checkable
class LimitsReuse(Protocol):
    @property
    def reuse(self) -> Reuse:
        """What else the result of a slow stage depends on."""


@runtime_checkable
class DeclaresSchema(Protocol):
    def result_schema(self, table: pa.Table) -> pa.Schema:
        """The schema of the result for this empty `table`. The driver then runs neither `setup` nor `apply`."""


@runtime_checkable
class NeedsResources(Protocol):
    @property
    def resources(self) -> Mapping[str, float]:
        """The Dask resources that `setup` and `apply` hold while they run, such as `{"GPU": 1}`."""


@runtime_checkable
class PrefersGpu(Protocol):
    @property
    def prefers_gpu(self) -> bool:
        """If True and the workers' machines have GPUs, `setup` and `apply` run only on one worker for each GPU."""


@runtime_checkable
class NeedsMemory(Protocol):
    @property
    def worker_bytes(self) -> int:
        """What its `setup` adds to each worker's memory. A local cluster then starts fewer workers if it must."""


@runtime_checkable
class RenamesCounters(Protocol):
    @property
    def counter_prefix(self) -> str:
        """What the names of its counters start with, in place of the stage's name."""


@runtime_checkable
class UsesEngine(Protocol):
    """A stage that checks a fast engine against a reference, and may raise `UnsoundError`."""

    @property
    def engine(self) -> str: ...

    def avoiding(self, engines: Collection[str]) -> Any:
        """The same stage, using none of `engines`."""


@runtime_checkable
class Shortens(Protocol):
    def shortener(self, columns: Collection[str]) -> Shorten | None:
        """What cuts a last row to the budget, if in rows with these `columns` the budget measures what it made."""


@runtime_checkable
class Shuffles(Protocol):
    """A corpus stage that only sorts the rows by these keys, so that a sink may put it off."""

    def keys(self, places: Indices, partition: int) -> Hashes:
        """The keys of the rows that have these places among the kept rows of a partition."""


@runtime_checkable
class IgnoresOrder(Protocol):
    @property
    def ignores_order(self) -> bool:
        """True if a row's result depends on no other row, so that it may run before a shuffle that precedes it."""


@runtime_checkable
class MayBeQuick(Protocol):
    @property
    def is_quick(self) -> bool:
        """True if it takes seconds for a gigabyte, so that one task may be given that much."""


@runtime_checkable
class NarrowsIds(Protocol):
    def narrowing(self) -> Any:
        """The same stage for a reader that takes `input_ids` of any type, whichever is declared."""


@runtime_checkable
class PadsRows(Protocol):
    def row_bytes(self) -> int:
        """The minimum output bytes per row."""


@runtime_checkable
class WantsSmallPartitions(Protocol):
    def partition_rows(self, total: int) -> int | None:
        """About the most rows that a partition should have, where the input has `total`. None sets no limit."""


@runtime_checkable
class Waits(Protocol):
    @property
    def tasks_per_thread(self) -> int:
        """How many of its tasks may be in flight for each thread, since they give that up while they wait."""


@runtime_checkable
class FollowsStoredJob(Protocol):
    def as_planned(self, options: Mapping[str, Any]) -> Any:
        """The same stage, with what an earlier run with these job `options` fixed, such as the date."""


@runtime_checkable
class ReadsPlaces(Protocol):
    def places(self) -> list[str]:
        """Where it reads while the job runs, besides the job's inputs. The output may not lie over any of them."""


@runtime_checkable
class HasNotes(Protocol):
    def notes(self) -> list[str]:
        """Notes for the summary that are known before the job runs."""


@runtime_checkable
class HasRemarks(Protocol):
    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        """Notes on the `counts` of a finished job."""


@runtime_checkable
class HasFacts(Protocol):
    def about(self) -> dict[str, Any]:
        """Facts for the manifest that do not decide the bytes."""
