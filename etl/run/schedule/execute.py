"""Running units on Dask: a bounded number at once, with each failure kept from the others."""

from __future__ import annotations

import logging
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

from distributed import Client, Future, KilledWorker, get_worker

from etl.base.errors import EtlError, IncompleteError, StorageError, UnsoundError
from etl.base.secrets import redact
from etl.base.sizes import plural
from etl.run.cluster.connect import Cluster, active_cluster
from etl.run.output.folder import under_lease
from etl.run.output.progress import Progress
from etl.run.output.protocol import Run
from etl.run.output.records import Receipt

T = TypeVar("T")
# Two for each thread, so that a worker has its next task while the driver hears of the last.
TASKS_PER_THREAD = 2
ATTEMPTS = 2
OUTAGE = 6
_FAILURES_SHOWN = 10

log = logging.getLogger("etl")


@dataclass(frozen=True)
class Call:
    """`function(*arguments)` on a worker. An argument that is a Dask future arrives as its value."""

    function: Callable[..., Any]
    arguments: Sequence[Any] = ()


@dataclass(frozen=True)
class Unit:
    name: str
    call: Callable[[], Call]
    """Builds the call that commits the unit and returns its receipt. It is built late, to keep a large plan small."""
    covers: str = ""
    """Its input, in words for a message."""
    weight: float = 1
    lane: str | None = None
    """Units of one lane are cheapest when the same worker runs them in order."""


@dataclass(frozen=True)
class Failure:
    unit: str
    covers: str
    error: BaseException

    def __str__(self) -> str:
        if isinstance(self.error, KilledWorker):
            cause = (
                "Its worker died each time. If memory ran out, raise --memory-limit, or make tasks smaller with "
                "--split-size (for images, --rows-per-task)."
            )
        else:
            cause = (
                str(self.error) if isinstance(self.error, EtlError) else f"{type(self.error).__name__}: {self.error}"
            )
        return redact(f"{self.unit} ({self.covers}): {cause}" if self.covers else f"{self.unit}: {cause}")

    def briefly(self) -> str:
        """For a message. The manifest and the log get the name of every file."""
        return str(replace(self, covers=self.covers if len(self.covers) < 300 else f"{self.covers[:300]}..."))

    @property
    def may_pass(self) -> bool:
        """Whether another attempt could end differently."""
        return not isinstance(self.error, EtlError)

    @property
    def may_be_skipped(self) -> bool:
        return not (isinstance(self.error, StorageError) and self.error.writing)


class Outage:
    """Tells an outage from some bad units: by storage failures with no success between them."""

    def __init__(self) -> None:
        self._failures: list[Failure] = []

    @property
    def units(self) -> list[str]:
        return [failure.unit for failure in self._failures]

    def clear(self) -> None:
        self._failures.clear()

    def is_shown_by(self, failure: Failure) -> bool:
        self._failures += [failure] if isinstance(failure.error, StorageError) else []
        return len(self._failures) >= OUTAGE

    def error(self, run: Run) -> IncompleteError:
        return IncompleteError(
            f"Storage keeps failing. Finished work is kept. {self._failures[-1].error}", run.summary()
        )


class Tasks(Generic[T]):
    """Calls in flight, each with a tag of the caller's, handed back as they end."""

    def __init__(self, cluster: Cluster, run: Run, progress: Progress) -> None:
        self.cluster, self._run, self._progress = cluster, run, progress
        self._flying: dict[Any, tuple[Future, T]] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._submitted, self._looked = 0, 0.0
        self.workers: dict[str, int] = {}
        self._look()
        # The first workers are checked before they get work. A cluster that can grow from nothing needs a demand.
        if not self.workers:
            self.submit(cast(T, None), "wait", Call(time.time))
        while not self.workers:
            time.sleep(0.2)
            self._look()
        self.cancel()

    def __len__(self) -> int:
        return len(self._flying)

    @property
    def window(self) -> int:
        return TASKS_PER_THREAD * max(1, sum(self.workers.values()), self.cluster.wanted_threads)

    def submit(self, tag: T, label: str, call: Call, *, worker: str | None = None, urgent: bool = False) -> Future:
        self._submitted += 1
        future = self.cluster.client.submit(
            _apply,
            _Sealed(self._run.lease_file),
            _Sealed(call.function),
            *(value if isinstance(value, Future) else _Sealed(value) for value in call.arguments),
            # Dask shows what precedes the hash. A fresh key keeps an old result from standing in for this attempt.
            key=f"{label}-{uuid.uuid4().hex}",
            priority=(2**40 if urgent else 2**39) - self._submitted,
            **({"workers": [worker], "allow_other_workers": True} if worker in self.workers else {}),
        )
        self._flying[future.key] = (future, tag)
        # The key, not the future, so that the callback's thread keeps no result alive.
        future.add_done_callback(lambda ended: self._ended.put(ended.key))
        return future

    def next(self) -> tuple[T, Future] | None:
        """The next call to end, or None after a moment in which none did."""
        self._look()
        try:
            ended = self._flying.pop(self._ended.get(timeout=0.5), None)
        except queue.Empty:
            return None
        return ended and (ended[1], ended[0])

    def drain(self) -> None:
        """Wait for every call, so that none writes behind the driver's back."""
        while self._flying:
            self.next()

    def cancel(self, futures: Sequence[Future] | None = None) -> None:
        """Give up these calls, or all."""
        keys = list(self._flying) if futures is None else [future.key for future in futures]
        flying = [self._flying.pop(key)[0] for key in keys if key in self._flying]
        if flying and self.cluster.client.status == "running":
            self.cluster.client.cancel(flying)

    def _look(self) -> None:
        if time.monotonic() - self._looked > 1:
            self._run.check_lease()
            known, self.workers = self.workers, self.cluster.tend()
            for address in known.keys() - self.workers.keys():
                log.info("The worker %s is gone. What it had begun is run again.", address)
            self.cluster.check([address for address in self.workers if address not in known], self._run.landmarks())
            self._progress.status = "" if self.workers else self.cluster.waiting_for()
            self._looked = time.monotonic()


@contextmanager
def open_tasks(run: Run, progress: Progress) -> Iterator[Tasks[Any]]:
    with active_cluster() as cluster, progress:
        tasks: Tasks[Any] = Tasks(cluster, run, progress)
        try:
            yield tasks
        except UnsoundError:
            tasks.drain()
            raise
        finally:
            tasks.cancel()


def outcome(future: Future) -> tuple[Any, BaseException | None]:
    """A finished future's result, or its error."""
    try:
        return future.result(), None
    except Exception as error:
        if isinstance(error, UnsoundError):
            raise
        return None, error


def execute(run: Run, units: Sequence[Unit], *, label: str | None = None, task: str | None = None) -> None:
    """Run the units that lack a receipt. Raises after the others are done if some keep failing, unless skipping."""
    settle_failures(run, attempt(run, units, label=label, task=task))


def attempt(
    run: Run, units: Sequence[Unit], *, label: str | None = None, task: str | None = None, at_once: bool = False
) -> list[Failure]:
    """Run the units that lack a receipt, and give those that keep failing.

    `label` names the pass in the progress line, and `task` its tasks on the dashboard.
    """
    missing = [unit for unit in units if unit.name not in run.receipts]
    if not missing:
        return []
    total = sum(unit.weight for unit in units)
    progress = run.progress(total, total - sum(unit.weight for unit in missing), label)
    name = task or label or run.job.command
    with open_tasks(run, progress) as tasks:
        failures = _pass(run, tasks, progress, missing, name, len(missing) if at_once else None)
        for _ in range(ATTEMPTS - 1):
            again = {failure.unit for failure in failures if failure.may_pass}
            # A worker that dies takes the blame for every task it holds, so each suspect now runs alone.
            alone = any(isinstance(failure.error, KilledWorker) for failure in failures)
            failures = [failure for failure in failures if not failure.may_pass]
            failures += _pass(run, tasks, progress, [u for u in missing if u.name in again], name, 1 if alone else None)
    return sorted(failures, key=lambda failure: failure.unit)


def settle_failures(run: Run, failures: Sequence[Failure]) -> None:
    """Record the loss of the failed units if the user accepts it, and raise otherwise."""
    skippable = all(failure.may_be_skipped for failure in failures)
    if not (run.controls.skip and skippable):
        refuse_failures(run, failures, skippable)
    for failure in failures:
        run.record(run.folder.commit(failure.unit, skipped=str(failure)))


def refuse_failures(run: Run, failures: Sequence[Failure], skippable: bool) -> None:
    if not failures:
        return
    lines = [
        f"{plural(len(failures), 'unit')} failed:",
        *(f"  {failure.briefly()}" for failure in failures[:_FAILURES_SHOWN]),
    ]
    if len(failures) > _FAILURES_SHOWN:
        lines.append(f"  and {len(failures) - _FAILURES_SHOWN:,} more, which --log-file lists")
    lines.append("Finished work is kept. Fix the cause and run the same command again")
    lines[-1] += ", or add --skip to accept the loss." if skippable else "."
    raise IncompleteError("\n".join(lines), run.summary()) from failures[0].error


def _pass(
    run: Run, tasks: Tasks[Unit], progress: Progress, units: Iterable[Unit], name: str, window: int | None
) -> list[Failure]:
    lanes, failures, outage = Lanes(units), [], Outage()

    def submit(unit: Unit, worker: str | None = None) -> None:
        call = unit.call()
        tasks.submit(unit, name, Call(_with_address, (call.function, *call.arguments)), worker=worker)

    while lanes or tasks:
        while lanes and len(tasks) < (window or tasks.window):
            submit(lanes.take())
        if (ended := tasks.next()) is None:
            continue
        unit, (result, error) = ended[0], outcome(ended[1])
        if error is None:
            run.record(result[0])
            progress.advance(unit.weight)
            outage.clear()
            if unit.lane and lanes:
                submit(lanes.take(unit.lane), result[1])
            continue
        failures.append(Failure(unit.name, unit.covers, error))
        log.info("Failed: %s", failures[-1])
        if outage.is_shown_by(failures[-1]):
            raise outage.error(run) from error
    return failures


class Lanes:
    """Hands out units in plan order, except that a worker stays in its lane while that has units left."""

    def __init__(self, units: Iterable[Unit]) -> None:
        queues: dict[tuple[bool, str], deque[Unit]] = {}
        for unit in units:
            queues.setdefault((bool(unit.lane), unit.lane or unit.name), deque()).append(unit)
        self._fresh = deque(queues.values())
        self._begun: dict[str | None, deque[Unit]] = {}

    def __bool__(self) -> bool:
        return bool(self._fresh or self._begun)

    def take(self, lane: str | None = None) -> Unit:
        if lane in self._begun:
            units = self._begun[lane]
        else:
            units = self._fresh.popleft() if self._fresh else max(self._begun.values(), key=len)
        unit = units.popleft()
        if units:
            self._begun[unit.lane] = units
        else:
            self._begun.pop(unit.lane, None)
        return unit


def futures_of(client: Client, graph: Mapping[Any, Any], keys: Sequence[Any]) -> dict[Any, Future]:
    return dict(zip(keys, client.get(graph, list(keys), sync=False), strict=True)) if keys else {}


class _Sealed:
    """Hides a value from Dask, which would search lists and tuples for keys and run any task that it found."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _apply(*parts: Any) -> Any:
    lease, function, *arguments = (part.value if isinstance(part, _Sealed) else part for part in parts)
    with under_lease(lease):
        return function(*arguments)


def _with_address(function: Callable[..., Receipt], *arguments: Any) -> tuple[Receipt, str]:
    return function(*arguments), get_worker().address
