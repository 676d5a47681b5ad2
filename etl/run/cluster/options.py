"""Which cluster the user wants. It starts when a job first needs one, so a refusal or a finished job costs none."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etl.base.errors import UsageError
from etl.base.options import option
from etl.base.sizes import MIB
from etl.base.spelling import spell
from etl.run.cluster import machine
from etl.run.cluster.cluster_file import ClusterFile

_LEAST_MEMORY_LIMIT = 256 * MIB


@dataclass
class ClusterOptions:
    workers: int | None = option(None, "Worker processes.  [default: one for each core]", "positive")
    memory_limit: int | None = option(None, "Memory for each worker, such as 2GB.", "size")
    scheduler: str | None = option(None, "Use this running Dask scheduler.", metavar="ADDRESS")
    cluster: str | Mapping[str, Any] | None = option(
        None, "Run the workers as Slurm, PBS, LSF or SGE jobs.", metavar="FILE.yaml"
    )
    spill_dir: str | None = option(None, "A place for temporary files.", metavar="DIRECTORY")
    performance_report: str | None = option(None, "Save Dask's performance report.", metavar="FILE.html")
    resources: Mapping[str, float] | None = None
    batch: ClusterFile | None = None
    """The file that `cluster` names, once it is read."""

    def __post_init__(self) -> None:
        if self.cluster is not None:
            self.batch = ClusterFile.load(self.cluster)
        if self.scheduler and self.batch:
            raise UsageError(f"Give {spell('scheduler')} or {spell('cluster')}, not both.")
        if not self.is_local and (self.workers or self.memory_limit):
            other = spell("scheduler" if self.scheduler else "cluster")
            raise UsageError(
                f"{spell('workers')} and {spell('memory_limit')} size a local cluster, so they cannot go with {other}."
            )
        if self.batch and self.resources:
            raise UsageError("The workers of batch jobs get their `resources` from the cluster file. Put them there.")
        if self.spill_dir and Path(self.spill_dir).is_file():
            raise UsageError(f"Cannot use {self.spill_dir} as {spell('spill_dir')}: it is a file.")
        if self.performance_report and not Path(self.performance_report).absolute().parent.is_dir():
            raise UsageError(f"The folder for {self.performance_report} does not exist.")
        if self.memory_limit and self.memory_limit < _LEAST_MEMORY_LIMIT:
            raise UsageError(
                f"A worker cannot start in under 256 MiB. Give {spell('memory_limit')} with a unit, such as 2GB."
            )

    @property
    def is_local(self) -> bool:
        return not (self.scheduler or self.batch)


@dataclass
class LazyCluster:
    options: ClusterOptions
    stack: ExitStack
    """Closes the cluster."""
    started: Any = None
    reserved: int = 0
    """The bytes that each worker needs for models."""


_requested: ContextVar[LazyCluster | None] = ContextVar("etl_cluster", default=None)


def requested() -> LazyCluster | None:
    """That of the block around this call, or else the cluster that `etl.cluster` has left open."""
    return _requested.get() or getattr(default_client(), "_etl_request", None)


@contextmanager
def using(request: LazyCluster) -> Iterator[None]:
    token = _requested.set(request)
    try:
        yield
    finally:
        _requested.reset(token)


@contextmanager
def use_cluster(options: ClusterOptions) -> Iterator[None]:
    """Run the jobs in this block on the cluster that `options` describe."""
    with ExitStack() as stack, using(LazyCluster(options, stack)):
        yield


@contextmanager
def one_cluster() -> Iterator[None]:
    """Make every pass in this block share a cluster, where none is chosen yet."""
    with ExitStack() as stack:
        if requested() is None and default_client() is None:
            stack.enter_context(use_cluster(ClusterOptions()))
        yield


def default_client() -> Any:
    """Dask's active client, or None. If Dask is not imported yet, there is none."""
    try:
        return sys.modules["distributed"].default_client() if "distributed" in sys.modules else None
    except ValueError:
        return None


def warm_up(modules: Sequence[str] = ()) -> None:
    """If the workers will be local, start importing `modules` for them. Call it before the driver's own imports."""
    lazy = requested()
    if lazy is None or lazy.options.is_local:
        machine.warm_up(modules)


def reserve_memory(size: int) -> None:
    """If a local cluster is yet to start, it leaves room for so many further bytes in each worker."""
    if lazy := requested():
        lazy.reserved = max(lazy.reserved, size)


def spill_directory() -> str | None:
    """Where the user wants temporary files, or None for the system's place."""
    lazy = requested()
    return lazy.options.spill_dir if lazy else None
