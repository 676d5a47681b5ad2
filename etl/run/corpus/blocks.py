"""Blocks: the tables that one pass of a job leaves in staging for the next. A unit's blocks share one file."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import dask.dataframe as dd
import numpy as np
import pyarrow as pa

from etl.base import compact, origins, rows
from etl.base.arrays import Mask
from etl.base.inputs import InputFile
from etl.base.storage import Write, concurrently
from etl.base.token_columns import ORIGINS
from etl.run.corpus.interface import Cut
from etl.run.corpus.staging import Staging
from etl.run.graph.source import Reader, Source, auxiliary_frame
from etl.run.graph.tables import streams_by
from etl.run.output import Folder
from etl.run.output.folder import SCRATCH, FileWriter
from etl.run.output.states import Block
from etl.run.partitions.budget import Measure


class Span(NamedTuple):
    """A range of a block: of its rows, unless the `cut` that reads it counts something else."""

    block: Block
    start: int
    stop: int
    weight: int

    @classmethod
    def of(cls, block: Block) -> Span:
        return cls(block, 0, block.rows, block.weight)

    def part(self, start: int, stop: int) -> Span:
        return Span(self.block, self.start + start, self.start + stop, stop - start)

    def tables(self, staging: Staging, cut: Cut) -> list[pa.Table]:
        return [cut(read_block(staging, self.block), self.start, self.stop)]


class Slots(NamedTuple):
    """The same slots of several blocks."""

    blocks: Sequence[Block]
    start: int
    stop: int
    weight: int

    def tables(self, staging: Staging, cut: Cut) -> list[pa.Table]:
        read = partial(read_slots, staging, start=self.start, stop=self.stop)
        found = concurrently(read, self.blocks, local=staging.is_local)
        return origins.unflattened([table for tables in found for table in tables])


class SortedSpan(NamedTuple):
    """A range of the rows of some slots, once they are in the order of `key`. The `cut` says what it counts."""

    slots: Sequence[Slots]
    key: str
    start: int
    weight: int
    """The length of the range."""

    def tables(self, staging: Staging, cut: Cut) -> list[pa.Table]:
        tables = [table for each in self.slots for table in each.tables(staging, cut)]
        joined = pa.concat_tables(tables, promote_options="permissive")
        return [cut(_sorted_by(joined, self.key), self.start, self.start + self.weight)]


Partition: TypeAlias = tuple[Span | Slots | SortedSpan, ...]
"""What one partition reads of the staged blocks."""


def read_block(staging: Staging, block: Block) -> pa.Table:
    return _table_in(staging.read(block, 0, block.bytes))


def read_slots(staging: Staging, block: Block, start: int, stop: int) -> list[pa.Table]:
    data_start = 8 * (block.slots + 1)
    edges = np.frombuffer(staging.read(block, 8 * start, 8 * (stop + 1)), "<i8").tolist()
    if edges[0] == edges[-1]:
        return []
    data = pa.py_buffer(staging.read(block, data_start + edges[0], data_start + edges[-1]))
    streams = (data[begin - edges[0] : end - edges[0]] for begin, end in pairwise(edges) if end > begin)
    return [_table_in(stream) for stream in streams]


class BlockWriter:
    def __init__(self, folder: Folder, unit: str, measure: Measure, stack: ExitStack) -> None:
        self._folder, self._name, self._measure, self._stack = folder, f"{unit}.arrow", measure, stack
        self._write: Write | None = None
        self._bytes = 0
        self.blocks: list[Block] = []

    def add(self, table: pa.Table, subset: str | None = None, *, codec: str = "lz4") -> None:
        compression = codec if compact.is_worth_compressing(table) else None
        options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
        stored = compact.narrowed(table)
        decoded = _weight_of(table) if compression or stored is not table or ORIGINS in table.column_names else 0
        with (
            self._block(table, subset=subset, decoded=decoded) as file,
            pa.ipc.new_stream(file, stored.schema, options=options) as writer,
        ):
            writer.write_table(stored)

    def add_subsets(self, table: pa.Table) -> None:
        for subset, part in rows.subsets(table):
            self.add(part, subset)

    def add_slots(
        self, table: pa.Table, slots: Any, count: int, subset: str | None = None, *, only: Mask | None = None
    ) -> None:
        """If `only` some rows are stored, the block still tells the number and the weight of all."""
        compression = "lz4" if compact.is_worth_compressing(table) else None
        stored, slots = (table, slots) if only is None else (table.filter(only), slots[only])
        offsets, data = streams_by(compact.narrowed(origins.flattened(stored)), slots, count, compression)
        sizes = self._measure.sizes(stored)
        slot_sizes = b"" if sizes is None else np.bincount(slots, sizes, count).astype("<u4").tobytes()
        with self._block(table, slots=count, slot_sizes=slot_sizes, subset=subset, decoded=_weight_of(table)) as file:
            file.write(offsets.astype("<i8").tobytes())
            file.write(data)

    @contextmanager
    def _block(self, table: pa.Table, **facts: Any) -> Iterator[FileWriter]:
        """What is written to this file becomes the block that holds `table`."""
        if self._write is None:
            staged = self._folder.staging / self._name
            self._write = self._stack.enter_context(staged.publish(self._folder.state / SCRATCH))
        staging, plain = Staging.of(self._folder), io.BytesIO()
        file = FileWriter(self._name, self._write if staging.secret is None else plain.write)
        yield file
        written, sizes = file.record(table.num_rows), self._measure.sizes(table)
        if staging.secret is not None:
            self._write(staging.crypted(plain.getbuffer(), written.sha256))
            facts["secret_id"] = staging.secret_id
        size = 0 if sizes is None else int(sizes.sum())
        block = Block(self._name, written.bytes, written.sha256, table.num_rows, size, offset=self._bytes, **facts)
        self.blocks.append(block)
        self._bytes += written.bytes


def _weight_of(table: pa.Table) -> int:
    """The weights of blocks decide how rows are divided, so in a recipe the paths of files do not count."""
    paths = (ORIGINS, rows.SOURCE) if ORIGINS in table.column_names else ()
    return int(table.select([name for name in table.column_names if name not in paths]).nbytes)


@contextmanager
def block_writer(folder: Folder, unit: str, measure: Measure) -> Iterator[BlockWriter]:
    """The unit's file appears when the `with` statement ends, if it got any block."""
    with ExitStack() as stack:
        yield BlockWriter(folder, unit, measure, stack)
        folder.check_lease()


def divide(sizes: Sequence[int], limit: int, multiple: int = 1) -> list[list[tuple[int, int, int]]]:
    """Cut things of these `sizes`, laid end to end, into as few equal stretches as `limit` allows.

    Every stretch but the last is a multiple of `multiple`. Each lists (index, start, stop) for what it covers.
    """
    total = sum(sizes)
    if not total:
        return []
    count = -(-total // limit)
    step = -(-total // (count * multiple)) * multiple
    stretches: list[list[tuple[int, int, int]]] = [[] for _ in range(-(-total // step))]
    offset = 0
    for index, size in enumerate(sizes):
        for number in range(offset // step, -(-(offset + size) // step) if size else 0):
            stretches[number].append((index, max(0, number * step - offset), min(size, (number + 1) * step - offset)))
        offset += size
    return stretches


def by_subset(blocks: Sequence[Block]) -> list[list[Block]]:
    """The blocks for training, then those for validation."""
    subsets = sorted({block.subset or "" for block in blocks})
    return [[block for block in blocks if (block.subset or "") == subset] for subset in subsets]


def row_ranges(blocks: Sequence[Block], weights: Sequence[int], limit: int) -> list[tuple[Span, ...]]:
    """Partitions of at most about `limit` in weight. A block's rows are taken to weigh the same."""

    def span(index: int, start: int, stop: int) -> Span:
        block, weight = blocks[index], weights[index]
        return Span(block, block.rows * start // weight, block.rows * stop // weight, stop - start)

    return [tuple(span(*each) for each in stretch) for stretch in divide(weights, limit)]


def cut_rows(table: pa.Table, start: int, stop: int) -> pa.Table:
    return table.slice(start, stop - start)


def block_frame(staging: Staging, partitions: Sequence[Partition], schema: pa.Schema) -> dd.DataFrame:
    """These columns of the blocks, for a stage's own use: they are not rows of the job."""
    return auxiliary_frame(partial(read_table, staging, schema, cut_rows), list(partitions) or [()], schema)


@dataclass(frozen=True, kw_only=True)
class StagedRows(Source):
    """The job's rows, as an earlier pass left them."""

    staging: Staging
    schema: pa.Schema
    are_input_rows: bool
    blocks: Sequence[Block]
    partitions: Sequence[Partition] = ()
    cut: Cut = cut_rows
    sort_by: str | None = None
    """A column of the blocks that orders the rows of a partition."""
    files: Sequence[InputFile] = ()
    label: str = "staged rows"
    is_staged: bool = True
    front_of_pass: int = 0

    def options(self) -> dict[str, Any]:
        return {}

    def plan(self, only: Collection[str] | None = None) -> list[Any]:
        return list(self.partitions)

    def reader(self) -> Reader:
        schema = rows.with_status(self.schema.empty_table()).schema
        return partial(_read_rows, self.staging, schema, self.cut, self.sort_by)


def _table_in(stream: bytes | pa.Buffer) -> pa.Table:
    return compact.widened(pa.ipc.open_stream(stream).read_all())


def read_table(staging: Staging, schema: pa.Schema, cut: Cut, staged: Partition) -> pa.Table:
    tables = [table for part in staged for table in part.tables(staging, cut)]
    wanted = set(schema.names)
    chosen = [table.select([name for name in table.column_names if name in wanted]) for table in tables]
    joined = pa.concat_tables(chosen or [schema.empty_table()], promote_options="permissive")
    for field in schema:  # of inputs that are mixed, only some may have a column such as `_cut`
        if field.name not in joined.column_names:
            joined = joined.append_column(field, pa.nulls(joined.num_rows, field.type))
    return joined.select(schema.names)


def _read_rows(
    staging: Staging, schema: pa.Schema, cut: Cut, sort_by: str | None, staged: Partition, columns: list[str]
) -> pa.Table:
    if sort_by is None:
        return read_table(staging, schema, cut, staged)
    table = read_table(staging, schema.append(pa.field(sort_by, pa.uint64())), cut, staged)
    return _sorted_by(table, sort_by)


def _sorted_by(table: pa.Table, key: str) -> pa.Table:
    """The rows in the order of the column `key`, without that column."""
    return rows.reordered(table.drop_columns(key), np.argsort(np.asarray(table[key])))
