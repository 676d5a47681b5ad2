"""`etl grep`."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from etl.base.secrets import printable
from etl.base.sizes import plural
from etl.cli import options, outputs, running
from etl.run.cluster import ClusterOptions, use_cluster

if TYPE_CHECKING:
    from etl.report.grep.match import Match

_UNCERTAIN = "this output does not record whether these rows hold the same document"


@click.command("grep")
@outputs.argument
@click.argument("phrase")
@click.option("--limit", type=options.POSITIVE, metavar="N", help="Stop after this many matches.")
@click.option("--tokenizer", metavar="NAME_OR_DIR", help="Decode with this one, if the job's own has moved.")
@click.option("--json", "as_json", is_flag=True, help="Print each match as a line of JSON.")
@options.flags_of(ClusterOptions)
def command(
    out: str,
    phrase: str,
    endpoint_url: str | None,
    limit: int | None,
    tokenizer: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find PHRASE in the text, shards or tokens of OUT, and print the rows and their origins.

    PHRASE is plain text, in which letter case and spaces count. In tokens it is found wherever tokens and rows divide
    it. For a recipe, its result is searched.

    \b
    etl grep out 'Click here to accept cookies'
    """
    from etl.report.grep.scan import grep

    folders, count = outputs.results(out, endpoint_url), 0
    running.start_logging(None)
    with use_cluster(ClusterOptions(**flags)):
        for folder in folders:
            if count != limit:
                show = partial(_print_json if as_json else _print, str(folder))
                left = limit and limit - count
                # A bar would be drawn over the matches.
                count += grep(folder, phrase, show, tokenizer=tokenizer, limit=left, progress=not sys.stdout.isatty())
    ending = ", where --limit ended the search" if count == limit else ""
    click.echo(
        f"Found the phrase in {plural(count, 'place')}{ending}." if count else "No row has the phrase.", err=True
    )


def _print(output: str, match: Match) -> None:
    first, *later = match.rows
    facts = [f"{output}: row {first} ({match.file})"]
    facts += [f"document {match.document}"] if match.document else []
    facts += [f"in {match.column}"] if match.column not in ("text", "txt", "input_ids") else []
    facts += [f"running on into row {', '.join(map(str, later))}"] if later else []
    lines = [click.style(_in_one_line(", ".join(facts)), bold=True)]
    lines += [] if match.is_certain else [f"  uncertain: {_UNCERTAIN}"]
    lines += [_in_one_line(f"  from {match.origin}")] if match.origin else []
    before, found, after = map(_in_one_line, match.excerpt)
    click.echo("\n".join([*lines, f"  {before}{click.style(found, fg='red', bold=True)}{after}"]))


def _print_json(output: str, match: Match) -> None:
    place = {"output": output, "row": match.rows[0], "rows": match.rows, "file": match.file}
    found = {"document": match.document, "column": match.column, "excerpt": "".join(match.excerpt)}
    origin = match.origin and match.origin._asdict()
    click.echo(running.to_json({**place, **found, "certain": match.is_certain, "origin": origin}))


def _in_one_line(text: str) -> str:
    """So that no document can pass for a heading."""
    return printable(text).replace("\n", "\\n")
