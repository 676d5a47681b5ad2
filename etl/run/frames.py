"""Writing a Dask dataframe as numbered parts, one unit for each partition."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, Protocol, TypeVar, cast

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import InputError, OutputError, UnsoundError, UsageError
from etl.base.storage import Where
from etl.run import plan as planning
from etl.run.cluster import active_cluster, one_cluster
from etl.run.controls import Controls
from etl.run.execute import Call, Failure, Unit, attempt, futures_of, settle_failures
from etl.run.folder import JOB, Folder
from etl.run.ledger import TAP_UNIT, Settled, Tap, settle
from etl.run.pipeline import Partitions, Pipeline, merged_options
from etl.run.plan import Plan
from etl.run.protocol import Run, inputs_of, open_run
from etl.run.records import Job, Receipt
from etl.run.rerun import START_AGAIN
from etl.run.stage import Source, Splits, empty_table
from etl.run.summary import Summary

T = TypeVar("T")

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
        if settled.kept.num_rows:
            with self.folder.create(unit + self.format.suffix) as file:
                self.format.write(conform(settled.kept, self.schema), cast(BinaryIO, file))
            files.append(file.record(settled.kept.num_rows))
        return self.folder.commit(unit, files=files, **self.tally(settled), **details)

    def tally(self, settled: Settled) -> dict[str, Any]:
        return {**settled.tally(), "counts": counts_of(settled.kept), "methods": self.methods}


class Feed:
    """Gives the call that computes and settles any one partition of a pipeline."""

    def __init__(self, pipeline: Pipeline, folder: Folder) -> None:
        self.task_name = "-".join(["read", *(stage.name for stage in pipeline.stages)])
        self.partitions: Partitions = (pipeline.tapped(Tap) if pipeline.has_own_code else pipeline).compile()
        self.taps_commit = not self.partitions.hold_their_taps
        if self.taps_commit:
            self.partitions = pipeline.tapped(partial(Tap, folder=folder)).compile()
        self._futures: dict[Any, Any] = {}

    def prepare(self, indices: Sequence[int]) -> None:
        """Start on what these partitions depend on."""
        if indices:
            with active_cluster() as cluster:
                self._futures = futures_of(cluster.client, *self.partitions.upstream(indices))

    def call(self, index: int) -> Call:
        task = self.partitions.task(index)
        keys = list(task.dependencies)
        return Call(settle, (task, keys, f"partition {index}", *(self._futures[key] for key in keys)))


def write_parts(
    frame: dd.DataFrame, out: Where, format: PartFormat, controls: Controls, *, name_by_input: bool = False
) -> Summary:
    """Run `frame` and write it under `out`, resuming whatever an earlier run left."""
    folder = Folder.at(out, controls.storage_options)
    pipeline = as_planned(Pipeline.of(frame), folder, controls)
    source = pipeline.source
    stems = ["part"]
    if name_by_input:
        if source is None:
            raise UsageError("name_by_input needs partitions that come straight from etl.read, with no shuffle.")
        planning.refuse_duplicate_stems(source.files)
        source = source.for_names_by_input()
        stems = [re.escape(planning.stem_of(file)) for file in source.files]
    names = rf"({'|'.join(stems)})-\d+{re.escape(format.suffix)}"
    job = describe_job([pipeline], format, names, {"name_by_input": name_by_input})
    with one_cluster(), open_run(folder, job, controls) as run:
        plan, stale = plan_for(run, pipeline, source, run.previous.plan if run.previous else None, name_by_input)
        if summary := run.start(plan=plan.stored(), units=len(plan.units), stale=stale, notes=notes_of([pipeline])):
            return summary

        def write(pipelines: Sequence[Pipeline]) -> None:
            while True:
                planned = pipelines[0].reading(source, list(plan.units.values())) if source else pipelines[0]
                failures = _write_missing(run, planned, plan, format)
                if not (controls.skip and _set_apart(plan, failures)):
                    return settle_failures(run, failures)
                run.save_plan(plan.stored(), len(plan.units))

        _, used = soundly(run, [pipeline], write)
        count_rows_lost_between_tasks(run)
        return run.finish(notes=notes_of(used), about=about_of(used))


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


def describe_job(pipelines: Sequence[Pipeline], format: PartFormat, names: str, options: Mapping[str, Any]) -> Job:
    """The job that writes `pipelines`, which have the same columns, with the sink's own `options`."""
    first = pipelines[0]
    schema = schema_of(first)
    if not schema.names:
        raise UsageError("The dataframe has no columns to write.")
    stages = [stage.name for stage in first.stages]
    own_code = any(pipeline.has_own_code for pipeline in pipelines)
    steps = merged_options(pipeline.options() for pipeline in pipelines)
    files = {file.name: file for pipeline in pipelines for source in pipeline.sources for file in source.files}
    columns = {field.name: str(field.type) for field in schema}
    return Job(
        command="tokenize" if "tokenize" in stages else "sample" if options.get("tokens") else "write",
        options={**steps, **options, "format": format.suffix.lstrip("."), "columns": columns},
        inputs=inputs_of(files.values()),
        names=names,
        own_code=own_code,
    )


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
    return list(dict.fromkeys(note for each in pipelines for stage in each.stages for note in stage.notes()))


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
        if "attention_mask" in table.column_names and "input_ids" in table.column_names:
            counts["padding"] = (pc.sum(pc.list_value_length(table["input_ids"])).as_py() or 0) - counts["tokens"]
    if rows.CUT in table.column_names:
        counts["cut"] = pc.sum(table[rows.CUT]).as_py() or 0
    return counts


def lane_of(splits: Splits) -> str | None:
    return splits[0].file.name if splits and splits[0].sequential else None


def _write_missing(run: Run, pipeline: Pipeline, plan: Plan, format: PartFormat) -> list[Failure]:
    feed = Feed(pipeline, run.folder)
    writer = PartWriter(run.folder, format, schema_of(pipeline), pipeline.methods())

    def call(index: int, name: str) -> Call:
        return Call(_compute_and_write, (writer, name, *feed.call(index).arguments))

    units = [
        Unit(
            name,
            partial(call, index, name),
            planning.describe(splits),
            sum(s.weight for s in splits) or 1,
            lane_of(splits),
        )
        for index, (name, splits) in enumerate(plan.units.items())
    ]
    feed.prepare([index for index, unit in enumerate(units) if unit.name not in run.receipts])
    return attempt(run, units, task=f"{feed.task_name}-write", at_once=not feed.partitions.are_independent)


def _compute_and_write(writer: PartWriter, unit: str, *arguments: Any) -> Receipt:
    return writer(unit, settle(*arguments))


def _set_apart(plan: Plan, failures: Sequence[Failure]) -> bool:
    blamed = [(failure.unit, failure.error.source) for failure in failures if isinstance(failure.error, InputError)]
    return any([plan.set_apart(unit, file) for unit, file in blamed])  # noqa: C419 - each call has an effect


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
