"""Where a job's tasks run: on a local cluster, in batch jobs, or on a scheduler that exists already."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Status, default_client, performance_report

from etl.base.errors import EtlError, UsageError
from etl.base.sizes import format_size, parse_size, plural
from etl.base.storage import Location
from etl.run.cluster import machine
from etl.run.cluster.cluster_file import checked_resources
from etl.run.cluster.options import ClusterOptions, requested, use_cluster
from etl.run.cluster.worker import inspector

log = logging.getLogger("etl")


class Cluster:
    """A Dask client, with what a job needs to know of the workers behind it."""

    wanted_threads = 0
    """How many threads it can grow to, where that is more than it has."""

    def __init__(self, client: Client, resources: Iterable[str] = ()) -> None:
        self.client, self._declared = client, set(resources)
        self._stalled_since: dict[str, float] = {}
        self._dropped: set[str] = set()
        self._unchecked: set[str] = set()

    def tend(self) -> dict[str, int]:
        """Replace lost workers where that is our task, and give the threads of each worker that is there now."""
        with _reaching_scheduler():
            return dict(self.client.nthreads())

    def waiting_for(self) -> str:
        return "waiting for workers"

    def resources(self) -> set[str]:
        """The Dask resources that some present or coming worker has."""
        present = self._ask(lambda dask_scheduler: [name for name, held in dask_scheduler.resources.items() if held])
        return self._declared | set(present)

    def silent(self) -> dict[str, float]:
        """The seconds for which each overdue worker has sent no heartbeat, or has been paused by Dask.

        A worker is listed from the second call that finds it so: just after the driver was suspended, all look overdue.
        """

        def stalled(dask_scheduler: Any) -> dict[str, float]:
            workers = dask_scheduler.workers.values()
            # Heartbeats come every 0.5 s in a small cluster, and every 6 s among 1,000 workers.
            now, overdue = time.time(), 5 + len(workers) / 50
            late = (w for w in workers if now - w.last_seen > overdue or w.status.name == "paused")
            return {worker.address: now - worker.last_seen for worker in late}

        found, before, now = self._ask(stalled), self._stalled_since, time.monotonic()
        self._stalled_since = {address: before.get(address, now - seconds) for address, seconds in found.items()}
        return {address: now - before[address] for address in found.keys() & before.keys() - self._dropped}

    def drop(self, address: str) -> None:
        """Have a worker killed and started again, without waiting. Its tasks go to others within five seconds."""
        self._dropped.add(address)
        restart = {"timeout": 5, "wait_for_workers": False, "on_error": "return", "stimulus_id": f"drop-{address}"}
        self.client.loop.add_callback(self.client.scheduler.restart_workers, workers=[address], **restart)

    def check(self, workers: Sequence[str], files: Sequence[Location]) -> None:
        """Refuse `workers` that run other versions than this process, or that cannot see these `files`."""
        self._unchecked.update(workers)
        if not (asked := list(self._unchecked - self._stalled_since.keys())):
            return
        inspect = inspector()
        ours = inspect([])[0]
        # Versions come first, because another version of etl may have no way to look for files.
        for places in ([], [(file.url, dict(file.options)) for file in files]):
            try:
                # A worker that leaves just now gives no answer, and will get no work either.
                answers = self.client.run(inspect, places, workers=asked, on_error="ignore", callback_timeout=30)
            except TimeoutError:
                log.info("A new worker did not answer its check, and will be asked again.")
                return
            for address, (versions, problems) in answers.items():
                other = [f"{name} {versions[name]}, not {ours[name]}" for name in ours if versions[name] != ours[name]]
                if other:
                    raise EtlError(f"The worker {address} has {'; '.join(other)}. Give it this Python environment.")
                if problems:
                    raise EtlError(
                        f"The worker {address} does not see what this machine sees: {problems[0].rstrip('.')}. "
                        "Keep inputs and output on storage that every node shares."
                    )
        self._unchecked.difference_update(asked)

    def _ask(self, function: Callable[..., Any]) -> Any:
        """Run `function` on the scheduler. A nested one is pickled by value, so the scheduler needs no etl."""
        with _reaching_scheduler():
            return self.client.run_on_scheduler(function)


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


@contextmanager
def _reaching_scheduler() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise EtlError(f"Lost the Dask scheduler: {error}. Run the same command again to resume.") from None


@contextmanager
def cluster(
    file: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
    resources: Mapping[str, float] | None = None,
) -> Iterator[Client]:
    """Start a cluster for the jobs in this block, and give its Dask client. Its batch jobs end with the block.

    `file` is a cluster file, such as "cluster/slurm.yaml", or its keys as a mapping. Without one the cluster is on
    this machine, and each worker has the Dask `resources`, such as `{"GPU": 1}`.
    """
    options = ClusterOptions(
        cluster=os.fspath(file) if isinstance(file, os.PathLike) else file,
        workers=workers,
        memory_limit=None if memory_limit is None else parse_size(memory_limit),
        spill_dir=os.fspath(spill_dir) if spill_dir else None,
        resources=checked_resources(resources),
    )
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
        lazy = requested()
        if lazy and lazy.started is None:
            lazy.started = lazy.stack.enter_context(_connect(lazy.options))
        # A notebook's cells do not share a context, so the client also remembers what it belongs to.
        client = lazy.started.client if lazy else _default_client()
        yield getattr(client, "_etl_cluster", None) or Cluster(client)


@contextmanager
def local_client(workers: int, limit: int, options: ClusterOptions | None = None) -> Iterator[Client]:
    options = options or ClusterOptions()
    if spill_dir := options.spill_dir:
        try:
            Path(spill_dir).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {spill_dir} as --spill-dir: {error.strerror}.") from None
    settings = {
        "distributed.worker.multiprocessing-method": machine.START_METHOD,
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
                worker_dashboard_address=None,
                local_directory=spill_dir,
                resources=options.resources or None,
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
                *machine.capacity(), os.environ, options.workers, options.memory_limit
            )
            client = stack.enter_context(local_client(workers, limit, options))
            started = _Local(client, options.resources or ())
            where = f"{plural(workers, 'worker')} with {format_size(limit)} each. Dashboard: {client.dashboard_link}"
        started.client._etl_cluster = started
        log.info("%s", where, extra={"announce": True})
        if any(isinstance(handler, logging.FileHandler) for handler in log.handlers):
            started.client.forward_logging("etl", logging.INFO)
        if options.performance_report:
            stack.enter_context(performance_report(options.performance_report, mode="inline"))
        yield started
