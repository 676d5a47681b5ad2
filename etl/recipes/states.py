"""Which of a recipe's steps are done or stale. Each job's own dry run decides, so a real run cannot disagree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from etl.base.errors import StaleError
from etl.base.results import CLEAN, HASHES, SOURCES
from etl.base.storage import Location
from etl.base.temporary import standing_for, temporary_folder
from etl.base.token_columns import IDS
from etl.recipes.carried import CARRIED
from etl.recipes.own_code import check_own_steps
from etl.recipes.planning import sources_among, steps_of
from etl.recipes.recipe import Recipe
from etl.recipes.record import Record, has_begun
from etl.recipes.steps.cleaning import AcrossSourcesStep, CleanStep
from etl.recipes.steps.drawing import TextDrawStep
from etl.recipes.steps.step import Controls, Step
from etl.recipes.steps.tokens import ConvertStep, DrawTokensStep, TokenizeStep
from etl.run.driver import RECOGNIZED
from etl.run.graph import Pipeline
from etl.run.output import Folder, Summary, audit
from etl.sinks.usage import with_present_path

_EMPTY = "rehearsed-rows.parquet"


def compared(
    recipe: Recipe, out: Location, earlier: Record | None, controls: Controls
) -> tuple[list[Step], dict[str, Summary], bool]:
    """The recipe's steps, the state of each in the output that has the record `earlier`, and whether all copy the text.

    The steps of an earlier release stand only while none is stale, since a rebuild must equal a fresh build.
    """
    carries, before = earlier.carries if earlier else CARRIED, dict[str, Summary]()
    if earlier and earlier.copies_text and not recipe.shards:
        steps = steps_of(recipe, out, carries, copies_text=True, draws_splits=earlier.draws_splits(out))
        before = _states_of(steps, out, controls)
        if all(state.status != audit.STALE for state in before.values()):
            return steps, before, True
    steps = steps_of(recipe, out, carries)
    states = _states_of(steps, out, controls)
    # The reasons that were found first name what the user has changed.
    changed = {name: state for name, state in before.items() if state.status == audit.STALE and name in states}
    return steps, states | changed, False


def _states_of(steps: Sequence[Step], out: Location, controls: Controls) -> dict[str, Summary]:
    states: dict[str, Summary] = {}
    for step in steps:
        waiting = [name for name in step.after if not states[name].complete]
        if waiting and has_begun(out / step.name):
            cause = "is stale" if states[waiting[0]].status == audit.STALE else "is still to be made"
            states[step.name] = _stale(out / step.name, [f"it is made from {waiting[0]}, which {cause}"])
        else:
            states[step.name] = _planned(out / step.name) if waiting else state_of(step, out, controls)
    return states


def state_of(step: Step, out: Location, controls: Controls) -> Summary:
    """The state of one step. The steps before it must be complete."""
    place = out / step.name
    if not has_begun(place):
        return _planned(place)
    try:
        with step.explaining():
            planned = step.write([out / name for name in step.after], place, _dry(controls))
    except StaleError as error:
        return _stale(place, [error.reason])
    changes = [
        f"the input {names[0].removeprefix(f'{out}/')} {verb}"
        + (f" (and {len(names) - 1:,} more)" if names[1:] else "")
        for key, verb in (("changed_inputs", "has changed"), ("new_inputs", "is new"))
        if (names := planned.about.get(key))
    ]
    folder = Folder.at(place)
    present = with_present_path(audit.own_status(folder), folder)
    # A job takes a larger budget as more work to do, and so refuses nothing.
    if (budget := step.budget) != (earlier := folder.job().options.get(step.budget_key)):
        unit = step.recipe.unit
        changes.append(f"it was written with {unit} {earlier}, and the recipe has {unit} {budget}")
    if changes:
        return _stale(place, changes)
    present = replace(present, about={**present.about, RECOGNIZED: planned.about.get(RECOGNIZED, False)})
    return (
        replace(present, status="unfinished")
        if present.complete and not (planned.complete or present.skipped)
        else present
    )


def rehearse(steps: Sequence[Step], out: Location, controls: Controls) -> dict[str, int]:
    """Dry-run every step, to find mistakes before any work. Later steps get empty files with the right columns.

    Gives the bytes that each source of text reads.
    """
    recipe, schemas, sizes = steps[0].recipe, dict[str, pa.Schema](), dict[str, int]()
    check_own_steps(recipe)
    if recipe.shards:  # the fields of samples are known only once they are fetched
        for step in (step for step in steps if not step.after):
            with step.explaining():
                step.write([], out / step.name, {**_dry(controls), "overwrite": True})
        return sizes
    in_place = [source for source in sources_among(steps) if source not in steps]
    with temporary_folder(str(out)) as folder, standing_for(f"/{_EMPTY}", ""):
        empty = Location.of(folder)
        for step in [*in_place, *steps]:
            inputs, place = [empty / name for name in step.after], (empty if step.after else out) / step.name
            with step.explaining():
                if isinstance(step, CleanStep):
                    source = next((each for each in in_place if each is step), None)
                    docs = source.frame_in_place(controls) if source else step.frame(inputs, controls)
                    schemas[step.name] = Pipeline.of(docs).schema
                    if isinstance(step, AcrossSourcesStep):
                        step.refuse_emptied_sources({name: schemas[name].names for name in step.after})
                    else:
                        sizes[step.name] = sum(file.size for file in Pipeline.of(docs).sources[0].files)
                    if not source:
                        step.write_frame(docs, place, {**_dry(controls), "overwrite": True})
                else:
                    if isinstance(step, TextDrawStep):
                        step.refuse_absent_columns({name: schema.names for name, schema in schemas.items()})
                    step.write(inputs, place, {**_dry(controls), "overwrite": True})
                    schemas[step.name] = _written_by(step, schemas)
            Path(folder, step.name).mkdir(parents=True)
            pq.write_table(schemas[step.name].empty_table(), Path(folder, step.name, _EMPTY))
    return sizes


def _written_by(step: Step, schemas: Mapping[str, pa.Schema]) -> pa.Schema:
    """As much of a step's columns as a later step looks at. `schemas` has those of the sources and earlier steps."""
    if step.name.endswith(f"/{HASHES}"):
        return pa.schema([("hash", pa.uint64())])
    if isinstance(step, TokenizeStep | DrawTokensStep | ConvertStep):
        return pa.schema([(IDS, pa.list_(pa.int32()))])
    read = (
        [schemas[CLEAN]] if CLEAN in schemas else [each for name, each in schemas.items() if name.startswith(SOURCES)]
    )
    return pa.schema({field.name: field for each in read for field in each}.values())


def _dry(controls: Controls) -> Controls:
    return {**controls, "dry_run": True, "overwrite": False}


def _planned(place: Location) -> Summary:
    return Summary("step", str(place), "planned")


def _stale(place: Location, reasons: list[str]) -> Summary:
    return replace(audit.own_status(Folder.at(place)), status=audit.STALE, notes=reasons)
