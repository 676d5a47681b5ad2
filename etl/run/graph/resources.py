"""Running a stage's own work as a Dask task apart, so that only this work holds the stage's resources.

The task that reads a partition hands the kept rows over, waits for the result, and goes on with the later stages.
So it still keeps the whole account of its rows, and a retry of it repeats everything.
"""

from __future__ import annotations

import operator
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from etl.base import activity
from etl.base.spelling import for_caller
from etl.base.tracebacks import CodeError, result_or_code_error
from etl.run.graph.result import Result
from etl.run.graph.running import give_up_thread, this_worker

_PRIORITY = 2**41
"""Above that of every task which reads, since such a task is waiting with its partition in memory."""

_hands_over: ContextVar[bool] = ContextVar("etl_hands_over", default=False)
_connecting = threading.Lock()
_turns: WeakKeyDictionary[Any, threading.Semaphore] = WeakKeyDictionary()


@contextmanager
def handing_over() -> Iterator[None]:
    """For a sink's task on a worker. In this block, stages with resources run as tasks of their own."""
    from distributed import get_worker

    worker = get_worker()
    turn: Any = nullcontext()
    if worker.state.total_resources:
        # This worker's threads must stay free for the work that is handed over, or that would wait for ever.
        # Dask then starts further tasks here, so they take turns, which bounds the partitions in memory.
        give_up_thread()
        turn = _turns.setdefault(worker, threading.Semaphore(worker.state.nthreads + 1))
    token = _hands_over.set(True)
    try:
        with turn:
            yield
    finally:
        _hands_over.reset(token)


def hands_over() -> bool:
    return _hands_over.get()


def with_resources(
    resources: Mapping[str, float], label: str, apply: Callable[[pa.Table], Result], kept: pa.Table
) -> Result:
    """`apply(kept)`, in a task that holds `resources`. Its error, or the death of its worker, is raised here."""
    from distributed import get_client

    # A worker's client is made on first use, and loses what it is given if two threads make it at once.
    with _connecting:
        client = get_client()
    suffix = uuid.uuid4().hex
    # Each slice of a column would be pickled with the whole column.
    work = _Work(for_caller(apply), kept.combine_chunks(), replace(activity.current()))
    # The rows stay on this worker until the other fetches them, and never pass through the scheduler.
    [here] = client.scatter({f"rows-{suffix}": work}).values()
    done = client.submit(operator.call, here, key=f"{label}-{suffix}", resources=dict(resources), priority=_PRIORITY)
    try:
        result: Result | CodeError = done.result()
    finally:
        done.release()
        here.release()
    if isinstance(result, CodeError):
        raise result
    return result


@dataclass(frozen=True)
class _Work:
    apply: Callable[[pa.Table], Result]
    kept: pa.Table
    doing: activity.Activity
    """Of the task that handed it over, in whose name it reports."""

    def __sizeof__(self) -> int:
        """What Dask weighs when it decides where the work runs."""
        return int(self.kept.get_total_buffer_size())

    def __call__(self) -> Any:
        with activity.reporting(self.doing, this_worker()):
            return result_or_code_error(self.apply, self.kept)
