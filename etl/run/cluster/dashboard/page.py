"""The driver's side of the page: installing it on a scheduler, and telling it how a job is doing."""

from __future__ import annotations

import hashlib
import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import cloudpickle
from distributed import Client

from etl.base.activity import METRIC, Report
from etl.base.version import __version__
from etl.run.cluster.dashboard import server
from etl.run.cluster.dashboard.view import view_of
from etl.run.output.overview import RUNNING, Overview

EVERY = 1.0
"""The seconds between two exchanges with the scheduler."""
_TIMEOUT = 5

log = logging.getLogger("etl")


def installer() -> Callable[..., str]:
    """What installs the page when it runs on a scheduler."""
    cloudpickle.register_pickle_by_value(server)
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    edition = hashlib.sha256(f"{__version__} {template}".encode()).hexdigest()
    install = server.install

    def by_value(dask_scheduler: object) -> str:  # Dask tries plain pickle first, which fails on a nested function
        return install(dask_scheduler, template, METRIC, edition)

    return by_value


def link_beside(dask_link: str, prefix: str) -> str:
    """The page's address. Dask's own link follows the user's setting for a proxy, but leaves out any prefix."""
    link = urlsplit(dask_link)
    folder = link.path.removesuffix("status").rstrip("/") + "/"
    if not folder.endswith(prefix):
        folder = folder.rstrip("/") + prefix
    return link._replace(path=f"{folder}etl").geturl()


@contextmanager
def publishing(overview: Overview, client: Client) -> Iterator[None]:
    """Keep the page up to date in this block, and the running pass up to date with what the workers report."""
    stop = threading.Event()

    def publish() -> None:
        while client.status != "closed":
            is_last = stop.is_set()
            exchange(overview, client)
            if is_last:
                return
            stop.wait(EVERY)

    thread = threading.Thread(target=publish, name="etl-page", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_TIMEOUT)


def exchange(overview: Overview, client: Client) -> None:
    try:
        view = view_of(overview)
        news = {"job": overview.id, "client": client.id, "view": json.dumps(view)}
        reports = client.sync(
            client.scheduler.etl_exchange, **news, is_running=view["state"] == RUNNING, callback_timeout=_TIMEOUT
        )
        if progress := overview.running_pass:
            progress.hear(Report(*report) for report in reports)
    except Exception as error:  # noqa: BLE001 - the job does not depend on its page, and notices a lost scheduler itself
        log.info("The dashboard was not updated: %s: %s", type(error).__name__, error)
