"""Pieces: the tables that one pass of a job leaves in staging for the next. A unit's pieces share one file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import dask.dataframe as dd
import msgspec
import numpy as np
import pyarrow as pa

from etl.base import rows
from etl.base.inputs import InputFile
from etl.base.storage import Location, Write, concurrently
from etl.base.token_columns import IDS
from etl.run.graph.source import Reader, Source, side_frame
from etl.run.graph.tables import streams_by
from etl.run.output import Folder, Receipt
from etl.run.output.folder import SCRATCH, FileWriter

Cut: TypeAlias = Callable[[pa.Table, int, int], pa.Table]
"""Gives the part of a piece from a span's `start` to its `stop`."""
_WIDE_IDS = {b"int32": pa.list_(pa.int32()), b"int64": pa.list_(pa.int64())}
_NARROWED_FROM = b"narrowed_from"


class Piece(msgspec.Struct, frozen=True, omit_defaults=True):
    """An Arrow stream of `bytes` bytes at `offset` in the staged file `name`."""

    name: str
    bytes: int
    sha256: str
    rows: int
    tokens: int = 0
    side: str | None = None
    """Its side of a validation split, if it holds only one."""
    offset: int = 0
    decoded: int = 0
    """Its size in memory, if it is compressed or its ids are narrowed."""
    slots: int = 0
    """If above zero, it is that many streams, after a table of where each begins."""

    @property
    def weight(self) -> int:
        return self.decoded or self.bytes

    def span(self, start: int = 0, stop: int | None = None) -> Span:
        return Span(self, start, self.rows if stop is None else stop, self.weight)

    def read(self, staging: Location) -> pa.Table:
        return _table_in((staging / self.name).read(self.offset, self.offset + self.bytes))

    def read_slots(self, staging: Location, start: int, stop: int) -> list[pa.Table]:
        file, data_start = staging / self.name, self.offset + 8 * (self.slots + 1)
        edges = np.frombuffer(file.read(self.offset + 8 * start, self.offset + 8 * (stop + 1)), "<i8").tolist()
        if edges[0] == edges[-1]:
            return []
        data = pa.py_buffer(file.read(data_start + edges[0], data_start + edges[-1]))
        streams = (data[begin - edges[0] : end - edges[0]] for begin, end in pairwise(edges) if end > begin)
        return [_table_in(stream) for stream in streams]


class Span(NamedTuple):
    piece: Piece
    start: int
    stop: int
    weight: int

    def tables(self, staging: Location, cut: Cut) -> list[pa.Table]:
        return [cut(self.piece.read(staging), self.start, self.stop)]


class Slots(NamedTuple):
    """The same slots of several pieces."""

    pieces: Sequence[Piece]
    start: int
    stop: int
    weight: int

    def tables(self, staging: Location, cut: Cut) -> list[pa.Table]:
        read = partial(Piece.read_slots, staging=staging, start=self.start, stop=self.stop)
        return [table for tables in concurrently(read, self.pieces, local=staging.is_local) for table in tables]


Staged: TypeAlias = tuple[Span | Slots, ...]
"""What one partition reads of the staged pieces."""


class PieceWriter:
    def __init__(self, folder: Folder, unit: str, stack: ExitStack) -> None:
        self._folder, self._name, self._stack = folder, f"{unit}.arrow", stack
        self._write: Write | None = None
        self._size = 0
        self.pieces: list[Piece] = []

    def add(self, table: pa.Table, side: str | None = None, *, compression: str | None = "lz4") -> None:
        compression = compression and _compression_for(table, compression)
        options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
        stored = _narrowed(table)
        with (
            self._piece(table, side=side, decoded=table.nbytes if compression or stored is not table else 0) as file,
            pa.ipc.new_stream(file, stored.schema, options=options) as writer,
        ):
            writer.write_table(stored)

    def add_sides(self, table: pa.Table) -> None:
        for side, part in rows.sides(table):
            self.add(part, side)

    def add_slots(self, table: pa.Table, slots: Any, count: int) -> None:
        offsets, data = streams_by(_narrowed(table), slots, count, _compression_for(table, "lz4"))
        with self._piece(table, slots=count, decoded=table.nbytes) as file:
            file.write(offsets.astype("<i8").tobytes())
            file.write(data)

    def state(self) -> dict[str, Any]:
        return {"pieces": msgspec.to_builtins(self.pieces)}

    @contextmanager
    def _piece(self, table: pa.Table, **facts: Any) -> Iterator[FileWriter]:
        """What is written in this block becomes the piece that holds `table`."""
        if self._write is None:
            staged = self._folder.staging / self._name
            self._write = self._stack.enter_context(staged.publish(self._folder.state / SCRATCH))
        file = FileWriter(self._name, self._write)
        yield file
        written, counts = file.record(table.num_rows), rows.token_counts(table)
        tokens = 0 if counts is None else int(counts.sum())
        piece = Piece(self._name, written.bytes, written.sha256, table.num_rows, tokens, offset=self._size, **facts)
        self.pieces.append(piece)
        self._size += written.bytes


@contextmanager
def piece_writer(folder: Folder, unit: str) -> Iterator[PieceWriter]:
    """The unit's file appears when the block ends, if it got any piece."""
    with ExitStack() as stack:
        yield PieceWriter(folder, unit, stack)
        folder.check_lease()


def pieces_of(*receipts: Receipt) -> list[Piece]:
    return [piece for receipt in receipts for piece in msgspec.convert(receipt.state.get("pieces", []), list[Piece])]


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


def by_side(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """The pieces for training, then those for validation."""
    sides = sorted({piece.side or "" for piece in pieces})
    return [[piece for piece in pieces if (piece.side or "") == side] for side in sides]


def row_ranges(pieces: Sequence[Piece], weights: Sequence[int], limit: int) -> list[tuple[Span, ...]]:
    """Partitions of at most about `limit` in weight. A piece's rows are taken to weigh the same."""

    def span(index: int, start: int, stop: int) -> Span:
        piece, weight = pieces[index], weights[index]
        return Span(piece, piece.rows * start // weight, piece.rows * stop // weight, stop - start)

    return [tuple(span(*each) for each in stretch) for stretch in divide(weights, limit)]


def cut_rows(table: pa.Table, start: int, stop: int) -> pa.Table:
    return table.slice(start, stop - start)


def piece_frame(staging: Location, partitions: Sequence[Staged], schema: pa.Schema) -> dd.DataFrame:
    """These columns of the pieces, for a stage's own use: they are not rows of the job."""
    return side_frame(partial(_read, staging, schema, cut_rows), list(partitions) or [()], schema)


@dataclass(frozen=True, kw_only=True)
class StagedRows(Source):
    """The job's rows, as an earlier pass left them."""

    staging: Location
    schema: pa.Schema
    are_input_rows: bool
    pieces: Sequence[Piece]
    partitions: Sequence[Staged] = ()
    cut: Cut = cut_rows
    sort_by: str | None = None
    """A column of the pieces that orders the rows of a partition."""
    files: Sequence[InputFile] = ()
    label: str = "staged rows"

    def options(self) -> dict[str, Any]:
        return {}

    def plan(self, only: Collection[str] | None = None) -> list[Any]:
        return list(self.partitions)

    def reader(self) -> Reader:
        schema = rows.with_ledger(self.schema.empty_table()).schema
        return partial(_read_rows, self.staging, schema, self.cut, self.sort_by)


def _compression_for(table: pa.Table, codec: str) -> str | None:
    """Token ids shrink too little to pay for the time. Text or padding beside them does."""
    if IDS not in table.column_names:
        return codec
    others = rows.data_of(table).drop_columns(IDS).nbytes
    return codec if others > table[IDS].nbytes // 8 else None


def _narrowed(table: pa.Table) -> pa.Table:
    """With two bytes for each token id, if all fit."""
    if IDS not in table.column_names or table[IDS].type not in _WIDE_IDS.values():
        return table
    try:
        ids = table[IDS].cast(pa.list_(pa.uint16()))
    except pa.ArrowInvalid:
        return table
    return rows.with_column(table, IDS, ids).replace_schema_metadata({_NARROWED_FROM: str(table[IDS].type.value_type)})


def _table_in(stream: bytes | pa.Buffer) -> pa.Table:
    table = pa.ipc.open_stream(stream).read_all()
    if wide := (table.schema.metadata or {}).get(_NARROWED_FROM):
        return rows.with_column(table, IDS, table[IDS].cast(_WIDE_IDS[wide])).replace_schema_metadata()
    return table


def _read(staging: Location, schema: pa.Schema, cut: Cut, staged: Staged) -> pa.Table:
    tables = [table for part in staged for table in part.tables(staging, cut)]
    wanted = set(schema.names)
    chosen = [table.select([name for name in table.column_names if name in wanted]) for table in tables]
    joined = pa.concat_tables(chosen or [schema.empty_table()], promote_options="permissive")
    for field in schema:  # of inputs that are mixed, only some may have a column such as `_cut`
        if field.name not in joined.column_names:
            joined = joined.append_column(field, pa.nulls(joined.num_rows, field.type))
    return joined.select(schema.names)


def _read_rows(
    staging: Location, schema: pa.Schema, cut: Cut, sort_by: str | None, staged: Staged, columns: list[str]
) -> pa.Table:
    if sort_by is None:
        return _read(staging, schema, cut, staged)
    table = _read(staging, schema.append(pa.field(sort_by, pa.uint64())), cut, staged)
    return table.select(schema.names).take(np.argsort(np.asarray(table[sort_by])))
