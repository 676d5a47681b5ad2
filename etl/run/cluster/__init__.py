"""Local, batch and existing clusters. Choosing one imports no Dask; `connect` starts it."""

from etl.run.cluster.cluster_file import ClusterFile
from etl.run.cluster.machine import collect_garbage_less, remove_temporary_files
from etl.run.cluster.options import (
    ClusterOptions,
    default_client,
    one_cluster,
    requested,
    spill_directory,
    use_cluster,
    warm_up,
)

__all__ = [
    "ClusterFile",
    "ClusterOptions",
    "collect_garbage_less",
    "default_client",
    "one_cluster",
    "remove_temporary_files",
    "requested",
    "spill_directory",
    "use_cluster",
    "warm_up",
]
