"""A recipe's steps. Each is one of the jobs that the commands run, from some folders to another."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd

from etl.base import options, rows
from etl.base.errors import EtlError, InputError, UsageError
from etl.base.storage import Location
from etl.jobs.clean import clean_stages
from etl.jobs.sample import holds_conversations
from etl.jobs.tokenize import Tokenizing
from etl.own.step import step
from etl.recipes.chats import as_messages, count_chat_tokens
from etl.recipes.document import Value
from etl.recipes.own_code import FileFunction, check_call
from etl.recipes.recipe import Cleaning, Recipe, Source
from etl.recipes.record import CLEAN, KEPT, MIX, SOURCE, SOURCES, TRAINING
from etl.recipes.source_column import count_by_source, rows_of_source, with_source
from etl.run.output import Folder, Summary
from etl.sinks.parquet import write_parquet
from etl.sources.read import read
from etl.text import columns
from etl.text.tokens.tokenize import count_tokens
from etl.text.tokens.tokenizer import load_tokenizer
from etl.text.validation import split_validation

TEXT = "text"
Controls = Mapping[str, Any]


@dataclass(frozen=True)
class Step(ABC):
    name: str
    """Its folder in the recipe's output."""
    after: Sequence[str]
    """The steps that it reads."""
    place: Value
    recipe: Recipe

    @property
    def budget(self) -> int | None:
        return None

    @abstractmethod
    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        """Run the job on the outputs of the steps in `after`."""

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Say where in the recipe an error comes from, and with its keys."""
        try:
            yield
        except (UsageError, InputError) as error:
            error.args = (str(self.place.error(self.recipe.with_keys(str(error)))), *error.args[1:])
            raise
        except EtlError as error:
            error.args = (self.recipe.with_keys(str(error)), *error.args[1:])
            raise


@dataclass(frozen=True)
class CleanStep(Step):
    """Cleans one source, or without one the outputs of all."""

    cleaning: Cleaning
    source: Source | None = None

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        return self.write_frame(self.frame(inputs, controls), out, controls)

    def write_frame(self, docs: dd.DataFrame, out: Location, controls: Controls) -> Summary:
        return write_parquet(docs, out, part_size=(self.cleaning.flags or {}).get("part_size"), **controls)

    def frame(self, inputs: Sequence[Location], controls: Controls) -> dd.DataFrame:
        if self.source is None:
            return count_by_source(self._cleaned(read(inputs, skip=controls["skip"]), controls), KEPT)
        docs, keep = self._read(self.source, controls), self.source.keep
        if taken := {TEXT, SOURCE}.intersection(keep):
            raise UsageError(f"A recipe writes a column {min(taken)} of its own, so that one cannot be kept.")
        if self.cleaning.flags is None and not self.cleaning.own_steps and "html" not in docs.columns:
            docs = _with_only(docs, keep)  # so that no other column is read
        raw = {*docs.columns, *rows.BOOKKEEPING, TEXT}
        docs = self._cleaned(docs, controls)
        declared = [name for own in self.cleaning.own_steps for name in own.arguments.get("adds", ())]
        docs = _with_only(docs, [*keep, *declared, *(name for name in docs.columns if name not in raw)])
        if not holds_conversations(docs):
            docs = columns.with_text_as_text(docs, columns.text_column_of(docs, None))
        return count_by_source(with_source(docs, self.source.name), KEPT)

    def _read(self, source: Source, controls: Controls) -> dd.DataFrame:
        reading = source.reading(controls)
        turns = None if reading["text_column"] == TEXT else reading["text_column"]
        # A reader rejects a row whose text column holds a list.
        docs = read(source.inputs, **{**reading, "text_column": TEXT} if self.recipe.chat else reading)
        if self.recipe.chat or holds_conversations(docs):
            return as_messages(docs, columns.conversation_columns_of(docs, turns))
        return docs

    def check_own_code(self) -> None:
        for own in self.cleaning.own_steps:
            keywords = {
                key: value for key, value in own.arguments.items() if key not in ("adds", "version", "resources")
            }
            try:
                check_call(FileFunction(*own.function), 2 if own.setup else 1, keywords)
                if own.setup:
                    check_call(FileFunction(*own.setup), 0, {})
            except UsageError as error:
                raise own.place.error(str(error)) from error

    def _cleaned(self, docs: dd.DataFrame, controls: Controls) -> dd.DataFrame:
        flags = {name: value for name, value in (self.cleaning.flags or {}).items() if name != "part_size"}
        docs = clean_stages(docs, storage_options=controls["storage_options"], **flags)
        for own in self.cleaning.own_steps:
            docs = step(
                docs, FileFunction(*own.function), setup=own.setup and FileFunction(*own.setup), **own.arguments
            )
        return docs


@dataclass(frozen=True)
class _TokenStep(Step):
    flags: Mapping[str, Any]
    load_tokenizer: Callable[[], Any]

    @property
    def budget(self) -> int | None:
        return self.flags["tokens"] or None


class MixStep(_TokenStep):
    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        sources, folders = self.recipe.sources, [Folder.at(place) for place in inputs]
        docs = read(inputs, skip=controls["skip"])
        frames = [self._counted(rows_of_source(docs, source.name, folders)) for source in sources]
        weights = [source.weight or 1 for source in sources]
        repeats = [source.max_repeats for source in sources]
        return write_parquet(frames, out, weights=weights, max_repeats=repeats, **self.flags, **controls)

    def _counted(self, docs: dd.DataFrame) -> dd.DataFrame:
        if chat := self.recipe.chat:
            return count_chat_tokens(docs, self.load_tokenizer(), chat.flags)
        return columns.also_for_conversations(count_tokens)(docs, self.load_tokenizer())


class TokenizeStep(_TokenStep):
    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        sink = dict(self.flags)
        tokenizing = options.take(Tokenizing, sink)
        if tokenizing.format == "parquet" and tokenizing.layout in (None, "padded", "ragged"):
            tokenizing = replace(tokenizing, keep=tuple(dict.fromkeys([*tokenizing.keep, SOURCE])))
        docs = _with_only(read(inputs, skip=controls["skip"]), [*tokenizing.keep, SOURCE])
        # A packed row has no source, so the split comes early, where each source's part of it can be counted.
        if tokenizing.validation is not None:
            docs = split_validation(docs, tokenizing.validation, seed=tokenizing.seed)
        docs = count_by_source(docs, TRAINING)
        return replace(tokenizing, validation=None).write(docs, out, self.load_tokenizer(), **sink, **controls)


def _with_only(docs: dd.DataFrame, others: Sequence[str]) -> dd.DataFrame:
    columns.require(docs, others, "--keep")
    return columns.only(docs, [*columns.content_columns_of(docs, None), *others])


def steps_of(recipe: Recipe) -> list[Step]:
    @functools.cache
    def load(name: str | None, *arguments: Any) -> Any:
        return name and load_tokenizer(name, *arguments)

    steps: list[Step] = [
        CleanStep(SOURCES + source.name, (), source.cleaning.place, recipe, source.cleaning, source)
        for source in recipe.sources
    ]
    latest = [each.name for each in steps]
    if recipe.cleaning:
        steps.append(CleanStep(CLEAN, latest, recipe.cleaning.place, recipe, recipe.cleaning))
        latest = [CLEAN]
    if mix := recipe.mixing:
        steps.append(MixStep(MIX, latest, mix.place, recipe, mix.flags, functools.partial(load, *mix.tokenizer)))
        latest = [MIX]
    for each in recipe.tokenizings:
        tokenizer = functools.partial(load, *each.tokenizer)
        steps.append(TokenizeStep(each.name, latest, each.place, recipe, each.flags, tokenizer))
    return steps
