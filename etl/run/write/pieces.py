"""Pieces: the tables that one pass of a job leaves in staging for the next."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import dask.dataframe as dd
import pyarrow as pa
from msgspec import Struct

from etl.base import rows
from etl.base.inputs import InputFile, Split
from etl.base.storage import Location
from etl.run.graph.stage import Reader, Source, Splits, side_frame
from etl.run.output.folder import SCRATCH, Folder

Cut: TypeAlias = Callable[[pa.Table, int, int], pa.Table]
"""Gives the part of a piece from a split's `start` to its `stop`."""


class Piece(Struct, frozen=True):
    name: str
    bytes: int
    sha256: str
    rows: int
    tokens: int = 0
    side: str | None = None
    """Its side of a validation split. A piece never holds both."""

    def split(self, folder: Folder, start: int = 0, stop: int | None = None) -> Split:
        file = InputFile(folder.staging / self.name, self.bytes, self.sha256)
        return Split(file, start, self.rows if stop is None else stop, self.bytes)


def write_piece(folder: Folder, name: str, table: pa.Table, side: str | None = None, *, small: bool = False) -> Piece:
    """Publish `table` as an Arrow stream. `small` compresses it, which would slow down text and tokens too much."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd" if small else None, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    data = memoryview(sink.getvalue()).cast("B")
    (folder.staging / name).write(data, folder.state / SCRATCH)
    counts = rows.token_counts(table)
    tokens = 0 if counts is None else int(counts.sum())
    return Piece(name, len(data), hashlib.sha256(data).hexdigest(), table.num_rows, tokens, side)


def write_sides(folder: Folder, unit: str, table: pa.Table) -> list[Piece]:
    return [write_piece(folder, f"{unit}.{side or 'all'}.arrow", part, side) for side, part in rows.sides(table)]


def read_piece(location: Location) -> pa.Table:
    return pa.ipc.open_stream(location.read()).read_all()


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


def row_ranges(folder: Folder, pieces: Sequence[Piece], weights: Sequence[int], limit: int) -> list[Splits]:
    """Partitions of at most about `limit` in weight. A piece's rows are taken to weigh the same."""

    def split(index: int, start: int, stop: int) -> Split:
        piece, weight = pieces[index], weights[index]
        return piece.split(folder, piece.rows * start // weight, piece.rows * stop // weight)

    return [tuple(split(*span) for span in stretch) for stretch in divide(weights, limit)]


def cut_rows(table: pa.Table, start: int, stop: int) -> pa.Table:
    return table.slice(start, stop - start)


def piece_frame(plan: Sequence[Splits], schema: pa.Schema) -> dd.DataFrame:
    """These columns of the pieces in `plan`, for a stage's own use: they are not rows of the job."""
    return side_frame(partial(_read, schema, cut_rows), list(plan) or [()], schema)


@dataclass(frozen=True)
class StagedRows(Source):
    """The job's rows, as an earlier pass left them."""

    number: int
    """Of the pass that wrote them."""
    schema: pa.Schema
    partitions: Sequence[Splits]
    are_input_rows: bool = True
    cut: Cut = cut_rows
    files: Sequence[InputFile] = ()
    label: str = "staged rows"

    def options(self) -> dict[str, Any]:
        return {}

    def plan(self, only: Collection[str] | None = None) -> list[Splits]:
        return list(self.partitions)

    def reader(self) -> Reader:
        return partial(_read_rows, rows.with_ledger(self.schema.empty_table()).schema, self.cut)


def _read(schema: pa.Schema, cut: Cut, splits: Splits) -> pa.Table:
    tables = [cut(read_piece(split.file.location).select(schema.names), split.start, split.stop) for split in splits]
    return pa.concat_tables(tables or [schema.empty_table()], promote_options="permissive")


def _read_rows(schema: pa.Schema, cut: Cut, splits: Splits, columns: list[str]) -> pa.Table:
    return _read(schema, cut, splits)
