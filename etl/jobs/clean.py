"""`etl clean`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dask.dataframe as dd

from etl.base import options
from etl.base.errors import UsageError
from etl.base.inputs import Inputs
from etl.base.storage import Where
from etl.jobs.clean_options import CleanOptions
from etl.own.where import filter_rows
from etl.run.output import Summary
from etl.sinks.jsonl import single_file_compression, write_jsonl
from etl.sinks.parquet import write_parquet
from etl.sources.read import read
from etl.text.dedup.stage import deduplicate
from etl.text.quality.filters import filter_text
from etl.text.quality.gopher import STOP_WORDS, resolve_limits
from etl.text.quality.stage import filter_quality


def clean_corpus(
    inputs: Inputs,
    out: Where,
    *,
    reading: Mapping[str, Any],
    stages: Mapping[str, Any],
    format: str | None,
    compression: str | None,
    **sink: Any,
) -> Summary:
    format = format or ("jsonl" if single_file_compression(out) else "parquet")
    if format == "parquet" and compression == "none":
        raise UsageError("Parquet is always compressed. Leave out --compression.")
    docs = clean_stages(read(inputs, **reading), storage_options=sink.get("storage_options"), **stages)
    if format == "jsonl":
        return write_jsonl(docs, out, compression=compression, **sink)
    return write_parquet(docs, out, **sink)


def clean_stages(docs: dd.DataFrame, *, storage_options: Mapping[str, Any] | None = None, **flags: Any) -> dd.DataFrame:
    """`docs` after the stages that `flags`, the fields of `CleanOptions`, ask for.

    `storage_options` are for the files that the flags name.
    """
    given = options.only(CleanOptions, flags)
    given.check()
    if given.where is not None:
        docs = filter_rows(docs, given.where)
    docs = filter_text(docs, min_chars=given.min_chars, max_chars=given.max_chars, max_repeated=given.max_repeated)
    if given.quality:
        stop_words = STOP_WORDS if given.stop_words is None else given.stop_words
        docs = filter_quality(docs, text_column=None, stop_words=stop_words, **resolve_limits(given.limits()))
    if given.dedup:
        docs = deduplicate(docs, given.dedup, threshold=given.threshold, seed=given.seed)
    return docs
