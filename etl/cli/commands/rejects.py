"""`etl rejects`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import islice
from typing import Any

import click

from etl.base.secrets import printable
from etl.cli import options, outputs, running
from etl.recipes.record import outputs_with_rejects_at
from etl.run.output import Folder, audit


@click.command("rejects")
@outputs.argument
@click.option("--reason", "reasons", type=options.NAMES, default=(), help="Only the rows with these reasons.")
@click.option("--text", is_flag=True, help="Print the documents themselves, from the inputs.")
@click.option("--limit", type=options.POSITIVE, metavar="N", help="Stop after this many rows.")
@click.option("--json", "as_json", is_flag=True, help="With --text, print lines of JSON all the same.")
def command(
    out: str, endpoint_url: str | None, reasons: tuple[str, ...], text: bool, limit: int | None, as_json: bool
) -> None:
    """Print each rejected row of OUT as a line of JSON, or its text.

    \b
    etl rejects clean --text --reason too_few_words --limit 10
    """
    present: set[str] = set()

    def chosen(folder: Folder) -> Iterator[dict[str, Any]]:
        for row in audit.rejects(folder):
            present.add(row["reason"])
            if not reasons or row["reason"] in reasons:
                yield row

    shown = 0
    for folder in outputs_with_rejects_at(outputs.locate(out, endpoint_url)):
        found: Iterator[dict[str, Any]] = islice(chosen(folder), None if limit is None else limit - shown)
        if text:
            from etl.report.rejected import with_texts

            found = with_texts(folder, found)
        for row in found:
            shown += 1
            click.echo(_readable(row) if text and not as_json else running.to_json(row))
    if shown != limit and (absent := [reason for reason in reasons if reason not in present]):
        known = ", ".join(sorted(present)) or "none"
        click.echo(printable(f"No row was rejected as {' or '.join(absent)} (the reasons here: {known})."), err=True)


def _readable(row: dict[str, Any]) -> str:
    """The document is indented, so that none of its lines can pass for a heading."""
    head = f"{row['reason']}: {row['source']} at {row['position']}" + (f" ({row['detail']})" if row["detail"] else "")
    body = f"[{row['no_text']}]" if row["text"] is None else row["text"].replace("\r\n", "\n").rstrip()
    return f"{click.style(printable(' '.join(head.split())), bold=True)}\n{textwrap.indent(printable(body), '    ')}\n"
