"""What happens to a task that failed. The same holds for every job and every pass."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from enum import Enum

from etl.base.errors import EtlError, IncompleteError, ServiceError, StorageError
from etl.run.schedule import outage
from etl.run.schedule.tasks import Failure, Owner, Task, WorkerDied

ATTEMPTS = 2
# This many tasks in a row that storage fails for good are no longer taken for bad files.
_FAILURES_IN_AN_OUTAGE = 6

log = logging.getLogger("etl")


class Next(Enum):
    RETRY = 1
    RETRY_ALONE = 2
    """A worker that dies takes every task on it along, so a suspect is judged with no other task in flight."""


class Policy:
    def __init__(self, run: Owner, show: Callable[[str], None]) -> None:
        self._run, self._show = run, show
        self._attempts: Counter[Task] = Counter()
        self._failed_by_storage: set[Task] = set()
        self._with_skipped_input: set[Task] = set()

    def succeeded(self, task: Task) -> None:
        self._attempts.pop(task, None)
        if task in self._with_skipped_input:  # it may have read nothing, which says nothing of storage
            self._with_skipped_input.remove(task)
        elif task.give_up:  # only such a task reads an input
            self._failed_by_storage.clear()

    def failed(self, task: Task, error: BaseException, was_alone: bool) -> Next | Failure:
        """What to do next, or the failure that stands. It waits while storage is away."""
        failure = Failure(task.name, task.covers, error)
        log.info("Failed: %s", self._run.folder.scrubbed(str(failure)))
        if isinstance(error, ServiceError):
            advice = "No row is blamed, and finished work is kept for the next run."
            raise IncompleteError(f"{error} {advice}", self._run.summary()) from error
        if isinstance(error, WorkerDied) and not was_alone:
            return Next.RETRY_ALONE
        is_of_storage = isinstance(error, StorageError) and (error.may_pass or not error.writing)
        if is_of_storage and outage.wait_for_storage(self._run, self._show):
            self._attempts.clear()
            return Next.RETRY
        self._attempts[task] += 1
        if self._attempts[task] < _attempts_for(error):
            return Next.RETRY
        del self._attempts[task]
        if isinstance(error, StorageError):
            self._failed_by_storage.add(task)
            if len(self._failed_by_storage) >= _FAILURES_IN_AN_OUTAGE:
                raise outage.storage_keeps_failing(self._run, error) from error
        if task.give_up is None or failure.is_of_writing:
            return failure
        if self._run.accepts_losses and task.give_up(failure):
            self._with_skipped_input.add(task)
            return Next.RETRY
        return Failure(task.name, task.covers, error, is_skippable=not self._run.controls.skip)


def _attempts_for(error: BaseException) -> int:
    if isinstance(error, StorageError):
        # A file that was missing may be back, on a disk that was away for a moment.
        return outage.ATTEMPTS if error.may_pass else 1 if error.writing else ATTEMPTS
    return 1 if isinstance(error, EtlError | WorkerDied) else ATTEMPTS
