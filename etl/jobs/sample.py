"""`etl sample`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from etl.base.errors import UsageError
from etl.base.storage import Where
from etl.run.output import Summary
from etl.sinks.jsonl import write_jsonl
from etl.sinks.parquet import write_parquet
from etl.sources.read import read
from etl.text.columns import with_text_as_text
from etl.text.quality.filters import filter_text
from etl.text.tokens.tokenize import count_tokens


def sample_corpus(
    inputs: Sequence[Where],
    out: Where,
    tokenizer: Any,
    *,
    reading: Mapping[str, Any],
    filters: Mapping[str, Any],
    keep: Sequence[str],
    weights: Sequence[float] | None,
    format: str,
    compression: str | None,
    **sink: Any,
) -> Summary:
    text = reading["text_column"]
    if text != "text" and "text" in keep:
        raise UsageError(f"The column {text} is written as text, so no other column of that name can be kept.")
    if format == "parquet" and compression == "none":
        raise UsageError("Parquet is always compressed. Leave out --compression.")
    # Weighted inputs are drawn from one by one. Otherwise they are one corpus.
    groups = [[place] for place in inputs] if weights else [inputs]
    docs = [read(group, columns=[text, *keep], **reading_for(group, inputs, reading)) for group in groups]
    counted = [count_tokens(filter_text(frame, **filters), tokenizer) for frame in docs]
    named = [with_text_as_text(frame, text) for frame in counted]
    if format == "parquet":
        return write_parquet(named, out, weights=weights, **sink)
    return write_jsonl(named, out, weights=weights, compression=compression, **sink)


def reading_for(group: Sequence[Where], inputs: Sequence[Where], reading: Mapping[str, Any]) -> Mapping[str, Any]:
    """`reading`, without the Hub's options for a local input that is mixed with a Hub one."""
    here, anywhere = (any(str(place).startswith("hf://") for place in places) for places in (group, inputs))
    return {**reading, "split": None, "config": None, "revision": None} if anywhere and not here else reading
