"""The steps that clean text: each source, and then all sources together."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import StaleError, UsageError
from etl.base.own_output import reading_outside, refuse_if_inside
from etl.base.results import SOURCES
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.base.token_columns import ORIGINS
from etl.jobs.clean import with_stages
from etl.jobs.clean_options import CleanOptions
from etl.jobs.sample import holds_conversations
from etl.own.conditions import never_holds_without
from etl.own.where import FilterRows
from etl.recipes import carried, origins
from etl.recipes.chats import as_messages
from etl.recipes.own_code import with_own_steps
from etl.recipes.recipe import Cleaning, Recipe, Source
from etl.recipes.record import KEPT, SOURCE, has_begun
from etl.recipes.source_column import count_by_source, with_source
from etl.recipes.steps.step import Controls, Step
from etl.run.corpus import CorpusStage
from etl.run.graph import Pipeline, Result, Stage, WritesColumns
from etl.run.output import Folder, Summary
from etl.sinks.parquet import write_parquet
from etl.sources.formats.text_pointers import pointers_to
from etl.sources.read import read
from etl.text import columns
from etl.text.names import names_in
from etl.text.redact.stage import Redact
from etl.text.web.urls import FilterUrls

TEXT = "text"


@dataclass(frozen=True)
class CleanStep(Step):
    cleaning: Cleaning
    root: Location
    """The recipe's output, in which nothing that the user names may lie."""
    is_estimate: bool = field(default=False, kw_only=True)
    """True leaves out what a sample cannot show or should not run: the corpus stages, prompts and the user's steps."""

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        return self.write_frame(self.frame(inputs, controls), out, controls)

    def write_frame(self, docs: dd.DataFrame, out: Location, controls: Controls) -> Summary:
        with reading_outside(self.root):
            for place in Pipeline.of(docs).places():
                refuse_if_inside(place)
        return write_parquet(docs, out, part_size=(self.cleaning.flags or {}).get("part_size"), **controls)

    @abstractmethod
    def frame(self, inputs: Sequence[Location], controls: Controls) -> dd.DataFrame: ...

    @property
    def _redacts_early(self) -> bool:
        """If the cleaning across sources redacts, each source's step does that, so that none stores raw text.

        The stages that come before redaction move with it, since they must judge the text as it was.
        """
        return bool(self.recipe.cleaning and self.recipe.cleaning.options().flags.get("redact"))

    def _only_selected_by(self) -> list[str]:
        """The columns that would not be here if no mix selected by them. A source's own step gets all of its input."""
        return []

    def left_out_of_an_estimate(self) -> list[str]:
        stages = [stage.name for stage in self.cleaning.options().stages() if isinstance(stage, CorpusStage)]
        stages += ["generate"] if self.cleaning.promptings else []
        return [*stages, *(own.function[1] for own in self.cleaning.own_steps)]

    def _cleaned(self, docs: dd.DataFrame, controls: Controls, *, is_redacted: bool = False) -> dd.DataFrame:
        stages = self.cleaning.options(docs.columns).stages(controls["storage_options"])
        if is_redacted:
            stages = stages[len(_up_to_redaction(stages)) :]
        added_later = set(self.cleaning.declared) - set(docs.columns)
        for stage in stages:
            if isinstance(stage, FilterRows) and (names := added_later.intersection(stage.reads)):
                raise UsageError(
                    f"{spell('where')} runs before the step that adds {min(names)}. Put the condition under the "
                    f"source's select, which runs after all steps: select: {{where: {json.dumps(stage.where)}}}."
                )
        if self.is_estimate:
            stages = [stage for stage in stages if not isinstance(stage, CorpusStage)]
        docs = with_stages(docs, stages, controls["storage_options"])
        if self.is_estimate:
            return docs
        for prompting in self.cleaning.promptings:
            from etl.models.generating.stage import with_generation  # which imports an HTTP client

            docs = with_generation(docs, prompting.generation, controls["storage_options"])
        return with_own_steps(docs, self.cleaning, self.recipe.path.parent, self._only_selected_by())


@dataclass(frozen=True)
class AcrossSourcesStep(CleanStep):
    """Cleans the outputs of all sources together."""

    points_to_text: bool
    """True if it stores only the texts that it has changed, and points to the others in the sources' steps."""

    def write_frame(self, docs: dd.DataFrame, out: Location, controls: Controls) -> Summary:
        points = self.points_to_text and TEXT in docs.columns
        if has_begun(out) and not controls["overwrite"]:
            pointed = _PointToText.name in Folder.at(out).job().options["stages"]
            if points and not pointed:
                raise StaleError(
                    "holds a copy of the text, which it does not keep once a later step reads it", str(out)
                )
            if pointed and not self.points_to_text:
                raise StaleError("only points to the text, and must hold it as the recipe's result", str(out))
        return super().write_frame(_PointToText(out).lift(docs) if points else docs, out, controls)

    def _only_selected_by(self) -> list[str]:
        recipe = self.recipe
        named = {name for mix in recipe.mixes for part in mix.parts if part.select for name in part.select.columns}
        kept = {name for source in recipe.sources for name in source.keep}
        written = {name for cleaning in recipe.cleanings for name in cleaning.written(["html"])}
        return sorted(named - kept - written - {TEXT, SOURCE, *carried.CARRIED, url_column_of(recipe)})

    def frame(self, inputs: Sequence[Location], controls: Controls) -> dd.DataFrame:
        docs = read(inputs, skip=controls["skip"])
        if url_column := url_column_of(self.recipe):
            columns.require(docs, [url_column], "url_column")
        columns.require(docs, names_in(self.cleaning.options().flags.get("redact_except", ())), "redact_except")
        with reading_outside(self.root):
            docs = self._cleaned(docs, controls, is_redacted=self._redacts_early)
        return count_by_source(origins.looked_up(docs, inputs, renamed=True), KEPT)

    def refuse_emptied_sources(self, names: Mapping[str, Sequence[str]]) -> None:
        """`names` are the columns of each source. One that a source lacks is null in all of its rows."""
        stages = self.cleaning.options().stages()
        for place, stage in enumerate(stages):
            if not isinstance(stage, FilterRows):
                continue
            written = {name for each in stages[:place] if isinstance(each, WritesColumns) for name in each.writes}
            for source, own in names.items():
                lacking = {name for others in names.values() for name in others} - {*own, *written}
                if column := never_holds_without(stage.where, lacking):
                    raise UsageError(
                        f"{source} has no column {column}, so {spell('where')} would reject all of its rows. Move the "
                        f"condition to the sources that have the column, or add `or {column} is null`."
                    )


@dataclass(frozen=True)
class SourceStep(CleanStep):
    """Cleans one source, and writes it with the columns that all later steps expect."""

    source: Source
    carries: Sequence[str]
    """The columns that come along unasked."""

    def frame(self, inputs: Sequence[Location], controls: Controls) -> dd.DataFrame:
        if taken := {TEXT, SOURCE}.intersection(self.source.keep):
            raise UsageError(f"A recipe writes a column {min(taken)} of its own, so that one cannot be kept.")
        with reading_outside(self.root):
            docs = with_source(self._own_rows(controls), self.source.name)
            if self.recipe.cleaning and self._redacts_early:
                given = self.recipe.cleaning.options(docs.columns)
                if url_column_of(self.recipe) not in docs.columns:
                    given = given.without("block_urls")
                spared = [name for name in names_in(given.flags.get("redact_except", ())) if name in docs.columns]
                stages = CleanOptions({**given.flags, "redact_except": spared}).stages(controls["storage_options"])
                docs = with_stages(docs, _up_to_redaction(stages), controls["storage_options"])
        return count_by_source(origins.recorded(docs) if ORIGINS in self.carries else docs, KEPT)

    def frame_in_place(self, controls: Controls) -> dd.DataFrame:
        """For a source that never runs as a step. Its files are looked at once, however many steps read it."""
        if not self._in_place:
            self._in_place.append(self.frame([], controls))
        return self._in_place[0]

    @cached_property
    def _in_place(self) -> list[dd.DataFrame]:
        return []

    def _own_rows(self, controls: Controls) -> dd.DataFrame:
        keep = self.source.keep
        unasked = [name for name in self.carries if name not in (*keep, *self.cleaning.declared, ORIGINS)]
        docs = self._read(controls, unasked)
        selected = [name for name in self._selected_by if name not in (*unasked, *self.cleaning.declared)]
        made = self._made_by_cleaning(docs) if selected else set()
        docs = columns.needing(docs, [name for name in selected if name not in made])
        keep = (*keep, *(name for name in selected if name in docs.columns and name != columns.usual_text_column(docs)))
        if self.cleaning.is_empty and "html" not in docs.columns:
            docs = with_only(docs, [*keep, *carried.found_in(docs, unasked).values()])  # so that no other is read
        raw = {*docs.columns, *rows.BOOKKEEPING, TEXT}
        docs = self._cleaned(docs, controls)
        added = [name for name in (*self.cleaning.declared, *docs.columns) if name in docs.columns]
        added = [name for name in added if name in self.cleaning.declared or name not in raw]
        found = carried.found_in(docs, unasked)
        docs = with_only(carried.as_text(docs, found), [*keep, *added, *found])
        if holds_conversations(docs):
            return docs
        return columns.with_text_as_text(docs, columns.text_column_of(docs, None))

    @property
    def _selected_by(self) -> list[str]:
        """The columns that the mixes select by. Those of the input are kept without being asked for."""
        selects = (part.select for _, part in self.recipe.parts_of(self.source.name) if part.select)
        return sorted({name for select in selects for name in select.columns} - {TEXT, SOURCE, "html"})

    def _made_by_cleaning(self, docs: dd.DataFrame) -> set[str]:
        """Searching the whole input for one of these would be in vain."""
        cleanings = filter(None, [self.cleaning, self.recipe.cleaning])
        return {name for cleaning in cleanings for name in cleaning.written(docs.columns)}

    def _read(self, controls: Controls, unasked: Sequence[str]) -> dd.DataFrame:
        reading = self.source.reading(controls)
        turns = None if reading["text_column"] == TEXT else reading["text_column"]
        # A reader rejects a row whose text column holds a list.
        docs = read(self.source.inputs, **{**reading, "text_column": TEXT} if self.recipe.chat else reading)
        found = carried.found_in(docs, unasked)
        docs = columns.wanting(columns.needing(docs, self.source.keep), [found.get(name, name) for name in unasked])
        if self.recipe.chat or holds_conversations(docs):
            return as_messages(docs, columns.conversation_columns_of(docs, turns), turns)
        return docs


@dataclass(frozen=True)
class _PointToText(Stage):
    out: Location

    name = "point"
    reads = (TEXT,)

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        folder, up = (self.out / rows.TRAIN, "../../") if rows.SPLIT in kept.column_names else (self.out, "../")
        part = rf"(?s)^.*/({SOURCES}[^/]+/(?:{rows.TRAIN}/|{rows.VALIDATION}/)?[^/]+)$"
        files = pc.replace_substring_regex(kept[rows.SOURCE], part, up + r"\1")
        pointers = pointers_to(kept[TEXT], folder, files, kept[rows.POSITION])
        return Result(dict(zip(pointers.column_names, pointers.columns, strict=True)), drop=[TEXT])


def _up_to_redaction(stages: Sequence[Stage]) -> Sequence[Stage]:
    """The stages across sources that each source's step runs, redaction being the last."""
    early = stages[: list(map(type, stages)).index(Redact) + 1]
    for stage in early:
        if isinstance(stage, CorpusStage):
            raise UsageError(
                f"{stage.name} needs all sources at once and runs before redaction, so their text would be stored "
                f"unredacted. Put {spell('redact')} in the clean block of each source."
            )
    return early


def with_only(docs: dd.DataFrame, others: Sequence[str]) -> dd.DataFrame:
    columns.require(docs, others, "keep")
    return columns.only(docs, [*columns.content_columns_of(docs, None), *others])


def url_column_of(recipe: Recipe) -> str | None:
    """The column that the block lists for all sources are applied to."""
    stages = recipe.cleaning.options().stages() if recipe.cleaning else []
    return next((stage.url_column for stage in stages if isinstance(stage, FilterUrls)), None)


def carried_by(recipe: Recipe, unasked: Sequence[str]) -> list[str]:
    """Where one source keeps or makes a column in a type of its own, the strings of another would clash with it."""
    typed = {name for source in recipe.sources for name in (*source.keep, *source.cleaning.declared)}
    names = [name for name in unasked if name == "url" or name not in typed]
    return list(dict.fromkeys([*names, *filter(None, [url_column_of(recipe)])]))
