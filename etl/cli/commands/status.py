"""`etl status`."""

from __future__ import annotations

import click

from etl.cli import options, outputs, running
from etl.run.output import audit


@click.command("status")
@outputs.argument
@options.as_json
def command(out: str, endpoint_url: str | None, as_json: bool) -> None:
    """Show how far the job in OUT is, or each job below it.

    The exit status is 0 only if it is complete.
    """
    from etl.sinks.usage import with_present_path

    summaries = [with_present_path(audit.status(folder), folder) for folder in outputs.find(out, endpoint_url)]
    for summary in summaries:
        running.show(summary, as_json)
    complete = sum(summary.complete for summary in summaries)
    if len(summaries) > 1 and not as_json:
        read, kept = (sum(getattr(summary.rows, name) for summary in summaries) for name in ("read", "kept"))
        click.echo(f"{complete:,} of {len(summaries):,} jobs are complete: {read:,} rows read, {kept:,} kept")
    if complete < len(summaries):
        raise SystemExit(1)
