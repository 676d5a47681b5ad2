"""The steps that write tokens: from text, straight from a mix's draw, or from the tokens in another format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import numpy.typing as npt
import pyarrow as pa

from etl.base import options, rows
from etl.base.storage import Location
from etl.base.token_columns import IDS
from etl.jobs.tokenize import Tokenizing
from etl.recipes import origins
from etl.recipes.mixing import WithChecksum
from etl.recipes.record import ENDED_TOKENS, MADE_FROM, SOURCE, TRAINING
from etl.recipes.source_column import count_by_source
from etl.recipes.steps.cleaning import with_only
from etl.recipes.steps.drawing import TextDrawStep
from etl.recipes.steps.step import Controls, Step
from etl.run.corpus import JoinInputs
from etl.run.graph import Pipeline, Result, Stage
from etl.run.output import Summary
from etl.run.write import with_same_subsets
from etl.sinks.measure import Tokens
from etl.sources.read import read
from etl.text import columns
from etl.text.shuffle import shuffle
from etl.text.stage import TextStage
from etl.text.tokens.pack import LAYOUTS as PACKED_LAYOUTS
from etl.text.tokens.pack import end_documents
from etl.text.tokens.tokenize import PADDED_LENGTH, require_end_token
from etl.text.validation import split_validation


@dataclass(frozen=True)
class TokenizeStep(Step):
    """Tokenizes all the text of the steps that it reads."""

    flags: Mapping[str, Any]
    load_tokenizer: Callable[[], Any]

    @property
    def budget(self) -> int | None:
        return self.flags["tokens"] or None

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        tokenizing, sink = _taken_apart(self.flags)
        docs = origins.looked_up(_split(read(inputs, skip=controls["skip"]), tokenizing), inputs)
        docs = count_by_source(docs, TRAINING)
        return replace(tokenizing, validation=None).write(docs, out, self.load_tokenizer(), **sink, **controls)


@dataclass(frozen=True)
class DrawTokensStep(TextDrawStep):
    """Draws a mix while it tokenizes, so that each document is tokenized once and no text is written."""

    flags: Mapping[str, Any]

    @property
    def budget_key(self) -> str:
        return ENDED_TOKENS if self._counts_ends else super().budget_key

    def candidates(self, inputs: Sequence[Location], controls: Controls) -> list[dd.DataFrame]:
        """Rows without a text go before the rows are put in order, so that a redraw need not look at the text."""
        frames = super().candidates(inputs, controls)
        return frames if self.recipe.chat else [_RequireText().lift(docs) for docs in frames]

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        (tokenizing, sink), tokenizer = _taken_apart(self.flags), self.load_tokenizer()
        sources = with_same_subsets(self.candidates(inputs, controls))
        for name in tokenizing.keep:
            columns.require(next((docs for docs in sources if name in docs.columns), sources[0]), [name], "keep")
        frames = [self._tokenized(docs, tokenizing) for docs in sources]
        if self._counts_ends:
            require_end_token(tokenizer)
        measure = _EndedTokens(tokenizer.framing.end) if self._counts_ends else _DrawnTokens()
        budget = replace(self.budget_in(measure), keeps_rows_whole=True)
        return tokenizing.write_tokens(frames, out, budget=budget, **sink, **controls)

    @property
    def _counts_ends(self) -> bool:
        """The budget is that of the first format, which may be made from this one."""
        return ends_documents_later(self.recipe.tokenizings[0].flags) and self.flags["format"] != "megatron"

    def _tokenized(self, docs: dd.DataFrame, tokenizing: Tokenizing) -> dd.DataFrame:
        mix, is_alone = self.mix, len(self.mix.parts) == 1
        tokenizing = replace(tokenizing, keep=tuple(name for name in tokenizing.keep if name in docs.columns))
        docs = _split(docs, tokenizing)
        # The draw counts each source's rows itself, so only the columns that are written need to be shuffled.
        docs = (
            self.in_drawing_order(with_only(docs, tokenizing.keep)) if mix.budget else count_by_source(docs, TRAINING)
        )
        unsplit = replace(tokenizing, validation=None)
        if is_alone and not mix.budget:
            return unsplit.stages(docs, self.load_tokenizer())
        tokens = replace(unsplit, shuffled=False).stages(docs, self.load_tokenizer())
        # One epoch of one source is drawn in the very order that the shuffle would give it.
        is_in_order = is_alone and (mix.order, mix.seed, mix.parts[0].max_repeats) == ("shuffled", tokenizing.seed, 1)
        if tokenizing.shuffled and not is_in_order:
            return _before_packing(tokens, lambda ids: shuffle(JoinInputs().lift(ids), seed=tokenizing.seed))
        shares_rows = tokenizing.layout in PACKED_LAYOUTS and not is_alone
        return _before_packing(tokens, JoinInputs().lift) if shares_rows else tokens


@dataclass(frozen=True)
class ConvertStep(Step):
    """Writes the tokens of a step in Parquet again, in another format."""

    flags: Mapping[str, Any]
    load_tokenizer: Callable[[], Any]

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        (tokenizing, sink), tokenizer = _taken_apart(self.flags), self.load_tokenizer()
        tokens = origins.looked_up(read(inputs, skip=controls["skip"]), inputs)
        packing = None
        if tokenizing.layout in PACKED_LAYOUTS:
            end = {} if tokenizing.chat else {"end_token": tokenizer.framing.end}
            packing = {"layout": tokenizing.layout, "max_length": tokenizing.max_length or PADDED_LENGTH, **end}
        tokens = _Tokenized(tokenizer.identity, tokenizer.size, packing, self.after[0]).lift(tokens)
        if ends_documents_later(self.flags):
            require_end_token(tokenizer)
            tokens = end_documents(tokens, tokenizer.framing.end)
        return tokenizing.write_tokens([tokens], out, **{**sink, "tokens": None}, **controls)


def ends_documents_later(flags: Mapping[str, Any]) -> bool:
    """Whether these flags of `etl tokenize` add end tokens that the same flags with Parquet do not."""
    return flags["format"] == "megatron" and not flags["chat"] and flags["layout"] not in PACKED_LAYOUTS


def can_convert(parquet: Mapping[str, Any], flags: Mapping[str, Any]) -> bool:
    """Whether the rows that `flags` ask for can be made of those that the flags `parquet` write."""
    if flags["format"] == "parquet" or parquet != {**flags, "format": "parquet"}:
        return False
    # An end token takes up room, so a row or a budget is cut at another place.
    return not (ends_documents_later(flags) and (flags["max_length"] or flags["tokens"]))


def _taken_apart(flags: Mapping[str, Any]) -> tuple[Tokenizing, dict[str, Any]]:
    """The options of the stages, and those of the sink. A row that holds one document names its source."""
    sink = dict(flags)
    tokenizing = options.take(Tokenizing, sink)
    if tokenizing.format != "megatron" and tokenizing.layout not in PACKED_LAYOUTS:
        tokenizing = replace(tokenizing, keep=tuple(dict.fromkeys([*tokenizing.keep, SOURCE])))
    return tokenizing, sink


def _split(docs: dd.DataFrame, tokenizing: Tokenizing) -> dd.DataFrame:
    """A packed row has no source, so the split comes early, where each source's part of it can be counted."""
    docs = with_only(docs, [*tokenizing.keep, SOURCE])
    if tokenizing.validation is None:
        return docs
    return split_validation(docs, tokenizing.validation, seed=tokenizing.seed)


def _before_packing(tokens: dd.DataFrame, change: Callable[[dd.DataFrame], dd.DataFrame]) -> dd.DataFrame:
    return Pipeline.of(tokens).with_unmerged(change).frame


class _DrawnTokens(WithChecksum, Tokens):
    pass


@dataclass(frozen=True)
class _EndedTokens(_DrawnTokens):
    """Counts each row with the end token that the Megatron format will add."""

    end: int

    name = ENDED_TOKENS

    def sizes(self, table: pa.Table) -> npt.NDArray[np.int64] | None:
        if IDS not in table.column_names:
            return None
        tokens, lengths = rows.real_tokens(table)
        lacks = lengths > 0
        lacks[lacks] = tokens[np.cumsum(lengths)[lacks] - 1] != self.end
        return np.asarray(lengths + lacks, np.int64)

    def figures(self, table: pa.Table) -> dict[str, int]:
        sizes = self.sizes(table)
        return Tokens().figures(table) | ({} if sizes is None else {self.name: int(sizes.sum())})


@dataclass(frozen=True)
class _RequireText(TextStage):
    text_column: str = "text"

    name = "text"
    is_quick = True

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result()


@dataclass(frozen=True)
class _Tokenized(Stage):
    """Records the tokenizer of rows that have their ids already."""

    tokenizer: Mapping[str, Any]
    vocabulary_size: int
    packed_as: Mapping[str, Any] | None
    """The options of the step that packed the rows, which `etl grep` needs to follow a document from row to row."""
    made_from: str

    name = "tokenize"
    reads = ()

    def about(self) -> dict[str, Any]:
        return {"vocabulary_size": self.vocabulary_size, MADE_FROM: self.made_from}

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result()
