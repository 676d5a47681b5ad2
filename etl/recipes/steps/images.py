"""The steps of a recipe of images: fetching and converting each source, mixing samples, and shuffling them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import UsageError
from etl.base.own_output import reading_outside
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.base.tars.sample_fields import JSON
from etl.base.tars.sample_keys import KEY
from etl.recipes import apart
from etl.recipes.own_code import with_own_steps
from etl.recipes.recipe import Mix, Recipe, Source
from etl.recipes.record import SELECTED, SOURCE
from etl.recipes.source_column import count_by_source, named, with_source
from etl.recipes.steps.drawing import DrawStep
from etl.recipes.steps.step import Controls, Step
from etl.run import output
from etl.run.graph import Pipeline, Result, Stage, digits_for
from etl.run.output import Folder, Summary
from etl.run.partitions import Budget
from etl.run.write import Frames, Sharding
from etl.sinks.measure import Samples
from etl.sinks.shards.fields import IntoJson
from etl.sinks.shards.file import ShardFormat
from etl.sinks.webdataset import added_fields, tar_samples, write_samples
from etl.sources.shards import read_shards
from etl.text.shuffle import shuffle


@dataclass(frozen=True)
class FetchStep(Step):
    source: Source
    root: Location

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        assert self.source.fetch
        with reading_outside(self.root):
            return self.source.fetch(out, controls)


@dataclass(frozen=True)
class SampleMixStep(DrawStep):
    """The user's steps run here, so that editing one fetches nothing again."""

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        fetched, hashes = self._cleaned_and_hashes(inputs)
        members = dict.fromkeys(name for place in fetched for name in Pipeline.of(read_shards(place)).schema.names)
        extensions = [name for name in {**members, JSON: None} if name != KEY]
        sources, frames = {source.name: source for source in self.recipe.sources}, []
        for place, part in zip(fetched, self.mix.parts, strict=True):
            samples = named(read_shards(place, extensions=extensions), part.source)
            for cleaning in filter(None, [sources[part.source].cleaning, self.recipe.cleaning]):
                with self.explaining(cleaning.place):
                    samples = with_own_steps(samples, cleaning, self.recipe.path.parent)
            samples = self.selected(samples, part)
            fields = tuple(dict.fromkeys([*added_fields(Pipeline.of(samples)), SOURCE]))
            samples = _KeyBySource(part.source).lift(with_source(samples, part.source))
            if hashes:
                samples = apart.without_those_in(apart.with_key_hashes(samples), hashes)
            if self.mix.counts_selected_rows:
                samples = count_by_source(samples, SELECTED)
            frames.append(self.in_drawing_order(IntoJson(fields).lift(samples)))
        return _write(frames, fetched, out, self.recipe, self.budget_in(Samples()), controls)

    def rows_of(self, inputs: Sequence[Location], controls: Controls) -> dd.DataFrame:
        return apart.with_key_hashes(read_shards(inputs, extensions=[JSON]))

    def weighed(self, frame: dd.DataFrame) -> dd.DataFrame:
        raise UsageError(f"Images are selected by samples. Leave out {spell('weigh', 'tokens')}.")


@dataclass(frozen=True)
class ShuffleStep(Step):
    mix: Mix

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        assert self.recipe.shards
        [mix] = inputs
        extensions = Folder.at(mix).job().options["extensions"]
        samples = read_shards(mix, extensions=extensions)
        if any(part.max_repeats > 1 for part in self.mix.parts):
            samples = _KeyByPlace().lift(samples)
        samples = shuffle(samples, seed=self.recipe.shards.seed)
        return _write(samples, inputs, out, self.recipe, Budget(measure=Samples()), controls)


def _write(
    frames: Frames, inputs: Sequence[Location], out: Location, recipe: Recipe, budget: Budget, controls: Controls
) -> Summary:
    assert recipe.shards
    fmt = ShardFormat(recipe.shards.samples_per_shard, compression=recipe.shards.compression)
    count = budget.limit or sum(Folder.at(place).manifest().rows.kept for place in inputs)
    sharding = Sharding(command="images", digits=digits_for(count // recipe.shards.samples_per_shard, fmt.digits))
    return write_samples(frames, out, partial(tar_samples, fmt=fmt), budget, output.Controls(**controls), sharding)


@dataclass(frozen=True)
class _KeyBySource(Stage):
    """Two sources may use the same keys, and loaders take neighbours with one key for one sample."""

    source: str

    name = "key"

    def options(self) -> dict[str, Any]:
        return {}

    def transform(self, table: pa.Table, prepared: None) -> pa.Table:
        return rows.with_column(table, KEY, pc.utf8_replace_slice(table[KEY], 0, 0, f"{self.source}/"))


@dataclass(frozen=True)
class _KeyByPlace(Stage):
    """The epochs of a source repeat its keys, and a shuffle may put two of those side by side."""

    name = "key"
    reads = (KEY,)

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        shards = pc.replace_substring_regex(kept[rows.SOURCE], r".*?(\d+)\.tar[^/]*$", r"\1")
        parts = (column.cast(pa.string()) for column in (kept[KEY], shards, kept[rows.POSITION]))
        return Result({KEY: pc.binary_join_element_wise(*parts, "_")})
