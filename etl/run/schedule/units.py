"""Running tasks that do not depend on each other, such as units that each commit on their own."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from etl.base.tracebacks import CodeError
from etl.run.output import Receipt, Run
from etl.run.schedule.failures import kind_of, refuse_failures
from etl.run.schedule.loop import run_tasks
from etl.run.schedule.scheduler import TASKS_PER_THREAD, Scheduler
from etl.run.schedule.tasks import Ended, Failure, Task

_HOPELESS = 8
"""If so many units fail on the same line of the user's code before any succeeds, no further one is started."""


@dataclass(frozen=True)
class Pace:
    tasks_per_thread: int = TASKS_PER_THREAD
    """More suit tasks that give up their thread while they wait."""
    check: Callable[[Receipt], None] | None = None
    """Sees each receipt once it is recorded, and may raise to stop the job."""


def run_units(
    run: Run, units: Sequence[Task], label: str | None = None, *, at_once: bool = False, pace: Pace | None = None
) -> None:
    """Run the units that lack a receipt. Each gives its own. If some fail, this raises once the others are done.

    `label` names the pass in the progress line. `at_once` is for units whose inputs Dask is computing already.
    """
    missing = [unit for unit in units if unit.name not in run.receipts]
    if not missing:
        return
    total = sum(unit.weight for unit in units)
    progress = run.progress(total, total - sum(unit.weight for unit in missing), label)
    progress.units, progress.units_done = len(units), len(units) - len(missing)
    pace = pace or Pace()

    def record(ended: Ended) -> None:
        run.record(ended.result)
        if pace.check:
            pace.check(ended.result)
        progress.advance(ended.task.weight)

    tasks = InAnyOrder(missing, record, len(missing) if at_once else pace.tasks_per_thread)
    run_tasks(run, progress, tasks)
    refuse_failures(run, tasks.failures, tasks.untried)


class InAnyOrder:
    """Keeps the workers busy with these tasks, hands each success to `on_success`, and collects the failures."""

    def __init__(
        self, tasks: Iterable[Task], on_success: Callable[[Ended], None], tasks_per_thread: int = TASKS_PER_THREAD
    ) -> None:
        self.failures: list[Failure] = []
        self._lanes, self._on_success = Lanes(tasks), on_success
        self._tasks_per_thread = max(tasks_per_thread, TASKS_PER_THREAD)
        self._latest: Ended | None = None
        self._has_succeeded = False
        self.untried = 0

    def advance(self, scheduler: Scheduler) -> bool:
        latest, self._latest = self._latest, None
        if self._is_hopeless:
            self.untried, self._lanes = self.untried + len(self._lanes), Lanes(())
        if latest and latest.task.lane and self._lanes:
            scheduler.submit(self._lanes.take(latest.task.lane), latest.worker)
        while self._lanes and len(scheduler) < scheduler.threads * self._tasks_per_thread:
            scheduler.submit(self._lanes.take())
        return bool(scheduler)

    def on_end(self, ended: Ended) -> None:
        if ended.failure:
            self.failures.append(ended.failure)
        else:
            self._on_success(ended)
            self._latest, self._has_succeeded = ended, True

    @property
    def _is_hopeless(self) -> bool:
        if self._has_succeeded or len(self.failures) < _HOPELESS:
            return False
        first = self.failures[:_HOPELESS]
        return isinstance(first[0].error, CodeError) and len(set(map(kind_of, first))) == 1


class Lanes:
    """Hands out units in plan order, except that a worker stays in its lane while that has units left."""

    def __init__(self, units: Iterable[Task]) -> None:
        queues: dict[tuple[bool, str], deque[Task]] = {}
        for unit in units:
            queues.setdefault((bool(unit.lane), unit.lane or unit.name), deque()).append(unit)
        self._fresh = deque(queues.values())
        self._begun: dict[str | None, deque[Task]] = {}

    def __bool__(self) -> bool:
        return bool(self._fresh or self._begun)

    def __len__(self) -> int:
        return sum(map(len, (*self._fresh, *self._begun.values())))

    def take(self, lane: str | None = None) -> Task:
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
