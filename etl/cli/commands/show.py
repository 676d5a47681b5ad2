"""`etl show`."""

from __future__ import annotations

from itertools import islice

import click

from etl.base.errors import EtlError, UsageError
from etl.base.secrets import printable
from etl.base.sizes import plural
from etl.cli import options, outputs
from etl.run.output import Folder

_FIRST_ROWS = 3


@click.command("show")
@outputs.argument
@click.option("--row", type=click.IntRange(min=0), metavar="N", help="Start at this row, from 0, and print it whole.")
@click.option("--limit", type=options.POSITIVE, help="How many rows to print.  [default: 3; 1 with --row]")
@click.option("--tokenizer", metavar="NAME_OR_DIR", help="Decode with this one, if the job's own has moved.")
def command(out: str, endpoint_url: str | None, row: int | None, limit: int | None, tokenizer: str | None) -> None:
    """Print rows of OUT as a person reads them.

    Tokens are decoded, and those that are trained stand in brackets. For a recipe it prints the result, and names
    each document's source, input file, position, and url or id.

    \b
    etl show sft
    etl show tokens --row 1207
    """
    from etl.report.output_rows import parts_of

    folders = outputs.results(out, endpoint_url)
    if row is not None and len(folders) > 1:
        raise UsageError(f"{out} holds {len(folders)} outputs. With --row, name one, such as {folders[0]}.")
    for folder in folders:
        count = sum(part.file.rows for part in parts_of(folder))
        if row is not None and row >= count:
            raise UsageError(f"{folder} has {plural(count, 'row')}, numbered from 0, so there is no row {row:,}.")
        click.echo(printable(f"{folder}: {plural(count, 'row')}"))
        _print_rows(folder, row, limit or (_FIRST_ROWS if row is None else 1), tokenizer)


def _print_rows(folder: Folder, first: int | None, count: int, tokenizer: str | None) -> None:
    from etl.report.output_rows import parts_of, rows_from
    from etl.report.passages import decoder_of
    from etl.report.show import describe, has_tokens

    decode = None
    for index, row in enumerate(islice(rows_from(parts_of(folder), first or 0), count)):
        if index == 0 and has_tokens(row):
            try:
                decode = decoder_of(folder, tokenizer)
            except EtlError as error:
                if tokenizer:
                    raise
                click.echo(printable(f"The ids are not decoded. {error} Pass --tokenizer to name one."), err=True)
        click.echo("\n".join(["", *describe(row, decode, whole=first is not None)]))
    click.echo()
