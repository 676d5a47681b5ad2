"""Where a job's tasks run: on a local cluster, in batch jobs, or on a scheduler that exists already."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import dask
from distributed import Client, LocalCluster, Status, performance_report

from etl.base.errors import EtlError, UsageError
from etl.base.sizes import format_size, plural
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.run.cluster import machine
from etl.run.cluster.dashboard.dask_pages import serve_on_first_visit
from etl.run.cluster.options import ClusterOptions, LazyCluster, default_client, one_cluster, requested
from etl.run.cluster.workers import Cluster

log = logging.getLogger("etl")


class _Local(Cluster):
    def tend(self) -> dict[str, int]:
        # A nanny restarts its worker, but gives up for good if that dies while it starts, or leaves by itself.
        local = self.client.cluster
        for name, nanny in list(local.workers.items()):
            if nanny.status in (Status.closed, Status.failed):
                local.workers.pop(name, None)
        if len(local.workers) < len(local.worker_spec):
            local.scale(len(local.worker_spec))
        return super().tend()

    def check(self, workers: Sequence[str], files: Sequence[Location]) -> None:
        """These workers have this process's packages and disks."""


def start(request: LazyCluster) -> None:
    request.started = request.stack.enter_context(_connect(request.options, request.reserved))
    # A notebook's cells do not share a context, so the client also remembers what it belongs to.
    request.started.client._etl_request = request


@contextmanager
def active_cluster() -> Iterator[Cluster]:
    """The requested cluster, or else Dask's active client, or else a local cluster for this block."""
    with one_cluster():
        lazy = requested()
        if lazy and lazy.started is None:
            start(lazy)
        client = lazy.started.client if lazy else default_client()
        if not hasattr(client, "_etl_cluster"):
            client._etl_cluster = Cluster(client)
        yield client._etl_cluster


@contextmanager
def local_client(workers: int, limit: int, options: ClusterOptions | None = None) -> Iterator[Client]:
    options = options or ClusterOptions()
    if spill_dir := options.spill_dir:
        try:
            Path(spill_dir).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {spill_dir} as {spell('spill_dir')}: {error.strerror}.") from None
    settings = {
        "distributed.worker.multiprocessing-method": machine.START_METHOD,
        # At Dask's 20 ms, each idle process takes a hundredth of a core just to check that its loop runs.
        "distributed.admin.tick.interval": "200ms",
        "distributed.worker.profile.enabled": bool(options.performance_report),
    }
    machine.warm_up()
    with dask.config.set(settings), machine.without_main_module():
        with machine.any_dashboard_port():
            local = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=limit,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:8787",
                scheduler_kwargs={"dashboard": False},
                worker_dashboard_address=None,
                local_directory=spill_dir,
                resources=options.resources or None,
                # A worker is forked from a server that started earlier, perhaps with another environment.
                env={**os.environ, **machine.WORKER_ENVIRONMENT},
                silence_logs=logging.CRITICAL,
                preload=["etl.run.cluster.worker_setup"],
            )
        serve_on_first_visit(local.scheduler)
        # Dask's `with Client()` must end in the context where it began, and a later cell has another.
        with local, closing(Client(local)) as client:
            yield client


@contextmanager
def _connect(options: ClusterOptions, reserved: int = 0) -> Iterator[Cluster]:
    with ExitStack() as stack:
        started: Cluster
        if options.batch:
            from etl.run.cluster.batch import batch_cluster

            started = stack.enter_context(batch_cluster(options.batch, options.spill_dir))
            where = f"Submitting to {options.batch.type}. Dashboard on {os.uname().nodename}: {started.link}"
        elif options.scheduler:
            try:
                started = Cluster(stack.enter_context(Client(options.scheduler, timeout=15)))
            except (OSError, ValueError) as error:
                raise EtlError(f"Cannot reach a Dask scheduler at {options.scheduler}: {error}") from None
            where = f"Scheduler {options.scheduler}. Dashboard: {started.link}"
        else:
            workers, limit = machine.size_cluster(
                *machine.capacity(), os.environ, options.workers, options.memory_limit, reserved
            )
            client = stack.enter_context(local_client(workers, limit, options))
            started = _Local(client, options.resources or ())
            where = f"{plural(workers, 'worker')} with {format_size(limit)} each. Dashboard: {started.link}"
        started.client._etl_cluster = started
        log.info("%s", where, extra={"announce": True})
        if any(isinstance(handler, logging.FileHandler) for handler in log.handlers):
            started.client.forward_logging("etl", logging.INFO)
        if options.performance_report:
            stack.enter_context(performance_report(options.performance_report, mode="inline"))
        yield started
