"""The steps that draw the documents of a mix."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd

from etl.base import options, rows
from etl.base.errors import UsageError
from etl.base.results import SOURCES
from etl.base.storage import Location
from etl.jobs.tokenize import Tokenizing
from etl.own.conditions import never_holds_without
from etl.own.where import filter_rows
from etl.recipes import apart, origins
from etl.recipes.chats import count_chat_tokens
from etl.recipes.mixing import counting_as_written
from etl.recipes.recipe import Mix, Part
from etl.recipes.record import SELECTED
from etl.recipes.source_column import count_by_source, read_in_place, rows_of_source
from etl.recipes.steps.cleaning import SourceStep, with_only
from etl.recipes.steps.step import Controls, Step
from etl.run.output import Folder, Summary
from etl.run.partitions import Budget, Measure
from etl.selecting.stage import with_selection
from etl.sinks.measure import Tokens
from etl.sinks.parquet import write_parquet
from etl.sources.read import read
from etl.text import columns
from etl.text.shuffle import shuffle
from etl.text.tokens.tokenize import count_tokens, room_in_a_row, special_tokens_of_a_text


@dataclass(frozen=True)
class DrawStep(Step):
    """Selects from each source, and draws its share: the first of its rows in a seeded order.

    It reads the sources or their joint cleaning, and then the hashes of each mix that it must stay apart from.
    """

    mix: Mix

    @property
    def budget(self) -> int | None:
        return self.mix.budget

    def _cleaned_and_hashes(self, inputs: Sequence[Location]) -> tuple[Sequence[Location], dict[str, Location]]:
        count = len(inputs) - len(self.mix.not_in)
        return inputs[:count], dict(zip(self.mix.not_in, inputs[count:], strict=True))

    def selected(self, frame: dd.DataFrame, part: Part) -> dd.DataFrame:
        if not (select := part.select):
            return frame
        with self.explaining(select.place):
            frame = frame if select.where is None else filter_rows(frame, select.where)
            if not select.selection:
                return frame
            weighed = self.weighed(frame) if select.selection.weigh == "tokens" else frame
            return with_selection(weighed, select.selection)

    @abstractmethod
    def weighed(self, frame: dd.DataFrame) -> dd.DataFrame:
        """With the tokens of each row."""

    def in_drawing_order(self, frame: dd.DataFrame) -> dd.DataFrame:
        is_shuffled = self.mix.budget and self.mix.order == "shuffled"
        return shuffle(frame, seed=self.mix.seed) if is_shuffled else frame

    def budget_in(self, measure: Measure) -> Budget:
        mix = self.mix
        if mix.budget is None:
            return Budget(measure=measure, joins_inputs=True, fills_columns=True)
        weights, repeats = zip(*((float(part.weight), part.max_repeats) for part in mix.parts), strict=True)
        return Budget(
            mix.budget, "source", weights, mix.seed, repeats, measure, allow_short=mix.allow_short, fills_columns=True
        )


@dataclass(frozen=True)
class TextDrawStep(DrawStep):
    load_tokenizer: Callable[[], Any]
    in_place: Mapping[str, SourceStep]
    """The sources that it reads from their own inputs, by their names."""

    def candidates(self, inputs: Sequence[Location], controls: Controls) -> list[dd.DataFrame]:
        """For each source, the rows that the mix may take."""
        cleaned, hashes = self._cleaned_and_hashes(inputs)
        whole = read(cleaned, skip=controls["skip"]) if cleaned else None
        frames = []
        for part in self.mix.parts:
            if source := self.in_place.get(part.source):
                with self.explaining(source.place):
                    docs = read_in_place(source.frame_in_place(controls), part.source, self.mix.reads_all_once)
            else:
                assert whole is not None
                docs = rows_of_source(whole, part.source, [Folder.at(place) for place in cleaned])
            docs = self.selected(docs, part)
            if hashes:
                docs = apart.without_those_in(apart.with_text_hashes(docs), hashes)
            docs = docs if source else origins.looked_up(docs, cleaned)
            frames.append(count_by_source(docs, SELECTED) if self.mix.counts_selected_rows else docs)
        return frames

    def refuse_absent_columns(self, names: Mapping[str, Sequence[str]]) -> None:
        """`names` are the columns of each earlier step. One that only other sources have is null in all of its rows."""
        own = {part.source: names[SOURCES + part.source] for part in self.mix.parts}
        across = self.recipe.cleaning
        anywhere = {name for step, columns in names.items() if step.startswith(SOURCES) for name in columns}
        for part in self.mix.parts:
            lacking = anywhere - {*own[part.source], *(across.written(own[part.source]) if across else ())}
            if not (select := part.select):
                continue
            absent = [name for name in replace(select, where=None).columns if name in lacking]
            if column := next(iter(absent), select.where and never_holds_without(select.where, lacking)):
                raise select.place.error(f"{part.source} has no column {column}. It has {', '.join(own[part.source])}.")

    def counted(self, docs: dd.DataFrame) -> dd.DataFrame:
        """With the tokens that the first tokenizing will write for each document."""
        if chat := self.recipe.chat:
            return count_chat_tokens(docs, self.load_tokenizer(), chat.flags)
        docs = docs if rows.TOKENS in docs.columns else self.weighed(docs)
        if not self.recipe.tokenizings:
            return docs
        first, tokenizer = self.recipe.tokenizings[0], self.load_tokenizer()
        given = options.take(Tokenizing, dict(first.flags))
        is_megatron = given.format == "megatron"
        try:
            room = room_in_a_row(tokenizer, given.row_layout, given.max_length, is_megatron)
        except UsageError as error:
            raise first.place.error(str(error)) from error
        return counting_as_written(docs, room, special_tokens_of_a_text(tokenizer, given.row_layout, is_megatron))

    def weighed(self, frame: dd.DataFrame) -> dd.DataFrame:
        return columns.also_for_conversations(count_tokens)(frame, self.load_tokenizer())


@dataclass(frozen=True)
class MixStep(TextDrawStep):
    """Writes the mix as text."""

    draws_splits: bool = False
    """True for a mix that an earlier release began. That drew whole splits, and counted what a layout cuts off."""

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        frames = [self._drawn(docs) for docs in self.candidates(inputs, controls)]
        budget = self.budget_in(Tokens())
        if self.draws_splits:
            budget = replace(budget, order=self.mix.order)
        return write_parquet(frames, out, budget=budget, **controls)

    def rows_of(self, inputs: Sequence[Location], controls: Controls) -> dd.DataFrame:
        return apart.with_text_hashes(with_only(read(inputs, skip=controls["skip"]), []))

    def _drawn(self, docs: dd.DataFrame) -> dd.DataFrame:
        if not self.mix.budget:
            return apart.without_columns(docs, [rows.TOKENS])
        if not self.draws_splits:
            return self.counted(self.in_drawing_order(docs))
        return self.counted(docs) if self.recipe.chat else self.weighed(docs)


@dataclass(frozen=True)
class HashStep(Step):
    """Lists the documents that a mix has written, for the mixes that must not have them."""

    rows_of: Callable[[Sequence[Location], Controls], dd.DataFrame]
    """Reads those rows, with the hashes that tell them apart."""

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        return write_parquet(apart.only_hashes(self.rows_of(inputs, controls)), out, **controls)
