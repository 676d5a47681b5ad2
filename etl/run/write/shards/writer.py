"""What a worker does for shards: partitions into staged samples or straight into a shard, and samples into a shard."""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import msgspec
import pyarrow as pa

from etl.base.storage import Location
from etl.run.graph.ledger import Settled, Tally
from etl.run.output import DataFile, Folder, Receipt
from etl.run.write.formats import SampleFormat, Samples
from etl.run.write.tables import figures_of


@dataclass
class Written:
    """What became of a batch. The driver commits it, so a task that Dask runs twice counts once."""

    samples: Samples = field(default_factory=Samples)
    tally: Tally = field(default_factory=Tally)
    files: list[DataFile] = field(default_factory=list)


@dataclass(frozen=True)
class SampleWriter:
    """Runs on a worker."""

    folder: Folder
    staging: Location
    format: SampleFormat
    methods: Sequence[str]
    counts_tokens: bool

    def stage(self, unit: str, partitions: Iterator[Settled]) -> Written:
        written = Written()
        if tables := self._tables(written, partitions):
            staged = written.samples
            staged.name = f"{unit}-{uuid.uuid4().hex}"
            staged.bytes, staged.digest, sizes = self.format.stage(self.staging / staged.name, tables)
            staged.sizes = [] if self.format.limits.max_size is None else sizes
        return written

    def write(self, number: int, partitions: Iterator[Settled]) -> Written:
        written = Written()
        if tables := self._tables(written, partitions):
            written.files.append(self.format.write(self.folder, number, tables))
        return written

    def assemble(self, unit: str, number: int, reused: int, runs: Sequence[Any], state: Any) -> Receipt:
        """Its rows were counted when they were staged."""
        file = self.format.assemble(self.folder, self.staging, number, reused, runs)
        return self.folder.commit(unit, files=[file], methods=self.methods, state=state)

    def commit(self, unit: str, written: Written) -> Receipt:
        details, state = written.tally.details(), msgspec.to_builtins(written.samples)
        return self.folder.commit(unit, files=written.files, **details, methods=self.methods, state=state)

    def _tables(self, written: Written, partitions: Iterator[Settled]) -> Iterator[pa.Table] | None:
        """The rows that become samples, a partition at a time, or None if there are none."""

        def tables() -> Iterator[pa.Table]:
            samples = written.samples
            for settled in partitions:
                settled = settled.rejecting(self.format.check(settled.kept, settled.number, samples.last_key))
                written.tally.add(settled, figures_of(settled.kept) if self.counts_tokens else None)
                if settled.kept.num_rows:
                    samples.samples += settled.kept.num_rows
                    samples.first_key = samples.first_key or settled.kept[self.format.key][0].as_py()
                    samples.last_key = settled.kept[self.format.key][-1].as_py()
                    yield settled.kept
                del settled  # before the next partition is computed

        rest = tables()
        first = deque(islice(rest, 1))
        return chain((first.pop() for _ in range(1)), rest) if first else None
