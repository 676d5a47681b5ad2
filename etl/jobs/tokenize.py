"""`etl tokenize`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd

from etl.base import options
from etl.base.errors import UsageError
from etl.base.inputs import Inputs
from etl.base.storage import Where
from etl.run.output import Summary
from etl.run.write import Frames
from etl.sinks.megatron import write_megatron
from etl.sinks.parquet import write_parquet
from etl.sources.read import read
from etl.text.shuffle import shuffle
from etl.text.tokens.tokenize import tokenize
from etl.text.validation import split_validation


@dataclass(frozen=True, kw_only=True)
class Tokenizing:
    """What `etl tokenize` does once it has read its inputs. The fields are the command's parameters."""

    keep: Sequence[str] = ()
    max_length: int | None = None
    layout: str | None = None
    dtype: str | None = None
    format: str = "parquet"
    shuffled: bool = False
    validation: float | None = None
    seed: int = 0
    name_by_input: bool = False

    def __post_init__(self) -> None:
        if self.format == "megatron" and (self.keep or self.dtype or self.name_by_input):
            raise UsageError(
                "The Megatron format holds only tokens, in a type that fits the vocabulary, in a few large files. "
                "Leave out --keep, --dtype and --name-by-input."
            )
        if self.format == "megatron" and self.layout == "padded":
            raise UsageError(
                "The Megatron format holds no padding. Leave out --layout; --max-length still cuts documents."
            )

    def read(self, inputs: Inputs, reading: Mapping[str, Any]) -> dd.DataFrame:
        """The inputs, with only the columns that are needed."""
        return read(inputs, columns=[reading["text_column"], *self.keep], **reading)

    def stages(self, docs: dd.DataFrame, tokenizer: Any) -> dd.DataFrame:
        """Split, shuffle, tokenize and pack."""
        if self.validation is not None:
            docs = split_validation(docs, self.validation, seed=self.seed)
        if self.shuffled:
            docs = shuffle(docs, seed=self.seed)
        megatron = self.format == "megatron"
        return tokenize(
            docs,
            tokenizer,
            max_length=self.max_length,
            layout=self.layout or ("ragged" if megatron else "padded"),
            dtype=self.dtype or "int32",
            keep=self.keep,
            add_end_token=megatron,
        )

    def write(self, docs: Frames, out: Where, tokenizer: Any, **sink: Any) -> Summary:
        """Run the stages and the sink. Several frames pass the stages apart, and are mixed by the sink's `weights`."""
        frames = [self.stages(frame, tokenizer) for frame in ([docs] if isinstance(docs, dd.DataFrame) else docs)]
        if self.format == "megatron":
            return write_megatron(frames, out, **sink)
        return write_parquet(frames, out, name_by_input=self.name_by_input, **sink)


def tokenize_corpus(inputs: Inputs, out: Where, tokenizer: Any, *, reading: Mapping[str, Any], **flags: Any) -> Summary:
    tokenizing = options.take(Tokenizing, flags)
    return tokenizing.write(tokenizing.read(inputs, reading), out, tokenizer, **flags)
