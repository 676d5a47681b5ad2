"""Tasks in flight, under one policy for retries, outages and lost workers. Dask is imported when the first one runs."""

from etl.run.schedule.failures import refuse_failures
from etl.run.schedule.loop import run_tasks
from etl.run.schedule.outage import on_driver, patience
from etl.run.schedule.scan import Scan
from etl.run.schedule.scheduler import TASKS_PER_THREAD, Scheduler
from etl.run.schedule.tasks import Call, Ended, Failure, Task
from etl.run.schedule.units import InAnyOrder, Pace, run_units

__all__ = [
    "TASKS_PER_THREAD",
    "Call",
    "Ended",
    "Failure",
    "InAnyOrder",
    "Pace",
    "Scan",
    "Scheduler",
    "Task",
    "on_driver",
    "patience",
    "refuse_failures",
    "run_tasks",
    "run_units",
]
