"""Running the steps of a recipe that are not done."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from etl.base.errors import ShortError
from etl.base.storage import Location
from etl.recipes.mixing import where_rows_went
from etl.recipes.planning import sources_among
from etl.recipes.record import has_begun
from etl.recipes.shortfall import refuse_if_short, refuse_if_short_in_place, smallest_first
from etl.recipes.states import state_of
from etl.recipes.steps.cleaning import CleanStep, SourceStep
from etl.recipes.steps.drawing import DrawStep
from etl.recipes.steps.step import Controls, Step
from etl.run.output import Folder, Lease, Summary, audit, following_recipe

log = logging.getLogger("etl")


@dataclass
class Runner:
    steps: Sequence[Step]
    root: Location
    controls: Controls
    before: Mapping[str, Summary]
    """The state of each step before this run. It is empty if all is overwritten."""
    rebuild: bool
    lease: Lease
    _done: dict[str, Summary] = field(default_factory=dict)
    _redone: set[str] = field(default_factory=set)

    def run(self, sizes: Mapping[str, int]) -> dict[str, Summary]:
        """Gives the summary of each step. `sizes` are the bytes that each source's step reads."""
        for source in sources_among(self.steps) if self._has_cleaning_left() else ():
            if source not in self.steps:
                refuse_if_short_in_place(source, self.steps, self.controls)
        ordered = smallest_first(self.steps, sizes)
        with following_recipe(self.root, [step.name for step in ordered], self.before):
            return self._run_all(ordered)

    def _run_all(self, ordered: Sequence[Step]) -> dict[str, Summary]:
        for number, step in enumerate(ordered, 1):
            try:
                self._run_one(number, step)
                if isinstance(step, SourceStep) and self._has_cleaning_left():
                    refuse_if_short(step, self._done[step.name], self.steps)
            except ShortError as error:
                place = self.root / step.name
                drawn = audit.own_status(Folder.at(place)) if isinstance(step, DrawStep) and has_begun(place) else None
                error.args = (f"{error}\n{where_rows_went(error.inputs, self._done, drawn)}".rstrip(),)
                raise
        return {step.name: self._done[step.name] for step in self.steps}

    def _run_one(self, number: int, step: Step) -> None:
        state = self.before.get(step.name)
        if state and state.complete and self._redone.intersection(step.after):
            state = state_of(step, self.root, self.controls)
        if state and state.complete and not (self.rebuild and state.skipped):
            self._done[step.name] = state
            return
        self.lease.check()
        log.info("Step %d of %d: %s", number, len(self.steps), step.name, extra={"announce": True})
        overwrite = state is None or (self.rebuild and state.status == audit.STALE)
        inputs = [self.root / name for name in step.after]
        with step.explaining():
            summary = step.write(inputs, self.root / step.name, {**self.controls, "overwrite": overwrite})
        log.info("%s", summary)
        self._done[step.name] = summary
        self._redone.add(step.name)

    def _has_cleaning_left(self) -> bool:
        """Otherwise the mix itself comes soon, and tells more exactly what is lacking."""
        waiting = (step for step in self.steps if isinstance(step, CleanStep) and step.name not in self._done)
        return any(
            (step.cleaning.flags or step.cleaning.own_steps)
            and not (step.name in self.before and self.before[step.name].complete)
            for step in waiting
        )
