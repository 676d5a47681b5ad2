"""Building a recipe: comparing it with its output, running what is left, and storing its record and its card."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import msgspec

from etl.base.errors import InputError, OutputError
from etl.base.inputs import is_hidden
from etl.base.own_output import reading_outside
from etl.base.results import JOB, MIX, RECIPE, REPORT, SOURCES, in_mix, text_steps
from etl.base.sizes import plural
from etl.base.spelling import spell
from etl.base.storage import Location, Where
from etl.recipes.card import CARD, data_card
from etl.recipes.carried import CARRIED
from etl.recipes.estimate import estimates_of
from etl.recipes.features import features_of
from etl.recipes.own_code import notes_on_reuse
from etl.recipes.planning import draws_among, steps_of
from etl.recipes.pool import clear_pool, pool_of
from etl.recipes.public_text import public_text
from etl.recipes.recipe import Recipe
from etl.recipes.record import FORMAT, DamagedRecordError, Funnel, Record, save_if_changed
from etl.recipes.running import Runner
from etl.recipes.states import compared, rehearse
from etl.recipes.steps.cleaning import url_column_of
from etl.recipes.steps.drawing import MixStep
from etl.recipes.steps.step import Step
from etl.recipes.steps.tokens import DrawTokensStep
from etl.recipes.summary import plan_summary, result_summary
from etl.run.cluster import one_cluster
from etl.run.driver import RECOGNIZED
from etl.run.output import Controls, Folder, Lease, Manifest, Summary, refuse_if_held
from etl.run.output.audit import STALE
from etl.text.names import names_in

log = logging.getLogger("etl")


def build(recipe: Recipe, out: Where, rebuild: bool, options: Controls) -> Summary:
    began, root = time.monotonic(), Location.of(out, options.storage_options)
    # Steps must read earlier steps in the output. Each checks for itself that the user's inputs lie outside it.
    with one_cluster(), reading_outside(None):
        # A first look takes no lease, so that a folder which is refused, finished or read-only is left as it is.
        if not options.dry_run:
            refuse_if_held(Folder.at(root))
        job = _Build(recipe, root, rebuild, asdict(options))
        sizes = {} if job.is_done else rehearse(job.steps, root, job.controls)
        if options.dry_run:
            return job.summary(None) if job.is_done else job.planned()
        job.refuse_stale()
        job.remember_moves()
        if job.is_done and job.is_stored():
            return job.summary(None)
        with Lease(Folder.at(root)) as lease:
            if _earlier_record(root) != job.earlier:  # another driver was quicker
                job = _Build(recipe, root, rebuild, asdict(options))
                job.refuse_stale()
            was_done = job.is_done
            if not was_done:
                job.run(lease, sizes)
            job.store()
        return job.summary(None if was_done else time.monotonic() - began)


class _Build:
    """A recipe and the state of its output at `root`. Creating this object writes nothing."""

    def __init__(self, recipe: Recipe, root: Location, rebuild: bool, controls: Mapping[str, Any]) -> None:
        self.recipe, self.root, self.rebuild, self.controls = recipe, root, rebuild, controls
        self.earlier = _earlier_record(root)
        outputs = _outputs_in(root)
        earlier = None if controls["overwrite"] else self.earlier
        if controls["overwrite"]:
            self.steps, self.states, copies_text = steps_of(recipe, root, CARRIED), dict[str, Summary](), False
        else:
            self.steps, self.states, copies_text = compared(recipe, root, earlier, controls)
        self.left_over = sorted(outputs - {step.name for step in self.steps})
        self.record = _record_of(recipe, root, self.steps, earlier.carries if earlier else list(CARRIED), copies_text)

    @property
    def is_done(self) -> bool:
        states = self.states.values()
        return bool(states) and all(state.complete and not (self.rebuild and state.skipped) for state in states)

    def refuse_stale(self) -> None:
        if not self.rebuild:
            _refuse_stale(self.states)
        redacts_more = not set(self.record.redacts) <= set(self.earlier.redacts if self.earlier else ())
        if self.left_over and redacts_more and not self.is_done:
            raise OutputError(
                f"{self.root} holds steps that the recipe no longer has, and that were made before it redacted as it "
                f"does now: {', '.join(self.left_over)}. Delete them or move them away, and run this again."
            )

    def remember_moves(self) -> None:
        """Have each complete step store where its inputs lie now, so that the next run need not read them."""
        for step in self.steps if self.states else ():
            state = self.states[step.name]
            if state.complete and state.about.get(RECOGNIZED) and not state.skipped:
                step.write([self.root / name for name in step.after], self.root / step.name, self.controls)

    def run(self, lease: Lease, sizes: Mapping[str, int]) -> None:
        # Both describe the steps as they were, and the report quotes their rows.
        (self.root / CARD).delete()
        (self.root / REPORT).delete()
        self.record.save(self.root)
        if self.controls["overwrite"]:
            clear_pool(self.root)
        with pool_of(self.root, redacts=bool(self.record.redacts)):
            self.states = Runner(self.steps, self.root, self.controls, self.states, self.rebuild, lease).run(sizes)

    def is_stored(self) -> bool:
        record, card = self._finished
        return record == self.earlier and bool((self.root / CARD).stat()) and (self.root / CARD).read() == card

    def store(self) -> None:
        record, card = self._finished
        save_if_changed(self.root / CARD, card, self.root)
        record.save(self.root)

    def planned(self) -> Summary:
        try:
            estimates = estimates_of(self.steps, self.states, self.root, self.controls)
        except InputError as error:
            if not self.controls["skip"]:
                raise
            return plan_summary(
                self.root, self.steps, self.states, [], [f"there is no estimate: {error}", *self._notes]
            )
        return plan_summary(self.root, self.steps, self.states, estimates, self._notes)

    def summary(self, seconds: float | None) -> Summary:
        notes = [*self._notes, *self._unblocked()]
        return result_summary(self._finished[0], self.root, self.states, notes, seconds)

    @property
    def _notes(self) -> list[str]:
        notes = [f"{name} is no longer a step of the recipe, and can be deleted" for name in self.left_over]
        notes += notes_on_reuse(self.recipe)
        if self.recipe.mixes:
            unused = [source.name for source in self.recipe.sources if not self.recipe.parts_of(source.name)]
            notes += [f"no mix draws from {name}" for name in unused]
        if any(isinstance(step, MixStep) and step.draws_splits for step in self.steps):
            notes.append(
                "an earlier release drew this mix by whole splits, and counted the tokens that a layout cuts off; "
                f"delete {self.root / MIX} and pass {spell('rebuild', True)} to draw it by document"
            )
        return notes

    def _unblocked(self) -> list[str]:
        column = url_column_of(self.recipe)
        sources = {name: each for name, each in self._manifests.items() if column and name.startswith(SOURCES)}
        lacking = [name for name, manifest in sources.items() if column not in manifest.options["columns"]]
        return [f"{name} has no column {column}, so block_urls found nothing to check in it" for name in lacking]

    @cached_property
    def _manifests(self) -> dict[str, Manifest]:
        return {step: Folder.at(self.root / step).manifest() for step in self.record.steps}

    @cached_property
    def _finished(self) -> tuple[Record, bytes]:
        """The record and the card, once all steps are complete."""
        versions: dict[str, dict[str, None]] = {}
        for manifest in self._manifests.values():
            for name, version in manifest.versions.items():
                versions.setdefault(name, {})[version] = None
        joined = {name: " and ".join(seen) for name, seen in versions.items()}
        record = msgspec.structs.replace(self.record.counted(self.states), versions=joined)
        files, header = {step: manifest.files for step, manifest in self._manifests.items()}, dict(self.recipe.card)
        if (
            len(record.texts) > 1
            and not (record.mixes or record.has_images)
            and (features := features_of([self.root / s / files[s][0].name for s in record.texts]))
        ):
            header.setdefault("dataset_info", {"config_name": "text", "features": features})
        return record, data_card(record, self.states, files, header).encode()


def _earlier_record(root: Location) -> Record | None:
    try:
        return Record.at(root)
    except DamagedRecordError as error:
        log.info("%s", error)  # this run writes it anew
        return None


def _record_of(recipe: Recipe, root: Location, steps: Sequence[Step], carries: list[str], copies_text: bool) -> Record:
    funnels = {
        mix.name: [Funnel(source=part.source, weight=mix.budget and mix.fraction_of(part)) for part in mix.parts]
        for mix in recipe.mixes
    }
    unnamed = funnels.pop("", [Funnel(source=source.name) for source in recipe.sources])
    draws = draws_among(steps)
    names = _with_results_first(recipe, [step.name for step in steps])
    # The cleaned text stands for the tokens only where all of it is tokenized.
    has_all = not (recipe.mixes or any(draw.in_place for draw in draws))
    return Record(
        format=1 if copies_text and not funnels else FORMAT,  # which earlier releases still read
        paths=[*([os.path.relpath(recipe.path, root.url)] if root.is_local else []), str(recipe.path)],
        text=public_text(recipe.text, recipe.path.parent, root.options),
        steps=names,
        copies_text=copies_text,
        text_steps=[
            name
            for name in text_steps(names)
            if has_all or (name.rpartition("/")[2] == MIX and not name.startswith(SOURCES))
        ],
        draws={draw.mix.name: draw.name for draw in draws if isinstance(draw, DrawTokensStep)},
        carries=carries,
        mixes_documents=any(not (isinstance(draw, MixStep) and draw.draws_splits) for draw in draws),
        has_images=bool(recipe.shards),
        redacts=_redacted(recipe),
        sources=unnamed,
        mixes=funnels,
    )


def _with_results_first(recipe: Recipe, names: list[str]) -> list[str]:
    """The first step of tokens is a mix's result. So they come in the recipe's order, whichever is made first."""
    mixes = [mix.name for mix in recipe.mixes] or [""]
    ordered = [in_mix(mix, each.name) for mix in mixes for each in recipe.tokenizings]
    in_turn = iter(ordered)
    return [next(in_turn) if name in ordered else name for name in names]


def _redacted(recipe: Recipe) -> list[str]:
    cleanings = {source.name: source.cleaning for source in recipe.sources}
    if recipe.cleaning:
        cleanings["*"] = recipe.cleaning
    return [
        f"{name}:{kind}"
        for name, cleaning in cleanings.items()
        for kind in names_in(cleaning.options().flags.get("redact") or ())
    ]


def _outputs_in(root: Location) -> set[str]:
    """The steps that have begun. It refuses a folder that is not a recipe's."""
    if root.stat():
        raise OutputError(f"{root} is a file, and a recipe writes a folder. Choose another output.")
    names = root.listing()
    if RECIPE not in names and (other := next((n for n in names if not is_hidden(n) or n.endswith(JOB)), None)):
        raise OutputError(f"{root} holds files that no recipe wrote, such as {other}. Name a new or empty folder.")
    return {name.removesuffix(f"/{JOB}") for name in names if name.endswith(f"/{JOB}")}


def _refuse_stale(states: Mapping[str, Summary]) -> None:
    if stale := [f"  {name}: {'; '.join(state.notes)}" for name, state in states.items() if state.status == STALE]:
        head = f"{plural(len(stale), 'step')} of the recipe {'is' if len(stale) == 1 else 'are'} stale:"
        raise OutputError(
            "\n".join([head, *stale, f"Pass {spell('rebuild', True)} to discard and redo what is stale."])
        )
