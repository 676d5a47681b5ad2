"""What each task on this worker is doing. It goes to the scheduler with Dask's heartbeat, and costs no message."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
METRIC = "etl"
"""The key of the reports among a worker's metrics."""


class Report(NamedTuple):
    task: str
    stage: str
    stage_done: int
    stage_rows: int
    share: float
    """How much of the task is done, from 0 to 1."""
    rows: int
    """About how many of the job's rows that is."""


@dataclass(eq=False)
class Activity:
    """One task on its way through its partitions, and through the stages of each."""

    task: str = ""
    """Its Dask key."""
    stage: str = ""
    stage_rows: int = 0
    stage_done: float = 0
    is_slow: bool = False
    """Whether the present stage is one of `slow_stages`."""
    slow_stages: int = 0
    """Each of these counts as an equal part of a partition, and the other stages as nothing."""
    slow_stages_done: int = 0
    partitions: int = 1
    partitions_done: int = 0
    partition: int | None = None
    """The number of the present one."""
    partition_rows: int = 0
    rows_done: int = 0
    counts_rows: bool = False
    """False if the rows are not the job's input rows."""

    def begin_partition(self, number: int) -> None:
        self.enter("read")
        self.partition = number

    def enter(self, stage: str, rows: int = 0, is_slow: bool = False) -> None:
        self.stage_done = 0
        self.slow_stages_done += self.is_slow
        self.stage, self.stage_rows, self.is_slow = stage, rows, is_slow

    def end_partition(self, rows: int) -> None:
        self.enter("write")
        self.slow_stages_done = self.partition_rows = 0
        self.partitions_done += 1
        self.rows_done += rows

    def report(self) -> Report:
        done = min(self.stage_done, self.stage_rows)
        stages_done = self.slow_stages_done + (done / self.stage_rows if self.is_slow and done else 0)
        within = min(1.0, stages_done / self.slow_stages) if self.slow_stages else 0.0
        share = min(1.0, (self.partitions_done + within) / self.partitions)
        rows = self.rows_done + round(within * self.partition_rows) if self.counts_rows else 0
        return Report(self.task, self.stage, round(done), self.stage_rows, share, rows)


_current: ContextVar[Activity | None] = ContextVar("etl_activity", default=None)
_workers: dict[Activity, str] = {}


def current() -> Activity:
    """Outside a job's task, this is one that nobody reads."""
    return _current.get() or Activity()


@contextmanager
def reporting(activity: Activity, worker: Any) -> Iterator[None]:
    """In this block, `activity` is the current one, and the heartbeats of the Dask `worker` tell of it."""
    if METRIC not in worker.metrics:
        # A heartbeat may be going through the metrics on another thread, so they are replaced and not changed.
        worker.metrics = {**worker.metrics, METRIC: _reports_of}
    token = _current.set(activity)
    _workers[activity] = worker.address
    try:
        yield
    finally:
        del _workers[activity]
        _current.reset(token)


def _reports_of(worker: Any) -> list[tuple[Any, ...]]:
    return [tuple(activity.report()) for activity, address in _workers.copy().items() if address == worker.address]


def advance(rows: int) -> None:
    """The present stage has done so many further rows."""
    current().stage_done += rows


def reach(rows: int) -> None:
    """The present stage has done so many rows in all."""
    current().stage_done = rows


def counting_calls(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, with each call counted as one row of the present stage, on whatever thread it runs."""
    activity = current()

    def counted(*arguments: Any) -> T:
        try:
            return function(*arguments)
        finally:
            activity.stage_done += 1

    return counted


def track(items: Iterable[T]) -> Iterator[T]:
    """Loop over `items` in a step or a stage, so that the job's progress moves with the loop.

    They may be rows or batches of rows: each counts as an equal part of the rows that the function was given. If they
    have no length, each counts as one row. Outside a job it only gives the items.

    >>> def measure(rows):
    ...     return rows.assign(words=[len(text.split()) for text in etl.track(rows["text"])])
    >>> etl.write_parquet(etl.read("corpus/").pipe(etl.step, measure, adds={"words": "int32"}), "counted/").complete
    True
    """
    activity = current()
    rows_each = activity.stage_rows / max(1, len(items)) if isinstance(items, Sized) else 1

    def tracked() -> Iterator[T]:
        for number, item in enumerate(items, 1):
            yield item
            activity.stage_done = max(activity.stage_done, number * rows_each)

    return tracked()
