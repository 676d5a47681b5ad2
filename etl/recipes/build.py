"""Running the steps that are not done, and storing the recipe with their result."""

from __future__ import annotations

import logging
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from etl.base.errors import OutputError
from etl.base.inputs import is_hidden
from etl.base.secrets import redact
from etl.base.sizes import plural
from etl.base.storage import Location, Where
from etl.recipes.card import CARD, data_card
from etl.recipes.recipe import Recipe
from etl.recipes.record import CLEAN, MIX, RECORD, SOURCES, Funnel, Record, save_if_changed
from etl.recipes.states import rehearse, state_of, states_of
from etl.recipes.steps import Step, steps_of
from etl.run.cluster import one_cluster
from etl.run.output import JOB, Controls, Folder, Rows, Summary
from etl.run.output.audit import STALE

log = logging.getLogger("etl")


def build(recipe: Recipe, out: Where, rebuild: bool, options: Controls) -> Summary:
    began, controls = time.monotonic(), asdict(options)
    root = Location.of(out, controls["storage_options"])
    steps, record = steps_of(recipe), _record_of(recipe, root)
    notes = _left_over(root, steps)
    with one_cluster():
        states = {} if controls["overwrite"] else states_of(steps, root, controls)
        is_done = bool(states) and all(state.complete and not (rebuild and state.skipped) for state in states.values())
        if not is_done:
            rehearse(steps, root, controls)
        if controls["dry_run"] and not is_done:
            return _plan_summary(root, steps, states, notes)
        if not rebuild:
            _refuse_stale(states)
        if not is_done:
            (root / CARD).delete()
            record.save(root)
            states = _run_steps(steps, root, controls, states, rebuild)
    record = msgspec.structs.replace(record, sources=record.funnels(states))
    if not controls["dry_run"]:
        _store(record, root, states, recipe.card)
    return _summary(record, root, states, notes, None if is_done else time.monotonic() - began)


def _run_steps(
    steps: Sequence[Step], root: Location, controls: Mapping[str, Any], before: Mapping[str, Summary], rebuild: bool
) -> dict[str, Summary]:
    done: dict[str, Summary] = {}
    redone: set[str] = set()
    for number, step in enumerate(steps, 1):
        state = before.get(step.name)
        if state and state.complete and redone.intersection(step.after):
            state = state_of(step, root, controls)
        if state and state.complete and not (rebuild and state.skipped):
            done[step.name] = state
            continue
        log.info("Step %d of %d: %s", number, len(steps), step.name, extra={"announce": True})
        overwrite = state is None or (rebuild and state.status == STALE)
        with step.explaining():
            inputs = [root / name for name in step.after]
            done[step.name] = step.write(inputs, root / step.name, {**controls, "overwrite": overwrite})
        log.info("%s", done[step.name])
        redone.add(step.name)
    return done


def _record_of(recipe: Recipe, root: Location) -> Record:
    total = sum(source.weight or 1 for source in recipe.sources)
    return Record(
        paths=[*([os.path.relpath(recipe.path, root.url)] if root.is_local else []), str(recipe.path)],
        text=redact(recipe.text, root.options),
        steps=[step.name for step in steps_of(recipe)],
        sources=[
            Funnel(source=source.name, weight=(source.weight or 1) / total if recipe.mixing else None)
            for source in recipe.sources
        ],
    )


def _left_over(root: Location, steps: Sequence[Step]) -> list[str]:
    """Notes on the outputs of steps that the recipe no longer has. It refuses a folder that is not a recipe's."""
    if root.stat():
        raise OutputError(f"{root} is a file, and a recipe writes a folder. Choose another output.")
    names = root.listing()
    if RECORD not in names and (other := next((n for n in names if not is_hidden(n) or n.endswith(JOB)), None)):
        raise OutputError(f"{root} holds files that no recipe wrote, such as {other}. Name a new or empty folder.")
    outputs = {name.removesuffix(f"/.etl/{JOB}") for name in names if name.endswith(f"/.etl/{JOB}")}
    unused = sorted(outputs - {step.name for step in steps})
    return [f"{name} is no longer a step of the recipe, and can be deleted" for name in unused]


def _refuse_stale(states: Mapping[str, Summary]) -> None:
    if stale := [f"  {name}: {'; '.join(state.notes)}" for name, state in states.items() if state.status == STALE]:
        head = f"{plural(len(stale), 'step')} of the recipe {'is' if len(stale) == 1 else 'are'} stale:"
        raise OutputError("\n".join([head, *stale, "Pass --rebuild to discard and redo what is stale."]))


def _store(record: Record, root: Location, states: Mapping[str, Summary], card: Mapping[str, Any]) -> None:
    manifests = {step: Folder.at(root / step).manifest() for step in record.steps}
    versions: dict[str, dict[str, None]] = {}
    for manifest in manifests.values():
        for name, version in manifest.versions.items():
            versions.setdefault(name, {})[version] = None
    record = msgspec.structs.replace(record, versions={name: " and ".join(seen) for name, seen in versions.items()})
    record.save(root)
    files = {step: manifest.files for step, manifest in manifests.items()}
    save_if_changed(root / CARD, data_card(record, states, files, card).encode(), root)


def _plan_summary(root: Location, steps: Sequence[Step], states: Mapping[str, Summary], notes: list[str]) -> Summary:
    statuses = {step.name: states[step.name].status if states else "planned" for step in steps}
    reasons = {name: state.notes for name, state in states.items() if state.status == STALE}
    lines = [
        f"{name} is {status}" + "".join(f": {why}" for why in reasons.get(name, ()))
        for name, status in statuses.items()
    ]
    advice = ["pass --rebuild to discard and redo what is stale"] if reasons else []
    about = {"steps": statuses, "stale": reasons}
    return Summary("run", str(root), STALE if reasons else "planned", about=about, notes=[*lines, *notes, *advice])


def _summary(
    record: Record, root: Location, states: Mapping[str, Summary], notes: list[str], seconds: float | None
) -> Summary:
    """Its rows are those of all cleaning, and its tokens and files those of the result."""
    sources = [state for name, state in states.items() if name.startswith(SOURCES)]
    rejected = sum((Counter(state.rows.rejected) for state in sources), Counter[str]())
    rejected.update(states[CLEAN].rows.rejected if CLEAN in states else {})
    kept = states[CLEAN].rows.kept if CLEAN in states else sum(state.rows.kept for state in sources)
    results = {name: states[name] for name in record.results}
    first = states[record.results[0]]
    said = [
        f"{name}: {note}"
        for name, state in states.items()
        for note in state.notes
        if not note.startswith("engine ") or state is first
    ]
    late = [
        f"{name}: {plural(state.rows.read - state.rows.kept, 'row')} rejected ({', '.join(state.rows.rejected)})"
        for name, state in states.items()
        if state.rows.rejected and name != CLEAN and not name.startswith(SOURCES)
    ]
    about = {
        "steps": dict.fromkeys(states, "complete"),
        "results": [state.output for state in results.values()],
        "sources": msgspec.to_builtins(record.sources),
        "tokens_estimated": record.results == [MIX] and bool(first.about.get("tokens_estimated")),
    }
    return Summary(
        "run",
        str(root),
        "already complete" if seconds is None else "complete",
        Rows.of(kept, rejected),
        first.tokens,
        files=sum(state.files for state in results.values()),
        bytes=sum(state.bytes for state in results.values()),
        seconds=seconds,
        about=about,
        notes=[*said, *late, *notes, f"the result is in {', '.join(results)}, and {CARD} describes it"],
        skipped=[f"{name}: {loss}" for name, state in states.items() for loss in state.skipped],
    )
