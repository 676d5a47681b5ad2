"""The whole of a running job or recipe: its steps, and the `Progress` of each pass that they have begun."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from etl.base.storage import Location
from etl.run.output.progress import Progress
from etl.run.output.records import Totals
from etl.run.output.summary import Summary

WAITING, RUNNING, COMPLETE, FAILED, STOPPED = "waiting", "running", "complete", "failed", "stopped"


@dataclass
class Drawing:
    """One input of a mix."""

    name: str
    share: int
    drawn: int = 0


@dataclass
class StepProgress:
    """One job."""

    name: str
    state: str = WAITING
    summary: Summary | None = None
    """Once it is complete."""
    totals: Totals = field(default_factory=Totals)
    passes: list[tuple[str, Progress]] = field(default_factory=list)
    """Each with the part of the plan that it belongs to."""
    part: str = ""
    input: str = ""
    """The name of the one input of a mix that the present parts work on."""
    parts_ahead: list[str] = field(default_factory=list)
    """Such as dedup, shuffle and write. How many passes each takes depends on the data."""
    mix: list[Drawing] = field(default_factory=list)
    measure: str = ""
    """What the mix is counted in."""
    began: float | None = None
    ended: float | None = None

    def begin_part(self, stage: str) -> None:
        self.part = name = part_name(stage, self.input)
        if name in self.parts_ahead:
            self.parts_ahead = self.parts_ahead[self.parts_ahead.index(name) + 1 :]

    def add_drawn(self, number: int | None, size: int) -> None:
        if number is not None and self.mix:
            self.mix[number].drawn += size

    @property
    def running_pass(self) -> Progress | None:
        return next((progress for _, progress in self.passes[-1:] if not progress.final), None)


@dataclass
class Overview:
    command: str
    output: str
    steps: dict[str, StepProgress]
    """By the place of their output."""
    is_recipe: bool
    state: str = RUNNING
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    began: float = field(default_factory=time.monotonic)
    shown_on: Any = None
    """The cluster whose dashboard shows it."""
    on_end: ExitStack = field(default_factory=ExitStack)

    @property
    def running_pass(self) -> Progress | None:
        return next(filter(None, (step.running_pass for step in list(self.steps.values()))), None)


_overview: ContextVar[Overview | None] = ContextVar("etl_overview", default=None)
_step: ContextVar[StepProgress | None] = ContextVar("etl_step_progress", default=None)
current_overview = _overview.get


def part_name(stage: str, input: str) -> str:
    return f"{stage} {input}".rstrip()


def current_step() -> StepProgress:
    """Outside a job, this is one that nobody reads."""
    return _step.get() or StepProgress("")


@contextmanager
def following_recipe(root: Location, names: Sequence[str], states: Mapping[str, Summary]) -> Iterator[None]:
    """Show the jobs in this block as steps of one recipe. `names` are their folders in `root`, in running order."""
    steps = {str(root / name): StepProgress(name) for name in names}
    for step in steps.values():
        if step.name in states and states[step.name].complete:
            step.state, step.summary = COMPLETE, states[step.name]
    with _following(Overview("run", str(root), steps, is_recipe=True)):
        yield


@contextmanager
def following_job(command: str, output: str) -> Iterator[StepProgress]:
    with ExitStack() as stack:
        overview = _overview.get() or stack.enter_context(_following(Overview(command, output, {}, is_recipe=False)))
        name = overview.steps[output].name if output in overview.steps else command
        step = overview.steps[output] = StepProgress(name, RUNNING, began=time.monotonic())
        stack.callback(_step.reset, _step.set(step))
        try:
            with _setting_state(step):
                yield step
        finally:
            step.ended = time.monotonic()


@contextmanager
def _following(overview: Overview) -> Iterator[Overview]:
    with overview.on_end, _setting_state(overview):
        overview.on_end.callback(_overview.reset, _overview.set(overview))
        yield overview


@contextmanager
def _setting_state(subject: Overview | StepProgress) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        subject.state = FAILED if isinstance(error, Exception) else STOPPED
        raise
    subject.state = COMPLETE
