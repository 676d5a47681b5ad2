"""One round of a dataframe into shards: samples are staged in a bounded window, and streamed into shards in order."""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile
from operator import eq
from typing import NamedTuple

from msgspec.structs import replace

from etl.base.errors import InputError
from etl.base.spelling import for_caller
from etl.base.storage import concurrently
from etl.run.graph.accounting import reject_lines
from etl.run.output import Receipt, Run, SequenceEnded, Superseded, Totals, shard_unit
from etl.run.output.invalid import invalid
from etl.run.partitions.tasks import PartitionTasks
from etl.run.schedule import Call, Ended, Scheduler, Task, refuse_failures, run_tasks
from etl.run.write.shards.cuts import Cutter, Slice
from etl.run.write.shards.sink import Samples
from etl.run.write.shards.supervision import Supervisor
from etl.run.write.shards.writer import Assembled, SampleWriter, Written

# How many windows of staged samples may wait behind one slow partition.
_SLACK = 4
_COMMITS_AT_ONCE = 8

log = logging.getLogger("etl")


class Batch(NamedTuple):
    """The partitions that are staged together, or in one pass make one shard."""

    unit: str
    partitions: range
    ends_shard: bool
    """True for the last batch, and for the last before inputs that a later run added."""


@dataclass(frozen=True)
class Round:
    batches: Sequence[Batch]
    prefix: str
    """Of the units of its shards."""
    first_shard: int
    one_pass: bool
    writer: SampleWriter
    partitions: PartitionTasks
    noun: str
    supervisor: Supervisor

    def shard_unit(self, number: int) -> str:
        return self.prefix + shard_unit(number)

    def shards_from(self, number: int) -> SequenceEnded:
        return SequenceEnded(f"{self.prefix}shard-", self.shard_unit(number))


class _Shard(NamedTuple):
    number: int
    slices: list[Slice]
    state: Assembled
    reused: int = 0
    """How many leading slices it shares with the committed shard of its number, and so can copy from that."""


class _Order:
    """Follows the committed batches in order, and gives the shards that they make."""

    def __init__(self, run: Run, work: Round) -> None:
        self._run, self._work = run, work
        self._cutter = Cutter(work.writer.sink.limits)
        self._last_key: str | None = None
        self.staged: list[Samples] = []
        self.shards = work.first_shard

    def advance(self) -> list[_Shard]:
        cuts: list[list[Slice]] = []
        batches = self._work.batches
        while (index := len(self.staged)) < len(batches) and batches[index].unit in self._run.receipts:
            staged = _samples_of(self._run.receipts[batches[index].unit])
            if staged.samples and staged.first_key == self._last_key:
                raise InputError(
                    f"The key {staged.first_key!r} ends one partition and starts the next, so loaders would take two "
                    "rows for one sample. Make the keys unique, and start again."
                )
            self._last_key = staged.last_key or self._last_key
            self.staged.append(staged)
            cuts += self._cutter.add(index, staged.samples, staged.sizes)
            cuts += self._cutter.close() if batches[index].ends_shard else ()
        shards = [self._shard(number, cut) for number, cut in enumerate(cuts, self.shards)]
        self.shards += len(shards)
        return shards

    def _shard(self, number: int, slices: list[Slice]) -> _Shard:
        runs = [(self.staged[index].digest, start, stop) for index, start, stop in slices]
        same = map(eq, runs, self._committed_runs(number))
        return _Shard(number, slices, Assembled(runs), sum(takewhile(bool, same)))

    def stands(self, shard: _Shard) -> bool:
        return self._committed_runs(shard.number) == shard.state.runs

    def _committed_runs(self, number: int) -> list[tuple[str, int, int]]:
        return _runs_of(self._run.receipts.get(self._work.shard_unit(number)))


class _SamplesGoneError(Exception):
    """A shard needs samples that are no longer staged."""


def run_round(run: Run, work: Round) -> None:
    """Commit every batch of `work` and every shard, and leave nothing staged.

    A lost shard is made again from its partitions. If they now give other samples, the shard before it keeps its
    start and gets a new end, and the later ones are made again if their cuts have moved.
    """
    while True:
        try:
            return _Window(run, work).run()
        except _SamplesGoneError:
            log.info("A partition gave other samples than before, so the shards after it are written again.")


class _Window:
    def __init__(self, run: Run, work: Round) -> None:
        self._run, self._work, self._staging = run, work, work.writer.staging
        self._order = _Order(run, work)
        self._unspent: dict[int, int] = {}  # for each staged batch, its samples that are in no shard yet
        self._ready: deque[_Shard] = deque()
        self._assembling: dict[Task, _Shard] = {}
        self._reading: dict[Task, int] = {}
        self._commits: dict[futures.Future[Receipt], int] = {}
        if not work.one_pass:
            self._take_stock()
        self._waiting = deque(index for index, batch in enumerate(work.batches) if batch.unit not in run.receipts)
        self._totals = Totals(run.receipts[batch.unit] for batch in work.batches if batch.unit in run.receipts)

    def run(self) -> None:
        self._follow()
        if self._waiting or self._ready:
            self._run_tasks()
        if not self._work.one_pass:
            self._run.invalidate(self._work.shards_from(self._order.shards))
            self._delete(list(self._staging.listing()))

    def _take_stock(self) -> None:
        """Withdraw the batches whose samples are needed but gone, and delete what no receipt claims."""
        run, batches, order = self._run, self._work.batches, _Order(self._run, self._work)
        listing = self._staging.listing()
        self._staging.abort_uploads()
        done = {
            n: _samples_of(run.receipts[batch.unit]) for n, batch in enumerate(batches) if batch.unit in run.receipts
        }
        for index, staged in done.items():
            if staged.name in listing and listing.pop(staged.name).size == staged.bytes:
                self._unspent[index] = staged.samples
        self._delete(list(listing))
        # Shards commit in any order, so those past a gap count too, for as long as nothing before them shifts.
        known = order.advance()
        standing = [shard.state.runs[: shard.reused] for shard in known]
        standing += [
            _runs_of(run.receipts[unit]) for unit in invalid(run.receipts, [self._work.shards_from(order.shards)])
        ]
        used: Counter[str] = Counter()
        for digest, start, stop in chain.from_iterable(standing):
            used[digest] += stop - start
        needed = {part.batch for shard in known for part in shard.slices[shard.reused :]}
        needed.update(index for index, staged in done.items() if used[staged.digest] < staged.samples)
        run.invalidate(Superseded([batches[index].unit for index in needed if index not in self._unspent]))

    def _run_tasks(self) -> None:
        run, batches = self._run, self._work.batches
        self._progress = run.progress(len(batches), len(batches) - len(self._waiting))
        self._progress.noun, self._progress.show_bytes = self._work.noun, True
        self._progress.units, self._progress.units_done = len(batches), len(batches) - len(self._waiting)
        if self._waiting:
            self._work.partitions.prepare(number for index in self._waiting for number in batches[index].partitions)
        with futures.ThreadPoolExecutor(_COMMITS_AT_ONCE) as self._committers:
            run_tasks(run, self._progress, self)

    def advance(self, scheduler: Scheduler) -> bool:
        if self._commits and not scheduler:
            futures.wait(self._commits, return_when=futures.FIRST_COMPLETED)
        for commit in [commit for commit in self._commits if commit.done()]:
            self._on_commit(self._commits.pop(commit), commit.result())
        try:
            self._follow()
        except _SamplesGoneError:
            scheduler.drain()
            self._committers.shutdown()
            self._run.reload()
            raise
        self._fill(scheduler)
        return bool(self._waiting or self._ready or self._commits or scheduler)

    def _fill(self, scheduler: Scheduler) -> None:
        while self._ready and len(self._assembling) < scheduler.window:
            self._assemble(scheduler, self._ready.popleft())
        window = scheduler.threads * self._work.supervisor.tasks_per_thread
        while self._waiting and len(scheduler) < window and len(self._assembling) <= scheduler.threads:
            if not self._work.one_pass and self._waiting[0] >= len(self._order.staged) + _SLACK * window:
                return
            self._read(scheduler, self._waiting.popleft())

    def _assemble(self, scheduler: Scheduler, shard: _Shard) -> None:
        run, writer, unit = self._run, self._work.writer, self._work.shard_unit(shard.number)
        if old := run.receipts.get(unit):
            run.receipts[unit] = replace(old, files=[])  # the file stays until its successor is whole
            run.invalidate(Superseded([unit]))
        runs = [(self._order.staged[index], start, stop) for index, start, stop in shard.slices[shard.reused :]]
        reused = sum(stop - start for _, start, stop in shard.slices[: shard.reused])
        call = Call(partial(writer.assemble, unit, shard.number, reused, runs, shard.state))
        task = Task(writer.sink.name(shard.number), call.itself, "write-shard", urgent=True)
        self._assembling[task] = shard
        scheduler.submit(task)

    def _read(self, scheduler: Scheduler, index: int) -> None:
        work, batch = self._work, self._work.batches[index]
        if work.one_pass:
            consume = partial(work.writer.write, work.first_shard + index)
        else:
            consume = partial(work.writer.stage, batch.unit)
        task = work.partitions.unit(batch.unit, batch.partitions, consume, "-write")
        task.weight = 1
        self._reading[task] = index
        scheduler.submit(task)

    def on_end(self, ended: Ended) -> None:
        work = self._work
        if ended.failure:
            refuse_failures(self._run, [ended.failure])
        elif ended.task in self._assembling:
            self._run.record(ended.result)
            self._release(self._assembling.pop(ended.task))
        else:
            written: Written = ended.result
            latest, rejects = written.tally.rows, chain.from_iterable(map(reject_lines, written.tally.rejected))
            self._totals.add(Receipt(unit="", rows=latest))
            work.supervisor.check(self._totals.rows, latest, rejects)
            commit = self._committers.submit(for_caller(work.writer.commit), ended.task.name, written)
            self._commits[commit] = self._reading.pop(ended.task)

    def _on_commit(self, index: int, receipt: Receipt) -> None:
        self._run.record(receipt)
        self._progress.advance(1)
        if (staged := _samples_of(receipt)).name:
            self._unspent[index] = staged.samples

    def _follow(self) -> None:
        if self._work.one_pass:
            return
        for shard in self._order.advance():
            if self._order.stands(shard):
                self._release(shard)
                continue
            self._work.writer.sink.name(shard.number)  # refuses an overflow before any work goes into it
            if any(part.batch not in self._unspent for part in shard.slices[shard.reused :]):
                raise _SamplesGoneError
            self._ready.append(shard)

    def _release(self, shard: _Shard) -> None:
        """Delete the staged samples that were waiting for this shard alone."""
        spent = []
        for index, start, stop in shard.slices:
            if index in self._unspent:
                self._unspent[index] -= stop - start
                if not self._unspent[index]:
                    del self._unspent[index]
                    spent.append(self._order.staged[index].name)
        self._delete(spent)

    def _delete(self, names: Sequence[str]) -> None:
        concurrently(lambda name: (self._staging / name).delete(), names, local=self._staging.is_local)


def _samples_of(receipt: Receipt) -> Samples:
    return receipt.state_as(Samples) or Samples()


def _runs_of(shard: Receipt | None) -> list[tuple[str, int, int]]:
    state = shard.state_as(Assembled) if shard else None
    return state.runs if state else []
