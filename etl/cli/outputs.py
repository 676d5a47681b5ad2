"""The argument of the commands that look at an output."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from etl.cli import options, running

if TYPE_CHECKING:
    from etl.run.output import Folder

argument = options.together(click.argument("out"), options.endpoint)


def find(out: str, endpoint_url: str | None) -> list[Folder]:
    from etl.base.storage import Location
    from etl.run.output.audit import outputs_at

    return outputs_at(Location.of(out, running.storage_options(endpoint_url)))
