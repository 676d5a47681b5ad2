"""The argument of the commands that look at an output."""

from __future__ import annotations

import click

from etl.base.storage import Location
from etl.cli import options, running
from etl.recipes.record import Record
from etl.run.output import Folder, audit

argument = options.together(click.argument("out"), options.endpoint)


def locate(out: str, endpoint_url: str | None) -> Location:
    return Location.of(out, running.storage_options(endpoint_url))


def find(out: str, endpoint_url: str | None) -> list[Folder]:
    """The output at `out`, or those below it. A recipe's come in the order of its steps."""
    place = locate(out, endpoint_url)
    record = Record.at(place)
    return list(record.folders(place).values()) if record else audit.outputs_at(place)
