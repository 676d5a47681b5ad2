"""Drawing partitions in order: up to a budget, mixed by weights, or into one file.

A portion is a partition, or slices of several. Portions are computed ahead and stay on their workers. The driver
fetches the sizes of their rows, decides in order what each contributes, and has that written.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from msgspec.structs import replace as with_fields

from etl.base.errors import FrontTooShort, InputError
from etl.run.graph.accounting import Accounted
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.protocols import Shorten
from etl.run.output import Receipt, Run, SequenceEnded, Superseded
from etl.run.output.overview import current_step
from etl.run.output.states import Drawn
from etl.run.partitions.budget import Measure, Share, last_rows
from etl.run.partitions.portions import DrawOrder, Portion
from etl.run.partitions.tasks import PartitionTasks
from etl.run.schedule import Call, Ended, Failure, Scheduler, Task, refuse_failures, run_tasks

CHECKSUM = "draw._checksum"
# Until a partition is measured. Too low a guess reads a little more ahead, and too high a guess idles a worker.
_SIZE_OF_A_BYTE = 0.2


@dataclass(frozen=True)
class DrawInput:
    pipeline: Pipeline
    share: Share = field(default_factory=Share)
    shorten: Shorten | None = None


@dataclass(frozen=True)
class Target:
    """Where the drawn rows go. Each portion becomes a unit, named by `prefix` and its step in the draw."""

    prefix: str
    name: Callable[[int], str]
    write: Callable[..., Any]
    """On a worker: takes the unit, the partitions and `drawn=`."""
    accept: Callable[[str, Any], None]
    """On the driver, in order: takes the unit and what `write` gave, and records the receipt."""


def draw(
    run: Run,
    inputs: Sequence[DrawInput],
    tasks_of_inputs: Sequence[PartitionTasks],
    limit: int | None,
    measure: Measure,
    target: Target,
    label: str | None,
) -> list[Receipt]:
    """Commit what is missing of the draw, and give its receipts. `limit` covers the shares that have an amount."""
    streams = [_Stream(number, *pair) for number, pair in enumerate(zip(inputs, tasks_of_inputs, strict=True))]
    for stream in streams:
        portions = (stream.order[index] for index in range(stream.order.epoch_length))
        stream.partitions.prepare(dict.fromkeys(number for portion in portions for number in portion.numbers))
    tasks = _Draw(run, streams, limit, measure, target, label)
    run_tasks(run, tasks.progress, tasks)
    refuse_failures(run, tasks.failures)
    return [run.receipts[target.name(step)] for step in range(tasks.step)]


def add_to_mix(receipt: Receipt, shares: Sequence[Share], measure: Measure) -> None:
    """Count a unit of a draw towards the mix that the dashboard shows."""
    if state := receipt.state_as(Drawn):
        current_step().add_drawn(shares[state.input].input, receipt.counts.get(measure.name, 0))


class _Stream:
    """One input's way through its partitions."""

    def __init__(self, number: int, given: DrawInput, partitions: PartitionTasks) -> None:
        self.number, self.share, self.shorten, self.partitions = number, given.share, given.shorten, partitions
        self.order = DrawOrder(partitions.splits, self.share, number)
        self._front_of_pass = max((source.front_of_pass for source in given.pipeline.sources), default=0)
        self.taken = self.index = 0
        self.last: Ended | None = None
        """The portion that would reach the share."""
        self._size_seen, self._weight_seen = _SIZE_OF_A_BYTE, 1.0

    @property
    def is_open(self) -> bool:
        is_empty = self.index >= self.order.epoch_length and not self.taken
        return self.last is None and self.index < len(self.order) and not is_empty

    def next_place(self) -> Drawn:
        """With repeats, an added file changes which partition an index means. So the receipt names that too."""
        if self.share.repeats == 1:
            return Drawn(self.number, self.index)
        epoch = self.index // self.order.epoch_length + 1
        return Drawn(self.number, self.index, partition=self.order[self.index].numbers[0], epoch=epoch)

    def advance(self, size: int) -> None:
        self._size_seen += size
        self._weight_seen += self.order[self.index].weight(self.partitions.weights)
        self.taken += size
        self.index += 1

    def require_rest(self) -> None:
        """Raise if it has used up the front of a shuffle, and so would end or repeat too early."""
        if self._front_of_pass and self.index >= self.order.epoch_length:
            raise FrontTooShort(self._front_of_pass)

    def expected_size(self, index: int) -> float:
        return self.order[index].weight(self.partitions.weights) * self._size_seen / self._weight_seen

    def remote_lanes(self, index: int) -> set[str]:
        """The remote streams that a portion reads. Two workers on one would each fetch it."""
        firsts = [splits[0] for number in self.order[index].numbers if (splits := self.partitions.splits[number])]
        return {split.file.name for split in firsts if split.sequential and not split.file.location.is_local}


class _Draw:
    """Takes each next portion from the stream that is furthest behind its share."""

    def __init__(
        self, run: Run, streams: Sequence[_Stream], limit: int | None, measure: Measure, target: Target, label: Any
    ) -> None:
        self._run, self._streams, self._limit, self._measure, self._target = run, streams, limit, measure, target
        self.progress = run.progress(limit or sum(len(stream.order) for stream in streams), label=label)
        self.progress.budget, self.progress.budget_unit = limit, measure.name
        self.step = 0
        self.failures: list[Failure] = []
        self._is_decided = False
        self._reads: dict[tuple[int, int], Task] = {}
        self._writes: deque[Task] = deque()
        self._ended: dict[Task, Ended] = {}
        self._lanes: dict[Task, set[str]] = {}
        """The compressed streams that each running read is in."""
        self._worker_of_lane: dict[str, str | None] = {}
        states = (receipt.state_as(Drawn) for unit, receipt in run.receipts.items() if unit.startswith(target.prefix))
        self._committed = {(state.input, state.index) for state in states if state}

    def advance(self, scheduler: Scheduler) -> bool:
        while self._writes and self._writes[0] in self._ended:
            self._accept(self._ended.pop(self._writes.popleft()))
        while not self._is_decided and len(self._writes) <= scheduler.window + 1:
            for stream in self._streams if not self.failures else ():
                stream.require_rest()
            open_streams = [stream for stream in self._streams if stream.is_open]
            if self.failures or not open_streams:
                self._decide_end(scheduler)
            elif not self._adopt_receipt():
                behind = min(open_streams, key=lambda stream: stream.taken / stream.share.fraction)
                if not self._take(scheduler, behind):
                    break
        return bool(self._writes) or not self._is_decided

    def on_end(self, ended: Ended) -> None:
        self._ended[ended.task] = ended
        self._worker_of_lane |= dict.fromkeys(self._lanes.pop(ended.task, ()), ended.worker)

    def _adopt_receipt(self) -> bool:
        """Pass over the next unit if an earlier run committed it. An input's final, cut partition is always redone."""
        unit = self._target.name(self.step)
        if (receipt := self._run.receipts.get(unit)) is None:
            return False
        state, size = receipt.state_as(Drawn), receipt.counts.get(self._measure.name, 0)
        assert state
        stream = self._streams[state.input]
        if not stream.is_open or stream.next_place() != state or stream.taken + size >= stream.share.amount:
            self._committed.discard((state.input, state.index))
            self._run.invalidate(Superseded([unit]))
            return False
        stream.advance(size)
        self._count(receipt)
        self.step += 1
        return True

    def _take(self, scheduler: Scheduler, stream: _Stream) -> bool:
        """Decide on the stream's next portion. Gives False while that is still being computed."""
        place = stream.number, stream.index
        if place not in self._reads:
            self._start_reading(scheduler, stream, stream.index)
        self._read_ahead(scheduler)
        if self._reads[place] not in self._ended:
            return False
        read = self._ended.pop(self._reads.pop(place))
        if read.failure:
            self.failures.append(replace(read.failure, name=self._target.name(self.step)))
        elif stream.taken + read.result.sum() >= stream.share.amount:
            stream.last = read
        else:
            self._write(scheduler, stream, read)
            stream.advance(int(read.result.sum()))
        return True

    def _start_reading(self, scheduler: Scheduler, stream: _Stream, index: int) -> None:
        portion = stream.order[index]
        name = f"partition {portion.numbers[0]}" if len(portion.numbers) == 1 else f"portion {stream.number}-{index}"
        task = stream.partitions.task(name, portion.numbers, partial(rows_of, portion), slices=portion.slices)
        self._lanes[task] = set(filter(None, map(stream.partitions.lane, portion.numbers)))
        task.measure = partial(_row_sizes, self._measure)
        # What a portion adds to a budget is only a guess, and before the first is measured a wild one.
        expected = min(stream.expected_size(index), stream.share.amount - stream.taken) if stream.index else 0
        task.weight = expected if self._limit else 1
        self._reads[stream.number, index] = task
        scheduler.submit(task, self._worker_of_lane.get(task.lane or ""))

    def _read_ahead(self, scheduler: Scheduler) -> None:
        """Start the portions that the budget is expected to need, in the order that it will need them."""
        busy = {lane for lanes in self._lanes.values() for lane in lanes}
        cursors = {stream: (stream.index, float(stream.taken)) for stream in self._streams if stream.is_open}
        while cursors and len(self._reads) <= scheduler.window:
            stream = min(cursors, key=lambda each: cursors[each][1] / each.share.fraction)
            index, taken = cursors.pop(stream)
            if (stream.number, index) not in self._reads and (stream.number, index) not in self._committed:
                if stream.remote_lanes(index) & busy:
                    continue
                self._start_reading(scheduler, stream, index)
                busy |= stream.remote_lanes(index)
            taken += stream.expected_size(index)
            if index + 1 < len(stream.order) and taken < stream.share.amount:
                cursors[stream] = (index + 1, taken)

    def _decide_end(self, scheduler: Scheduler) -> None:
        """Write the rows of each input's last portion that the budget has room for."""
        self._is_decided = True
        scheduler.cancel(self._reads.values())
        if self.failures:
            return
        self._run.invalidate(SequenceEnded(self._target.prefix, self._target.name(self.step)))
        crossing = {s.number: (int(s.share.amount) - s.taken, s.last.result) for s in self._streams if s.last}
        total = sum(stream.taken for stream in self._streams if stream.share.amount < math.inf)
        for number, count in last_rows(self._limit or 0, total, crossing):
            stream = self._streams[number]
            assert stream.last and self._limit is not None
            size = int(stream.last.result[:count].sum())
            total += size
            excess = max(0, total - self._limit) if stream.shorten else 0
            self._write(scheduler, stream, stream.last, size - excess)

    def _write(self, scheduler: Scheduler, stream: _Stream, read: Ended, size: int | None = None) -> None:
        """Write a portion, or with `size` only as many of its rows as reach that."""
        unit, portion = self._target.name(self.step), stream.order[stream.index]
        write = partial(self._target.write, unit, drawn=with_fields(stream.next_place(), last=size is not None))
        finish = _Finish(write, self._measure, int(read.result.sum()), size, stream.shorten)
        first = [Call(finish, [read.future])]
        # A further attempt computes the portion anew, since the fault may have been in bringing it back.
        anew = partial(stream.partitions.call, portion.numbers, partial(_anew, portion, finish), slices=portion.slices)
        task = Task(unit, lambda: first.pop() if first else anew(), "write", urgent=True)
        task.on_success = partial(stream.partitions.release, stream.order.finished_by(stream.index))
        self.step += 1
        self._writes.append(task)
        scheduler.submit(task)

    def _accept(self, written: Ended) -> None:
        unit = written.task.name
        if written.failure:
            self.failures.append(written.failure)
        elif not any(failure.name < unit for failure in self.failures):
            self._target.accept(unit, written.result)
            self._count(self._run.receipts[unit])

    def _count(self, receipt: Receipt) -> None:
        self.progress.advance(receipt.counts.get(self._measure.name, 0) if self._limit else 1)
        add_to_mix(receipt, [stream.share for stream in self._streams], self._measure)


def _row_sizes(measure: Measure, accounted: Accounted) -> npt.NDArray[np.int64]:
    sizes = measure.sizes(accounted.kept)
    return np.zeros(0, np.int64) if sizes is None else sizes


def rows_of(portion: Portion, partitions: Iterator[Accounted]) -> Accounted:
    if portion.slices is None:
        return next(partitions)
    first = portion.slices[0]
    # Two slices of one partition must not be put in the same order.
    return Accounted.shuffled(list(partitions), first.seed ^ int(first.start * 2**63))


def _anew(portion: Portion, finish: _Finish, partitions: Iterator[Accounted]) -> Any:
    return finish(rows_of(portion, partitions))


@dataclass(frozen=True)
class _Finish:
    """Runs on a worker, and writes what the driver has decided to take of a portion."""

    write: Callable[[Iterator[Accounted]], Any]
    measure: Measure
    measured: int
    size: int | None
    shorten: Shorten | None

    def __call__(self, accounted: Accounted) -> Any:
        sizes = _row_sizes(self.measure, accounted)
        if sizes.sum() != self.measured:
            raise InputError("A partition gave other rows when it was computed again. Give any random step a seed.")
        if self.size is not None:
            count = int(np.searchsorted(np.cumsum(sizes), self.size)) + 1 if self.size else 0
            accounted, room = accounted.head(count), self.size - int(sizes[: max(0, count - 1)].sum())
            if count and self.shorten and room < sizes[count - 1]:
                row = self.shorten(accounted.kept.slice(count - 1), room).cast(accounted.kept.schema)
                accounted = replace(accounted, kept=pa.concat_tables([accounted.kept.slice(0, count - 1), row]))
        if (checksum := self.measure.checksum(accounted.kept)) is not None:
            accounted = replace(accounted, counters={**accounted.counters, CHECKSUM: checksum})
        return self.write(iter([accounted]))
