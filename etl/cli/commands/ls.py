"""`etl ls`."""

from __future__ import annotations

import json

import click

from etl.base.sizes import format_size, plural
from etl.cli import options, running


@click.command("ls")
@click.argument("url")
@click.option("--profile", metavar="NAME", help="The AWS profile to read with.")
@options.endpoint
@options.as_json
def command(url: str, profile: str | None, endpoint_url: str | None, as_json: bool) -> None:
    """List every file below a folder or bucket prefix with its size in bytes, as the names arrive."""
    from etl.base.storage import Location
    from etl.jobs.transfer import list_files

    place = Location.of(url, running.storage_options(endpoint_url) | ({"profile": profile} if profile else {}))
    count = total = 0
    for name, size in list_files(place):
        count, total = count + 1, total + size
        if as_json:
            click.echo(json.dumps({"name": name, "bytes": size}))
        else:
            click.echo(f"{size:>13}  {name if name.isprintable() else repr(name)}")
    click.echo(f"{plural(count, 'file')}, {format_size(total)}", err=True)
