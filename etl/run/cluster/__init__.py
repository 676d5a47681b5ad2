"""Local, batch and existing clusters. Choosing one imports no Dask; `connect` starts it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from etl.run.cluster.cluster_file import ClusterFile
from etl.run.cluster.gpus import gpu_of
from etl.run.cluster.machine import collect_garbage_less, remove_temporary_files, usable_cores
from etl.run.cluster.options import (
    ClusterOptions,
    default_client,
    one_cluster,
    requested,
    reserve_memory,
    spill_directory,
    use_cluster,
    warm_up,
)

__all__ = [
    "ClusterFile",
    "ClusterOptions",
    "active_client",
    "collect_garbage_less",
    "default_client",
    "gpu_of",
    "one_cluster",
    "remove_temporary_files",
    "requested",
    "reserve_memory",
    "spill_directory",
    "usable_cores",
    "use_cluster",
    "warm_up",
]


@contextmanager
def active_client() -> Iterator[Any]:
    """The client of the cluster that a job would run on, for work that writes no output."""
    from etl.run.cluster.connect import active_cluster

    with active_cluster() as started:
        yield started.client
