"""Where a job's tasks run: on a local cluster, or on a scheduler that exists already."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
from distributed import Client, LocalCluster, default_client

from etl.base.errors import EtlError
from etl.base.sizes import format_size, plural
from etl.run import machine
from etl.run.folder import Folder
from etl.run.request import ClusterOptions, requested, use_cluster

log = logging.getLogger("etl")


class Cluster:
    """A Dask client, with what a job needs to know of the workers behind it."""

    wanted_threads = 0

    def __init__(self, client: Client) -> None:
        self.client = client

    def tend(self) -> dict[str, int]:
        """The threads of each worker that is there now."""
        try:
            return dict(self.client.nthreads())
        except (OSError, RuntimeError) as error:
            raise EtlError(f"Lost the Dask scheduler: {error}. Run the same command again to resume.") from None

    def waiting_for(self) -> str:
        return "waiting for workers"

    def check_workers(self, folder: Folder, inputs: Sequence[str]) -> None:
        """Refuse workers that could not do the job."""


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
        yield request.cluster if request else Cluster(_default_client())


def _default_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


@contextmanager
def _connect(options: ClusterOptions) -> Iterator[Cluster]:
    with ExitStack() as stack:
        if options.scheduler:
            try:
                client = stack.enter_context(Client(options.scheduler, timeout=15))
            except (OSError, ValueError) as error:
                raise EtlError(f"Cannot reach a Dask scheduler at {options.scheduler}: {error}") from None
            where = f"Scheduler {options.scheduler}"
        else:
            workers, limit = machine.size_cluster(
                *machine.resources(), os.environ, options.workers, options.memory_limit
            )
            client = stack.enter_context(local_client(workers, limit, options.spill_dir))
            where = f"{plural(workers, 'worker')} with {format_size(limit)} each"
        log.info("%s. Dashboard: %s", where, client.dashboard_link, extra={"announce": True})
        if log.isEnabledFor(logging.INFO) and any(isinstance(h, logging.FileHandler) for h in log.handlers):
            client.forward_logging("etl", logging.INFO)
        yield Cluster(client)


@contextmanager
def local_client(workers: int, limit: int, spill_dir: str | None = None) -> Iterator[Client]:
    if spill_dir:
        Path(spill_dir).mkdir(parents=True, exist_ok=True)
    settings = {
        "distributed.worker.multiprocessing-method": machine.START_METHOD,
        "distributed.nanny.pre-spawn-environ": {},
        "distributed.worker.profile.enabled": False,
        # Memory that a library keeps for reuse is not a reason to stop: a paused worker would wait for ever.
        "distributed.worker.memory.pause": False,
    }
    machine.warm_up()
    with dask.config.set(settings), machine.without_main_module():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port 8787 is already in use")
            cluster = LocalCluster(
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
                preload=["etl.run.worker"],
            )
        with cluster, Client(cluster) as client:
            yield client
