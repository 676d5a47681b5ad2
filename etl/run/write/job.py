"""What all jobs on dataframes share: planning their inputs, and running their phases."""

from __future__ import annotations

import logging
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import dask.dataframe as dd
import pyarrow as pa

from etl.base import rows
from etl.base.errors import FrontTooShort, OutputError, StaleError, UnsoundError, UsageError
from etl.base.own_secret import own_secret
from etl.run.cluster import one_cluster, reserve_memory
from etl.run.corpus.blocks import StagedRows
from etl.run.corpus.committed import StagedCorpus
from etl.run.corpus.interface import Prepare
from etl.run.corpus.join import JoinInputs
from etl.run.corpus.passes import Passes, row_bytes_for
from etl.run.driver import Work, drive
from etl.run.graph.expressions import count_partitions
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.plan import Plan
from etl.run.graph.result import Result
from etl.run.graph.stage import Stage, empty_table, with_rejected_rows
from etl.run.output import JOB, Controls, Folder, Job, Outcome, Run, Summary, Superseded
from etl.run.output.invalid import Change, InputsChanged, LossesAreRetried
from etl.run.output.overview import Drawing, StepProgress, current_step, part_name
from etl.run.output.upgrade import draws_whole_partitions
from etl.run.partitions.budget import Budget, Share
from etl.run.partitions.draw import DrawInput
from etl.run.schedule import Pace
from etl.run.write import identity, outcome
from etl.run.write.joint_schema import joint_schema
from etl.run.write.phases import (
    Chain,
    DrawIntoParts,
    Gather,
    Outline,
    Phase,
    RunCorpusStages,
    RunJoinedStages,
    Write,
    first_share,
)
from etl.run.write.scrub import Scrubber, stages_before_scrubbing
from etl.run.write.sink import CutRule, Evenly

Frames: TypeAlias = dd.DataFrame | Sequence[dd.DataFrame]

log = logging.getLogger("etl")


def pipelines_of(frames: Frames) -> list[Pipeline]:
    return list(map(Pipeline, with_same_subsets(frames if isinstance(frames, list | tuple) and frames else [frames])))


def with_same_subsets(frames: Sequence[Any]) -> list[dd.DataFrame]:
    """If one of the frames has a validation split, all get the column for it."""
    marked = list(map(with_rejected_rows, frames))
    if any(rows.SPLIT in frame.columns for frame in marked):
        return [frame if rows.SPLIT in frame.columns else _AllForTraining().lift(frame) for frame in marked]
    return marked


@dataclass(frozen=True)
class _AllForTraining(Stage):
    """For an input without a validation split that is mixed with one that has it."""

    name = "train"
    reads = ()

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result({rows.SPLIT: pa.repeat(rows.TRAIN, kept.num_rows)})


@dataclass
class JobRows:
    """The rows of a job, as far as its phases have brought them."""

    pipelines: list[Pipeline]
    passes: Passes
    gathered: StagedRows | None = None

    @property
    def engines(self) -> list[str]:
        """The fast engines that make them."""
        return sorted({*self.passes.engines, *(engine for each in self.pipelines for engine in each.engines())})


class FrameJob(Work):
    """Writes one dataframe, or a mix of several. A subclass cuts the rows into files."""

    def __init__(
        self, pipelines: Sequence[Pipeline], folder: Folder, cut: CutRule, budget: Budget, controls: Controls
    ) -> None:
        self._stored_job = stored = folder.job() if not controls.overwrite and (folder.state / JOB).stat() else None
        if stored and draws_whole_partitions(stored):
            budget = replace(budget, draws_whole_partitions=True)
        self.budget, self.controls = budget, controls
        self.pipelines = identity.all_pinned(pipelines, stored) if stored else list(pipelines)
        self.sources = [pipeline.source for pipeline in self.pipelines]
        files = (file for each in self.pipelines for source in each.sources for file in source.files)
        self.inputs = list({file.name: file for file in files}.values())
        secret = own_secret() if any(map(stages_before_scrubbing, self.pipelines)) else None
        self.folder = replace(folder, scrub=Scrubber.of(self.pipelines, self.inputs), secret=secret)
        self.outline = Outline(list(map(_chain_of, self.pipelines)), budget, cut)
        self.outline.phases()  # which refuses a budget that does not fit the inputs
        self.plans: list[Plan] = []
        self._check()
        self.schema = joint_schema([each.schema for each in self.pipelines], budget.fills_columns)

    def run(self) -> Summary:
        with one_cluster():
            reserve_memory(sum(pipeline.worker_bytes for pipeline in self.pipelines))
            return drive(self, self.controls)

    @abstractmethod
    def phases(self, run: Run) -> list[Phase]: ...

    @abstractmethod
    def write_files(self, run: Run, made: JobRows, phase: DrawIntoParts | Write) -> Outcome:
        """Run the last phase."""

    def pace(self, run: Run) -> Pace | None:
        """For the units of its passes."""
        return None

    def partition_rows(self, pipeline: Pipeline) -> int | None:
        """For a new plan: about the most rows in a partition, if the stages are slow."""
        return pipeline.partition_rows()

    def describe(self, command: str, names: str, sink: Mapping[str, Any]) -> Job:
        split_size = self._stored_job and self._finer_split_size() and self._stored_job.options["split_size"]
        return identity.describe(command, names, self.pipelines, self.budget, sink, split_size)

    def notes(self, pipelines: Sequence[Pipeline] = ()) -> list[str]:
        return list(dict.fromkeys(note for pipeline in pipelines or self.pipelines for note in pipeline.notes()))

    def plan_inputs(self, run: Run, **grouping: Any) -> tuple[list[str], list[Change]]:
        """Set `plans`. Gives the units of those plans that read changed inputs, and all changes since the last run."""
        new, changed = run.changed_inputs()
        self._refuse_changes(run, new, changed)
        stored = run.previous.plan["inputs"] if run.previous else []
        self._refuse_regrouping(stored)
        changes: list[Change] = [LossesAreRetried(run.is_finished, is_mix=len(self.pipelines) > 1)]
        self.plans, redone = [], []
        for number, (pipeline, source) in enumerate(zip(self.pipelines, self.sources, strict=True)):
            earlier = stored[number] if stored else None
            if source is None:
                plan = self._plan_without_source(pipeline, earlier, bool(new or changed))
            elif earlier and earlier["files"]:
                plan = Plan.restore(earlier, source.files)
                source = source.with_partition_rows(plan.rows) if plan.rows else source
                size = None if run.is_finished else self._finer_split_size()
                coarse = plan.files_in_partitions_over(size, besides=run.receipts) if size else set()
                depends_on_order = pipeline.wide_stages and not self.outline.depends_on_all_inputs
                redone += (plan.update_in_order if depends_on_order else plan.update)(source, new, changed | coarse)
            else:
                count = self.partition_rows(pipeline)
                source = source.with_partition_rows(count) if count else source
                plan = Plan.of(source.plan(), self.controls.digits, **grouping)
                plan.rows, plan.moved_rows = count, pipeline.partition_rows(after_moving=True)
                if earlier and not run.is_finished:  # that plan names no file, so its units cannot be matched
                    changes.append(Superseded(list(run.receipts)))
            self.plans.append(plan)
        return redone, [*changes, InputsChanged(redone)]

    def write(self, run: Run) -> Outcome:
        """If a fast engine proves wrong, all that it made is withdrawn, and the work is done with another."""
        whole_shuffles: set[int] = set()
        while True:
            usable = [pipeline.avoiding(run.unsound).pooled() for pipeline in self.pipelines]
            try:
                return self._with_notes(run, usable, *self._run_phases(run, usable, whole_shuffles))
            except FrontTooShort as short:
                log.info("The budget needs more rows than the shuffle has staged, so it now stages all.")
                whole_shuffles.add(short.pass_number)
                run.reload()
            except UnsoundError as error:
                if error.engine in run.unsound or not any(error.engine in each.engines() for each in usable):
                    raise
                log.warning("%s Redoing all that it wrote with another engine.", error)
                run.distrust(error.engine)

    def draw_inputs(self, run: Run, made: JobRows, shares: Sequence[Share]) -> list[DrawInput]:
        """A row is shortened by the stage that measured it, which the passes may have replaced by now."""
        inputs = []
        for number, (pipeline, share) in enumerate(zip(made.pipelines, shares, strict=True)):
            is_whole = self.outline.chains[number].merges_rows or self.budget.keeps_rows_whole
            shorten = None if is_whole else self.pipelines[number].avoiding(run.unsound).shorten
            inputs.append(DrawInput(pipeline, share, shorten))
        return inputs

    def refuse_short_inputs(self, run: Run, made: JobRows) -> None:
        """Call it once the draw is over."""
        outcome.refuse_short_inputs(run, self.budget, list(map(identity.name_of, self.pipelines)), made.passes.drawn)

    def _run_phases(self, run: Run, pipelines: Sequence[Pipeline], whole_shuffles: set[int]) -> tuple[JobRows, Outcome]:
        row_bytes = [pipeline.row_bytes for pipeline in pipelines]
        row_bytes += [row_bytes_for(plan.moved_rows) for plan in self.plans if plan.moved_rows]
        passes = Passes(run, self.budget, max(row_bytes), self.pace(run))
        passes.whole_shuffles = whole_shuffles
        made = JobRows(list(pipelines), passes)
        for number, (source, plan) in enumerate(zip(self.sources, self.plans, strict=False)):
            if source:
                made.pipelines[number] = pipelines[number].reading(source, plan.partitions)
        *earlier, last = self.phases(run)
        step = self._announce(earlier)
        for phase in earlier:
            step.input = self._input_of(phase)
            match phase:
                case RunCorpusStages(number, share):
                    corpus = StagedCorpus(passes, share, has_budget=self.budget.limit is not None)
                    drawn = share or first_share(number, [*earlier, last])
                    made.pipelines[number] = corpus.resolve(made.pipelines[number].before(JoinInputs), drawn)
                case RunJoinedStages(shares, limit):
                    step.begin_part(self._gathering)
                    corpus, inputs = StagedCorpus(passes, None, has_budget=False), self.draw_inputs(run, made, shares)
                    made.pipelines = [corpus.resolve_joined(pipelines[0], inputs, limit)]
                case Gather(shares, limit):
                    step.begin_part(self._gathering)
                    cut, is_last = self.outline.cut, phase is earlier[-1]
                    prepare = _for_any_partition(cut.prepare) if isinstance(cut, Evenly) and is_last else None
                    inputs = self.draw_inputs(run, made, shares)
                    made.gathered = passes.gather(inputs, limit, prepare, are_final=prepare is not None)
        assert isinstance(last, DrawIntoParts | Write)
        if isinstance(last, Write):  # any draw is over, so a shortfall is known before a file is written
            self.refuse_short_inputs(run, made)
        step.input = ""
        step.begin_part("write")
        return made, self.write_files(run, made, last)

    @property
    def _gathering(self) -> str:
        return "draw" if self.outline.is_drawn else "gather"

    def _input_of(self, phase: Phase) -> str:
        """The name of the input that it works on, if that is one of several."""
        if isinstance(phase, RunCorpusStages) and len(self.pipelines) > 1:
            return identity.name_of(self.pipelines[phase.input])
        return ""

    def _announce(self, phases: Sequence[Phase]) -> StepProgress:
        """Tell the dashboard what lies ahead, and what each input is to give."""
        step, budget, ahead = current_step(), self.budget, list[str]()
        for phase in phases:
            match phase:
                case RunCorpusStages(number):
                    stages = self.pipelines[number].before(JoinInputs).wide_stages
                    ahead += [part_name(stage.name, self._input_of(phase)) for stage in stages]
                case RunJoinedStages():
                    names = [stage.name for stage in self.pipelines[0].wide_stages]
                    ahead += [self._gathering, *names[names.index(JoinInputs.name) + 1 :]]
                case Gather():
                    ahead.append(self._gathering)
        step.parts_ahead, step.measure = [*ahead, "write"], budget.measure.name
        if budget.limit and budget.measure.shows_mix:
            inputs = zip(map(identity.name_of, self.pipelines), budget.fractions(len(self.pipelines)), strict=True)
            step.mix = [Drawing(name, math.ceil(budget.limit * fraction)) for name, fraction in inputs]
        return step

    def _with_notes(self, run: Run, pipelines: Sequence[Pipeline], made: JobRows, written: Outcome) -> Outcome:
        drawn = outcome.of_budget(run, self.budget, list(map(identity.name_of, pipelines)), made.passes.drawn)
        notes = list(drawn.notes)
        if self.outline.has_validation:
            notes.append(outcome.of_validation(run, self.budget, written.files or run.files()))
        remarks = [note for each in pipelines for note in each.remarks(run.totals.counts)]
        facts = {name: value for pipeline in pipelines for name, value in pipeline.about().items()}
        notes = list(dict.fromkeys([*notes, *self.notes(pipelines), *remarks, *written.notes]))
        return replace(written, notes=notes, about={**drawn.about, **facts, **written.about})

    def _refuse_changes(self, run: Run, new: set[str], changed: set[str]) -> None:
        takes_new = self.outline.takes_new_inputs
        if self.budget.limit:
            # A budget takes the first rows, so it can only go on into inputs that come after all others.
            takes_new &= {file.name for file in self.inputs[len(self.inputs) - len(new) :]} == new
        if run.previous and ((self.outline.depends_on_all_inputs and changed) or (new and not takes_new)):
            raise StaleError(
                f"The input {min(changed or new)} {'has changed' if changed else 'is new'} since {self.folder} was "
                f"planned, and that would change which rows were drawn or how they were mixed"
            )

    def _refuse_regrouping(self, stored: Sequence[Any]) -> None:
        """The job's list of files does not show to which input of a mix each belongs."""
        if len(stored) < 2:
            return
        planned = {name for plan in stored for name in plan["files"]}
        for plan, source in zip(stored, self.sources, strict=True):
            given = planned.intersection(file.name for file in source.files) if source else set()
            if plan["files"] and (moved := given ^ set(plan["files"])):
                raise StaleError(f"was mixed with {min(moved)} as a part of other inputs", str(self.folder))

    def _finer_split_size(self) -> int | None:
        """A split size below the stored one, where work that is left can be divided again."""
        if self._stored_job is None or self.outline.depends_on_all_inputs or not (source := self.sources[0]):
            return None
        size = source.options().get("split_size")
        return size if size and size < self._stored_job.options.get("split_size", 0) else None

    def _check(self) -> None:
        measure = self.budget.measure
        for pipeline in self.pipelines:
            for place in filter(self.folder.holds, pipeline.places()):
                raise OutputError(f"This job reads {place}, so it cannot write {self.folder}. Choose another output.")
            if self.budget.limit and measure.sizes(empty_table(pipeline.frame)) is None:
                raise UsageError(f"A budget needs {measure.name} to count. {measure.advice}")

    def _plan_without_source(self, pipeline: Pipeline, earlier: Any, inputs_differ: bool) -> Plan:
        if earlier and inputs_differ:
            raise StaleError(f"The inputs of {self.folder} changed, and this graph mixes their rows")
        count = count_partitions(pipeline.frame)
        if earlier and count and len(earlier["units"]) != count:
            raise StaleError(f"{self.folder} has {len(earlier['units'])} partitions, and this run {count}")
        return Plan.of([()] * count, earlier["digits"] if earlier else self.controls.digits, limit=0)


def subsets_pattern(job: FrameJob) -> str:
    """The start of a regular expression for the job's data files."""
    return f"({rows.TRAIN}|{rows.VALIDATION})/" if job.outline.has_validation else ""


def _chain_of(pipeline: Pipeline) -> Chain:
    return Chain(
        has_corpus_stages=bool(pipeline.wide_stages),
        moves_rows=pipeline.moves_rows,
        depends_on_later_rows=any(stage.depends_on_later_rows for stage in pipeline.wide_stages),
        merges_rows=any(stage.merges_rows for stage in pipeline.wide_stages),
        has_validation=rows.SPLIT in pipeline.frame.columns,
        is_joined=any(isinstance(stage, JoinInputs) for stage in pipeline.wide_stages),
    )


def _for_any_partition(prepare: Any) -> Prepare:
    return lambda table, number: prepare(table)
