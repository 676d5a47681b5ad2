"""How much of this machine a job may use, and how its worker processes start."""

from __future__ import annotations

import gc
import multiprocessing
import multiprocessing.spawn
import multiprocessing.util
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from etl.base.sizes import GIB, MIB

LEAST_WORKER_MEMORY = GIB
_DRIVER_SHARE = 0.1
START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
# Each worker is one of many on its machine, so native libraries get one thread.
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def size_cluster(
    cores: int,
    memory: int,
    environment: Mapping[str, str],
    workers: int | None = None,
    limit: int | None = None,
    reserved: int = 0,
) -> tuple[int, int]:
    """The number of workers and the bytes for each, within any Slurm allocation in `environment`."""

    def allotted(name: str) -> int:
        return int(value) if (value := environment.get(name, "")).isdigit() else 0

    cpus = allotted("SLURM_CPUS_PER_TASK") or allotted("SLURM_CPUS_ON_NODE")
    megabytes = allotted("SLURM_MEM_PER_NODE") or allotted("SLURM_MEM_PER_CPU") * cpus
    cores = min(cores, cpus or cores)
    memory = int(min(memory, megabytes * MIB or memory) * (1 - _DRIVER_SHARE))
    workers = workers or max(1, min(cores, memory // (limit or LEAST_WORKER_MEMORY + reserved)))
    return workers, limit or memory // workers


def capacity() -> tuple[int, int]:
    """Physical cores and bytes of memory. Dask's figures honour cgroups and CPU affinity."""
    import psutil
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return min(psutil.cpu_count(logical=False) or CPU_COUNT, CPU_COUNT), MEMORY_LIMIT


def usable_cores() -> int:
    """For threads of this process, which should not wait for Dask to be imported."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def collect_garbage_less() -> None:
    """For processes of our own. At Python's usual pace, collections are a quarter of the time that imports take."""
    gc.set_threshold(100_000)


def remove_temporary_files() -> None:
    """Remove the `pymp-*` folder and the semaphores of multiprocessing, which `os._exit` would leave."""
    multiprocessing.util._run_finalizers()  # type: ignore[attr-defined]


def warm_up(modules: Sequence[str] = ()) -> None:
    """Start importing what workers need, once for all of them, while the driver does its own imports."""
    if START_METHOD != "forkserver":
        return
    from multiprocessing import forkserver

    multiprocessing.set_forkserver_preload(["etl.run.cluster.preload", "distributed.nanny", "etl.run.write", *modules])
    # The server finds modules where the driver does. `python -c` would first try the current folder's `etl.py`.
    environment = {**WORKER_ENVIRONMENT, "PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    saved = dict(os.environ)
    os.environ.update(environment)
    try:
        forkserver.ensure_running()
    finally:
        for name in environment:
            if name in saved:
                os.environ[name] = saved[name]
            else:
                del os.environ[name]


@contextmanager
def any_dashboard_port() -> Iterator[None]:
    """Dask takes another port when the usual one is in use. The link is printed, so that needs no warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port 8787 is already in use")
        yield


@contextmanager
def without_main_module() -> Iterator[None]:
    """Keep Dask's workers from running the user's script again, so that it needs no `__main__` guard.

    Dask sends them the script's functions by value. The user's own process pools do need the script.
    """
    original = multiprocessing.spawn.get_preparation_data

    def prepare(name: str) -> dict[str, Any]:
        skipped = ("init_main_from_name", "init_main_from_path") if name.startswith("Dask Worker") else ()
        return {key: value for key, value in original(name).items() if key not in skipped}

    multiprocessing.spawn.get_preparation_data = prepare
    try:
        yield
    finally:
        multiprocessing.spawn.get_preparation_data = original
