"""One pass of a dataframe into shards: pieces are made in a bounded window, and streamed into shards in order."""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from etl.base.errors import IncompleteError, InputError
from etl.base.storage import concurrently
from etl.run.output.protocol import Run
from etl.run.output.records import Receipt, Rows, Totals
from etl.run.schedule.execute import (
    ATTEMPTS,
    TASKS_PER_THREAD,
    Call,
    Failure,
    Outage,
    Tasks,
    open_tasks,
    outcome,
    settle_failures,
)
from etl.run.write.frames import Feed
from etl.sinks.shards.cuts import Cutter, Slice
from etl.sinks.shards.file import shard_unit
from etl.sinks.shards.pieces import Piece, PieceWriter, Written

# How many windows of pieces may wait behind one slow partition.
_SLACK = 4
_COMMITS_AT_ONCE = 8

log = logging.getLogger("etl")


class Step(NamedTuple):
    """The partitions that make one piece, or in one pass one shard."""

    unit: str
    partitions: range
    covers: str
    ends_shard: bool
    """True for the last step, and for the last before inputs that a later run added."""


@dataclass(frozen=True)
class Pass:
    steps: Sequence[Step]
    first_shard: int
    one_pass: bool
    writer: PieceWriter
    feed: Callable[[], Feed]
    noun: str
    check: Callable[[Rows, Sequence[pa.Table]], None] | None
    tasks_per_thread: int


class _Shard(NamedTuple):
    number: int
    slices: list[Slice]
    state: dict[str, Any]
    """Names its samples by their content. A committed shard stands for as long as this stays the same."""
    reused: int = 0
    """How many leading slices it shares with the committed shard of its number, and so can copy from that."""


class _Order:
    """Follows the committed pieces in order, and gives the shards that they make."""

    def __init__(self, run: Run, work: Pass) -> None:
        self._run, self._steps = run, work.steps
        self._cutter = Cutter(work.writer.fmt)
        self._last_key: str | None = None
        self.pieces: list[Piece] = []
        self.shards = work.first_shard

    def advance(self) -> list[_Shard]:
        cuts: list[list[Slice]] = []
        while (index := len(self.pieces)) < len(self._steps) and self._steps[index].unit in self._run.receipts:
            step = self._steps[index]
            piece = Piece.of(self._run.receipts[step.unit])
            if piece.samples and piece.first_key == self._last_key:
                raise InputError(
                    f"The key {piece.first_key!r} ends one partition and starts the next ({step.covers}), so loaders "
                    "would take two rows for one sample. Make the keys unique, and start again."
                )
            self._last_key = piece.last_key or self._last_key
            self.pieces.append(piece)
            cuts += self._cutter.add(index, piece.samples, piece.sizes)
            cuts += self._cutter.close() if step.ends_shard else ()
        shards = [self._shard(number, cut) for number, cut in enumerate(cuts, self.shards)]
        self.shards += len(shards)
        return shards

    def _shard(self, number: int, slices: list[Slice]) -> _Shard:
        named = [[self.pieces[index].digest, start, stop] for index, start, stop in slices]
        receipt = self._run.receipts.get(shard_unit(number))
        same = map(eq, named, receipt.state["pieces"] if receipt else ())
        return _Shard(number, slices, {"pieces": named}, sum(takewhile(bool, same)))

    def stands(self, shard: _Shard) -> bool:
        receipt = self._run.receipts.get(shard_unit(shard.number))
        return receipt is not None and receipt.state == shard.state


class _PieceGoneError(Exception):
    """A shard needs a piece that is no longer staged."""


def run_pass(run: Run, work: Pass) -> None:
    """Commit every step of `work` and every shard, and leave nothing staged.

    A lost shard is made again from its partitions. If they now give other samples, the shard before it keeps its
    start and gets a new end, and the later ones are made again if their cuts have moved.
    """
    while True:
        try:
            return _Window(run, work).run()
        except _PieceGoneError:
            log.info("A partition gave other samples than before, so the shards after it are written again.")


class _Window:
    def __init__(self, run: Run, work: Pass) -> None:
        self._run, self._work, self._staging = run, work, work.writer.staging
        self._order = _Order(run, work)
        self._staged: dict[int, int] = {}  # for each staged piece, its samples that are in no shard yet
        self._ready: deque[_Shard] = deque()
        self._assembling = 0
        self._commits: dict[futures.Future[Receipt], int] = {}
        self._outage = Outage()
        self._doubtful: list[Failure] = []  # losses that --skip accepts once they prove to be no outage
        self._attempts: Counter[str] = Counter()
        if not work.one_pass:
            self._take_stock()
        self._waiting = deque(index for index, step in enumerate(work.steps) if step.unit not in run.receipts)
        self._totals = Totals(run.receipts[step.unit] for step in work.steps if step.unit in run.receipts)

    def run(self) -> None:
        run, work = self._run, self._work
        self._follow()
        if self._waiting or self._ready:
            self._drive()
        if not work.one_pass:
            last = shard_unit(self._order.shards)
            run.withdraw(unit for unit in run.receipts if unit.startswith("shard-") and unit >= last)
            self._delete(list(self._staging.listing()))

    def _take_stock(self) -> None:
        """Withdraw the pieces that are needed but gone, and delete what no receipt claims."""
        run, steps, order = self._run, self._work.steps, _Order(self._run, self._work)
        listing = self._staging.listing()
        self._staging.abort_uploads()
        pieces = {index: Piece.of(run.receipts[s.unit]) for index, s in enumerate(steps) if s.unit in run.receipts}
        for index, piece in pieces.items():
            if piece.name in listing and listing.pop(piece.name).size == piece.bytes:
                self._staged[index] = piece.samples
        self._delete(list(listing))
        # Shards commit in any order, so those past a gap count too, for as long as nothing before them shifts.
        known = order.advance()
        used: Counter[str] = Counter()
        later = shard_unit(order.shards)
        standing = [shard.state["pieces"][: shard.reused] for shard in known]
        standing += [
            r.state["pieces"] for unit, r in run.receipts.items() if unit.startswith("shard-") and unit >= later
        ]
        for slices in standing:
            for digest, start, stop in slices:
                used[digest] += stop - start
        needed = {part.piece for shard in known for part in shard.slices[shard.reused :]}
        needed.update(index for index, piece in pieces.items() if used[piece.digest] < piece.samples)
        run.withdraw(steps[index].unit for index in needed if index not in self._staged)

    def _drive(self) -> None:
        run, steps = self._run, self._work.steps
        progress = run.progress(len(steps), len(steps) - len(self._waiting))
        progress.noun, progress.show_bytes = self._work.noun, True
        if self._waiting:
            self._feed = self._work.feed()
            self._feed.prepare([number for index in self._waiting for number in steps[index].partitions])
        with open_tasks(run, progress) as tasks, futures.ThreadPoolExecutor(_COMMITS_AT_ONCE) as pool:
            try:
                while self._waiting or self._ready or self._commits or self._doubtful or tasks:
                    self._fill(tasks)
                    if not tasks and not self._commits:
                        self._accept_losses()
                    elif not tasks:
                        futures.wait(self._commits, return_when=futures.FIRST_COMPLETED)
                    elif ended := tasks.next():
                        self._on_end(tasks, pool, ended[0], *outcome(ended[1]))
                    for commit in [commit for commit in self._commits if commit.done()]:
                        self._on_commit(self._commits.pop(commit), commit.result())
                        progress.advance(1)
                    self._follow()
            except _PieceGoneError:
                tasks.drain()
                pool.shutdown()
                run.reload()
                raise

    def _fill(self, tasks: Tasks[int | _Shard]) -> None:
        threads = tasks.window // TASKS_PER_THREAD
        while self._ready and self._assembling < tasks.window:
            self._assembling += 1
            shard = self._ready.popleft()
            if old := self._run.receipts.get(shard_unit(shard.number)):
                self._run.receipts[old.unit] = replace(old, files=[])  # the file stays until its successor is whole
                self._run.withdraw([old.unit])
            self._submit(tasks, shard)
        window = threads * self._work.tasks_per_thread
        while self._waiting and len(tasks) < window and self._assembling <= threads:
            if not self._work.one_pass and self._waiting[0] >= len(self._order.pieces) + _SLACK * window:
                return
            self._submit(tasks, self._waiting.popleft())

    def _submit(self, tasks: Tasks[int | _Shard], tag: int | _Shard) -> None:
        work, writer = self._work, self._work.writer
        if isinstance(tag, _Shard):
            runs = [(self._order.pieces[index], start, stop) for index, start, stop in tag.slices[tag.reused :]]
            reused = sum(stop - start for _, start, stop in tag.slices[: tag.reused])
            call = Call(writer.assemble, (tag.number, reused, runs, tag.state))
            tasks.submit(tag, "write-shard", call, urgent=True)
            return
        calls = [self._feed.call(number).arguments for number in work.steps[tag].partitions]
        arguments = ([len(call) for call in calls], *(value for call in calls for value in call))
        if work.one_pass:
            call = Call(writer.direct, (work.first_shard + tag, *arguments))
        else:
            call = Call(writer.stage, (work.steps[tag].unit, *arguments))
        tasks.submit(tag, f"{self._feed.task_name}-write", call)

    def _on_end(
        self, tasks: Tasks[Any], pool: futures.Executor, tag: int | _Shard, result: Any, error: BaseException | None
    ) -> None:
        run, work = self._run, self._work
        if error is not None:
            self._on_failure(tasks, tag, error)
        elif isinstance(tag, _Shard):
            self._assembling -= 1
            run.record(result)
            self._release(tag)
        else:
            written: Written = result
            if work.check:
                self._totals.add(Receipt(unit="", rows=written.rows))
                work.check(self._totals.rows, written.rejected)
            commit = pool.submit(written.commit, run.folder, work.steps[tag].unit, work.writer.methods)
            self._commits[commit] = tag

    def _on_failure(self, tasks: Tasks[Any], tag: int | _Shard, error: BaseException) -> None:
        if isinstance(tag, _Shard):
            failure = Failure(self._work.writer.fmt.name(tag.number), "", error)
        else:
            failure = Failure(self._work.steps[tag].unit, self._work.steps[tag].covers, error)
        log.info("Failed: %s", failure)
        self._attempts[failure.unit] += 1
        if failure.may_pass and self._attempts[failure.unit] < ATTEMPTS:
            self._submit(tasks, tag)
        elif isinstance(tag, _Shard):  # --skip does not apply: its rows are counted as kept already
            message = f"{failure}\nFinished work is kept. Fix the cause and run the same command again."
            raise IncompleteError(message, self._run.summary()) from error
        elif self._outage.is_shown_by(failure):
            raise self._outage.error(self._run) from error
        elif self._run.controls.skip and failure.unit in self._outage.units:
            self._doubtful.append(failure)
        else:
            settle_failures(self._run, [failure])

    def _accept_losses(self) -> None:
        settle_failures(self._run, self._doubtful)
        self._doubtful.clear()

    def _on_commit(self, index: int, receipt: Receipt) -> None:
        self._outage.clear()
        self._accept_losses()
        self._run.record(receipt)
        if (piece := Piece.of(receipt)).name:
            self._staged[index] = piece.samples

    def _follow(self) -> None:
        if self._work.one_pass:
            return
        for shard in self._order.advance():
            if self._order.stands(shard):
                self._release(shard)
                continue
            self._work.writer.fmt.name(shard.number)  # refuses an overflow before any work goes into it
            if any(part.piece not in self._staged for part in shard.slices[shard.reused :]):
                raise _PieceGoneError
            self._ready.append(shard)

    def _release(self, shard: _Shard) -> None:
        """Delete the pieces that were waiting for this shard alone."""
        spent = []
        for index, start, stop in shard.slices:
            if index in self._staged:
                self._staged[index] -= stop - start
                if not self._staged[index]:
                    del self._staged[index]
                    spent.append(self._order.pieces[index].name)
        self._delete(spent)

    def _delete(self, names: Sequence[str]) -> None:
        concurrently(lambda name: (self._staging / name).delete(), names, local=self._staging.is_local)
