"""What a worker does for a unit of a pass: it stages the unit's partitions in one of these ways, and commits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from etl.base import rows
from etl.base.errors import InputError
from etl.run.corpus.blocks import BlockWriter, block_writer
from etl.run.corpus.interface import Prepare
from etl.run.corpus.scatter import Slotting
from etl.run.graph.accounting import Accounted, Tally
from etl.run.graph.source import Splits
from etl.run.output import Folder, Receipt
from etl.run.output.states import Drawn, Staged, Summarized
from etl.run.partitions.budget import Measure


@dataclass(frozen=True)
class Stager:
    folder: Folder
    engines: Sequence[str]
    measure: Measure

    def rows(
        self, prepare: Prepare | None, unit: str, partitions: Iterator[Accounted], drawn: Drawn | None = None
    ) -> Receipt:
        """The kept rows, with the held-out rows in a block of their own."""
        tally = Tally()
        with block_writer(self.folder, unit, self.measure) as writer:
            for accounted in partitions:
                tally.add(accounted, self.measure.figures(accounted.kept))
                writer.add_subsets(prepare(accounted.kept, accounted.number) if prepare else accounted.kept)
        return self._commit(unit, writer, tally, drawn)

    def scattered(
        self, add_key: Prepare, slotting: Slotting, bound: int | None, unit: str, partitions: Iterator[Accounted]
    ) -> Receipt:
        """The kept rows in slots. With a `bound`, only those whose key is below it."""
        tally = Tally()
        with block_writer(self.folder, unit, self.measure) as writer:
            for accounted in partitions:
                tally.add(accounted)
                table = add_key(accounted.kept, accounted.number)
                only = None if bound is None else np.asarray(table[slotting.column]) < np.uint64(bound)
                writer.add_slots(table, slotting.of(table), slotting.count, only=only)
        return self._commit(unit, writer, tally)

    def scattered_subsets(
        self,
        add_key: Prepare,
        slotting: Slotting,
        unit: str,
        partitions: Iterator[Accounted],
        drawn: Drawn | None = None,
    ) -> Receipt:
        """As `rows`, with slots in each block. A draw's inputs and epochs share numbers, so its units' are used."""
        tally = Tally()
        with block_writer(self.folder, unit, self.measure) as writer:
            for accounted in partitions:
                tally.add(accounted, self.measure.figures(accounted.kept))
                number = int(unit.rpartition("-")[2]) if drawn else accounted.number
                for subset, table in rows.subsets(add_key(accounted.kept, number)):
                    writer.add_slots(table, slotting.of(table), slotting.count, subset)
                    del table
                del accounted  # before the next partition is computed
        return self._commit(unit, writer, tally, drawn)

    def summaries(self, prepare: Prepare, with_marks: bool, unit: str, partitions: Iterator[Accounted]) -> Receipt:
        """For each partition its summary, and then its marks. The pass that reads the rows again lists the rejects."""
        tally, lost = Tally(), {}
        with block_writer(self.folder, unit, self.measure) as writer:
            for accounted in partitions:
                writer.add(prepare(accounted.kept, accounted.number), codec="zstd")
                tally.kept += accounted.count + accounted.rejected.num_rows
                tally.add_inputs(accounted)
                if with_marks:
                    writer.add(accounted.marks(), codec="zstd")
                    tally.counts.update(accounted.counters)
                if accounted.loss.causes:
                    lost[accounted.number] = sorted(accounted.loss.files)
        return self._commit(unit, writer, tally, Summarized(lost))

    def summaries_and_rows(self, prepare: Prepare, unit: str, partitions: Iterator[Accounted]) -> Receipt:
        """For each partition its summary, and then its kept rows."""
        tally = Tally()
        with block_writer(self.folder, unit, self.measure) as writer:
            for accounted in partitions:
                tally.add(accounted)
                writer.add(prepare(accounted.kept, accounted.number), codec="zstd")
                writer.add(accounted.kept)
        return self._commit(unit, writer, tally, Summarized({}))

    def plain(
        self, columns: list[str], slotting: Slotting | None, unit: str, partitions: Iterator[Accounted]
    ) -> Receipt:
        """Tables that hold no rows of the job, or rows on a further hop: one block each, and nothing counted."""
        with block_writer(self.folder, unit, self.measure) as writer:
            for accounted in partitions:
                if accounted.loss.causes:  # the result would be wrong, so --skip does not apply
                    raise InputError(accounted.loss.causes[0])
                table = accounted.kept.select(columns)
                if slotting:
                    writer.add_slots(table, slotting.of(table), slotting.count)
                else:
                    writer.add(table, codec="zstd")
        return self._commit(unit, writer, Tally())

    def _commit(self, unit: str, writer: BlockWriter, tally: Tally, state: Drawn | Summarized | None = None) -> Receipt:
        states = [Staged(writer.blocks), *([state] if state else [])]
        return self.folder.commit(unit, **tally.details(), engines=self.engines, states=states)


def without_losses(partitions: Sequence[Splits], receipts: Sequence[Receipt]) -> list[Splits]:
    """The partitions as the summarizing units with these `receipts` read them."""
    states = filter(None, (receipt.state_as(Summarized) for receipt in receipts))
    lost = {number: files for state in states for number, files in state.lost_files.items()}
    return [
        tuple(split for split in splits if split.file.name not in lost.get(number, ()))
        for number, splits in enumerate(partitions)
    ]
