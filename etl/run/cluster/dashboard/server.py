"""The scheduler's side of the page: it keeps what each driver last said, and renders that when a browser asks.

This module is pickled by value, since a scheduler may not have etl. It imports only what Dask itself needs.
"""

from __future__ import annotations

import json
import sys
import time
from typing import Any

from tornado import web

_EXTENSION = "etl_page"
_ENDED_KEPT = 20
_WORKERS_SHOWN = 16
_QUIET = 15
"""Seconds without a word from a driver, after which the page says so."""


def install(dask_scheduler: Any, template: str, metric: str, edition: str) -> str:
    """Serve the page, unless this `edition` of it is served already. Gives the prefix of the server's paths."""
    present = dask_scheduler.extensions.get(_EXTENSION)
    prefix = _prefix_of(dask_scheduler.http_application)
    if present is None:
        routes: list[Any] = [(f"{prefix}etl(/?)", _Handler, {"scheduler": dask_scheduler})]
        dask_scheduler.http_application.add_handlers(r".*", routes)
    if present is None or present.edition != edition:
        page = dask_scheduler.extensions[_EXTENSION] = _Page(dask_scheduler, template, metric, edition)
        dask_scheduler.handlers["etl_exchange"] = page.exchange
    join_dask_pages(dask_scheduler)
    return prefix


def join_dask_pages(scheduler: Any) -> None:
    """Put a link in the menu of Dask's pages, if those are loaded, and keep our metric out of their worker table."""
    dashboard, page = sys.modules.get("distributed.dashboard.scheduler"), scheduler.extensions.get(_EXTENSION)
    if dashboard and page:
        menu = dashboard.template_variables(scheduler)["pages"]
        if "etl" not in menu:
            menu.insert(0, "etl")
        sys.modules["distributed.dashboard.components.scheduler"].WorkerTable.excluded_names.add(page.metric)


def _prefix_of(application: Any) -> str:
    """Dask does not keep its `http_prefix`, but its routes start with it."""
    patterns = (rule.matcher.regex.pattern for rule in application.wildcard_router.rules)
    return next((str(each).removesuffix("health$") for each in patterns if each.endswith("/health$")), "/")


class _Page:
    def __init__(self, scheduler: Any, template: str, metric: str, edition: str) -> None:
        self.scheduler, self.metric, self.edition = scheduler, metric, edition
        self._source = template
        self._template: Any = None
        self._jobs: dict[str, dict[str, Any]] = {}

    def exchange(self, job: str, client: str, view: str, is_running: bool) -> list[Any]:
        """Take a driver's `view` of its job, and give what the workers last reported of their tasks."""
        is_new = job not in self._jobs
        self._jobs[job] = {"view": view, "client": client, "is_running": is_running, "heard": time.monotonic()}
        if is_new:
            ended = [id for id, each in self._jobs.items() if not self._is_running(each)]
            for id in ended[:-_ENDED_KEPT]:
                del self._jobs[id]
        return [report for worker in self.scheduler.workers.values() for report in self._reports(worker)]

    def render(self, chosen: str, nonce: str) -> str:
        """All running jobs, or else the latest, are shown in full. So is a `chosen` one, alone."""
        import jinja2

        if self._template is None:
            environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
            self._template = environment.from_string(self._source)
        jobs = [self._job(id) for id in reversed(self._jobs)]
        shown = [job for job in jobs if job["id"] == chosen]
        shown = shown or [job for job in jobs if job["state"] == "running"] or jobs[:1]
        workers = sorted(map(self._worker, self.scheduler.workers.values()), key=lambda each: -each["fullness"])
        applications = self.scheduler.http_application.applications
        return str(
            self._template.render(
                shown=shown,
                others=[job for job in jobs if job not in shown],
                is_chosen=chosen in self._jobs,
                workers=workers,
                fullest=sorted(workers[:_WORKERS_SHOWN], key=lambda each: (len(each["name"]), each["name"])),
                has_dask_pages=any(hasattr(application, "app_paths") for application in applications),
                nonce=nonce,
            )
        )

    def _is_running(self, job: dict[str, Any]) -> bool:
        return bool(job["is_running"] and job["client"] in self.scheduler.clients)

    def _job(self, id: str) -> dict[str, Any]:
        job = self._jobs[id]
        view, silence = json.loads(job["view"]), round(time.monotonic() - job["heard"])
        if job["is_running"] and not self._is_running(job):
            view["state"] = "disconnected"
        return {**view, "id": id, "silence": silence if self._is_running(job) and silence > _QUIET else 0}

    def _reports(self, worker: Any) -> Any:
        return worker.metrics.get(self.metric, ())

    def _worker(self, worker: Any) -> dict[str, Any]:
        memory, limit = worker.metrics.get("memory", 0), worker.memory_limit or 0
        return {
            "name": str(worker.name),
            "host": worker.host,
            "status": worker.status.name,
            "threads": worker.nthreads,
            "cpu": worker.metrics.get("cpu", 0),
            "memory": memory,
            "limit": limit,
            "fullness": min(1.0, memory / limit) if limit else 0,
            "spilled": worker.memory.spilled,
            "stages": sorted({stage for _, stage, *_ in self._reports(worker)}),
        }


class _Handler(web.RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def get(self, slash: str) -> None:
        import secrets

        if slash:
            self.redirect("../etl")  # relative, as every link is, so that it holds behind a proxy
            return
        nonce = secrets.token_hex(16)
        policy = "default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'"
        self.set_header("Content-Security-Policy", f"{policy}; script-src 'nonce-{nonce}'")
        self.set_header("Cache-Control", "no-store")
        page = self._scheduler.extensions[_EXTENSION].render(self.get_argument("job", ""), nonce)
        self.write(page.encode(errors="replace"))
