"""`etl clean`."""

from __future__ import annotations

import dataclasses
from typing import Any

import click

from etl.cli import options, running
from etl.jobs.clean_options import CleanOptions
from etl.run.output import Summary


@click.command("clean")
@options.inputs
@options.output
@options.filters(min_chars=0, max_repeated=1)
@options.flags_of(CleanOptions)
@options.seed
@click.option("--format", type=click.Choice(["parquet", "jsonl"]), help="[default: parquet, unless OUT is FILE.jsonl]")
@click.option("--compression", type=click.Choice(["zstd", "none"]), help="For JSON Lines.  [default: none]")
@click.option("--name-by-input", is_flag=True, help="Name outputs STEM-00000.parquet after their inputs.")
@options.part_size
@options.reading
@running.job
def command(inputs: tuple[str, ...], out: str, controls: dict[str, Any], **flags: Any) -> Summary:
    """Filter and deduplicate a corpus, keeping its columns.

    An INPUT is a file, folder or glob of Parquet, Arrow, JSON, CSV, plain text, WARC or WET, local or at any fsspec
    URL. `etl rejects OUT` then shows what was removed, and why.

    \b
    etl clean raw/ -o clean --quality --dedup near
    etl clean 'crawl/*.warc.gz' -o clean --preset fineweb
    """
    from etl.run.cluster import warm_up

    stages = options.take(flags, *(field.name for field in dataclasses.fields(CleanOptions)))
    CleanOptions(**stages).check()
    warm_up(["etl.jobs.clean"])
    from etl.jobs.clean import clean_corpus

    return clean_corpus(inputs, out, reading=running.reading(flags, controls), stages=stages, **flags, **controls)
