"""Writing dataframes as numbered parts, or as one file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from etl.base import rows
from etl.base.errors import UsageError
from etl.base.sizes import format_size, plural
from etl.base.spelling import spell
from etl.run.corpus.blocks import by_subset
from etl.run.corpus.passes import PARTITION_BYTES
from etl.run.driver import Planned
from etl.run.graph import plan as planning
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.plan import Plan
from etl.run.output import Controls, Folder, Job, Outcome, Run
from etl.run.output.states import Block
from etl.run.partitions.budget import Budget
from etl.run.partitions.draw import Target, draw
from etl.run.partitions.tasks import PartitionTasks
from etl.run.schedule import Call, Ended, InAnyOrder, Task, run_tasks, run_units
from etl.run.write import even
from etl.run.write.append import PREFIX, GrowingFiles
from etl.run.write.job import FrameJob, JobRows, subsets_pattern
from etl.run.write.part_writer import PartWriter
from etl.run.write.phases import DrawIntoParts, Phase, Write
from etl.run.write.sink import Evenly, OneFile, Sink

_PARTITIONS_MEASURED = 3
_SIZE_OF_A_PARTITION = 1 << 22
"""Roughly, in a budget's measure."""


class _PartsPlan(msgspec.Struct, omit_defaults=True):
    digits: int
    part_size: int | None = None
    joins_drawn_partitions: bool = msgspec.field(default=False, name="groups_draw")
    limit: float | None = None
    """The weight of the partitions that fill a part of `part_size`, once that is measured."""
    inputs: list[Any] = []
    direct_parts: int = 0
    """For a sink that cuts evenly: how many parts are written straight from the source. With 0, rows are staged."""


class PartsJob(FrameJob):
    def __init__(
        self,
        command: str,
        pipelines: Sequence[Pipeline],
        folder: Folder,
        sink: Sink,
        budget: Budget,
        controls: Controls,
        *,
        name_by_input: bool = False,
        part_size: int | None = None,
        recorded: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(pipelines, folder, OneFile() if folder.single else sink.cut, budget, controls)
        self._command, self._sink, self._by_input, self._part_size = command, sink, name_by_input, part_size
        self._plan, self._recorded = _PartsPlan(0), recorded or {}
        self.growing = [budget.measure.name] if self.outline.can_draw_into_parts else []
        if not self.schema.names:
            raise UsageError("The dataframe has no columns to write.")
        if part_size and folder.single:
            raise UsageError(f"{spell('part_size')} cannot go with a single file. Name a folder.")
        if name_by_input:
            if (source := self.sources[0]) is None or self.outline.depends_on_all_inputs:
                raise UsageError(
                    f"{spell('name_by_input')} needs each part to come from one input. "
                    "It cannot go with a shuffle, a packed "
                    "layout, a budget, an order, a single file or a format with files of even size."
                )
            planning.refuse_duplicate_stems(source.files)
            self.sources[0] = source.for_names_by_input()

    def identity(self) -> Job:
        if self.folder.single:
            files = [self.folder.single, *([self.folder.single_validation] if self.outline.has_validation else [])]
            names = "|".join(map(re.escape, files))
        else:
            stems = [re.escape(planning.stem_of(file)) for file in self.inputs] if self._by_input else ["part"]
            names = rf"{subsets_pattern(self)}({'|'.join(stems)})-\d+({'|'.join(map(re.escape, self._sink.suffixes))})"
        # An added input may bring `_late_fields`, for fields that the first ones lacked.
        columns = {field.name: str(field.type) for field in self.schema if field.name != rows.LATE_FIELDS}
        options = {**self._sink.options(), "name_by_input": self._by_input or None, "columns": columns}
        return self.describe(self._command, names, {**options, **self._recorded})

    def plan(self, run: Run) -> Planned:
        _, changes = self.plan_inputs(run, by_input=self._by_input)
        count = sum(len(plan.partitions) for plan in self.plans)
        if run.previous:
            self._plan = msgspec.convert({**run.previous.plan, "inputs": []}, _PartsPlan)
            if self._part_size not in (None, self._plan.part_size):
                run.notes.append(f"{spell('part_size')} was left aside, since the parts were planned in an earlier run")
        else:
            digits = planning.digits_for(count, self.controls.digits or planning.PART_DIGITS)
            is_large = min(count, (self.budget.limit or np.inf) / _SIZE_OF_A_PARTITION) > planning.MOST_UNITS
            self._plan = _PartsPlan(digits, self._part_size, bool(self._part_size or is_large))
            self._plan.direct_parts = self._count_direct_parts()
        if self.folder.single and not run.is_finished:
            # Before the run starts and withdraws the manifest, so that a refusal leaves the output as it was.
            GrowingFiles(run, self.outline.has_validation).refuse_if_edited()
        notes = [f"{plural(count, 'split')} to draw from"] if self.outline.is_drawn else []
        if self._plan.part_size and self._plan.limit is None:
            notes.append(f"splits will be joined into parts of about {format_size(self._plan.part_size)}")
        return Planned(self._as_stored(), self._unit_count(), changes, [*notes, *self.notes()])

    def phases(self, run: Run) -> list[Phase]:
        if self._plan.direct_parts:
            return [Write()]
        return self.outline.phases(
            joins_drawn_partitions=self._plan.joins_drawn_partitions,
            is_planned_in_draw_order=run.division.is_planned_in_draw_order,
        )

    def write(self, run: Run) -> Outcome:
        if self.folder.single:
            GrowingFiles(run, self.outline.has_validation).reopen()
        return super().write(run)

    def write_files(self, run: Run, made: JobRows, phase: DrawIntoParts | Write) -> Outcome:
        optional = self.schema.names if self.budget.fills_columns else [rows.LATE_FIELDS]
        writer = PartWriter(run.folder, self._sink, self.schema, self.budget.measure, made.engines, optional)
        if isinstance(phase, DrawIntoParts):
            written = self._draw(run, made, phase, writer)
        elif isinstance(self.outline.cut, Evenly) and self._plan.direct_parts:
            written = self._write_directly(run, made, replace(writer, prepare=self.outline.cut.prepare))
        elif isinstance(self.outline.cut, Evenly):
            assert made.gathered
            written = self._write_evenly(run, self.outline.cut, made.gathered.blocks, writer)
        else:
            written = self._write_partitions(run, made, writer)
        finished = self._sink.finish(run.folder, written.files or run.files(), run.totals.counts)
        return replace(finished, notes=[*written.notes, *finished.notes], files=written.files)

    def _draw(self, run: Run, made: JobRows, phase: DrawIntoParts, writer: PartWriter) -> Outcome:
        passes = made.passes
        inputs, tasks_of_inputs = passes.ready_to_draw(self.draw_inputs(run, made, phase.shares))
        name = partial(planning.numbered, PREFIX, digits=self._plan.digits)
        target, files = Target(PREFIX, name, writer.commit, lambda _, receipt: run.record(receipt)), None
        if self.folder.single:
            files = GrowingFiles(run, self.outline.has_validation)
            files.rewind()
            target = Target(PREFIX, name, writer.encode, files.append)
        label = "write" if passes.count else None
        passes.drawn = draw(run, inputs, tasks_of_inputs, phase.limit, self.budget.measure, target, label)
        self.refuse_short_inputs(run, made)  # before a single file gets its name
        return Outcome(files=files.close() if files else None)

    def _write_partitions(self, run: Run, made: JobRows, writer: PartWriter) -> Outcome:
        size = self._plan.part_size
        pipeline = Pipeline(made.passes.evenly(made.gathered, size)) if made.gathered else made.pipelines[0]
        partitions = PartitionTasks(pipeline, run)
        units = self._units(run, partitions, writer)
        partitions.run(units, writer.commit, "write" if made.passes.count else None, "-write")
        if size and len(units) == len(partitions) and max((file.bytes for file in run.files()), default=0) > 2 * size:
            least = (
                f"{format_size(PARTITION_BYTES)} of rows"
                if self.outline.depends_on_all_inputs
                else f"one split of {spell('split_size')}"
            )
            return Outcome([f"parts are larger than {spell('part_size')}, since each holds at least {least}"])
        return Outcome()

    def _units(self, run: Run, partitions: PartitionTasks, writer: PartWriter) -> Mapping[str, range]:
        """The partitions of each part."""
        plan, follows_source = self._plan, self.sources[0] is not None and not self.outline.depends_on_all_inputs
        if plan.part_size and plan.limit is None:
            plan.limit = plan.part_size / _bytes_for_a_weight(run, partitions, writer)
            if follows_source:
                joined = Plan.of(self.plans[0].partitions, self.controls.digits, self._by_input, plan.limit)
                self.plans[0] = replace(joined, rows=self.plans[0].rows)
            run.save_plan(self._as_stored(), self._unit_count())
        if follows_source:
            return self.plans[0].spans()
        default = planning.default_limit(partitions.weights) if run.division.joins_partitions else 0
        groups = planning.grouped(partitions.weights, default if plan.limit is None else plan.limit)
        return dict(zip(self._names(len(groups)), groups, strict=True))

    def _count_direct_parts(self) -> int:
        cut, source = self.outline.cut, self.sources[0]
        if self._part_size or not self.outline.can_write_even_parts_directly or not self.pipelines[0].is_quick:
            return 0
        assert isinstance(cut, Evenly) and source
        weights = list(map(planning.weight_of, self.plans[0].partitions))
        return even.count_direct_parts(weights, cut.fill(int(source.estimated_rows), 0, None))

    def _write_directly(self, run: Run, made: JobRows, writer: PartWriter) -> Outcome:
        partitions = PartitionTasks(made.pipelines[0], run)
        groups = even.runs(partitions.weights, self._plan.direct_parts)
        partitions.run(dict(zip(self._names(len(groups)), groups, strict=True)), writer.commit, None, "-write")
        return Outcome()

    def _write_evenly(self, run: Run, cut: Evenly, blocks: Sequence[Block], writer: PartWriter) -> Outcome:
        groups = [group for subset in by_subset(blocks) for group in even.groups(subset, cut, self._plan.part_size)]
        units = []
        for name, group in zip(self._names(len(groups)), groups, strict=True):
            call = Call(partial(writer.commit_blocks, name, group))
            units.append(Task(name, call.itself, "write", weight=sum(block.bytes for block in group)))
        run_units(run, units, "write")
        return Outcome()

    def _names(self, count: int) -> list[str]:
        digits = planning.digits_for(count, self.plans[0].digits)
        return [planning.numbered(PREFIX, number, digits) for number in range(count)]

    def _as_stored(self) -> _PartsPlan:
        return msgspec.structs.replace(self._plan, inputs=[plan.stored() for plan in self.plans])

    def _unit_count(self) -> int | None:
        if count := self._plan.direct_parts:
            return len(even.runs(list(map(planning.weight_of, self.plans[0].partitions)), count))
        is_measured = not self._plan.part_size or self._plan.limit is not None
        follows_source = not self.outline.depends_on_all_inputs and not self.outline.has_corpus_stages
        return len(self.plans[0].units) if is_measured and follows_source else None


def _bytes_for_a_weight(run: Run, partitions: PartitionTasks, writer: PartWriter) -> float:
    """How large a file gets for each unit of weight read, as measured on a few partitions."""
    cheap = [
        n for n, splits in enumerate(partitions.splits) if not (splits and splits[0].sequential and splits[0].start)
    ]
    numbers = (cheap or [0])[:: len(cheap) // _PARTITIONS_MEASURED + 1]
    partitions.prepare(numbers)
    measured: list[Ended] = []
    tasks = [partitions.task(f"partition {number}", [number], writer.size, "-measure") for number in numbers]
    # A partition that fails here fails again when it is written, and is reported then.
    run_tasks(run, run.progress(None, label="measure"), InAnyOrder(tasks, measured.append))
    size = sum(ended.result for ended in measured)
    return size / sum(ended.task.weight for ended in measured) if size else 1.0
