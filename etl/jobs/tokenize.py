"""`etl tokenize`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from etl.base.inputs import Inputs
from etl.base.storage import Where
from etl.run.summary import Summary
from etl.sinks.parquet import write_parquet
from etl.sources.read import read
from etl.text.tokenize import tokenize


def tokenize_corpus(
    inputs: Inputs,
    out: Where,
    tokenizer: Any,
    *,
    reading: Mapping[str, Any],
    keep: Sequence[str],
    max_length: int | None,
    layout: str,
    dtype: str,
    **sink: Any,
) -> Summary:
    docs = read(inputs, columns=[reading["text_column"], *keep], **reading)
    tokens = tokenize(docs, tokenizer, max_length=max_length, layout=layout, dtype=dtype, keep=keep)
    return write_parquet(tokens, out, **sink)
