"""`etl tokenize`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd

from etl.base import options, rows
from etl.base.errors import InputError, UsageError
from etl.base.inputs import Inputs
from etl.base.spelling import spell
from etl.base.storage import Where
from etl.jobs.formats import write_as
from etl.run.output import Summary
from etl.run.write import Frames
from etl.sinks.megatron import write_megatron
from etl.sources.read import read
from etl.text import columns
from etl.text.chat.stage import tokenize_chats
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
    provenance: bool = False
    chat: bool = False
    train_on: str | None = None
    too_long: str | None = None
    chat_template: str | None = None
    turns_column: str | None = None
    """With `chat`, the column that --text-column named."""

    def __post_init__(self) -> None:
        if not self.chat and (self.train_on or self.too_long or self.chat_template):
            raise UsageError(
                f"{spell('train_on')}, {spell('too_long')} and {spell('chat_template')} apply only to "
                f"conversations. Pass {spell('chat', True)}."
            )
        if self.format == "megatron" and self.chat and self.train_on != "all":
            raise UsageError(f"The Megatron format holds no labels. Write Parquet, or pass {spell('train_on', 'all')}.")
        if self.format == "megatron" and (self.keep or self.dtype or self.name_by_input):
            raise UsageError(
                "The Megatron format holds only tokens, in a type that fits the vocabulary, in a few large files. "
                f"Leave out {spell('keep')}, {spell('dtype')} and {spell('name_by_input')}."
            )
        if self.format == "megatron" and self.layout == "padded":
            raise UsageError(
                "The Megatron format holds no padding. "
                f"Leave out {spell('layout')}; {spell('max_length')} still cuts documents."
            )

    @property
    def row_layout(self) -> str | None:
        """The Megatron format holds no padding, so there a length alone only cuts."""
        return self.layout or ("ragged" if self.format == "megatron" else None)

    def stages(self, docs: dd.DataFrame, tokenizer: Any) -> dd.DataFrame:
        """Split, shuffle, tokenize and pack."""
        if self.chat:
            said = columns.conversation_columns_of(docs, self.turns_column)
            docs = columns.only(docs, [*said, *self.keep, rows.SPLIT])
        if self.validation is not None:
            docs = split_validation(docs, self.validation, seed=self.seed, text_column=self.turns_column)
        if self.shuffled:
            docs = shuffle(docs, seed=self.seed)
        megatron = self.format == "megatron"
        shared: dict[str, Any] = {
            "max_length": self.max_length,
            "layout": self.row_layout,
            "dtype": self.dtype or "int32",
            "keep": self.keep,
            "provenance": self.provenance,
        }
        if not self.chat:
            return tokenize(docs, tokenizer, add_end_token=megatron, **shared)
        return tokenize_chats(
            docs,
            tokenizer,
            train_on=self.train_on or "assistant",
            too_long=self.too_long or "reject",
            chat_template=self.chat_template,
            text_column=self.turns_column,
            **shared,
        )

    def write(self, docs: Frames, out: Where, tokenizer: Any, **sink: Any) -> Summary:
        """Run the stages and the sink. Several frames pass the stages apart, and are mixed by the sink's `weights`."""
        frames = [self.stages(frame, tokenizer) for frame in ([docs] if isinstance(docs, dd.DataFrame) else docs)]
        return self.write_tokens(frames, out, **sink)

    def write_tokens(self, frames: Frames, out: Where, **sink: Any) -> Summary:
        if self.format == "megatron":
            return write_megatron(frames, out, **sink)
        return write_as(self.format, frames, out, name_by_input=self.name_by_input, **sink)


def tokenize_corpus(inputs: Inputs, out: Where, tokenizer: Any, *, reading: Mapping[str, Any], **flags: Any) -> Summary:
    tokenizing = options.take(Tokenizing, flags)
    text = reading["text_column"]
    if tokenizing.chat:
        # A reader rejects a row whose text column holds a list, and the columns of a conversation are not known yet.
        docs = read(inputs, **{**reading, "text_column": "text"})
        tokenizing = replace(tokenizing, turns_column=None if text == "text" else text)
    else:
        try:
            docs = read(inputs, columns=[text, *tokenizing.keep], **reading)
        except InputError:
            if text == "text":
                columns.refuse_conversations(read(inputs, **reading), text)
            raise
    return tokenizing.write(docs, out, tokenizer, **flags)
