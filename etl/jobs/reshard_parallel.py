"""Resharding several archives in parallel. Workers count the samples, and then write the shards whose cuts are known.

A cut is known as long as every earlier shard closes by its number of samples. The size limit, damage, or a sample that
spans two archives could move a cut, so from there on the driver writes alone. Either way the bytes are the same.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from etl.base.errors import InputError
from etl.jobs.reshard_stream import ShardStream
from etl.run.cluster import one_cluster
from etl.run.output import Progress, Receipt, Run, Totals, shard_unit
from etl.run.schedule import Call, Ended, Scheduler, Task, run_tasks
from etl.run.write import Cutter, Slice
from etl.sinks.shards.file import ShardFormat
from etl.sources.archives import Archives, Position

_MARKS_IN_A_SHARD = 32
_RELOAD_EVERY = 30.0

log = logging.getLogger("etl")


class Census(NamedTuple):
    samples: int
    first_key: bytes
    last_key: bytes
    stride: int
    marks: list[int]
    """The offset in bytes of every `stride`th sample, followed by the total."""

    def most_bytes(self, start: int, stop: int) -> int:
        return self.marks[-(-stop // self.stride)] - self.marks[start // self.stride]


class CertainCuts:
    """Finds the leading shards that close by count, whatever the compression."""

    def __init__(self, fmt: ShardFormat) -> None:
        self._fmt, self._cutter = fmt, Cutter(replace(fmt, max_size=None))
        self._seen: list[Census] = []
        self._cuts: list[list[Slice]] = []
        self._last_key: bytes | None = None
        self._is_open = True

    def add(self, census: Census | None) -> bool:
        """Take the next archive, or None for one that cannot be read. Gives False if no later cut can be certain."""
        self._is_open = self._is_open and self._add(census)
        return self._is_open

    def cuts(self) -> list[list[Slice]]:
        return [*self._cuts, *(self._cutter.close() if self._is_open else ())]

    def _add(self, census: Census | None) -> bool:
        if census is None or (census.samples and census.first_key == self._last_key):
            del self._cuts[-1:]  # the last may end where this archive begins
            return False
        self._last_key = census.last_key if census.samples else self._last_key
        self._seen.append(census)
        for cut in self._cutter.add(len(self._seen) - 1, census.samples):
            if not self._is_certain(cut):
                return False
            self._cuts.append(cut)
        return self._is_certain(self._cutter.open)

    def _is_certain(self, cut: list[Slice]) -> bool:
        return self._fmt.holds(sum(self._seen[index].most_bytes(start, stop) for index, start, stop in cut))


@one_cluster()
def write_certain_shards(run: Run, archives: Archives, stream: ShardStream, start: Position, number: int) -> None:
    """Write in parallel the shards with known cuts, from shard `number` on, which begins at `start`."""
    indices = range(start.archive, len(archives.files))
    starts = [start, *(Position(index, 0) for index in indices[1:])]
    stride = max(1, (stream.fmt.samples_per_shard or 1) // _MARKS_IN_A_SHARD)
    calls = [Call(partial(_census, archives.only(place.archive, place.archive), place, stride)) for place in starts]
    progress = run.progress(len(calls), label="count", totals=Totals())
    progress.noun = "samples"

    certain = CertainCuts(stream.fmt)

    def count(census: Census | None) -> bool:
        progress.totals.kept += census.samples if census else 0
        return certain.add(census)

    run_tasks(run, progress, _InOrder(run, progress, "count", calls, count))
    cuts = certain.cuts()

    calls = []
    missing = [index for index in range(len(cuts)) if shard_unit(number + index) not in run.receipts]
    # One task for each run of shards that begin in the same archive, since an archive is read from its start.
    for _, group in groupby(enumerate(missing), lambda pair: (cuts[pair[1]][0].batch, pair[1] - pair[0])):
        run_of = [index for _, index in group]
        first, following = cuts[run_of[0]][0], run_of[-1] + 1
        place, skip = (starts[first.batch], first.start) if run_of[0] else (start, 0)
        last = indices[cuts[following][0].batch] if following < len(cuts) else indices[-1]
        needed = archives.only(place.archive, last)
        write = partial(_write, needed, replace(stream, threads=1), place, skip, number + run_of[0], len(run_of))
        calls.append(Call(write))
    if calls:
        progress = run.progress(len(calls))
        progress.noun, progress.show_bytes = "samples", True
        run_tasks(run, progress, _InOrder(run, progress, "reshard", calls, partial(_record, run)))
        run.reload()


def _record(run: Run, receipts: Iterable[Receipt] | None) -> bool:
    for receipt in receipts or ():
        if receipt.unit not in run.receipts:
            run.record(receipt)
    return True


class _InOrder:
    """Hands each call's result to `take` in order, until that gives False.

    The result of a call that failed is None. The driver then does that part, or meets the fault itself.
    """

    def __init__(
        self, run: Run, progress: Progress, label: str, calls: Sequence[Call], take: Callable[[Any], bool]
    ) -> None:
        self._run, self._progress, self._take = run, progress, take
        self._expected = deque(Task(f"{label} {index}", call.itself, label) for index, call in enumerate(calls))
        self._unsent = self._expected.copy()
        self._results: dict[Task, Any] = {}
        self._reloaded = time.monotonic()

    def advance(self, scheduler: Scheduler) -> bool:
        while self._expected and self._expected[0] in self._results:
            if not self._take(self._results.pop(self._expected.popleft())):
                return False
        while self._unsent and len(scheduler) < scheduler.window:
            scheduler.submit(self._unsent.popleft())
        if time.monotonic() - self._reloaded > _RELOAD_EVERY:
            self._run.reload()  # a task commits many shards before it returns
            self._reloaded = time.monotonic()
        return bool(self._expected)

    def on_end(self, ended: Ended) -> None:
        self._results[ended.task] = ended.result
        self._progress.advance(1)
        if ended.failure:
            log.warning("%s The driver takes over from there.", ended.failure)


def _census(archives: Archives, start: Position, stride: int) -> Census | None:
    count, size, marks, first, last = 0, 0, [], b"", b""
    try:
        for sample in replace(archives, skip=False).samples(start, hold=False):
            if sample.size:
                if count % stride == 0:
                    marks.append(size)
                first, last = first if count else sample.key, sample.key
                count, size = count + 1, size + sample.size
    except InputError:
        return None  # the driver reports the damage, after it has written the shards before it
    return Census(count, first, last, stride, [*marks, size])


def _write(
    archives: Archives, stream: ShardStream, start: Position, skip: int, number: int, count: int
) -> list[Receipt]:
    with stream.watching(archives) as reads, closing(archives.samples(start)) as samples:
        return list(islice(stream.write(islice(samples, skip, None), number, reads), count))
