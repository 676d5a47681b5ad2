"""Running tasks on Dask: each is retried by the policy, and none waits in silence for a worker that is gone."""

from __future__ import annotations

import logging
import operator
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from etl.base.activity import Activity, reporting
from etl.base.errors import UnsoundError, UsageError
from etl.base.sizes import format_seconds
from etl.base.spelling import for_caller
from etl.base.tracebacks import CodeError, code_error_of, result_or_code_error
from etl.run.output import Progress
from etl.run.schedule.policy import Next, Policy
from etl.run.schedule.tasks import Call, Ended, Failure, Owner, Task, WorkerDied

if TYPE_CHECKING:
    from etl.run.cluster.workers import Cluster

# Two for each thread, so that a worker has its next task while the driver hears of the last.
TASKS_PER_THREAD = 2
SILENCE = 30.0
"""The seconds after which a silent worker is replaced. They double each time, in case it was only busy."""
_QUIET = 3.0
_SLOW = 60.0  # seconds without a finished task, after which progress names the oldest

log = logging.getLogger("etl")


@dataclass
class _Attempt:
    task: Task
    future: Any
    """Gives the result, or its measure, and the worker's address."""
    kept: Any
    """For a task with a measure, the future of the result."""
    worker: str | None
    alone: bool
    began: float
    fetch_timeout: float = 5

    @property
    def working_key(self) -> str:
        """Of the Dask task that does the work."""
        return str((self.kept or self.future).key)


class Scheduler:
    """Takes tasks, and hands each back once: when it has succeeded, or when its failure stands."""

    def __init__(self, cluster: Cluster, run: Owner, progress: Progress) -> None:
        self._cluster, self._client, self._run, self._progress = cluster, cluster.client, run, progress
        self._policy = Policy(run, self._show)
        self._attempts: dict[str, _Attempt] = {}
        self._held: deque[tuple[Task, str | None]] = deque()
        self._suspects: deque[Task] = deque()
        self._done: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._workers: dict[str, int] = {}
        self._resources: set[str] = set()
        self._submitted, self._looked, self._last_ended, self._silence = 0, 0.0, time.monotonic(), SILENCE
        self._look()
        # The first workers are checked before they get work. A cluster that can grow from nothing needs a demand.
        if not self._workers:
            self.submit(Task("wait", Call(time.time).itself, "wait"))
        while not self._workers:
            time.sleep(0.2)
            self._look()
        self.cancel()
        progress.restart_clock()

    def __len__(self) -> int:
        return len(self._attempts) + len(self._held) + len(self._suspects)

    @property
    def threads(self) -> int:
        return max(1, sum(self._workers.values()), self._cluster.wanted_threads)

    @property
    def window(self) -> int:
        """How many tasks keep the cluster busy."""
        return TASKS_PER_THREAD * self.threads

    def submit(self, task: Task, worker: str | None = None) -> None:
        """Start `task`, on `worker` if that is free to take it."""
        if self._is_isolating:
            self._held.append((task, worker))
        else:
            self._launch(task, worker)

    def next(self) -> Ended | None:
        """The next task to end, or None after a moment in which none did."""
        self._look()
        if self._suspects and not self._attempts:
            self._launch(self._suspects.popleft(), alone=True)
        while self._held and not self._is_isolating:
            self._launch(*self._held.popleft())
        try:
            attempt = self._attempts.get(self._done.get(timeout=0.5))
        except queue.Empty:
            return None
        return self._conclude(attempt) if attempt else None

    def drain(self) -> None:
        """Wait for what has started and start nothing more, so that nothing writes behind the driver's back."""
        while running := [attempt for attempt in self._attempts.values() if not attempt.future.done()]:
            self._tend(running)
            time.sleep(0.1)
        self.cancel()

    def cancel(self, tasks: Iterable[Task] | None = None) -> None:
        """Give up these tasks, or all."""
        chosen = None if tasks is None else set(tasks)
        self._held = deque(pair for pair in self._held if chosen is not None and pair[0] not in chosen)
        self._suspects = deque(task for task in self._suspects if chosen is not None and task not in chosen)
        self._abandon([a for a in self._attempts.values() if chosen is None or a.task in chosen])

    @property
    def _is_isolating(self) -> bool:
        return len(self._attempts) == 1 and next(iter(self._attempts.values())).alone

    def _launch(self, task: Task, worker: str | None = None, alone: bool = False) -> None:
        self._require(task)
        call, kept = task.call(), None
        worker = worker if worker in self._workers else None
        placing: dict[str, Any] = {"resources": dict(task.resources) or None}
        if worker and not task.resources:  # Dask would take the resources as a mere wish too
            placing |= {"workers": [worker], "allow_other_workers": True}
        if task.measure:
            kept = self._send(task.label, _apply, call, task.urgent, **placing)
            future = self._send("count", _apply_with_address, Call(task.measure, [kept]), urgent=True)
        else:
            future = self._send(task.label, _apply_with_address, call, task.urgent, **placing)
        attempt = self._attempts[future.key] = _Attempt(task, future, kept, worker, alone, time.monotonic())
        self._progress.task_began(attempt.working_key, task.weight)
        # The key, not the future, so that the callback's thread keeps no result alive.
        future.add_done_callback(lambda ended: self._done.put(ended.key))

    def _send(self, label: str, runner: Callable[..., Any], call: Call, urgent: bool, **placing: Any) -> Any:
        from etl.run.graph.sealing import sealed

        self._submitted += 1
        return self._client.submit(
            operator.call,
            sealed(partial(runner, for_caller(call.function))),
            *call.futures,
            # Dask shows what precedes the hash. A fresh key keeps an old result from standing in for this attempt.
            key=f"{label}-{uuid.uuid4().hex}",
            priority=(2**40 if urgent else 2**39) - self._submitted,
            **placing,
        )

    def _require(self, task: Task) -> None:
        if task.resources.keys() - self._resources:
            self._resources = self._cluster.resources()
        if lacking := sorted(task.resources.keys() - self._resources):
            raise UsageError(
                f"A step asks for the resource {lacking[0]!r}, which no worker has. "
                f"Start the cluster with it, as in etl.cluster(resources={{{lacking[0]!r}: 1}})."
            )

    def _conclude(self, attempt: _Attempt) -> Ended | None:
        from distributed import KilledWorker

        task, future = attempt.task, attempt.future
        try:
            # The worker that holds the result may be frozen.
            result, worker = self._client.sync(
                lambda: self._client.gather(future, asynchronous=True), callback_timeout=attempt.fetch_timeout
            )
        except UnsoundError:
            raise
        except Exception as error:  # noqa: BLE001 - a task can raise anything, and the policy reports it
            if isinstance(error, TimeoutError) and future.status != "error":
                attempt.fetch_timeout *= 2
                self._done.put(future.key)
                return None
            self._forget(attempt)
            cause = WorkerDied() if isinstance(error, KilledWorker) else code_error_of(error) or error
            return self._after_failure(attempt, cause)
        self._forget(attempt)
        if isinstance(result, CodeError):
            return self._after_failure(attempt, result)
        self._last_ended = time.monotonic()
        self._policy.succeeded(task)
        if task.on_success:
            task.on_success()
        return Ended(task, result, None, worker, attempt.kept)

    def _after_failure(self, attempt: _Attempt, error: BaseException) -> Ended | None:
        verdict = self._policy.failed(attempt.task, error, attempt.alone)
        if isinstance(verdict, Failure):
            self._progress.units_failed += 1
            return Ended(attempt.task, failure=verdict)
        if verdict is Next.RETRY_ALONE:
            self._suspects.append(attempt.task)
        else:
            self.submit(attempt.task)
        return None

    def _forget(self, attempt: _Attempt) -> None:
        del self._attempts[attempt.future.key]
        self._progress.task_ended(attempt.working_key)

    def _abandon(self, attempts: list[_Attempt]) -> None:
        for attempt in attempts:
            self._forget(attempt)
        if attempts and self._client.status == "running":
            self._client.cancel([future for each in attempts for future in (each.future, each.kept) if future])

    def _look(self) -> None:
        if time.monotonic() - self._looked > 1:
            self._run.check_lease()
            self._tend(list(self._attempts.values()))
            self._looked = time.monotonic()

    def _tend(self, attempts: list[_Attempt]) -> None:
        """See to workers that came, left or fell silent, and say what the job waits for."""
        known, self._workers = self._workers, self._cluster.tend()
        for address in known.keys() - self._workers.keys():
            log.info("The worker %s is gone. What it had begun is run again.", address)
        # Dask logs each such question, so it is asked only when nothing has ended for a while.
        silent = self._cluster.silent() if time.monotonic() - self._last_ended > _QUIET else {}
        self._cluster.check([address for address in self._workers if address not in known], self._run.landmarks())
        if overdue := [address for address, seconds in silent.items() if seconds > self._silence]:
            self._silence *= 2
            for address in overdue:
                log.warning(
                    "The worker %s is silent for %s, and is replaced.", address, format_seconds(silent[address])
                )
                self._cluster.drop(address)
        self._unpin([a for a in attempts if a.worker and a.worker not in self._workers and not a.future.done()])
        self._show(self._reason_to_wait(silent, attempts))

    def _unpin(self, attempts: list[_Attempt]) -> None:
        """Dask leaves a task that prefers a dead worker waiting for ever, if there was a moment with no worker."""
        running = {key for keys in self._client.processing().values() for key in keys} if attempts else set()
        stuck = [
            attempt for attempt in attempts if running.isdisjoint(f.key for f in (attempt.future, attempt.kept) if f)
        ]
        self._abandon(stuck)
        for attempt in stuck:
            self._launch(attempt.task, alone=attempt.alone)

    def _reason_to_wait(self, silent: dict[str, float], attempts: list[_Attempt]) -> str:
        now = time.monotonic()
        if not self._workers:
            return self._cluster.waiting_for()
        if silent:
            address = max(silent, key=silent.__getitem__)
            return f"waiting for the worker {address}, which is silent for {format_seconds(silent[address])}"
        if attempts and now - self._last_ended > _SLOW:
            return f"waiting for {attempts[0].task.name}, begun {format_seconds(now - attempts[0].began)} ago"
        return ""

    def _show(self, status: str) -> None:
        self._progress.status = status


def _apply(function: Callable[..., Any], *values: Any) -> Any:
    from distributed import get_worker

    worker = get_worker()
    key = worker.get_current_task()
    with reporting(Activity(key, stage=key.rpartition("-")[0]), worker):
        return result_or_code_error(function, *values)


def _apply_with_address(function: Callable[..., Any], *values: Any) -> tuple[Any, str]:
    from distributed import get_worker

    return _apply(function, *values), get_worker().address
