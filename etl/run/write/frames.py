"""Turning the partitions of a Dask dataframe into units of a job."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, Protocol, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import OutputError, UnsoundError, UsageError
from etl.base.inputs import InputFile
from etl.run.cluster.connect import active_cluster
from etl.run.graph import plan as planning
from etl.run.graph.ledger import TAP_UNIT, Settled, Tap, settle
from etl.run.graph.pipeline import Partitions, Pipeline, merged_options
from etl.run.graph.plan import Plan
from etl.run.graph.stage import Source, Splits, empty_table
from etl.run.output.controls import Controls
from etl.run.output.folder import JOB, Folder
from etl.run.output.protocol import Run
from etl.run.output.records import Job, Receipt
from etl.run.output.rerun import START_AGAIN
from etl.run.schedule.execute import Call, Unit, futures_of
from etl.run.write.pieces import StagedRows

T = TypeVar("T")
_TAPS_IN_A_PASS = 1000

log = logging.getLogger("etl")


class PartFormat(Protocol):
    @property
    def suffix(self) -> str: ...

    def write(self, table: pa.Table, file: BinaryIO) -> None:
        """Write the same bytes for the same rows, however `table` is chunked."""


@dataclass(frozen=True)
class PartWriter:
    """Commits a settled partition as one data file. It runs on a worker."""

    folder: Folder
    format: PartFormat
    schema: pa.Schema
    methods: Sequence[str]

    def __call__(self, unit: str, settled: Settled, **details: Any) -> Receipt:
        files = []
        for side, table in rows.sides(settled.kept):
            with self.folder.create((f"{side}/{unit}" if side else unit) + self.format.suffix) as file:
                self.format.write(conform(table, self.schema), cast(BinaryIO, file))
            files.append(file.record(table.num_rows))
        return self.folder.commit(unit, files=files, **self.tally(settled), **details)

    def tally(self, settled: Settled) -> dict[str, Any]:
        return {**settled.tally(), "counts": counts_of(settled.kept), "methods": self.methods}


class Feed:
    """Gives the call that computes and settles any one partition of a pipeline."""

    def __init__(self, pipeline: Pipeline, folder: Folder) -> None:
        self.task_name = "-".join(["read", *(stage.name for stage in pipeline.stages)])
        self._splits, self._counts_rows = pipeline.splits, pipeline.has_input_rows
        staged = [source.number for source in pipeline.sources if isinstance(source, StagedRows)]
        self._is_staged, needs_taps = bool(staged), pipeline.has_own_code and self._counts_rows
        self.partitions: Partitions = (pipeline.tapped(Tap) if needs_taps else pipeline).compile()
        self.taps_commit = not self.partitions.hold_their_taps
        if self.taps_commit:
            # Staged rows have entered the job before, and the taps of each pass need names of their own.
            offset = max(staged, default=0) * _TAPS_IN_A_PASS
            tapped = pipeline.tapped(lambda number, first: Tap(offset + number, first and not staged, folder))
            self.partitions = tapped.compile()
        self._futures: dict[Any, Any] = {}

    @property
    def is_shared(self) -> bool:
        """Whether partitions draw on tasks of their own, such as a shuffle."""
        return not self.partitions.are_independent

    def prepare(self, indices: Sequence[int]) -> None:
        """Start on what these partitions depend on."""
        if indices:
            with active_cluster() as cluster:
                self._futures = futures_of(cluster.client, *self.partitions.upstream(indices))

    def call(self, index: int) -> Call:
        task = self.partitions.task(index)
        keys = list(task.dependencies)
        arguments = (task, keys, f"partition {index}", *(self._futures[key] for key in keys))
        return Call(settle if self._counts_rows else _settle_uncounted, arguments)

    def units(self, names: Sequence[str], commit: Callable[[int], Callable[[str, Settled], Receipt]]) -> list[Unit]:
        """A unit for each partition, which hands it to `commit(index)` on a worker."""

        def call(index: int) -> Call:
            settling = self.call(index)
            return Call(_settle_and_commit, (commit(index), names[index], settling.function, *settling.arguments))

        def unit(index: int, splits: Splits) -> Unit:
            covers = "" if self._is_staged else planning.describe(splits)
            weight = sum(split.weight for split in splits) or 1
            return Unit(names[index], partial(call, index), covers, weight, lane_of(splits))

        return [unit(index, self._splits[index] if self._splits else ()) for index in range(len(names))]


def plan_for(
    run: Run, pipeline: Pipeline, source: Source | None, stored: dict[str, Any] | None, name_by_input: bool = False
) -> tuple[Plan, list[str]]:
    """The plan that continues the `stored` one, if any, and the units of it that have to be redone."""
    new, changed = run.changed_inputs()
    if source and stored:
        plan = Plan.restore(stored, source.files)
        return plan, plan.update(source, new, changed)
    if source:
        return Plan.of(source.plan(), run.controls.digits, name_by_input), []
    count = len(Feed(pipeline, run.folder).partitions)
    if stored and (new or changed):
        raise OutputError(f"The inputs of {run.folder} changed, and this graph mixes their rows. {START_AGAIN}")
    if stored and len(stored["units"]) != count:
        raise OutputError(f"{run.folder} has {len(stored['units'])} partitions, and this run {count}. {START_AGAIN}")
    return Plan.of([()] * count, stored["digits"] if stored else run.controls.digits), []


def as_planned(pipeline: Pipeline, folder: Folder, controls: Controls) -> Pipeline:
    """`pipeline`, reading the versions of its inputs that the job in `folder` pinned."""
    source = pipeline.source
    if source is None or controls.overwrite or not (folder.state / JOB).stat():
        return pipeline
    pinned = source.as_planned(folder.job().options)
    return pipeline if pinned is source else pipeline.reading(pinned)


def describe_job(
    pipelines: Sequence[Pipeline], format: PartFormat | None, names: str, options: Mapping[str, Any]
) -> Job:
    """The job that writes `pipelines`, which have the same columns, with the sink's own `options`."""
    first = pipelines[0]
    schema = schema_of(first)
    if not schema.names:
        raise UsageError("The dataframe has no columns to write.")
    stages = [stage.name for stage in first.stages]
    own_code = any(pipeline.has_own_code for pipeline in pipelines)
    steps = merged_options(pipeline.options() for pipeline in pipelines)
    columns = {field.name: str(field.type) for field in schema}
    return Job(
        command=_command(stages, options),
        options={**steps, **options, **({"format": format.suffix.lstrip(".")} if format else {}), "columns": columns},
        names=names,
        own_code=own_code,
    )


def inputs_of(pipelines: Sequence[Pipeline]) -> list[InputFile]:
    return list({file.name: file for each in pipelines for source in each.sources for file in source.files}.values())


def _command(stages: Sequence[str], options: Mapping[str, Any]) -> str:
    if "tokenize" in stages:
        return "tokenize"
    if options.get("tokens"):
        return "sample"
    return "clean" if {"filter", "quality", "dedup"}.intersection(stages) else "write"


def soundly(
    run: Run, pipelines: Sequence[Pipeline], work: Callable[[Sequence[Pipeline]], T]
) -> tuple[T, Sequence[Pipeline]]:
    """Do `work`. If a fast method proves unsound, withdraw what it made and do the work with another."""
    while True:
        usable = [pipeline.avoiding(run.unsound) for pipeline in pipelines]
        try:
            return work(usable), usable
        except UnsoundError as error:
            if error.method in run.unsound or not any(error.method in p.methods() for p in usable):
                raise
            log.warning("%s Redoing all that it wrote with another engine.", error)
            run.distrust(error.method)


def notes_of(pipelines: Sequence[Pipeline]) -> list[str]:
    of_stages = (note for each in pipelines for stage in each.stages for note in stage.notes())
    of_sources = (note for each in pipelines for source in each.sources for note in source.notes())
    return list(dict.fromkeys([*of_stages, *of_sources]))


def about_of(pipelines: Sequence[Pipeline]) -> dict[str, Any]:
    return {name: value for each in pipelines for stage in each.stages for name, value in stage.about().items()}


def schema_of(pipeline: Pipeline) -> pa.Schema:
    return rows.data_of(empty_table(pipeline.frame)).schema


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The data of `table` in the declared types, so that all parts have one schema. Dask checks only names."""
    data = rows.data_of(table)
    if set(data.column_names) != set(schema.names):
        raise UsageError(f"A partition has the columns {data.column_names}, but its `meta` declares {schema.names}.")
    columns = {}
    for field in schema:
        column = data[field.name]
        # Dask declares a column of Python objects as null or as a string, whatever it holds.
        is_guess = pa.types.is_null(field.type) or (rows.is_text(field.type) and pa.types.is_nested(column.type))
        try:
            columns[field.name] = column if is_guess or column.type == field.type else column.cast(field.type)
        except pa.ArrowException as error:
            raise UsageError(
                f"Column {field.name!r} holds {column.type}, but its `meta` declares {field.type}: {error}"
            ) from None
    return pa.table(columns)


def counts_of(table: pa.Table) -> dict[str, int]:
    counts = {}
    if (tokens := rows.token_counts(table)) is not None:
        counts["tokens"] = int(tokens.sum())
        if rows.SPLIT in table.column_names:
            held_out = pc.equal(table[rows.SPLIT], rows.VALIDATION).fill_null(False)
            counts["validation_tokens"] = int(tokens[np.asarray(held_out, bool)].sum())
        if "attention_mask" in table.column_names and "input_ids" in table.column_names:
            counts["padding"] = (pc.sum(pc.list_value_length(table["input_ids"])).as_py() or 0) - counts["tokens"]
    if rows.CUT in table.column_names:
        counts["cut"] = pc.sum(table[rows.CUT]).as_py() or 0
    return counts


def lane_of(splits: Splits) -> str | None:
    return splits[0].file.name if splits and splits[0].sequential else None


def count_rows_lost_between_tasks(run: Run) -> None:
    """Where taps committed on their own, what entered and was neither rejected nor written was dropped."""
    if not run.job.own_code:
        return
    run.reload()
    unit = f"{TAP_UNIT}dropped"
    run.withdraw([unit])
    lost = sum(receipt.state.get("entered", 0) for receipt in run.receipts.values()) - run.totals.rows.read
    if lost > 0 and not any(receipt.skipped for receipt in run.receipts.values()):
        run.record(run.folder.commit(unit, unlisted={rows.DROPPED_BY_USER: lost}))


def _settle_and_commit(
    commit: Callable[[str, Settled], Receipt], unit: str, settling: Callable[..., Settled], *arguments: Any
) -> Receipt:
    return commit(unit, settling(*arguments))


def _settle_uncounted(*arguments: Any) -> Settled:
    return Settled(settle(*arguments).kept, rows.LEDGER.empty_table())
