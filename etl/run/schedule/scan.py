"""Running tasks that only read an output, and taking their results in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any

from etl.base.errors import OutputError
from etl.base.inputs import InputFile
from etl.base.sizes import GIB
from etl.base.storage import Location
from etl.run.cluster import ClusterOptions, default_client, requested, usable_cores
from etl.run.output import Controls, Folder, Progress, Summary, Totals, audit
from etl.run.output.overview import following_job
from etl.run.schedule.loop import run_tasks
from etl.run.schedule.scheduler import TASKS_PER_THREAD, Scheduler
from etl.run.schedule.tasks import Ended, Task

Take = Callable[[Any], bool]
"""Gets a task's result, and says whether more are wanted."""
WITHOUT_CLUSTER = 2 * GIB
"""Threads of this process have read so much from a local disk before a cluster would have paid for its start."""
_MOST_THREADS = 8
_WINDOWS_AHEAD = 4
"""So many rounds of tasks may run ahead of a slow one, whose result has to be taken before theirs."""


class Scan:
    """It stands in for a job's run under the loop and its policy, but takes no lease and commits nothing."""

    accepts_losses = False

    def __init__(self, label: str, folder: Folder, sample_inputs: Sequence[InputFile], progress: bool) -> None:
        self._label, self.folder, self.sample_inputs = label, folder, sample_inputs
        self.controls = Controls(progress=progress)

    def run(self, tasks: Sequence[Task], take: Take) -> None:
        """The weight of a task is the number of bytes that it reads."""
        total = sum(task.weight for task in tasks)
        if self.folder.root.is_local and total <= WITHOUT_CLUSTER and not _is_cluster_chosen():
            _run_in_threads(tasks, take)
            return
        progress = Progress(self._label, Totals(), total, visible=self.controls.progress)
        progress.units = len(tasks)
        with following_job(self._label, str(self.folder)) as step:
            step.passes.append((self._label, progress))
            run_tasks(self, progress, _InOrder(tasks, take, progress))

    def landmarks(self) -> list[Location]:
        return [file.location for file in self.sample_inputs]

    def check_lease(self) -> None:
        """It has none, since it changes nothing."""

    def summary(self) -> Summary:
        return audit.own_status(self.folder)


class _InOrder:
    def __init__(self, tasks: Iterable[Task], take: Take, progress: Progress) -> None:
        self._waiting, self._take, self._progress = deque(tasks), take, progress
        self._begun: deque[Task] = deque()
        self._results: dict[Task, Any] = {}
        self._wants_more = True

    def advance(self, scheduler: Scheduler) -> bool:
        room = min(scheduler.window - len(scheduler), _WINDOWS_AHEAD * scheduler.window - len(self._begun))
        for _ in range(min(room, len(self._waiting)) if self._wants_more else 0):
            self._begun.append(self._waiting.popleft())
            scheduler.submit(self._begun[-1])
        return self._wants_more and bool(self._begun)

    def on_end(self, ended: Ended) -> None:
        if ended.failure:
            raise OutputError(f"Cannot read {ended.failure}") from ended.failure.error
        self._results[ended.task] = ended.result
        self._progress.advance(ended.task.weight)
        while self._wants_more and self._begun and self._begun[0] in self._results:
            self._wants_more = self._take(self._results.pop(self._begun.popleft()))


def _is_cluster_chosen() -> bool:
    lazy = requested()
    return default_client() is not None or (lazy is not None and lazy.options != ClusterOptions())


def _run_in_threads(tasks: Iterable[Task], take: Take) -> None:
    threads = min(_MOST_THREADS, usable_cores())
    with ThreadPoolExecutor(threads) as pool:
        futures = (pool.submit(task.call().function) for task in tasks)
        begun: deque[Future[Any]] = deque(islice(futures, TASKS_PER_THREAD * threads))
        try:
            while begun and take(begun.popleft().result()):
                begun.extend(islice(futures, 1))
        finally:
            pool.shutdown(cancel_futures=True)
