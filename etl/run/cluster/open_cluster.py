"""`etl.cluster`: a cluster that stays open for a block, or until it is closed."""

from __future__ import annotations

import atexit
import html
import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, ClassVar

from distributed import Client

from etl.base.errors import UsageError
from etl.base.sizes import parse_size, plural
from etl.base.spelling import for_caller
from etl.run.cluster.cluster_file import checked_resources
from etl.run.cluster.connect import start
from etl.run.cluster.options import ClusterOptions, LazyCluster, using
from etl.run.cluster.workers import Cluster

log = logging.getLogger("etl")


def cluster(
    file: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
    resources: Mapping[str, float] | None = None,
) -> OpenCluster:
    """Start a cluster. Later jobs run on it until its `close` is called, or Python exits.

    In a `with` statement it gives its Dask client, and closes with the block. Otherwise it stays open across the cells
    of a notebook, and has the Dask `client` and the dashboard's `link`. Starting another cluster closes it.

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
    return OpenCluster(options)


class OpenCluster:
    """Jobs find it as Dask's default client, since the cells of a notebook do not share a context."""

    _outside_a_block: ClassVar[OpenCluster | None] = None
    """A cell that is run again would otherwise leave workers and batch jobs that nothing refers to."""

    def __init__(self, options: ClusterOptions) -> None:
        self._options = options
        self._request: LazyCluster | None = None
        self._start = for_caller(start)
        self._open()

    @property
    def client(self) -> Client:
        return self._started.client

    @property
    def link(self) -> str:
        """The address of the dashboard."""
        return self._started.link

    def close(self) -> None:
        """Stop the workers and cancel the batch jobs. Closing it again does nothing."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Client:
        request = self._request or self._open()
        self._let_go()
        request.stack.enter_context(using(request))
        return self.client

    def __exit__(self, *details: Any) -> None:
        request, self._request = self._request, None
        self._let_go()
        atexit.unregister(self.close)
        if request:
            request.stack.__exit__(*details)

    def __repr__(self) -> str:
        return f"{self._description}. Dashboard: {self.link}" if self._request else "A closed cluster"

    def _repr_html_(self) -> str:
        if not self._request:
            return repr(self)
        link = html.escape(self.link)
        return f'{html.escape(self._description)}. Dashboard: <a href="{link}" target="_blank">{link}</a>'

    @property
    def _description(self) -> str:
        kind = self._options.batch.type if self._options.batch else "local"
        return f"A {kind} cluster with {plural(len(self.client.cluster.scheduler.workers), 'worker')}"

    @property
    def _started(self) -> Cluster:
        if self._request is None:
            raise UsageError("This cluster is closed. Start another with etl.cluster.")
        started: Cluster = self._request.started
        return started

    def _open(self) -> LazyCluster:
        if earlier := OpenCluster._outside_a_block:
            log.warning("The cluster that was still open is closed, and a new one is started.")
            earlier.close()
        request = LazyCluster(self._options, ExitStack())
        self._start(request)
        self._request, OpenCluster._outside_a_block = request, self
        atexit.register(self.close)
        return request

    def _let_go(self) -> None:
        if OpenCluster._outside_a_block is self:
            OpenCluster._outside_a_block = None
