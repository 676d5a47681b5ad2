"""`etl stats`."""

from __future__ import annotations

from typing import Any

import click
import msgspec

from etl.base.errors import UsageError
from etl.base.storage import Location
from etl.cli import options, running
from etl.run.cluster import ClusterOptions, use_cluster
from etl.text.quality.limits import limits_in


@click.command("stats")
@options.inputs
@options.tokenizer(required=False)
@click.option("--exact", is_flag=True, help="Read everything, not a sample.")
@click.option("--sample", type=options.SIZE, help="About how much to read.  [default: 16MB]")
@options.seed
@click.option("--rule", multiple=True, metavar="NAME=LIMIT", help="Try another limit, as in min_words=20.")
@click.option("-o", "--output", "page", metavar="FILE.html", help="Write the figures as a page, and print its path.")
@options.as_json
@options.reading
@options.endpoint
@options.flags_of(ClusterOptions)
def command(
    inputs: tuple[str, ...], exact: bool, sample: int | None, page: str | None, as_json: bool, **flags: Any
) -> None:
    """Show what a corpus holds, and what each rule or threshold would keep.

    An INPUT is raw data or an output of etl. It reads a seeded sample, or all of a small corpus.

    \b
    etl stats crawl/ --tokenizer ./model -o crawl.html
    """
    if exact and sample:
        raise UsageError("--exact reads everything, so it cannot go with --sample.")
    limits, storage = limits_in(flags["rule"]), running.storage_options(flags["endpoint_url"])
    cluster = ClusterOptions(**options.take(flags, *options.names_of(ClusterOptions)))
    running.start_logging(None)
    with use_cluster(cluster), running.loading_tokenizer(flags, ["etl.stats.corpus"]) as tokenizer:
        from etl.report.stats import as_page, as_table
        from etl.report.templates import require_page_name
        from etl.stats.corpus import SAMPLE, corpus_stats

        if target := None if page is None else Location.of(page, storage):
            require_page_name(target)
        stats = corpus_stats(
            inputs,
            reading=running.reading(flags, {"skip": False, "storage_options": storage}),
            tokenizer=tokenizer(),
            sample=None if exact else sample or SAMPLE,
            seed=flags["seed"],
            limits=limits,
        )
    if target:
        target.write(as_page(stats).encode(errors="replace"))
    click.echo(running.to_json(msgspec.to_builtins(stats)) if as_json else target or as_table(stats))
