"""The workers of a running cluster, as a job watches them."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import dask
from distributed import Client

from etl.base.errors import EtlError
from etl.base.storage import Location
from etl.run.cluster import gpus
from etl.run.cluster.dashboard import page
from etl.run.cluster.worker_setup import inspector, own_versions, unseen
from etl.run.output import displays
from etl.run.output.overview import Overview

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
        self._has_printed_link = False

    @property
    def link(self) -> str:
        """The address of the `/etl` page, or of Dask's own if the scheduler cannot serve ours."""
        prefix = self._page_prefix
        return self._usable_link if prefix is None else page.link_beside(self._usable_link, prefix)

    @cached_property
    def _page_prefix(self) -> str | None:
        """Asking for it puts the page on the scheduler's web server."""
        try:
            return str(self._ask(page.installer()))
        except Exception as error:  # noqa: BLE001 - a scheduler can raise anything, and the job needs no page
            log.warning("The scheduler cannot serve the page /etl: %s: %s", type(error).__name__, error)
            return None

    def show(self, overview: Overview, prints_link: bool) -> None:
        """Have the page show `overview` until that ends."""
        if self._page_prefix is not None and overview.shown_on is not self.client:
            overview.shown_on = self.client
            overview.on_end.enter_context(page.publishing(overview, self.client))
        # The command has logged the link, and a notebook's progress bar has it.
        if prints_link and not (self._has_printed_link or log.isEnabledFor(logging.INFO) or displays.in_notebook()):
            self._has_printed_link = True
            print(f"Dashboard: {self.link}", file=sys.stderr, flush=True)

    def tend(self) -> dict[str, int]:
        """Replace lost workers where that is our task, and give the threads of each worker that is there now."""
        return self._threads()

    def waiting_for(self) -> str:
        return "waiting for workers"

    def resources(self) -> set[str]:
        """The Dask resources that some present or coming worker has."""
        present = self._ask(lambda dask_scheduler: [name for name, held in dask_scheduler.resources.items() if held])
        return self._declared | set(present)

    def assign_gpus(self) -> bool:
        """Give each GPU to one worker, now and as workers come. Says whether any has one."""
        self.client.register_plugin(gpus.claiming_gpus(gpus.count_gpus))
        return gpus.GPU in self.resources()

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
        if self._unchecked:
            # Dask would try to reach a worker that has left for as long as we wait for the answers.
            self._unchecked.intersection_update(self._threads())
        if not (asked := list(self._unchecked - self._stalled_since.keys())):
            return
        ours, places = own_versions(), [(file.url, dict(file.options)) for file in files]
        try:
            # A worker that leaves just now gives no answer, and will get no work either.
            answers = self.client.run(inspector(), ours, places, workers=asked, on_error="ignore", callback_timeout=30)
        except TimeoutError:
            log.info("A new worker did not answer its check, and will be asked again.")
            return
        for address, (versions, _) in answers.items():
            other = [f"{name} {versions[name]}, not {ours[name]}" for name in ours if versions[name] != ours[name]]
            if other:
                raise EtlError(f"The worker {address} has {'; '.join(other)}. Give it this Python environment.")
        for address, (_, problems) in answers.items():
            if problems and unseen(places):
                log.info("Storage is away, so a new worker will be checked again.")
                return
            if problems:
                raise EtlError(
                    f"The worker {address} does not see what this machine sees: {problems[0].rstrip('.')}. "
                    "Keep inputs and output on storage that every node shares."
                )
        self._unchecked.difference_update(asked)

    @cached_property
    def _usable_link(self) -> str:
        try:
            return self._dask_link
        except KeyError as name:
            log.warning("Dask's setting distributed.dashboard.link needs %s, which is not set here.", name)
            with dask.config.set({"distributed.dashboard.link": "{scheme}://{host}:{port}/status"}):
                return self._dask_link

    @cached_property
    def _dask_link(self) -> str:
        return str(self.client.dashboard_link)

    def _threads(self) -> dict[str, int]:
        with _reaching_scheduler():
            return dict(self.client.nthreads())

    def _ask(self, function: Callable[..., Any]) -> Any:
        """Run `function` on the scheduler. A nested one is pickled by value, so the scheduler needs no etl."""
        with _reaching_scheduler():
            return self.client.run_on_scheduler(function)


@contextmanager
def _reaching_scheduler() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise EtlError(f"Lost the Dask scheduler: {error}. Run the same command again to resume.") from None
