"""`etl reshard`."""

from __future__ import annotations

from typing import Any

import click

from etl.base.sizes import parse_count, parse_size
from etl.base.tars.sample_keys import GROUPINGS
from etl.cli import options, running
from etl.run.output import Summary

_COUNT = options.Parsed("count|none", lambda text: None if text.lower() == "none" else parse_count(text))
_SIZE = options.Parsed("size|none", lambda text: None if text.lower() == "none" else parse_size(text))


@click.command("reshard")
@click.argument("archives", nargs=-1, required=True, metavar="ARCHIVE...")
@options.output
@click.option(
    "--samples-per-shard", type=_COUNT, default="10000", show_default=True, help="Close a shard at this many."
)
@click.option("--max-size", type=_SIZE, default="3.2GiB", show_default=True, help="A hard cap on a shard, on disk.")
@click.option("--compression", type=click.Choice(["zstd", "none"]), default="zstd", show_default=True)
@click.option("--level", type=click.IntRange(1, 19), default=3, show_default=True, help="The zstd level.")
@click.option(
    "--group-by",
    type=click.Choice(GROUPINGS),
    default="key",
    show_default=True,
    help="What a sample is: the members with one WebDataset key, one file, or the files of one folder.",
)
@click.option("--folder-depth", type=options.POSITIVE, help="Make samples of the folders this many levels down.")
@click.option("--copy-links", is_flag=True, help="Turn links into copies. It reads each archive once more.")
@click.option("--shuffle", is_flag=True, help="Write the samples in one random order across all shards.")
@options.seed
@options.access
@running.job
def command(archives: tuple[str, ...], out: str, controls: dict[str, Any], **flags: Any) -> Summary:
    """Split or merge tar archives into WebDataset shards.

    An ARCHIVE is a tar, plain or compressed, or a zip, or a folder or glob of them, local or at any fsspec URL.

    \b
    etl reshard huge.tar.zst -o shards
    """
    from etl.jobs.reshard import reshard

    return reshard(archives, out, **flags, **controls)
