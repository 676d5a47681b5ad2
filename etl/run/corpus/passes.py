"""The passes that come before a job's output.

A pass is a set of units like any other. Each commits blocks to staging, so a killed job keeps them. A finished pass
commits one more receipt, which takes back the rows and sizes that it counted, because the next pass counts them again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import dask.dataframe as dd
import pyarrow as pa

from etl.base import rows
from etl.base.counters import is_counter
from etl.base.sizes import MIB
from etl.base.storage import concurrently
from etl.run.corpus import front
from etl.run.corpus.blocks import StagedRows, by_subset, row_ranges
from etl.run.corpus.interface import Prepare
from etl.run.corpus.pass_writer import Stager
from etl.run.corpus.staging import Staging
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.plan import default_limit, grouped, weight_of
from etl.run.graph.stage import empty_table
from etl.run.output import Receipt, Run, Superseded, Totals, upgrade
from etl.run.output.invalid import BlocksChecked, PassChanged
from etl.run.output.states import Block, PassEnd, blocks_of, digest_of, pass_end, pass_prefix
from etl.run.partitions.budget import Budget
from etl.run.partitions.draw import DrawInput, Target, add_to_mix, draw
from etl.run.partitions.tasks import TAP_UNIT, PartitionTasks
from etl.run.schedule import Pace

# Sorting a partition holds several copies of it, and so do many stages.
PARTITION_BYTES = 16 * MIB
_GROWTH = 4
"""Rows that a later stage pads may fill this many times `PARTITION_BYTES`."""
_JOINED = 4
_GATHER = "tokenize"
"""The stored name of the units that gather rows."""


def row_bytes_for(count: int) -> int:
    """The size of a row with which a partition of staged rows has about `count` of them."""
    return _GROWTH * PARTITION_BYTES // count


class Passes:
    """Numbers the passes of one job in the order in which they begin."""

    def __init__(self, run: Run, budget: Budget, least_row_bytes: int, pace: Pace | None = None) -> None:
        self.run, self.budget, self.pace, self._least_row_bytes = run, budget, pace, least_row_bytes
        self.staging = Staging.of(run.folder)
        self.count = 0
        self.engines: list[str] = []
        """The fast engines that have worked on the staged rows so far."""
        self.whole_shuffles: Collection[int] = ()
        """The numbers of the passes whose front has proved too short for the budget."""
        self.drawn: list[Receipt] = []
        """The units of the latest draw."""

    def begin(self, pipelines: Sequence[Pipeline]) -> Pass:
        self.count += 1
        self.engines = [*self.engines, *(engine for pipeline in pipelines for engine in pipeline.engines())]
        return Pass(self, self.count)

    def gather(
        self, inputs: Sequence[DrawInput], limit: int | None, prepare: Prepare | None = None, *, are_final: bool = False
    ) -> StagedRows:
        """Commit the rejects of these inputs, and stage the rows that are drawn from them.

        Rows that `are_final` count as kept now, since what is made of them has no place in the accounting.
        """
        is_drawn = len(inputs) > 1 or not inputs[0].share.is_everything
        if not is_drawn:
            return self._gather_all(inputs[0].pipeline, _GATHER, prepare, are_final)
        inputs, tasks_of_inputs = self.ready_to_draw(inputs)
        pipelines = [each.pipeline for each in inputs]
        current = self.begin(pipelines)
        self.drawn = current.draw(inputs, tasks_of_inputs, limit, partial(current.stager.rows, prepare))
        return self._ended(current, pipelines, self.drawn, are_final)

    def ready_to_draw(self, inputs: Sequence[DrawInput]) -> tuple[list[DrawInput], list[PartitionTasks]]:
        """A draw must know each partition's rejects. So rows that the user's code moves about are staged first."""
        ready, tasks_of_inputs = [], []
        for each in inputs:
            partitions = PartitionTasks(each.pipeline, self.run)
            if partitions.taps_commit:
                staged = self._gather_all(each.pipeline, "read", None, are_final=False)
                each = replace(each, pipeline=Pipeline(self.evenly(staged)))
                partitions = PartitionTasks(each.pipeline, self.run)
            ready.append(each)
            tasks_of_inputs.append(partitions)
        return ready, tasks_of_inputs

    def adopt_sorted(self, pipeline: Pipeline) -> list[Block]:
        """The blocks of a sort that an earlier release has finished, if there is one. Its passes are passed over."""
        found = upgrade.sorted_in_two_passes(self.run.receipts, self.count + 1, self.staged_sizes())
        if found:
            self.count, self.engines = self.count + 2, [*self.engines, *pipeline.engines()]
        return found

    def staged_rows(
        self, pipelines: Sequence[Pipeline], blocks: Sequence[Block], are_final: bool = False
    ) -> StagedRows:
        fields = {field.name: field for each in reversed(pipelines) for field in empty_table(each.frame).schema}
        names = dict.fromkeys(name for each in pipelines for name in each.frame.columns)
        schema = pa.schema(fields[name] for name in names if name not in rows.STATUS.names)
        are_input_rows = not are_final and all(pipeline.has_input_rows for pipeline in pipelines)
        return StagedRows(staging=self.staging, schema=schema, are_input_rows=are_input_rows, blocks=blocks)

    def evenly(self, staged: StagedRows, part_size: int | None = None) -> dd.DataFrame:
        """In partitions of even size, several to a `part_size`. None mixes held-out rows with others."""
        size = min(PARTITION_BYTES, (part_size or 0) // 4 or PARTITION_BYTES)
        subsets = by_subset(staged.blocks)
        partitions = [spans for subset in subsets for spans in row_ranges(subset, self._weights(subset), size)]
        return replace(staged, partitions=partitions).frame()

    def count_partitions(self, blocks: Sequence[Block]) -> int:
        """How many partitions these blocks fill."""
        return -(-sum(self._weights(blocks)) // PARTITION_BYTES)

    def front_for(self, pipeline: Pipeline, amount: float) -> int | None:
        """How many steps of the keys the next pass should stage for a draw of this `amount`. None for all."""
        if self.count + 1 in self.whole_shuffles or not pipeline.is_cheap_to_read_again:
            return None
        total = sum(map(weight_of, pipeline.splits or ()))
        return front.steps_to_stage(amount * self.budget.measure.most_bytes, total, PARTITION_BYTES)

    def staged_sizes(self) -> dict[str, int]:
        """Of the files that this run can read. One that another secret has encrypted counts as lost."""
        readable = ("", self.staging.secret_id)
        encrypted = blocks_of(*self.run.receipts.values()) if self.staging.secret_id else []
        lost = {block.name for block in encrypted if block.secret_id not in readable}
        return {name: entry.size for name, entry in self.staging.place.listing().items() if name not in lost}

    def _gather_all(self, pipeline: Pipeline, name: str, prepare: Prepare | None, are_final: bool) -> StagedRows:
        current = self.begin([pipeline])
        receipts = current.stage(pipeline, name, partial(current.stager.rows, prepare))
        return self._ended(current, [pipeline], receipts, are_final)

    def _ended(
        self, current: Pass, pipelines: Sequence[Pipeline], receipts: Sequence[Receipt], are_final: bool
    ) -> StagedRows:
        staged = self.staged_rows(pipelines, blocks_of(*receipts), are_final)
        current.end(receipts, withdraws_output=True, rows_are_counted_again=staged.are_input_rows)
        return staged

    def _weights(self, blocks: Sequence[Block]) -> list[int]:
        return [max(block.weight, block.rows * self._least_row_bytes // _GROWTH) for block in blocks]


class Pass:
    """One pass. Beginning it withdraws those of its units that have lost a block."""

    def __init__(self, passes: Passes, number: int) -> None:
        self._passes, self._run, self._number = passes, passes.run, number
        self._prefix, self._end_unit = pass_prefix(number), pass_end(number)
        self.stager = Stager(self._run.folder, passes.engines, passes.budget.measure)
        self._earlier_end = self._end_state()
        self._needed: set[str] = set()
        self._run.invalidate(BlocksChecked(number, passes.staged_sizes()))

    def stage(
        self, pipeline: Pipeline, name: str, commit: Callable[..., Receipt], label: str = "", *, joins: bool = False
    ) -> list[Receipt]:
        """Have `commit(unit, partitions)` stage every partition of `pipeline`. Gives those units' receipts.

        If it `joins` partitions, the disk takes each one while the next is computed.
        """
        partitions = PartitionTasks(pipeline, self._run, self._prefix, self._passes.pace)
        limit = default_limit(partitions.weights) if self._run.division.joins_partitions else 0
        groups = _joined(len(partitions)) if joins and not limit else grouped(partitions.weights, limit)
        units = {self._unit(name, number): group for number, group in enumerate(groups)}
        self._needed.update(units)
        if any(unit not in self._run.receipts for unit in units):
            self._run.invalidate(Superseded([self._end_unit]))
        return partitions.run(units, commit, label or name)

    def draw(
        self,
        inputs: Sequence[DrawInput],
        tasks_of_inputs: Sequence[PartitionTasks],
        limit: int | None,
        commit: Callable[..., Receipt],
    ) -> list[Receipt]:
        run, budget = self._run, self._passes.budget
        receipts, end = self.committed(_GATHER), self._end_state()
        if not end or (end.units, end.budget) != (len(receipts), budget.limit):
            run.invalidate(Superseded([self._end_unit]))
            name = partial(self._unit, _GATHER)
            target = Target(f"{self._prefix}{_GATHER}-", name, commit, lambda _, receipt: run.record(receipt))
            receipts = draw(run, inputs, tasks_of_inputs, limit, budget.measure, target, "draw")
        else:
            for receipt in receipts:
                add_to_mix(receipt, [each.share for each in inputs], budget.measure)
        self._needed.update(receipt.unit for receipt in receipts)
        return receipts

    def committed(self, name: str) -> list[Receipt]:
        receipts = self._run.receipts
        return [receipts[unit] for unit in sorted(receipts) if unit.startswith(f"{self._prefix}{name}-")]

    def keep_only(self, receipts: Sequence[Receipt]) -> None:
        self._needed = {receipt.unit for receipt in receipts}

    def end(self, receipts: Sequence[Receipt], *, withdraws_output: bool, rows_are_counted_again: bool = True) -> None:
        """Finish the pass, whose result is in the blocks of these `receipts`."""
        run, digest, totals = self._run, digest_of(receipts), Totals(receipts)
        self._delete_unneeded()
        if not self._earlier_end or self.differs_from_earlier_run(receipts):
            run.invalidate(PassChanged(self._number, withdraws_output))
        run.commit(
            self._end_unit,
            kept=-totals.kept if rows_are_counted_again else 0,
            counts={name: -amount for name, amount in totals.counts.items() if not is_counter(name)},
            engines=self._passes.engines,
            states=[PassEnd(digest, len(receipts), self._passes.budget.limit)],
        )

    def differs_from_earlier_run(self, receipts: Sequence[Receipt]) -> bool:
        """Whether a run has finished this pass over the same inputs, and staged something else."""
        return self._earlier_end is not None and self._earlier_end.digest != digest_of(receipts)

    def _delete_unneeded(self) -> None:
        run, staging = self._run, self._run.folder.staging
        own = [unit for unit in run.receipts if unit.startswith(self._prefix) and unit not in self._needed]
        spent = [unit for unit in own if not unit.startswith((self._end_unit, self._prefix + TAP_UNIT))]
        files = {block.name for unit in spent for block in blocks_of(run.receipts[unit])}
        run.invalidate(Superseded(spent))
        concurrently(lambda name: (staging / name).delete(), files, local=staging.is_local)

    def _end_state(self) -> PassEnd | None:
        receipt = self._run.receipts.get(self._end_unit)
        return receipt.state_as(PassEnd) if receipt else None

    def _unit(self, name: str, number: int) -> str:
        return f"{self._prefix}{name}-{number:07d}"


def _joined(count: int) -> list[range]:
    """Runs of a few partitions. The last partitions stay alone, so that the workers end together."""
    alone = max(0, count - 2 * _JOINED)
    starts = [*range(0, alone, _JOINED), *range(alone, count + 1)]
    return [range(start, stop) for start, stop in pairwise(starts)]
