"""What a dry run expects of each source: its tokens, its epochs in each mix, its shortfall and the disk it takes."""

from __future__ import annotations

import io
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Struct, structs

from etl.base import rows
from etl.base.errors import EtlError, InputError, OwnCodeError
from etl.base.results import CLEAN, MIX, SOURCES, in_mix
from etl.base.sizes import MIB, format_count, format_size, plural
from etl.base.storage import Location
from etl.base.tracebacks import code_error_of
from etl.own.where import filter_rows
from etl.recipes.planning import default_mix_step, draws_among, sources_among
from etl.recipes.recipe import Mix, Part
from etl.recipes.record import KEPT
from etl.recipes.steps.cleaning import AcrossSourcesStep, SourceStep
from etl.recipes.steps.drawing import TextDrawStep
from etl.recipes.steps.step import Controls, Step
from etl.run.graph import Pipeline, Reader, Source, Splits
from etl.run.output import Summary
from etl.run.write import is_too_short
from etl.sources import sampling
from etl.sources.read import read

_SAMPLE_BYTES = 4 * MIB
_ROWS_FOR_SLOW_STAGES = 256
_BYTES_OF_AN_ID = 2
"""In Parquet, and in Megatron's files for a vocabulary of up to 65,536."""


class Estimate(Struct, frozen=True, kw_only=True):
    """One source in one mix."""

    mix: str
    source: str
    documents: int
    """After its cleaning."""
    bytes: int
    """Of those documents on disk."""
    tokens: int
    """What the mix can draw in one epoch: after the selection, and with its repeats."""
    narrowed_by: list[str] = []
    """The keys that make those tokens differ from those of all its documents."""
    share: int | None = None
    epochs: float | None = None
    """How often it must be read to give its share."""
    short_by: int = 0
    fails: bool = False
    leaves_out: list[str] = []
    """What has not run on the sample, and may change these figures."""


def estimates_of(
    steps: Sequence[Step], states: Mapping[str, Summary], root: Location, controls: Controls
) -> list[Estimate]:
    recipe = steps[0].recipe
    if recipe.shards:
        return []
    mixing = draws_among(steps) or [default_mix_step(recipe)]
    found: dict[tuple[str, str], Estimate] = {}
    for step in sources_among(steps):
        name, sample = step.source.name, _sample_of(step, states, root, controls)
        for drawing, part in ((each, part) for each in mixing for part in each.mix.parts if part.source == name):
            estimate = _estimate(sample, drawing, part)
            for other in filter(None, (found.get((mix, name)) for mix in drawing.mix.not_in)):
                taken = min(other.epochs or 1, 1)
                estimate = structs.replace(estimate, tokens=round(estimate.tokens * (1 - taken)))
            found[drawing.mix.name, name] = _with_share(estimate, drawing.mix, part)
    return [found[each.mix.name, part.source] for each in mixing for part in each.mix.parts]


def disk_of(steps: Sequence[Step], estimates: Sequence[Estimate]) -> int:
    """The bytes of the finished output."""
    names = {step.name for step in steps}
    cleaned = sum({each.source: each.bytes for each in estimates if SOURCES + each.source in names}.values())
    copies = 1 + sum(not step.points_to_text for step in steps if isinstance(step, AcrossSourcesStep))
    drawn = [(each, each.tokens if each.share is None else each.share - each.short_by) for each in estimates]
    mixed = sum(each.bytes * tokens / max(1, each.tokens) for each, tokens in drawn if in_mix(each.mix, MIX) in names)
    ids = sum(tokens for _, tokens in drawn) * _BYTES_OF_AN_ID * len(steps[0].recipe.tokenizings)
    return round(cleaned * copies + mixed + ids)


def in_words(steps: Sequence[Step], estimates: Sequence[Estimate]) -> list[str]:
    lines = []
    for each in estimates:
        line = f"{each.source}{f' in {each.mix}' if each.mix else ''} has about {plural(each.documents, 'document')} "
        line += f"({format_size(each.bytes)} compressed) and gives about {format_count(each.tokens)} tokens"
        line += f" after {' and '.join(each.narrowed_by)}" if each.narrowed_by else ""
        if each.share is not None:
            epochs = f", which takes {each.epochs:.2g} epochs" if each.epochs else ""
            line += f"; its share is {format_count(each.share)}{epochs}"
        if each.short_by:
            line += f"; it falls about {format_count(each.short_by)} short" + (
                ", so the run is likely to fail" * each.fails
            )
        lines.append(line + (f" (not counting {', '.join(each.leaves_out)})" if each.leaves_out else ""))
    disk = f"the output takes about {format_size(disk_of(steps, estimates))} on disk; these figures come from a sample"
    return [*lines, disk] if lines else []


@dataclass(frozen=True)
class _Sample:
    docs: dd.DataFrame
    """Cleaned, and in memory."""
    rows: int
    bytes: int
    """As compressed Parquet."""
    scale: float
    leaves_out: list[str]


def _sample_of(step: SourceStep, states: Mapping[str, Summary], root: Location, controls: Controls) -> _Sample:
    """Of the source's output if that is complete, and else of its inputs."""
    recipe, own, across = step.recipe, states.get(step.name), states.get(CLEAN)
    is_cleaned = bool(own and own.complete)
    docs = read(root / step.name) if is_cleaned else replace(step, is_estimate=True).frame([], controls)
    pipeline = Pipeline.of(docs)
    source = pipeline.sources[0]
    partitions, chosen = sampling.planned(source, _SAMPLE_BYTES, seed=0)
    reader = source.reader()
    table = pa.concat_tables([reader(each, source.schema.names) for each in chosen or [()]], promote_options="default")
    scale = sampling.weight_of(partitions) / max(1, sampling.weight_of(chosen))
    if any(stage.is_slow for stage in pipeline.stages) and table.num_rows > _ROWS_FOR_SLOW_STAGES:
        fewer = table.take(np.sort(np.random.default_rng(0).permutation(table.num_rows)[:_ROWS_FOR_SLOW_STAGES]))
        table, scale = fewer, scale * table.nbytes / fewer.nbytes
    cleaned = rows.kept(_computed(pipeline.reading(_InMemory(table, source)).frame))
    leaves_out = [] if is_cleaned else step.left_out_of_an_estimate()
    if own and across and across.complete:
        scale *= across.counts.get(f"{KEPT}.{step.name.removeprefix(SOURCES)}", 0) / max(1, own.rows.kept)
    elif recipe.cleaning:
        leaves_out.append("the cleaning across sources")
    file = io.BytesIO()
    pq.write_table(rows.data_of(cleaned), file, compression="zstd")
    return _Sample(_InMemory(cleaned).frame(), cleaned.num_rows, file.tell(), scale, leaves_out)


def _estimate(sample: _Sample, step: TextDrawStep, part: Part) -> Estimate:
    docs, scale, leaves_out = sample.docs, sample.scale, list(sample.leaves_out)
    if (select := part.select) and select.where:
        if set(replace(select, selection=None).columns) <= set(docs.columns):
            docs = filter_rows(docs, select.where)
        else:
            leaves_out.append("where")
    selection = select.selection if select else None
    counted = None
    if select and selection and set(select.columns) <= set(docs.columns) and not selection.max_rows:
        with suppress(InputError):  # the sample may have no value in a column that few rows fill
            counted, selection = rows.kept(_computed(step.counted(step.selected(sample.docs, part)))), None
    if counted is None:
        counted = rows.kept(_computed(step.counted(docs)))
    if selection:  # which cannot run on the sample, so its rows are taken to be of the usual length
        scale *= selection.top or 1
        if selection.max_rows and selection.per:
            leaves_out.append("max_rows")
        elif selection.max_rows:
            scale = min(scale, selection.max_rows / max(1, counted.num_rows))
        scale *= fmean(selection.repeats or [1])
        leaves_out += ["repeat_by"] if selection.repeat_by else []
    return Estimate(
        mix=step.mix.name,
        source=part.source,
        documents=round(sample.rows * sample.scale),
        bytes=round(sample.bytes * sample.scale),
        tokens=round(pc.sum(counted[rows.TOKENS], min_count=0).as_py() * scale),
        narrowed_by=[key for key, given in (("select", select), ("not_in", step.mix.not_in)) if given],
        leaves_out=leaves_out,
    )


def _with_share(estimate: Estimate, mix: Mix, part: Part) -> Estimate:
    if not mix.budget:
        return estimate
    share, most = mix.share_of(part), estimate.tokens * part.max_repeats
    fails = len(mix.parts) > 1 and not mix.allow_short and is_too_short(most, share, mix.budget)
    epochs = round(share / estimate.tokens, 4) if estimate.tokens else None
    return structs.replace(estimate, share=share, epochs=epochs, short_by=max(0, share - most), fails=fails)


def _computed(frame: dd.DataFrame) -> pa.Table:
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        try:
            return rows.to_table(Pipeline.of(frame).frame.compute(scheduler="sync"))
        except Exception as error:
            if isinstance(error, EtlError) or not (found := code_error_of(error)):
                raise
            raise OwnCodeError(f"On a sample of the rows, {found.step} failed:\n\n{found.traceback()}") from None


class _InMemory(Source):
    """Rows that were read already. With `like`, they stand in for those of that source."""

    def __init__(self, table: pa.Table, like: Source | None = None) -> None:
        self._table, self.label, self.files = table, "a sample", []
        self.schema, self.text_column = (
            (like.schema, like.text_column) if like else (rows.data_of(table).schema, "text")
        )
        if like and like.held_out:
            self._table = rows.with_column(table, rows.SPLIT, pa.repeat(rows.TRAIN, table.num_rows))
            self.schema = self.schema.append(self._table.field(rows.SPLIT))

    def options(self) -> dict[str, Any]:
        return {}

    def plan(self, only: Collection[str] | None = None) -> list[Splits]:
        return [()]

    def reader(self) -> Reader:
        return partial(_given, self._table)


def _given(table: pa.Table, splits: Splits, columns: list[str]) -> pa.Table:
    return table
