"""`etl clean`."""

from __future__ import annotations

from typing import Any

import click

from etl.cli import options, running
from etl.run.output import Summary


def _limit(text: str) -> tuple[str, float | None]:
    name, value = (part.strip().lower() for part in text.split("="))
    return name.replace("-", "_"), None if value in ("off", "none") else float(value)


@click.command("clean")
@options.inputs
@options.output
@options.filters(min_chars=0, max_repeated=1)
@click.option("--quality", is_flag=True, help="Apply the quality rules of the Gopher paper.")
@click.option(
    "--rule",
    "limits",
    type=options.Parsed("name=limit", _limit),
    multiple=True,
    help="Move a quality rule's limit, as in min_words=20, or switch it off with NAME=off. May be repeated.",
)
@click.option("--stop-words", type=options.NAMES, metavar="WORD,...", help="Use these in place of the English ones.")
@click.option("--dedup", type=click.Choice(["exact", "near"]), help="Keep only the earliest of all copies.")
@click.option("--threshold", type=float, help="The Jaccard similarity of a near copy.  [default: 0.8]")
@options.seed
@click.option("--format", type=click.Choice(["parquet", "jsonl"]), help="[default: parquet, unless OUT is FILE.jsonl]")
@click.option("--compression", type=click.Choice(["zstd", "none"]), help="For JSON Lines.  [default: none]")
@click.option("--name-by-input", is_flag=True, help="Name outputs STEM-00000.parquet after their inputs.")
@options.part_size
@options.reading
@running.job
def command(inputs: tuple[str, ...], out: str, controls: dict[str, Any], **flags: Any) -> Summary:
    """Filter and deduplicate a corpus, keeping its columns.

    An INPUT is a file, folder or glob of Parquet, JSON Lines or plain text, local or at any fsspec URL.
    `etl rejects OUT` then shows what was removed, and why.

    \b
    etl clean raw/ -o clean --quality --dedup near
    """
    from etl.run.cluster import warm_up

    quality = _quality(**options.take(flags, "quality", "limits", "stop_words"))
    warm_up(["etl.jobs.clean"])
    from etl.jobs.clean import clean_corpus

    reading, filters = running.reading(flags, controls), options.take(flags, *options.FILTERS)
    return clean_corpus(inputs, out, reading=reading, filters=filters, quality=quality, **flags, **controls)


def _quality(
    quality: bool, limits: tuple[tuple[str, float | None], ...], stop_words: tuple[str, ...] | None
) -> dict[str, Any] | None:
    """The arguments for `etl.filter_quality`, or None without --quality."""
    if not quality:
        if limits or stop_words is not None:
            raise click.UsageError("--rule and --stop-words set the quality rules. Pass --quality too.")
        return None
    if limits:
        from etl.text.quality.gopher import resolve_limits

        resolve_limits(dict(limits))  # so that only rules, and no other argument, can be named
    return {**dict(limits), **({} if stop_words is None else {"stop_words": stop_words})}
