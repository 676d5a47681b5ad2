"""Which cluster the user wants. It starts when a job first needs one, so a refusal or a finished job costs none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etl.base.errors import UsageError
from etl.base.sizes import MIB
from etl.run.cluster import machine
from etl.run.cluster.cluster_file import ClusterFile

_LEAST_MEMORY_LIMIT = 256 * MIB


@dataclass(frozen=True)
class ClusterOptions:
    workers: int | None = None
    memory_limit: int | None = None
    scheduler: str | None = None
    spill_dir: str | None = None
    batch: ClusterFile | None = None
    performance_report: str | None = None

    def __post_init__(self) -> None:
        if self.scheduler and self.batch:
            raise UsageError("Give --scheduler or --cluster, not both.")
        if not self.is_local and (self.workers or self.memory_limit):
            other = "--scheduler" if self.scheduler else "--cluster"
            raise UsageError(f"--workers and --memory-limit size a local cluster, so they cannot go with {other}.")
        if self.performance_report and not Path(self.performance_report).absolute().parent.is_dir():
            raise UsageError(f"The folder for {self.performance_report} does not exist.")
        if self.memory_limit and self.memory_limit < _LEAST_MEMORY_LIMIT:
            raise UsageError("A worker cannot start in under 256 MiB. Give --memory-limit with a unit, such as 2GB.")

    @property
    def is_local(self) -> bool:
        return not (self.scheduler or self.batch)


@dataclass
class Request:
    options: ClusterOptions
    stack: ExitStack
    """Closes the cluster."""
    cluster: Any = None


_request: ContextVar[Request | None] = ContextVar("etl_cluster", default=None)
requested = _request.get


@contextmanager
def use_cluster(options: ClusterOptions) -> Iterator[None]:
    """Run the jobs in this block on the cluster that `options` describe."""
    with ExitStack() as stack:
        stack.callback(_request.reset, _request.set(Request(options, stack)))
        yield


def warm_up(modules: Sequence[str] = ()) -> None:
    """If the workers will be local, start importing `modules` for them. Call it before the driver's own imports."""
    request = requested()
    if request is None or request.options.is_local:
        machine.warm_up(modules)


def spill_directory() -> str | None:
    """Where the user wants temporary files, or None for the system's place."""
    request = requested()
    return request.options.spill_dir if request else None
