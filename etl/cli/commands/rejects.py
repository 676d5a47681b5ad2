"""`etl rejects`."""

from __future__ import annotations

import click

from etl.cli import options, outputs, running
from etl.run.output import audit


@click.command("rejects")
@outputs.argument
@click.option("--reason", "reasons", type=options.NAMES, default=(), help="Only the rows with these reasons.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def command(out: str, endpoint_url: str | None, reasons: tuple[str, ...]) -> None:
    """Print each rejected row of OUT as a line of JSON."""
    present: set[str] = set()
    for folder in outputs.find(out, endpoint_url):
        for row in audit.rejects(folder):
            present.add(row["reason"])
            if not reasons or row["reason"] in reasons:
                click.echo(running.to_json(row))
    if absent := [reason for reason in reasons if reason not in present]:
        known = ", ".join(sorted(present)) or "none"
        click.echo(f"No row was rejected as {' or '.join(absent)} (the reasons here: {known}).", err=True)
