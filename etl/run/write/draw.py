"""Drawing partitions in order: up to a token budget, mixed by weights, or into one file.

Partitions are computed ahead and stay on their workers. The driver fetches their token counts, decides in order what
each contributes, and has that written.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError
from etl.run.graph.ledger import Settled
from etl.run.graph.pipeline import Pipeline
from etl.run.output import Receipt, Run
from etl.run.schedule import Call, Ended, Failure, Task, open_scheduler, refuse_failures
from etl.run.write.budget import last_rows, reading_order
from etl.run.write.feed import Feed

# Until a partition is counted. Too low a guess reads a little more ahead, and too high a guess idles a worker.
_TOKENS_IN_A_BYTE = 0.2


@dataclass(frozen=True)
class Supply:
    """One input of a draw."""

    pipeline: Pipeline
    fraction: Fraction = Fraction(1)
    share: float = math.inf
    """The tokens to take from it."""
    seed: int | None = None
    """Of the order of its partitions. None for the source's order."""
    shorten: Callable[[pa.Table, int], pa.Table] | None = None
    repeats: int = 1
    """How often it may be read to reach its share."""

    @property
    def is_taken_whole(self) -> bool:
        return self.share == math.inf and self.seed is None


@dataclass(frozen=True)
class Target:
    """Where the drawn rows go. Each partition becomes a unit, named by `prefix` and its step in the draw."""

    prefix: str
    name: Callable[[int], str]
    write: Callable[..., Any]
    """On a worker: takes the unit, the partitions and `state=`."""
    accept: Callable[[str, Any], None]
    """On the driver, in order: takes the unit and what `write` gave, and records the receipt."""


def draw(
    run: Run, supplies: Sequence[Supply], feeds: Sequence[Feed], budget: int | None, target: Target, label: str | None
) -> list[Receipt]:
    """Commit what is missing of the draw, and give its receipts. `budget` is for the supplies with a share."""
    streams = [_Stream(number, *pair) for number, pair in enumerate(zip(supplies, feeds, strict=True))]
    return _Draw(run, streams, budget, target).run(label)


class _Stream:
    """One supply's way through its partitions."""

    def __init__(self, number: int, supply: Supply, feed: Feed) -> None:
        self.number, self.supply, self.feed = number, supply, feed
        self.order = reading_order(feed.splits, supply.seed, supply.repeats)
        self.tokens = self.index = 0
        self.last: Ended | None = None
        """The partition that would reach the share."""
        self._tokens_seen, self._weight_seen = _TOKENS_IN_A_BYTE, 1.0

    @property
    def is_open(self) -> bool:
        is_barren = self.index >= len(self.feed) and not self.tokens
        return self.last is None and self.index < len(self.order) and not is_barren

    def place(self) -> dict[str, int]:
        """What a receipt says of the next partition. With repeats, an added file changes which one an index means."""
        if self.supply.repeats == 1:
            return {"input": self.number, "index": self.index}
        reading = self.index // len(self.feed) + 1
        return {"input": self.number, "index": self.index, "partition": self.order[self.index], "reading": reading}

    def advance(self, tokens: int) -> None:
        self._tokens_seen += tokens
        self._weight_seen += self.feed.weights[self.order[self.index]]
        self.tokens += tokens
        self.index += 1

    def expected(self, index: int) -> float:
        return self.feed.weights[self.order[index]] * self._tokens_seen / self._weight_seen

    def remote_lane(self, index: int) -> str | None:
        """The remote stream that a partition belongs to. Two workers on one would each fetch it."""
        splits = self.feed.splits[self.order[index]]
        return self.feed.lane(self.order[index]) if splits and not splits[0].file.location.is_local else None


class _Draw:
    """Takes each next partition from the stream that is furthest behind its share."""

    def __init__(self, run: Run, streams: Sequence[_Stream], budget: int | None, target: Target) -> None:
        self._run, self._streams, self._budget, self._target = run, streams, budget, target
        self._step = 0
        self._reads: dict[tuple[int, int], Task] = {}
        self._writes: deque[Task] = deque()
        self._ended: dict[Task, Ended] = {}
        self._workers: dict[str, str | None] = {}  # by lane
        self._failures: list[Failure] = []
        self._done = {_origin(run.receipts[unit]) for unit in self._units()}

    def run(self, label: str | None) -> list[Receipt]:
        run, streams = self._run, self._streams
        self._progress = run.progress(self._budget or sum(len(stream.order) for stream in streams), label=label)
        self._progress.budget = self._budget
        for stream in streams:
            stream.feed.prepare(stream.order[: len(stream.feed)])
        with open_scheduler(run, self._progress) as self._scheduler:
            while not self._failures and (open_streams := [stream for stream in streams if stream.is_open]):
                if not self._adopt_receipt():
                    self._take(min(open_streams, key=lambda each: each.tokens / each.supply.fraction))
            self._scheduler.cancel(self._reads.values())
            if not self._failures:
                following = self._target.name(self._step)
                run.withdraw(unit for unit in self._units() if unit >= following)
                self._write_last_rows()
            self._wait(lambda: not self._writes)
        refuse_failures(run, self._failures)
        return [run.receipts[self._target.name(step)] for step in range(self._step)]

    def _units(self) -> list[str]:
        return [unit for unit in self._run.receipts if unit.startswith(self._target.prefix)]

    def _adopt_receipt(self) -> bool:
        """Pass over the next unit if an earlier run committed it. A stream's last is decided anew with all others."""
        unit = self._target.name(self._step)
        if (receipt := self._run.receipts.get(unit)) is None:
            return False
        number, index = _origin(receipt)
        stream, tokens = self._streams[number], receipt.counts.get("tokens", 0)
        is_next = stream.is_open and stream.index == index and not receipt.state.get("last")
        if is_next and stream.supply.repeats > 1:
            is_next = stream.place().items() <= receipt.state.items()
        if not is_next or stream.tokens + tokens >= stream.supply.share:
            self._done.discard(_origin(receipt))
            self._run.withdraw([unit])
            return False
        stream.advance(tokens)
        self._progress.advance(tokens if self._budget else 1)
        self._step += 1
        return True

    def _take(self, stream: _Stream) -> None:
        if (stream.number, stream.index) not in self._reads:
            self._start(stream, stream.index)
        task = self._reads[stream.number, stream.index]
        self._wait(lambda: task in self._ended, self._read_ahead)
        del self._reads[stream.number, stream.index]
        read = self._ended.pop(task)
        if read.failure:
            self._failures.append(replace(read.failure, name=self._target.name(self._step)))
        elif stream.tokens + read.result.sum() >= stream.supply.share:
            stream.last = read
        else:
            self._write(stream, read)
            stream.advance(int(read.result.sum()))

    def _start(self, stream: _Stream, index: int) -> None:
        number = stream.order[index]
        task = replace(stream.feed.task(f"partition {number}", [number], next), measure=_row_tokens)
        self._reads[stream.number, index] = task
        self._scheduler.submit(task, self._workers.get(task.lane or ""))

    def _read_ahead(self) -> None:
        """Start the partitions that the budget is expected to need, in the order that it will need them."""
        busy = {task.lane for task in self._reads.values() if task.lane and task not in self._ended}
        cursors = {stream: (stream.index, float(stream.tokens)) for stream in self._streams if stream.is_open}
        while cursors and len(self._reads) <= self._scheduler.window:
            stream = min(cursors, key=lambda each: cursors[each][1] / each.supply.fraction)
            index, tokens = cursors.pop(stream)
            if (stream.number, index) not in self._reads and (stream.number, index) not in self._done:
                if stream.remote_lane(index) in busy:
                    continue
                self._start(stream, index)
                busy |= {lane} if (lane := stream.remote_lane(index)) else set()
            tokens += stream.expected(index)
            if index + 1 < len(stream.order) and tokens < stream.supply.share:
                cursors[stream] = (index + 1, tokens)

    def _write_last_rows(self) -> None:
        crossing = {s.number: (int(s.supply.share) - s.tokens, s.last.result) for s in self._streams if s.last}
        total = sum(stream.tokens for stream in self._streams if stream.supply.share < math.inf)
        for number, count in last_rows(self._budget or 0, total, crossing):
            stream = self._streams[number]
            assert stream.last and self._budget is not None
            tokens = int(stream.last.result[:count].sum())
            total += tokens
            excess = max(0, total - self._budget) if stream.supply.shorten else 0
            self._write(stream, stream.last, tokens - excess)

    def _write(self, stream: _Stream, read: Ended, tokens: int | None = None) -> None:
        """Write a partition, or with `tokens` only as many of its rows as reach those."""
        unit, number = self._target.name(self._step), stream.order[stream.index]
        state = {**stream.place(), "last": tokens is not None}
        write = partial(self._target.write, unit, state=state)
        finish = partial(_finish, write, int(read.result.sum()), tokens, stream.supply.shorten)
        first = [Call(partial(_with_one, finish), [read.future])]
        # A further attempt computes the partition anew, since the fault may have been in bringing it back.
        task = Task(unit, lambda: first.pop() if first else stream.feed.call([number], finish), "write", urgent=True)
        if stream.index + len(stream.feed) >= len(stream.order):
            task.on_success = partial(stream.feed.release, [number])
        self._step += 1
        self._writes.append(task)
        self._scheduler.submit(task)
        self._wait(lambda: len(self._writes) <= self._scheduler.window + 1)

    def _wait(self, is_over: Callable[[], bool], meanwhile: Callable[[], None] | None = None) -> None:
        while True:
            while self._writes and self._writes[0] in self._ended:
                self._accept(self._ended.pop(self._writes.popleft()))
            if meanwhile:
                meanwhile()
            if is_over():
                return
            if ended := self._scheduler.next():
                self._ended[ended.task] = ended
                if ended.task.lane:
                    self._workers[ended.task.lane] = ended.worker

    def _accept(self, written: Ended) -> None:
        unit = written.task.name
        if written.failure:
            self._failures.append(written.failure)
        elif not any(failure.name < unit for failure in self._failures):
            self._target.accept(unit, written.result)
            self._progress.advance(self._run.receipts[unit].counts.get("tokens", 0) if self._budget else 1)


def _origin(receipt: Receipt) -> tuple[int, int]:
    """The supply that a unit was drawn from, and its place there. Format 1 did not say for a staged unit."""
    step = int(receipt.unit.rpartition("-")[2])
    return receipt.state.get("input", 0), receipt.state.get("index", step)


def _row_tokens(settled: Settled) -> npt.NDArray[np.int64]:
    counts = rows.token_counts(settled.kept)
    return np.zeros(0, np.int64) if counts is None else counts


def _with_one(consume: Callable[[Iterator[Settled]], Any], settled: Settled) -> Any:
    return consume(iter([settled]))


def _finish(write: Callable[..., Any], counted: int, tokens: int | None, shorten: Any, one: Iterator[Settled]) -> Any:
    settled = next(one)
    counts = _row_tokens(settled)
    if counts.sum() != counted:
        raise InputError("A partition gave other rows when it was computed again. Give any random step a seed.")
    if tokens is not None:
        count = int(np.searchsorted(np.cumsum(counts), tokens)) + 1 if tokens else 0
        settled, room = settled.head(count), tokens - int(counts[: max(0, count - 1)].sum())
        if count and shorten and room < counts[count - 1]:
            row = shorten(settled.kept.slice(count - 1), room).cast(settled.kept.schema)
            settled = replace(settled, kept=pa.concat_tables([settled.kept.slice(0, count - 1), row]))
    return write(iter([settled]))
