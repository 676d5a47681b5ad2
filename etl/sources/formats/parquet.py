"""Parquet. A split is piece `start` of `stop` equal pieces, so that planning can do without a file's footer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etl.base import rows
from etl.base.errors import InputError
from etl.base.inputs import InputFile, Split
from etl.base.sizes import MIB
from etl.sources import columns as typing
from etl.sources import cursors
from etl.sources.format import Estimate, Format

_BUFFER = 4 * MIB
_BATCH_BYTES = 2 * MIB


class Parquet(Format):
    suffixes = (".parquet", ".parq", ".pq")
    is_cheap_to_estimate = True

    def estimate(self, file: InputFile, columns: Sequence[str] | None, text_column: str) -> Estimate:
        footer = _footer(file)
        with _blaming(file):
            fields = [field for field in footer.schema.to_arrow_schema() if not field.name.startswith("__index_level_")]
        for index, field in enumerate(fields):
            if field.name == text_column and (pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)):
                fields[index] = field.with_type(pa.string())
        if len({field.name for field in fields}) < len(fields):
            raise InputError(f"{file.name} has two columns of one name. Rename one.", file.name)
        paths = (footer.schema.column(leaf).path for leaf in range(footer.num_columns))
        leaves = [
            i for i, path in enumerate(paths) if columns is None or path in columns or path.split(".")[0] in columns
        ]
        groups = map(footer.row_group, range(footer.num_row_groups))
        size = sum(group.column(leaf).total_uncompressed_size for group in groups for leaf in leaves)
        return Estimate(pa.schema(fields), size, footer.num_rows, is_certain=True, blocks=footer.num_row_groups)

    def cut(self, file: InputFile, estimate: Estimate, pieces: int) -> list[Split]:
        pieces = min(pieces, int(estimate.rows + 0.999))
        sequential = pieces > 2 * (estimate.blocks or 0)
        return [Split(file, piece, pieces, int(estimate.bytes / pieces), sequential) for piece in range(pieces)]

    def read(self, split: Split, schema: pa.Schema, text_column: str) -> pa.Table:
        file, footer = split.file, _footer(split.file)
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        counts = [group.num_rows for group in groups]
        edges = row_edges(counts, [group.total_byte_size for group in groups], split.stop)
        start, stop = edges[split.start], edges[split.start + 1]
        present = footer.schema.to_arrow_schema().names
        if text_column in schema.names and text_column not in present:
            error = rows.no_such_column(file.name, text_column, present)
            raise InputError(str(error), file.name)
        names, batches, first = tuple(name for name in schema.names if name in present), [], 0
        with _blaming(file):
            for index, count in enumerate(counts):
                if names and max(start, first) < min(stop, first + count):
                    batches += _rows_of_group(file, index, names, max(0, start - first), min(count, stop - first))
                first += count
            found = pa.Table.from_batches(batches) if batches else pa.table({})
            data, bad = {}, []
            for field in schema:
                if field.name not in found.column_names:
                    data[field.name] = pa.nulls(stop - start, field.type)
                elif rows.is_text(field.type):
                    # Parquet readers do not check that strings are UTF-8.
                    data[field.name], wrong = typing.as_text(_as_bytes(found[field.name], field.type), field.type)
                    bad += [(field.name, wrong)] if wrong else []
                else:
                    data[field.name] = found[field.name].cast(field.type)
        table = rows.with_ledger(pa.table({**data, rows.POSITION: np.arange(start, stop)}), file.name)
        for name, wrong in bad:
            table = rows.reject(table, wrong, "bad_utf8", f"{name} is not UTF-8")
        return table


def row_edges(counts: Sequence[int], sizes: Sequence[int], pieces: int) -> list[int]:
    """The rows at which row groups of these `counts` and `sizes` divide into `pieces` of about equal load.

    An edge moves to the nearer end of a small group, so that no such group is decoded twice.
    """
    if not sum(counts):
        return [0] * (pieces + 1)
    load = np.maximum(np.divide(counts, sum(counts)), np.divide(sizes, max(1, sum(sizes)))) * np.greater(counts, 0)
    load *= pieces / load.sum()
    before, first_rows = np.cumsum(load) - load, np.cumsum(counts) - counts
    targets = np.arange(1, pieces)
    group = np.searchsorted(before + load, targets, side="right")
    share = (targets - before[group]) / load[group]
    share = np.where(load[group] <= 0.5, np.round(share), share)
    inner = first_rows[group] + np.round(share * np.take(counts, group)).astype(np.int64)
    return [0, *inner.tolist(), sum(counts)]


class _GroupCursor:
    def __init__(self, file: InputFile, index: int, names: Sequence[str]) -> None:
        footer = _footer(file)
        group = footer.row_group(index)
        self.count, self.position = group.num_rows, 0
        self.raw = file.location.open(file.size, file.version)
        # Without these two settings Arrow holds a whole column chunk, however large.
        reader = pq.ParquetFile(self.raw, metadata=footer, pre_buffer=False, buffer_size=_BUFFER)
        batch = min(65_536, max(1, _BATCH_BYTES * self.count // max(1, group.total_byte_size)))
        self._batches = reader.iter_batches(batch, [index], list(names), use_threads=False)
        self._left: pa.RecordBatch | None = None

    def __del__(self) -> None:
        if hasattr(self, "raw"):
            self.raw.close()

    def advance(self, stop: int) -> Iterator[pa.RecordBatch]:
        while self.position < stop:
            batch = self._left or next(self._batches, None)
            if batch is None:
                raise pa.ArrowInvalid("a row group holds fewer rows than it declares")
            taken = min(batch.num_rows, stop - self.position)
            self._left = batch.slice(taken)
            self.position += taken
            yield batch.slice(0, taken)


def _rows_of_group(file: InputFile, index: int, names: tuple[str, ...], start: int, stop: int) -> list[pa.RecordBatch]:
    key = (file.location.url, file.version, index, names)
    cursor = cursors.take(key, start) or _GroupCursor(file, index, names)
    for _ in cursor.advance(start):
        pass
    batches = list(cursor.advance(stop))
    if stop < cursor.count:
        cursors.keep(key, cursor)
    return batches


@lru_cache(maxsize=8)
def _footer(file: InputFile) -> pq.FileMetaData:
    with _blaming(file), file.location.open(file.size, file.version) as raw:
        return pq.read_metadata(raw)


def _as_bytes(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if not (pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)):
        column = column.cast(kind)
    return column.cast(pa.large_binary() if pa.types.is_large_string(kind) else pa.binary())


@contextmanager
def _blaming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read {file.name} as Parquet: {cause}. Replace the file.", file.name) from None
