"""`etl tokenize`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from etl.base.errors import UsageError
from etl.base.inputs import Inputs
from etl.base.storage import Where
from etl.run.output import Summary
from etl.sinks.megatron import write_megatron
from etl.sinks.parquet import write_parquet
from etl.sources.read import read
from etl.text.shuffle import shuffle
from etl.text.tokens.tokenize import tokenize
from etl.text.validation import split_validation


def tokenize_corpus(
    inputs: Inputs,
    out: Where,
    tokenizer: Any,
    *,
    reading: Mapping[str, Any],
    keep: Sequence[str],
    max_length: int | None,
    layout: str | None,
    dtype: str | None,
    format: str = "parquet",
    shuffled: bool = False,
    validation: float | None = None,
    seed: int = 0,
    name_by_input: bool = False,
    **sink: Any,
) -> Summary:
    megatron = format == "megatron"
    if megatron and (keep or dtype or name_by_input):
        raise UsageError(
            "The Megatron format holds only tokens, in a type that fits the vocabulary, in a few large files. "
            "Leave out --keep, --dtype and --name-by-input."
        )
    if megatron and layout == "padded":
        raise UsageError("The Megatron format holds no padding. Leave out --layout; --max-length still cuts documents.")
    layout = layout or ("ragged" if megatron else "padded")
    docs = read(inputs, columns=[reading["text_column"], *keep], **reading)
    if validation is not None:
        docs = split_validation(docs, validation, seed=seed)
    if shuffled:
        docs = shuffle(docs, seed=seed)
    tokens = tokenize(
        docs, tokenizer, max_length=max_length, layout=layout, dtype=dtype or "int32", keep=keep, add_end_token=megatron
    )
    if megatron:
        return write_megatron(tokens, out, **sink)
    return write_parquet(tokens, out, name_by_input=name_by_input, **sink)
