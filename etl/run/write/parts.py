"""Writing a Dask dataframe as numbered parts, after whatever passes its stages need."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

import dask.dataframe as dd

from etl.base import rows
from etl.base.errors import InputError, OutputError, StorageError, UsageError
from etl.base.sizes import plural
from etl.base.storage import Where
from etl.run.cluster.connect import one_cluster
from etl.run.graph import plan as planning
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.plan import Plan
from etl.run.graph.stage import CorpusStage, Source
from etl.run.output.controls import Controls
from etl.run.output.folder import Folder
from etl.run.output.protocol import Run, open_run
from etl.run.output.records import DataFile
from etl.run.output.rerun import START_AGAIN
from etl.run.output.summary import Summary
from etl.run.schedule.execute import Failure, Unit, attempt, refuse_failures, settle_failures
from etl.run.write import frames
from etl.run.write.frames import Feed, PartFormat, PartWriter
from etl.run.write.limit import shortfall
from etl.run.write.passes import Passes, is_pass
from etl.run.write.pieces import Piece


class StagedFormat(ABC):
    """A format whose files span many partitions, and so are streamed from staged pieces."""

    suffixes: ClassVar[tuple[str, ...]]

    @abstractmethod
    def options(self) -> dict[str, Any]: ...

    @abstractmethod
    def units(self, folder: Folder, pieces: Sequence[Piece], methods: Sequence[str], digits: int) -> list[Unit]:
        """The units that write `pieces`. The rows are counted already, and the tokens are not."""

    @abstractmethod
    def describe(self, folder: Folder, files: Sequence[DataFile]) -> tuple[list[str], dict[str, Any]]:
        """Notes for the summary and facts for the manifest."""


class _PlanChanged(Exception):
    """A bad file was moved to a partition of its own, so the work starts over on the new plan."""


def write_parts(
    frame: dd.DataFrame,
    out: Where,
    format: PartFormat | StagedFormat,
    controls: Controls,
    *,
    name_by_input: bool = False,
    tokens: int | None = None,
) -> Summary:
    """Run `frame` and write it under `out`, up to `tokens`, resuming whatever an earlier run left."""
    folder = Folder.at(out, controls.storage_options)
    pipeline = frames.as_planned(Pipeline.of(frame).outlined(), folder, controls)
    whole = [stage for stage in pipeline.stages if isinstance(stage, CorpusStage)]
    moves_rows = isinstance(format, StagedFormat) or tokens is not None or any(stage.moves_rows for stage in whole)
    source, stems = pipeline.source, ["part"]
    if source and whole and not moves_rows and pipeline.row_bytes:
        source = source.with_row_bytes(pipeline.row_bytes)
    if name_by_input:
        if source is None or moves_rows:
            raise UsageError(
                "--name-by-input needs each part to come from one input. It cannot go with a shuffle, a packed "
                "layout, a token budget or the Megatron format."
            )
        planning.refuse_duplicate_stems(source.files)
        source = source.for_names_by_input()
        stems = [re.escape(planning.stem_of(file)) for file in source.files]
    suffixes, options = (
        (format.suffixes, format.options())
        if isinstance(format, StagedFormat)
        else ((format.suffix,), {"format": format.suffix.lstrip(".")})
    )
    sides = f"({rows.TRAIN}|{rows.VALIDATION})/" if rows.SPLIT in frame.columns else ""
    names = rf"{sides}({'|'.join(stems)})-\d+({'|'.join(map(re.escape, suffixes))})"
    job = frames.describe_job([pipeline], None, names, {"name_by_input": name_by_input, "tokens": tokens, **options})
    with one_cluster(), open_run(folder, job, frames.inputs_of([pipeline]), controls) as run:
        plan, stale = _plan(run, pipeline, source, name_by_input, moves_rows)
        units = None if whole or moves_rows else len(plan.units)
        if summary := run.start(plan=plan.stored(), units=units, stale=stale, notes=frames.notes_of([pipeline])):
            return summary

        def set_apart(failures: Mapping[int, Failure]) -> None:
            names = list(plan.units)
            blamed = [
                (names[n], f.error.source)
                for n, f in failures.items()
                if isinstance(f.error, InputError | StorageError)
            ]
            if source and any([plan.set_apart(unit, file) for unit, file in blamed]):  # noqa: C419 - each has an effect
                if list(plan.units)[: len(names)] != names:  # passes know a partition by its number
                    run.withdraw(filter(is_pass, run.receipts))
                run.save_plan(plan.stored(), units and len(plan.units))
                raise _PlanChanged

        def write(pipelines: Sequence[Pipeline]) -> None:
            while True:
                planned = pipelines[0].reading(source, list(plan.units.values())) if source else pipelines[0]
                try:
                    return _write(run, planned, plan, format, tokens, set_apart)
                except _PlanChanged:
                    continue

        _, used = frames.soundly(run, [pipeline], write)
        if tokens is None:
            frames.count_rows_lost_between_tasks(run)
        files = [file for receipt in run.receipts.values() for file in receipt.files]
        notes, about = format.describe(folder, files) if isinstance(format, StagedFormat) else ([], {})
        notes = [*shortfall(run, tokens), *([_held_out(run, files)] if sides else []), *notes]
        return run.finish(notes=[*frames.notes_of(used), *notes], about={**frames.about_of(used), **about})


def _plan(
    run: Run, pipeline: Pipeline, source: Source | None, by_input: bool, moves_rows: bool
) -> tuple[Plan, Collection[str]]:
    """The partitions that are read, and the units of an earlier run that no longer hold."""
    new, changed = run.changed_inputs()
    if run.previous and moves_rows and (new or changed):
        raise OutputError(
            f"The input {min(changed or new)} {'has changed' if changed else 'is new'} since {run.folder} was planned, "
            f"and this job mixes the rows of all inputs. {START_AGAIN}"
        )
    plan, stale = frames.plan_for(run, pipeline, source, run.previous.plan if run.previous else None, by_input)
    if stale and any(isinstance(stage, CorpusStage) for stage in pipeline.stages):
        # The fate of a row depends on all rows before it, and on none after it.
        first = min(stale)
        stale += [unit for unit in run.receipts if is_pass(unit) or (unit in plan.units and unit > first)]
    return plan, stale


def _write(
    run: Run,
    pipeline: Pipeline,
    plan: Plan,
    format: PartFormat | StagedFormat,
    tokens: int | None,
    set_apart: Callable[[Mapping[int, Failure]], None],
) -> None:
    passes, schema = Passes(run, pipeline.row_bytes, tokens, set_apart), frames.schema_of(pipeline)
    pipeline = pipeline.resolved(lambda stage, frame: stage.run(frame, passes))
    if isinstance(format, StagedFormat):
        pieces = passes.gather(pipeline.frame, "tokenize", last=True).pieces
        units = format.units(run.folder, pieces, passes.methods, plan.digits)
        refuse_failures(run, attempt(run, units, label="write"), skippable=False)
        return
    if passes.budget is not None:
        pipeline = Pipeline(passes.rows_of(passes.gather(pipeline.frame, "tokenize", spends_budget=True)))
    feed = Feed(pipeline, run.folder)
    names = list(plan.units)
    if passes.has_gathered:
        names = list(Plan.of([()] * len(feed.partitions), plan.digits).units)
    writer = PartWriter(run.folder, format, schema, [*passes.methods, *pipeline.methods()])
    units = feed.units(names, lambda _: writer)
    feed.prepare([number for number, name in enumerate(names) if name not in run.receipts])
    label = "write" if passes.count else None
    failures = attempt(run, units, label=label, task=f"{feed.task_name}-write", at_once=feed.is_shared)
    if passes.has_gathered:
        refuse_failures(run, failures, skippable=False)
    elif run.controls.skip:
        # A survey has set apart what it could, and its pieces go by the plan as it stands.
        set_apart({} if passes.count else {names.index(failure.unit): failure for failure in failures})
    settle_failures(run, failures)


def _held_out(run: Run, files: Sequence[DataFile]) -> str:
    count = sum(file.rows for file in files if file.name.startswith(f"{rows.VALIDATION}/"))
    if not count:
        return "no document fell to validation; a larger share would give it some"
    tokens = run.totals.counts["validation_tokens"]
    return f"{rows.VALIDATION}/ holds {plural(count, 'row')}" + (f" with {tokens:,} tokens" if tokens else "")
