"""The argument of the commands that look at an output."""

from __future__ import annotations

import click

from etl.base.errors import OutputError
from etl.base.results import result_of
from etl.base.storage import Location
from etl.cli import options, running
from etl.recipes.record import has_begun, outputs_at
from etl.run.output import Folder, audit

argument = options.together(click.argument("out"), options.endpoint)


def locate(out: str, endpoint_url: str | None) -> Location:
    return Location.of(out, running.storage_options(endpoint_url))


def find(out: str, endpoint_url: str | None) -> list[Folder]:
    return outputs_at(locate(out, endpoint_url))


def results(out: str, endpoint_url: str | None) -> list[Folder]:
    """Like `find`, but for a recipe only the steps that hold its result."""
    place = locate(out, endpoint_url)
    steps = result_of(place).outputs
    if steps == [place]:
        return audit.outputs_at(place)
    if not any(map(has_begun, steps)):
        raise OutputError(f"The recipe has not begun its result, {steps[0]}. Name one of its earlier steps.")
    return [Folder.at(step) for step in steps if has_begun(step)]
