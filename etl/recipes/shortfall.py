"""Failing a recipe whose mix cannot reach its weights, before the other sources are cleaned and scored."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import dask.dataframe as dd

from etl.base import rows
from etl.base.sizes import KIB
from etl.recipes.planning import draws_among
from etl.recipes.recipe import Part
from etl.recipes.steps.cleaning import SourceStep
from etl.recipes.steps.drawing import MixStep
from etl.recipes.steps.step import Controls, Step
from etl.run.cluster import active_client
from etl.run.graph import Pipeline, empty_table, map_tables
from etl.run.output import Summary
from etl.run.write import is_too_short, short_error
from etl.sources import sampling
from etl.sources.read import read
from etl.sources.wanted import computed_widening

_ALWAYS_COUNTED = 256 * KIB
"""The size of a smaller output is mostly that of its files' own records, and counting it takes no time."""
_BYTES_OF_A_TOKEN = 2
"""In compressed Parquet. Prose takes fewer, so a source with this many for each token of its share is not counted."""
_COMPRESSION = 2


def smallest_first(steps: Sequence[Step], sizes: Mapping[str, int]) -> list[Step]:
    """The sources that are likeliest to fall short cost the least, so they run first."""
    if not any(mix.budget and len(mix.parts) > 1 for mix in steps[0].recipe.mixes):
        return list(steps)
    return sorted(steps, key=lambda step: sizes.get(step.name, math.inf))


def refuse_if_short(source: SourceStep, cleaned: Summary, steps: Sequence[Step]) -> None:
    """Raise if all of this source's tokens, as often as they may be repeated, are too few for one of the mixes."""
    _refuse_if_short(source, lambda: read(source.root / source.name), cleaned.bytes, steps)


def refuse_if_short_in_place(source: SourceStep, steps: Sequence[Step], controls: Controls) -> None:
    docs = source.frame_in_place(controls)
    size = sampling.weight_of(Pipeline.of(docs).sources[0].plan()) // _COMPRESSION
    _refuse_if_short(source, lambda: docs, size, steps)


def _refuse_if_short(source: SourceStep, docs: Callable[[], dd.DataFrame], size: int, steps: Sequence[Step]) -> None:
    recipe = source.recipe
    if recipe.cleaning and (recipe.cleaning.own_steps or recipe.cleaning.promptings):
        return  # they may make the texts longer
    for step in draws_among(steps):
        mix = step.mix
        part = next((part for part in mix.parts if part.source == source.source.name), None)
        draws_splits = isinstance(step, MixStep) and step.draws_splits
        if not (part and mix.budget and len(mix.parts) > 1) or mix.allow_short or draws_splits:
            continue
        share, times = mix.share_of(part), _most_times(part)
        if times is None or size > max(_ALWAYS_COUNTED, share / times * _BYTES_OF_A_TOKEN):
            continue
        with step.explaining(mix.place):
            most = computed_widening(_sum_of_tokens, step.counted(docs())) * times
            if is_too_short(most, share, mix.budget):
                raise short_error([(part.source, most, share)], recipe.unit, "can give at most")


def _most_times(part: Part) -> int | None:
    selection = part.select and part.select.selection
    if selection and selection.repeat_by:
        return None
    return part.max_repeats * math.ceil(max(selection.repeats, default=1) if selection else 1)


def _sum_of_tokens(counted: dd.DataFrame) -> int:
    schema = empty_table(counted).select([rows.TOKENS]).schema
    sizes = map_tables(lambda table: rows.kept(table).select([rows.TOKENS]), counted, schema=schema, label="count")
    with active_client() as client:
        return int(client.compute(sizes[rows.TOKENS].sum()).result())
