"""`etl report`."""

from __future__ import annotations

import json

import click

from etl.base.errors import UsageError
from etl.cli import options, outputs
from etl.recipes.record import Record
from etl.run.output import Folder, audit


@click.command("report")
@outputs.argument
@click.option("-o", "--output", "page", metavar="FILE.html", help="Where to write.  [default: OUT/.etl/report.html]")
@click.option("--tokenizer", metavar="NAME_OR_DIR", help="Decode with this one, if the job's own has moved.")
@options.as_json
def command(out: str, endpoint_url: str | None, page: str | None, tokenizer: str | None, as_json: bool) -> None:
    """Write a page that shows what the job or recipe in OUT made.

    It works on an unfinished job too, reads only a sample, and prints the page's path.
    """
    from etl.report.page import write_report

    root = outputs.locate(out, endpoint_url)
    folders = [Folder.at(root)] if Record.at(root) else audit.outputs_at(root)
    if page and len(folders) > 1:
        raise UsageError(f"{out} holds {len(folders):,} jobs, and -o names one page. Pass one, such as {folders[0]}.")
    for folder in folders:
        place = folder.root / folder.single if folder.single else folder.root
        path = write_report(place, page, tokenizer=tokenizer, storage_options=place.options)
        click.echo(json.dumps({"report": path}) if as_json else path)
