"""The argument of the commands that look at an output."""

from __future__ import annotations

import click

from etl.base.storage import Location
from etl.cli import options, running
from etl.run.output import Folder, audit

argument = options.together(click.argument("out"), options.endpoint)


def find(out: str, endpoint_url: str | None) -> list[Folder]:
    return audit.outputs_at(Location.of(out, running.storage_options(endpoint_url)))
