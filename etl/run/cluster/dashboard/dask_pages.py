"""Starting Dask's dashboard at its first visit. Importing Bokeh would be a quarter of every job's start-up."""

from __future__ import annotations

from typing import Any

from distributed import Scheduler
from tornado.web import Application

from etl.run.cluster.dashboard.server import join_dask_pages


class _FirstVisit(Application):
    """Gets the requests that the scheduler has no route for."""

    app_paths = ()
    """As Bokeh's application has, by which our page knows that Dask's pages are there."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def find_handler(self, request: Any, **options: Any) -> Any:
        from distributed.dashboard.scheduler import connect

        router = self._scheduler.http_application
        router.applications.remove(self)
        connect(router, self._scheduler.http_server, self._scheduler)
        join_dask_pages(self._scheduler)
        return router.find_handler(request, **options)


def serve_on_first_visit(scheduler: Scheduler) -> None:
    """For a scheduler in this process that was started with `dashboard=False`."""
    scheduler.http_application.add_application(_FirstVisit(scheduler))
