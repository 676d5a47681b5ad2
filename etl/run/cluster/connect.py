"""Where a job's tasks run: on a local cluster, in batch jobs, or on a scheduler that exists already."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, default_client, performance_report

from etl.base.errors import EtlError, UsageError
from etl.base.sizes import format_size, parse_size, plural
from etl.base.storage import Location
from etl.run.cluster import machine
from etl.run.cluster.cluster_file import ClusterFile
from etl.run.cluster.request import ClusterOptions, requested, use_cluster
from etl.run.cluster.worker import inspector

log = logging.getLogger("etl")


class Cluster:
    """A Dask client, with what a job needs to know of the workers behind it."""

    wanted_threads = 0
    """How many threads it can grow to, where that is more than it has."""

    def __init__(self, client: Client, is_this_machine: bool = False) -> None:
        self.client, self._is_this_machine = client, is_this_machine

    def tend(self) -> dict[str, int]:
        """The threads of each worker that is there now."""
        try:
            return dict(self.client.nthreads())
        except (OSError, RuntimeError) as error:
            raise EtlError(f"Lost the Dask scheduler: {error}. Run the same command again to resume.") from None

    def waiting_for(self) -> str:
        return "waiting for workers"

    def check(self, workers: Sequence[str], files: Sequence[Location]) -> None:
        """Refuse `workers` that run other versions than this process, or that cannot see these `files`."""
        if self._is_this_machine or not workers:
            return
        inspect = inspector()
        ours = inspect([])[0]
        # Versions come first, because another version of etl may have no way to look for files.
        for asked in ([], [(file.url, dict(file.options)) for file in files]):
            # A worker that leaves just now gives no answer, and will get no work either.
            answers = self.client.run(inspect, asked, workers=list(workers), on_error="ignore")
            for address, (versions, problems) in answers.items():
                if other := [
                    f"{name} {versions[name]}, not {ours[name]}" for name in ours if versions[name] != ours[name]
                ]:
                    raise EtlError(f"The worker {address} has {'; '.join(other)}. Give it this Python environment.")
                if problems:
                    raise EtlError(
                        f"The worker {address} does not see what this machine sees: {problems[0].rstrip('.')}. "
                        "Keep inputs and output on storage that every node shares."
                    )


@contextmanager
def cluster(
    file: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
) -> Iterator[Client]:
    """Start a cluster for the jobs in this block, and give its Dask client. Its batch jobs end with the block.

    `file` is a cluster file, or its keys as a mapping. Without one the cluster is on this machine.

    >>> with etl.cluster("cluster/slurm.yaml") as client:
    ...     etl.write_parquet(tokens, "/scratch/tokens")
    """
    limit = None if memory_limit is None else parse_size(memory_limit)
    batch = None if file is None else ClusterFile.load(file)
    options = ClusterOptions(workers, limit, spill_dir=os.fspath(spill_dir) if spill_dir else None, batch=batch)
    with use_cluster(options), active_cluster() as started:
        yield started.client


@contextmanager
def one_cluster() -> Iterator[None]:
    """Make every pass in this block share a cluster, where none is chosen yet."""
    with ExitStack() as stack:
        if requested() is None and _default_client() is None:
            stack.enter_context(use_cluster(ClusterOptions()))
        yield


@contextmanager
def active_cluster() -> Iterator[Cluster]:
    """The requested cluster, or else Dask's active client, or else a local cluster for this block."""
    with one_cluster():
        request = requested()
        if request and request.cluster is None:
            request.cluster = request.stack.enter_context(_connect(request.options))
        # A notebook's cells do not share a context, so the client also remembers what it belongs to.
        client = request.cluster.client if request else _default_client()
        yield getattr(client, "_etl_cluster", None) or Cluster(client)


@contextmanager
def local_client(workers: int, limit: int, spill_dir: str | None = None, profile: bool = False) -> Iterator[Client]:
    if spill_dir:
        try:
            Path(spill_dir).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {spill_dir} as --spill-dir: {error.strerror}.") from None
    settings = {
        "distributed.worker.multiprocessing-method": machine.START_METHOD,
        # Memory that a library keeps for reuse is not a reason to stop: a paused worker would wait for ever.
        "distributed.worker.memory.pause": False,
        "distributed.worker.profile.enabled": profile,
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
                worker_dashboard_address=None,
                local_directory=spill_dir,
                # A worker is forked from a server that started earlier, perhaps with another environment.
                env={**os.environ, **machine.WORKER_ENVIRONMENT},
                silence_logs=logging.CRITICAL,
                preload=["etl.run.cluster.worker"],
            )
        with local, Client(local) as client:
            yield client


def _default_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


@contextmanager
def _connect(options: ClusterOptions) -> Iterator[Cluster]:
    with ExitStack() as stack:
        started: Cluster
        if options.batch:
            from etl.run.cluster.batch import batch_cluster

            started = stack.enter_context(batch_cluster(options.batch, options.spill_dir))
            server = started.client.cluster.scheduler.http_server
            link = f"http://{server.address}:{server.port}/status"
            where = f"Submitting to {options.batch.type}. Dashboard on {os.uname().nodename}: {link}"
        elif options.scheduler:
            try:
                started = Cluster(stack.enter_context(Client(options.scheduler, timeout=15)))
            except (OSError, ValueError) as error:
                raise EtlError(f"Cannot reach a Dask scheduler at {options.scheduler}: {error}") from None
            where = f"Scheduler {options.scheduler}. Dashboard: {started.client.dashboard_link}"
        else:
            workers, limit = machine.size_cluster(
                *machine.resources(), os.environ, options.workers, options.memory_limit
            )
            client = stack.enter_context(
                local_client(workers, limit, options.spill_dir, bool(options.performance_report))
            )
            started = Cluster(client, is_this_machine=True)
            where = f"{plural(workers, 'worker')} with {format_size(limit)} each. Dashboard: {client.dashboard_link}"
        started.client._etl_cluster = started
        log.info("%s", where, extra={"announce": True})
        if any(isinstance(handler, logging.FileHandler) for handler in log.handlers):
            started.client.forward_logging("etl", logging.INFO)
        if options.performance_report:
            stack.enter_context(performance_report(options.performance_report, mode="inline"))
        yield started
