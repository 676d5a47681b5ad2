"""`etl clean`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from etl.base.errors import UsageError
from etl.base.inputs import Inputs
from etl.base.storage import Where
from etl.run.output import Summary
from etl.sinks.jsonl import single_file_compression, write_jsonl
from etl.sinks.parquet import write_parquet
from etl.sources.read import read
from etl.text.dedup.stage import deduplicate
from etl.text.quality.filters import filter_text
from etl.text.quality.stage import filter_quality


def clean_corpus(
    inputs: Inputs,
    out: Where,
    *,
    reading: Mapping[str, Any],
    filters: Mapping[str, Any],
    quality: Mapping[str, Any] | None,
    dedup: str | None,
    threshold: float | None,
    seed: int,
    format: str | None,
    compression: str | None,
    **sink: Any,
) -> Summary:
    if threshold is not None and dedup != "near":
        raise UsageError("--threshold applies only to near deduplication. Pass --dedup near.")
    format = format or ("jsonl" if single_file_compression(out) else "parquet")
    if format == "parquet" and compression == "none":
        raise UsageError("Parquet is always compressed. Leave out --compression.")
    docs = filter_text(read(inputs, **reading), **filters)
    if quality is not None:
        docs = filter_quality(docs, **quality)
    if dedup:
        docs = deduplicate(docs, dedup, threshold=threshold, seed=seed)
    if format == "jsonl":
        return write_jsonl(docs, out, compression=compression, **sink)
    return write_parquet(docs, out, **sink)
