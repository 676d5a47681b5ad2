"""Writing dataframes in order: up to a token budget, mixed by weights, or into one file."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import numpy.typing as npt

from etl.base import rows
from etl.base.errors import OutputError, UsageError
from etl.base.storage import Location, Where
from etl.run.cluster.connect import one_cluster
from etl.run.graph import plan as planning
from etl.run.graph.ledger import Settled
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.plan import Plan
from etl.run.graph.stage import Splits, empty_table
from etl.run.output.controls import Controls
from etl.run.output.folder import Folder
from etl.run.output.protocol import Run, open_run
from etl.run.output.rerun import START_AGAIN
from etl.run.output.summary import Summary
from etl.run.schedule.execute import Call, Failure, Outage, open_tasks, refuse_failures
from etl.run.schedule.window import Window
from etl.run.write import frames
from etl.run.write.append import GrowingFile
from etl.run.write.budget import Budget, last_rows, shuffled
from etl.run.write.frames import Feed, PartFormat, PartWriter
from etl.run.write.limit import head_of, shortfall

# Until a partition is counted. Too low a guess reads a little more ahead, and too high a guess idles a worker.
_TOKENS_IN_A_BYTE = 0.2


def write_in_order(
    inputs: Sequence[dd.DataFrame], out: Where, format: PartFormat, budget: Budget, controls: Controls, *, single: bool
) -> Summary:
    fractions = budget.fractions(len(inputs))
    place = Location.of(out, controls.storage_options)
    if single and not place.is_local:
        raise UsageError(f"One file can be grown only on a local disk. For {place.parent}, name a folder.")
    folder = Folder.for_file(place) if single else Folder.at(place)
    pipelines = [frames.as_planned(Pipeline.of(frame), folder, controls) for frame in inputs]
    _check(pipelines, budget, folder)
    names = re.escape(place.name) if single else rf"part-\d+{re.escape(format.suffix)}"
    # Which input a file belongs to decides the mix, and the list of all inputs does not show it.
    mix = [[_name(p), str(fraction)] for p, fraction in zip(pipelines, fractions, strict=True)] if inputs[1:] else None
    options = {"tokens": budget.tokens, "order": budget.order, "seed": budget.seed, "weights": mix}
    job = frames.describe_job(pipelines, format, names, options)
    with one_cluster(), open_run(folder, job, frames.inputs_of(pipelines), controls, growing=["tokens"]) as run:
        plans = _plans(run, pipelines, budget)
        count = sum(len(plan.units) for plan in plans)
        digits = run.previous.plan["digits"] if run.previous else planning.digits_for(count, controls.digits or 5)
        stored = {"digits": digits, "inputs": [plan.stored() for plan in plans]}
        notes = [f"{count:,} splits to draw from", *frames.notes_of(pipelines)]
        # Before `start`, which withdraws the manifest, so that a refusal leaves the output as it was.
        file = GrowingFile(run) if single else None
        if summary := run.start(plan=stored, notes=notes):
            return summary

        def draw(usable: Sequence[Pipeline]) -> list[_Input]:
            if file:
                file.rewind()  # the file loses its name before any receipt goes
            # Where the budget stops is decided for all inputs together, so those units are always redone.
            run.withdraw(unit for unit, receipt in run.receipts.items() if receipt.state["last"])
            if file:
                file.rewind()
            each = zip(usable, plans, fractions, strict=True)
            streams = [_Input.of(number, *parts, budget.tokens, folder) for number, parts in enumerate(each)]
            _Draw(run, streams, format, budget.tokens, digits, file).run()
            return streams

        streams, used = frames.soundly(run, pipelines, draw)
        notes, about = _outcome(run, streams, budget.tokens)
        return run.finish(
            notes=[*notes, *frames.notes_of(used)],
            about={**about, **frames.about_of(used)},
            files=file.close() if file else None,
        )


@dataclass
class _Input:
    """One input's way through its partitions."""

    number: int
    pipeline: Pipeline
    feed: Feed
    partitions: list[Splits]
    fraction: Fraction
    share: float
    tokens: int = 0
    index: int = 0
    """The next partition."""
    seen: list[float] = field(default_factory=lambda: [_TOKENS_IN_A_BYTE, 1.0])
    """Tokens and bytes so far, for a guess at what the next partitions hold."""
    last: tuple[Any, npt.NDArray[np.int64]] | None = None
    """The partition that would reach the share, and the tokens of its rows."""

    @classmethod
    def of(
        cls, number: int, pipeline: Pipeline, plan: Plan, fraction: Fraction, tokens: int | None, folder: Folder
    ) -> _Input:
        partitions = list(plan.units.values())
        if source := pipeline.source:
            pipeline = pipeline.reading(source, partitions)
        feed = Feed(pipeline, folder)
        feed.prepare(range(len(partitions)))
        return cls(number, pipeline, feed, partitions, fraction, math.ceil(tokens * fraction) if tokens else math.inf)

    @property
    def is_open(self) -> bool:
        return self.last is None and self.index < len(self.partitions)

    def advance(self, tokens: int) -> None:
        self.seen = [self.seen[0] + tokens, self.seen[1] + self._bytes(self.index)]
        self.tokens += tokens
        self.index += 1

    def expected(self, index: int) -> float:
        return self._bytes(index) * self.seen[0] / self.seen[1]

    def _bytes(self, index: int) -> int:
        return sum(split.weight for split in self.partitions[index]) or 1


class _Draw:
    """Takes each next partition from the input that is furthest behind its share."""

    def __init__(
        self,
        run: Run,
        inputs: Sequence[_Input],
        format: PartFormat,
        budget: int | None,
        digits: int,
        file: GrowingFile | None,
    ) -> None:
        self._run, self._inputs, self._budget, self._digits, self._file = run, inputs, budget, digits, file
        methods = sorted({method for each in inputs for method in each.pipeline.methods()})
        self._writer = PartWriter(run.folder, format, frames.schema_of(inputs[0].pipeline), methods)
        self._step, self._outage = 0, Outage()
        self._done = {(receipt.state["input"], receipt.state["index"]) for receipt in run.receipts.values()}

    @property
    def _unit(self) -> str:
        return planning.numbered("part-", self._step, self._digits)

    def run(self) -> None:
        run, budget = self._run, self._budget
        total = budget or sum(len(each.partitions) for each in self._inputs)
        self._progress = run.progress(total, run.totals.counts["tokens"] if budget else len(run.receipts))
        self._progress.budget = budget
        with open_tasks(run, self._progress) as tasks:
            self._window = Window(tasks, self._inputs[0].feed.task_name, _row_tokens)
            while not self._window.failures and any(each.is_open for each in self._inputs):
                if not self._adopt_receipt():
                    self._take(
                        min((each for each in self._inputs if each.is_open), key=lambda e: e.tokens / e.fraction)
                    )
            if not self._window.failures:
                run.withdraw(unit for unit in run.receipts if unit >= self._unit)
                self._write_last_rows()
            refuse_failures(run, self._window.flush(), skippable=False)

    def _adopt_receipt(self) -> bool:
        """Pass over the next unit if an earlier run committed it."""
        if (receipt := self._run.receipts.get(self._unit)) is None:
            return False
        each, tokens = self._inputs[receipt.state["input"]], receipt.counts.get("tokens", 0)
        if not (each.is_open and each.index == receipt.state["index"] and each.tokens + tokens < each.share):
            self._run.withdraw([self._unit])
            return False
        each.advance(tokens)
        self._step += 1
        return True

    def _take(self, each: _Input) -> None:
        self._read_ahead()
        partition, counts, error = self._window.take((each.number, each.index), partial(each.feed.call, each.index))
        if error is None:
            self._outage.clear()
        if error is not None:
            failure = Failure(self._unit, planning.describe(each.partitions[each.index]), error)
            if not self._run.controls.skip:
                refuse_failures(self._run, [*self._window.flush(), failure], skippable=True)
            if self._outage.is_shown_by(failure):
                self._window.flush()
                self._run.withdraw(self._outage.units)
                raise self._outage.error(self._run) from error
            self._write(each, Settled.nothing(), skipped=str(failure))
            each.advance(0)
        elif each.tokens + counts.sum() >= each.share:
            each.last = (partition, counts)
        else:
            self._write(each, partition)
            each.advance(int(counts.sum()))

    def _read_ahead(self) -> None:
        """Start the partitions that the budget is expected to need, in the order that it will need them."""
        cursors = {each.number: (each.index, float(each.tokens)) for each in self._inputs if each.is_open}
        while cursors and self._window.has_room:
            each = self._inputs[min(cursors, key=lambda number: cursors[number][1] / self._inputs[number].fraction)]
            index, tokens = cursors.pop(each.number)
            if (each.number, index) not in self._window and (each.number, index) not in self._done:
                self._window.start((each.number, index), each.feed.call(index), _predecessor(each, index))
            tokens += each.expected(index)
            if index + 1 < len(each.partitions) and tokens < each.share:
                cursors[each.number] = (index + 1, tokens)

    def _write_last_rows(self) -> None:
        crossing = {e.number: (int(e.share) - e.tokens, e.last[1]) for e in self._inputs if e.last}
        total = sum(each.tokens for each in self._inputs)
        for number, count in last_rows(self._budget or 0, total, crossing):
            each = self._inputs[number]
            assert each.last and self._budget
            tokens = int(each.last[1][:count].sum())
            total += tokens
            shorten = next((stage.shorten for stage in reversed(each.pipeline.stages) if stage.shorten), None)
            excess = max(0, total - self._budget) if shorten else 0
            self._write(each, each.last[0], partial(head_of, tokens=tokens - excess, shorten=shorten))
            each.tokens += tokens - excess

    def _write(
        self, each: _Input, partition: Any, trim: Callable[[Settled], Settled] | None = None, **more: Any
    ) -> None:
        unit = self._unit
        details = {"state": {"input": each.number, "index": each.index, "last": trim is not None}, **more}

        def commit(result: Any) -> None:
            if self._file:
                self._file.append(unit, *result)
            else:
                self._run.record(result)
            self._progress.advance(self._run.receipts[unit].counts.get("tokens", 0) if self._budget else 1)

        self._step += 1
        self._window.write(unit, Call(_finish, (self._writer, unit, partition, trim, details)), commit)


def _check(pipelines: Sequence[Pipeline], budget: Budget, folder: Folder) -> None:
    for pipeline in pipelines:
        if pipeline.source is None and Feed(pipeline, folder).taps_commit:
            raise UsageError(
                "Writing in order needs each partition to come from one split. Leave out repartition, concat and "
                "shuffles, or write the dataframe first and read it back."
            )
        if pipeline.source is None and budget.order != "source":
            raise UsageError("A shuffled order needs a dataframe from etl.read.")
        if budget.tokens and rows.token_counts(empty_table(pipeline.frame)) is None:
            raise UsageError("A token budget needs tokens to count. Add etl.count_tokens or etl.tokenize.")
        ours, first = frames.schema_of(pipeline), frames.schema_of(pipelines[0])
        if set(ours.names) != set(first.names):
            raise UsageError(f"Inputs that are mixed need the same columns, not {first.names} and {ours.names}.")


def _plans(run: Run, pipelines: Sequence[Pipeline], budget: Budget) -> list[Plan]:
    new, changed = run.changed_inputs()
    if run.previous and (changed or (new and (budget.order != "source" or len(pipelines) > 1))):
        raise OutputError(
            f"The input {min(changed or new)} {'has changed' if changed else 'is new'} since {run.folder} was planned, "
            f"and that would change which rows were drawn. {START_AGAIN}"
        )
    plans = []
    for number, pipeline in enumerate(pipelines):
        if (source := pipeline.source) is None:
            plans.append(Plan.of([()] * len(Feed(pipeline, run.folder).partitions)))
        elif run.previous:
            plans.append(Plan.restore(run.previous.plan["inputs"][number], source.files))
            plans[-1].update(source, new, ())
        else:
            plans.append(Plan.of(shuffled(source.plan(), budget.seed) if budget.order == "shuffled" else source.plan()))
    return plans


def _outcome(run: Run, inputs: Sequence[_Input], budget: int | None) -> tuple[list[str], dict[str, Any]]:
    if budget is None:
        return [], {}
    short = max(0, budget - sum(each.tokens for each in inputs))
    notes = shortfall(run, budget)
    mix = [
        {"input": _name(e.pipeline), "share": e.share, "tokens": e.tokens, "ran_dry": e.last is None} for e in inputs
    ]
    for part in mix if len(inputs) > 1 else ():
        verb = "ran dry at" if part["ran_dry"] else "gave"
        notes.append(f"{part['input']} {verb} {part['tokens']:,} tokens, for a share of {part['share']:,}")
    return notes, {"budget": budget, "short_by": short, "mix": mix}


def _name(pipeline: Pipeline) -> str:
    return ", ".join(source.label for source in pipeline.sources) or "a dataframe"


def _predecessor(each: _Input, index: int) -> tuple[int, int] | None:
    """The partition before this one in a remote stream. Two workers on one stream would fetch it twice."""
    lane = frames.lane_of(each.partitions[index])
    if lane is None or each.partitions[index][0].file.location.is_local:
        return None
    earlier = (i for i in range(index - 1, each.index - 1, -1) if frames.lane_of(each.partitions[i]) == lane)
    return next(((each.number, i) for i in earlier), None)


def _row_tokens(settled: Settled) -> npt.NDArray[np.int64]:
    counts = rows.token_counts(settled.kept)
    return np.zeros(0, np.int64) if counts is None else counts


def _finish(writer: PartWriter, unit: str, settled: Settled, trim: Any, details: dict[str, Any]) -> Any:
    """Commit a part, or for a single file give the driver what to append."""
    settled = trim(settled) if trim else settled
    if not writer.folder.single:
        return writer(unit, settled, **details)
    data = io.BytesIO()
    if settled.kept.num_rows:
        writer.format.write(frames.conform(settled.kept, writer.schema), data)
    tally = writer.tally(settled)
    return data.getvalue(), settled.kept.num_rows, {**tally, **details, "rejects": list(tally["rejects"])}
