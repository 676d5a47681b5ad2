"""The one loop that runs tasks. What to run, and what to do with a result, is left to a `Tasks` object."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Protocol

from etl.base.errors import FrontTooShort, StorageError, UnsoundError
from etl.run.output import Progress
from etl.run.output.overview import current_overview
from etl.run.schedule.scheduler import Scheduler
from etl.run.schedule.tasks import Ended, Owner


class Tasks(Protocol):
    def advance(self, scheduler: Scheduler) -> bool:
        """Submit the tasks that may start now. Gives False once there is nothing left to submit or to wait for."""

    def on_end(self, ended: Ended) -> None:
        """Take note of a task that has succeeded, or whose failure is final."""


def run_tasks(run: Owner, progress: Progress, tasks: Tasks) -> None:
    from etl.run.cluster.connect import active_cluster

    with active_cluster() as cluster, ExitStack() as stack:
        if overview := current_overview():
            cluster.show(overview, prints_link=progress.visible)
            progress.link = cluster.link
        stack.enter_context(progress)
        scheduler = Scheduler(cluster, run, progress)
        try:
            while tasks.advance(scheduler):
                if scheduler and (ended := scheduler.next()):
                    tasks.on_end(ended)
        except (UnsoundError, StorageError, FrontTooShort):
            # The driver may go on after these errors, so no task may be left writing.
            scheduler.drain()
            raise
        finally:
            scheduler.cancel()
