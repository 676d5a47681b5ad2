"""What a job on dataframes stores about itself, so that a later run can tell whether it is the same job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from etl.base.plugins import versions_of
from etl.run.graph.pipeline import Pipeline, merged_options
from etl.run.output import Job
from etl.run.output.rerun import agrees
from etl.run.output.run import as_stored
from etl.run.output.upgrade import DRAW_VERSION
from etl.run.partitions.budget import Budget


def describe(
    command: str, names: str, pipelines: Sequence[Pipeline], budget: Budget, sink: Mapping[str, Any], split_size: Any
) -> Job:
    """`split_size` is the stored one, where this run goes on with smaller splits."""
    options = merged_options([*(pipeline.options() for pipeline in pipelines), _of_budget(budget, pipelines)])
    options |= versions_of(type(stage) for pipeline in pipelines for stage in pipeline.stages)
    sources = [pipeline.source for pipeline in pipelines]
    if len(sources) == 1 and sources[0] and (guessed := sources[0].guessed_columns()):
        options["guessed_columns"] = guessed
    steps = _options_by_step(pipelines)
    if split_size:
        for each in (options, next(iter(steps.values()))):
            each["split_size"] = split_size
    return Job(
        command=command,
        options={**options, **sink},
        steps=steps,
        names=names,
        own_code=any(pipeline.has_own_code for pipeline in pipelines),
        # Without one source, Dask reads the inputs in tasks that commit nothing.
        hashes_reads=all(sources),
    )


def all_pinned(pipelines: Sequence[Pipeline], job: Job) -> list[Pipeline]:
    return [_pinned(pipeline, _for_input(job, number)) for number, pipeline in enumerate(pipelines, 1)]


def _for_input(job: Job, number: int) -> Job:
    """`job` as if it had only this input of its mix. The options of all inputs together hide those that differ."""
    own = {step: options for step, options in job.steps.items() if step.endswith(f" of input {number}")}
    if not own:
        return job
    of_steps = {name for options in job.steps.values() for name in options}
    shared = {name: value for name, value in job.options.items() if name.partition(" #")[0] not in of_steps}
    stages = [step.partition("(")[2].rpartition(")")[0] for step in own if step.startswith("stage")]
    return structs.replace(job, options={**shared, **merged_options(own.values()), "stages": stages})


def _pinned(pipeline: Pipeline, job: Job) -> Pipeline:
    """`pipeline`, reading the files, versions and columns that the stored `job` has fixed."""
    pipeline, source = pipeline.as_planned(job.options), pipeline.source
    if source is None:
        return pipeline
    if (as_then := source.as_planned(job.options).with_inputs_of(job)) is not source:
        pipeline = pipeline.reading(as_then)
    options = as_stored({name: value for name, value in pipeline.options().items() if name != "split_size"})
    if not pipeline.has_own_code and agrees(job, options) and (same := as_then.with_columns_of(job)) is not as_then:
        pipeline = pipeline.reading_other_columns(same)
    return pipeline


def name_of(pipeline: Pipeline) -> str:
    return ", ".join(source.label for source in pipeline.sources) or "a dataframe"


def _of_budget(budget: Budget, pipelines: Sequence[Pipeline]) -> dict[str, Any]:
    options: dict[str, Any] = {budget.measure.name: budget.limit} if budget.limit else {}
    if budget.order != "source":
        options |= {"order": budget.order, "seed": budget.seed}
        options |= {} if budget.draws_whole_partitions else {DRAW_VERSION: 2}
    if budget.has_repeats:
        options["max_repeats"] = budget.repeats(len(pipelines))
    if len(pipelines) > 1:
        # Which input a file belongs to decides the mix, and the list of all inputs does not show it.
        fractions = budget.fractions(len(pipelines))
        options["weights"] = [[name_of(each), str(part)] for each, part in zip(pipelines, fractions, strict=True)]
    return options


def _options_by_step(pipelines: Sequence[Pipeline]) -> dict[str, Any]:
    steps = {}
    for number, pipeline in enumerate(pipelines, 1):
        whose = f" of input {number}" if len(pipelines) > 1 else ""
        for place, source in enumerate(pipeline.sources, 1):
            steps[f"source {place}{whose}"] = source.options()
        for place, stage in enumerate(pipeline.stages, 1):
            steps[f"stage {place} ({stage.name}){whose}"] = stage.options()
    return dict(as_stored(steps))
