"""Turning the partitions of a Dask dataframe into tasks."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from etl.base import activity, rows
from etl.base.errors import UsageError
from etl.base.storage import Location
from etl.base.streams.hashes import Watched, watching
from etl.run.cluster.connect import active_cluster
from etl.run.cluster.gpus import GPU
from etl.run.graph.accounting import Accounted, Loss, account_for
from etl.run.graph.expressions import Compiled, sorts
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.plan import weight_of
from etl.run.graph.protocols import PrefersGpu, Waits
from etl.run.graph.resources import handing_over
from etl.run.graph.running import RunningJob, working_for
from etl.run.graph.sealing import with_sealed_values
from etl.run.graph.slices import Slice
from etl.run.graph.source import Splits
from etl.run.graph.stage import empty_table, takes_long
from etl.run.graph.taps import Tapped, tapped
from etl.run.output import Receipt, Run, Superseded
from etl.run.output.folder import SCRATCH
from etl.run.schedule import Call, Failure, Pace, Task, run_units

Consume: TypeAlias = Callable[[Iterator[Accounted]], Any]
"""Runs on a worker, and takes a task's partitions one at a time."""
Slices: TypeAlias = Sequence[Slice] | None
"""What a task takes of each of its partitions, if not all."""
TAP_UNIT = "rows-"

log = logging.getLogger("etl")


class PartitionTasks:
    """Gives the task that computes and settles any partitions of a pipeline. `prefix` starts the units of its taps."""

    def __init__(self, pipeline: Pipeline, run: Run, prefix: str = "", pace: Pace | None = None) -> None:
        self._pace = pace or Pace()
        for stage in pipeline.stages_that(Waits):
            self._pace = replace(self._pace, tasks_per_thread=max(self._pace.tasks_per_thread, stage.tasks_per_thread))
        self.label = "-".join(["read", *(stage.name for stage in pipeline.stages)])
        self._run, self._taps, self._resources = run, prefix + TAP_UNIT, pipeline.resources
        self._lacking = set(self._resources)
        """The resources that no worker is known to have yet."""
        self._looks_for_gpus = any(stage.prefers_gpu for stage in pipeline.stages_that(PrefersGpu))
        # Once rows are staged, a lost unit would take along rows that were read and can no longer be named.
        self._is_staged = pipeline.is_staged
        self._tapped: Tapped | None = None
        self._graph = self._compile(pipeline)
        empty, job = empty_table(pipeline.frame), RunningJob(run.folder, run.controls.skip)
        sliceable = pipeline.sliceable_read if self._graph.reads_in_its_tasks else None
        slow = sum(map(takes_long, pipeline.stages))
        # A pass over summaries or signatures has no source, and its rows are not the job's.
        reports = pipeline.has_input_rows and bool(pipeline.sources)
        self._reader = _Reader(pipeline.has_input_rows, empty, job, bool(self._resources), sliceable, slow, reports)
        partitions = pipeline.splits or [()] * len(self._graph)
        self.weights = list(map(weight_of, partitions))
        self.splits: Sequence[Splits] = [()] * len(partitions) if self._is_staged else partitions
        self._shared: dict[Any, Any] = {}
        self._own: dict[int, dict[Any, Any]] = {}
        self._losses: dict[int, Loss] = {}

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def taps_commit(self) -> bool:
        """True where the user's code moves rows between partitions, so that no task sees a row's whole way."""
        return self._tapped is not None

    def _compile(self, pipeline: Pipeline) -> Compiled:
        if not pipeline.has_own_code:
            return Compiled(pipeline.frame)
        if not sorts(pipeline.frame.expr):
            graph = Compiled(tapped(pipeline.frame, pipeline.has_input_rows).frame)
            if graph.holds_its_taps:
                return graph
        self._tapped = tapped(pipeline.frame, pipeline.has_input_rows, self._run.folder, self._taps)
        return Compiled(self._tapped.frame)

    def prepare(self, numbers: Iterable[int]) -> None:
        """Start on what these partitions depend on."""
        if not (numbers := list(numbers)):
            return
        asking = numbers[:1] if self._graph.is_independent else numbers
        needs = {number: list(self._graph.task(number).dependencies) for number in asking}
        if not (keys := list({key: None for some in needs.values() for key in some})):
            return
        # Dask's own tasks before a shuffle of the user's cannot hand work over, so they hold the resources throughout.
        resources = None if self._graph.is_independent else self._resources or None
        upstream = with_sealed_values(self._graph.upstream()) if self._graph.is_independent else self._graph.upstream()
        with active_cluster() as cluster:
            started = cluster.client.get(upstream, keys, sync=False, resources=resources)
        futures = dict(zip(keys, started, strict=True))
        if self._graph.is_independent:
            self._shared = futures
        else:
            self._own |= {number: {key: futures[key] for key in some} for number, some in needs.items()}

    def call(
        self, numbers: Sequence[int], consume: Consume, trail: Location | None = None, slices: Slices = None
    ) -> Call:
        self._require_resources()
        self._look_for_gpus()
        work, futures = [], dict[Any, Any]()
        for place, number in enumerate(numbers):
            loss, splits = self._losses.get(number, Loss()), self.splits[number]
            part = None
            if slices and not slices[place].is_whole:
                part = replace(slices[place], files=tuple(split.file.name for split in splits))
            work.append(_Work(number, None if loss.is_whole else self._graph.task(number), loss, splits, part))
            futures |= {} if loss.is_whole else self._own.get(number, self._shared)
        for future in futures.values():
            if future.status == "error":
                future.retry()
        return Call(partial(self._reader, consume, work, trail, list(futures)), list(futures.values()))

    def task(
        self, name: str, numbers: Sequence[int], consume: Consume, suffix: str = "", slices: Slices = None
    ) -> Task:
        """It keeps what its partitions depend on until `release`."""
        leaves_trail = self._run.accepts_losses and len(numbers) > 1
        trail = self._run.folder.state / f"{SCRATCH}{name}.partition" if leaves_trail else None
        files = [file for file, _ in groupby(split.file for number in numbers for split in self.splits[number])]
        attempted: dict[int, Loss | None] = {}

        def attempt() -> Call:
            attempted.update({number: self._losses.get(number) for number in numbers})
            return self.call(numbers, consume, trail, slices)

        def give_up(failure: Failure) -> bool:
            # Another task on the same partition may have met the fault first, and the next attempt leaves it out.
            is_outdated = any(self._losses.get(number) != loss for number, loss in attempted.items())
            return is_outdated or self._give_up(name, numbers, trail, failure)

        return Task(
            name,
            attempt,
            self.label + suffix,
            covers=", ".join(dict.fromkeys(file.name for file in files)),
            weight=sum(self.weights[number] for number in numbers),
            lane=self.lane(numbers[0]),
            give_up=None if self._is_staged else give_up,
        )

    def unit(self, name: str, numbers: Sequence[int], consume: Consume, suffix: str = "") -> Task:
        return replace(self.task(name, numbers, consume, suffix), on_success=partial(self.release, numbers))

    def release(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            self._own.pop(number, None)

    def lane(self, number: int) -> str | None:
        splits = self.splits[number]
        return splits[0].file.name if splits and splits[0].sequential else None

    def run(
        self, units: Mapping[str, range], commit: Callable[..., Receipt], label: str | None, suffix: str = ""
    ) -> list[Receipt]:
        """Have `commit(name, partitions)` make each unit that lacks a receipt. Gives the receipts of all."""
        run = self._run
        self.prepare(number for name, numbers in units.items() if name not in run.receipts for number in numbers)
        tasks = [self.unit(name, numbers, partial(commit, name), suffix) for name, numbers in units.items()]
        run_units(run, tasks, label, at_once=not self._graph.is_independent, pace=self._pace)
        receipts = [run.receipts[name] for name in units]
        self.count_dropped(receipts)
        return receipts

    def count_dropped(self, receipts: Sequence[Receipt]) -> None:
        """Where taps committed, commit the rows that went missing on their way to the units with these `receipts`."""
        if self._tapped is None:
            return
        run, unit = self._run, f"{self._taps}dropped"
        run.reload()
        run.invalidate(Superseded([unit]))
        if self._reader.counts_rows and not any(receipt.skipped for receipt in receipts):
            taps = [receipt for name, receipt in run.receipts.items() if name.startswith(self._taps)]
            if dropped := self._tapped.dropped(taps, sum(receipt.rows.read for receipt in receipts)):
                run.commit(unit, unlisted={rows.DROPPED_BY_USER: dropped})

    def _require_resources(self) -> None:
        """Dask would let a stage wait for ever. This runs as the first task starts, when workers have come."""
        if self._lacking:
            with active_cluster() as cluster:
                self._lacking -= cluster.resources()
        if self._lacking:
            name = min(self._lacking)
            raise UsageError(
                f"A step asks for the resource {name!r}, which no worker has. "
                f"Start the cluster with it, as in etl.cluster(resources={{{name!r}: 1}})."
            )

    def _look_for_gpus(self) -> None:
        """As the first task starts, since only workers can tell what their machines have."""
        if self._looks_for_gpus:
            with active_cluster() as cluster:
                if cluster.assign_gpus():
                    job = self._reader.job._replace(gpu_resource=GPU)
                    self._reader = replace(self._reader, job=job, needs_resources=True)
            self._looks_for_gpus = False

    def _give_up(self, name: str, numbers: Sequence[int], trail: Location | None, failure: Failure) -> bool:
        """Leave out the file that is blamed, or else the partition that the task had reached."""
        if trail and not trail.stat():
            return False
        number = int(trail.read()) if trail else numbers[0]
        loss = self._losses.get(number, Loss())
        if loss.is_whole:
            return False
        files = list({split.file.name: None for split in self.splits[number] if split.file.name not in loss.files})
        lost = [failure.blamed_file] if failure.blamed_file in files else files
        if not self._run.may_lose(lost):
            return False
        cause = str(Failure(name, ", ".join(lost), failure.error))
        log.info("Skipped: %s", self._run.folder.scrubbed(cause))
        self._losses[number] = Loss((*loss.causes, cause), loss.files.union(lost), is_whole=lost == files)
        return True


class _Work(NamedTuple):
    number: int
    task: Any
    """None if all of the partition is lost."""
    loss: Loss
    splits: Splits
    part: Slice | None


@dataclass(frozen=True)
class _Reader:
    counts_rows: bool
    empty: pa.Table
    job: RunningJob
    needs_resources: bool
    sliceable_read: str | None
    """Without it, the stages work on a whole partition, and a slice is taken of their result."""
    slow_stages: int
    reports_rows: bool

    def __call__(
        self,
        consume: Consume,
        work: Sequence[_Work],
        trail: Location | None,
        keys: Sequence[Any],
        *values: Any,
    ) -> Any:
        """`trail` gets the number of each partition as it begins, since a worker that dies can tell nothing."""
        known = dict(zip(keys, values, strict=True))
        doing = activity.current()
        doing.partitions, doing.slow_stages, doing.counts_rows = len(work), self.slow_stages, self.reports_rows

        def partitions() -> Iterator[Accounted]:
            for each in work:
                if each.task is None:
                    yield Accounted(each.number, self.empty, 0, loss=each.loss)
                    continue
                if trail:
                    trail.write(str(each.number).encode())
                yield self._settle(each, {key: known[key] for key in each.task.dependencies})

        with working_for(self.job), handing_over() if self.needs_resources else nullcontext():
            return consume(partitions())

    def _settle(self, work: _Work, values: Mapping[Any, Any]) -> Accounted:
        number, task, loss, splits, part = work
        slices = {self.sliceable_read: part} if part and self.sliceable_read else {}
        read = {split.file.name: split for split in splits if split.file.name not in loss.files}
        activity.current().begin_partition(number)
        with watching((Watched.of(split.file) for split in read.values()), str(self.job.folder.lease)) as watch:
            accounted = account_for(task, values, number, loss, self.counts_rows, slices)
            reads = {name: watch.take(s.file.location.url, continues=s.sequential) for name, s in read.items()}
        if part and not slices:
            accounted = accounted.within(part)
        activity.current().end_partition(accounted.count + accounted.rejected.num_rows)
        return replace(accounted, reads=reads)
