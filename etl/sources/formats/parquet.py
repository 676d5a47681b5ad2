"""Parquet. A split is slice `start` of `stop` equal slices, so that planning can do without a file's footer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl.base.inputs import InputFile, Split
from etl.base.sizes import MIB
from etl.base.streams.ranges import RandomAccess
from etl.sources import cursors
from etl.sources.format import Estimate
from etl.sources.formats import text_pointers
from etl.sources.formats.tables import StoredColumns, TableFormat, blaming

LARGE_GROUP = 64 * MIB
"""Past this decoded size, an equal share of a group's rows may hold too much of its text."""
_BUFFER = 4 * MIB
_BATCH_BYTES = 2 * MIB
# Nothing tells where the long rows of a large group lie, so it is decoded a few rows at a time.
_CAUTIOUS_BATCH = 64
_INDEX_BYTES = 4
_ROWS_MEASURED = 4096
# In Thrift's compact form: the page's type, two sizes and perhaps a checksum, and then its number of values.
_DICTIONARY_HEADER = re.compile(rb"\x15\x04(?:\x15[\x80-\xff]*[\x00-\x7f]){2,3}[\x3c\x4c]\x15([\x80-\xff]*[\x00-\x7f])")


class Parquet(TableFormat):
    suffixes = (".parquet", ".parq", ".pq")
    is_cheap_to_estimate = True

    def estimate(self, file: InputFile, columns: Sequence[str] | None, text_column: str) -> Estimate:
        footer, stored = _footer(file), self._stored(file, text_column)
        needed = _in_the_file(file, stored.stored.names if columns is None else stored.needed_for(columns))
        pointed_to = _sum_of(file, text_pointers.BYTES) if set(text_pointers.POINTERS) <= set(needed) else 0
        return Estimate(
            stored.schema(),
            float(_decoded_sizes(file, needed).sum()) + pointed_to,
            sum(_counts(footer)),  # some writers leave the footer's own count at 0
            is_certain=True,
            blocks=footer.num_row_groups,
            text_from=stored.text_from,
            likely_text=stored.likely_text(),
            largest_block=float(_decoded_sizes(file, stored.text_path[:1]).max(initial=0)),
        )

    def cut(self, file: InputFile, estimate: Estimate, count: int) -> list[Split]:
        count = min(count, int(estimate.rows + 0.999))
        sequential, by_size = count > 2 * (estimate.blocks or 0), estimate.largest_block > LARGE_GROUP
        return [Split(file, n, count, int(estimate.bytes / count), sequential, by_size) for n in range(count)]

    def read(self, split: Split, schema: pa.Schema, text_column: str) -> pa.Table:
        stored = self._stored(split.file, text_column)
        stored.require(schema)
        wanted = stored.needed_for(schema.names)
        needed = _in_the_file(split.file, wanted)
        with blaming(split.file, "Parquet"):
            if split.by_size and stored.text_path:
                batches, start, stop = _slice_by_size(split, needed, stored.text_path[0])
            else:
                batches, start, stop = _slice_by_rows(split, needed)
            if batches and needed != tuple(wanted):
                batches = text_pointers.with_text(pa.Table.from_batches(batches), split.file.location).to_batches()
            return stored.conform(batches, schema, start, stop)

    def _stored(self, file: InputFile, text_column: str) -> StoredColumns:
        with blaming(file, "Parquet"):
            schema = _footer(file).schema.to_arrow_schema()
        schema = text_pointers.schema_with_text(schema) if text_pointers.has_pointers(schema) else schema
        return StoredColumns.of(file, schema, self.parsing, text_column)


def _in_the_file(file: InputFile, names: Sequence[str]) -> tuple[str, ...]:
    """The columns to decode for these, which differ where the text lies in another file."""
    if text_pointers.TEXT in names and text_pointers.has_pointers(_footer(file).schema):
        return (*(name for name in names if name != text_pointers.TEXT), *text_pointers.POINTERS)
    return tuple(names)


def _sum_of(file: InputFile, name: str) -> int:
    with blaming(file, "Parquet"), file.location.open(file.size, file.version) as raw:
        values = pq.ParquetFile(raw, metadata=_footer(file)).read([name], use_threads=False)[name]
    return int(pc.sum(values, min_count=0).as_py())


def row_edges(counts: Sequence[int], sizes: Sequence[float], slices: int) -> list[int]:
    """The rows at which row groups of these `counts` and `sizes` divide into `slices` of about equal load."""
    if not sum(counts):
        return [0] * (slices + 1)
    group, share = _inner_edges(counts, sizes, slices)
    inner = (np.cumsum(counts) - counts)[group] + np.round(share * np.take(counts, group)).astype(np.int64)
    return [0, *inner.tolist(), sum(counts)]


def _inner_edges(counts: Sequence[int], sizes: Any, slices: int) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """The group of each edge between two slices, and the share of that group before it.

    An edge moves to the nearer end of a small group, so that no such group is decoded twice.
    """
    load = np.maximum(np.divide(counts, sum(counts)), np.divide(sizes, max(1, sum(sizes)))) * np.greater(counts, 0)
    load *= slices / load.sum()
    before, targets = np.cumsum(load) - load, np.arange(1, slices)
    group = np.searchsorted(before + load, targets, side="right")
    share = (targets - before[group]) / load[group]
    return group, np.where(load[group] <= 0.5, np.round(share), share)


def _slice_by_rows(split: Split, names: tuple[str, ...]) -> tuple[list[pa.RecordBatch], int, int]:
    file, footer = split.file, _footer(split.file)
    counts = _counts(footer)
    edges = row_edges(counts, [footer.row_group(index).total_byte_size for index in range(len(counts))], split.stop)
    start, stop = edges[split.start], edges[split.start + 1]
    firsts = (np.cumsum(counts) - counts).tolist()
    spans = {i: (max(0, start - first), min(counts[i], stop - first)) for i, first in enumerate(firsts) if names}
    spans = {index: span for index, span in spans.items() if span[0] < span[1]}
    whole = {index for index, span in spans.items() if span == (0, counts[index])}
    batches: list[pa.RecordBatch] = []
    with _open(file, whole, names) as raw:
        for index, (begin, end) in spans.items():
            key = (file.location.url, file.version, index, names)
            cursor = cursors.take(key, begin) or _GroupCursor(file, index, names, raw if index in whole else None)
            for _ in cursor.advance(begin):
                pass
            batches += cursor.advance(end)
            if end < counts[index]:
                cursors.keep(key, cursor)
    return batches, start, stop


def _slice_by_size(split: Split, needed: Sequence[str], text: str) -> tuple[list[pa.RecordBatch], int, int]:
    """The text column is always decoded, so that a slice has the same rows whichever columns are asked for."""
    file, counts = split.file, _counts(_footer(split.file))
    if not sum(counts):
        return [], 0, 0
    sizes, names = _decoded_sizes(file, (text,)), tuple(dict.fromkeys([*needed, text]))
    groups, shares = _inner_edges(counts, sizes, split.stop)
    edges = [(0, 0.0), *zip(groups.tolist(), shares.clip(0, 1).tolist(), strict=True), (len(counts) - 1, 1.0)]
    (first, begin), (last, end) = edges[split.start : split.start + 2]
    batches: list[pa.RecordBatch] = []
    stop = 0
    for index in range(first, last + 1):
        since, until = begin if index == first else 0, end if index == last else 1
        if since < until:
            key = (file.location.url, file.version, index, names, text)
            cursor = cursors.take(key, since) or _WeighingCursor(file, index, names, text, sizes[index])
            for _ in cursor.advance(since):
                pass
            batches += cursor.advance(until)
            stop = sum(counts[:index]) + cursor.rows
            if until < 1:
                cursors.keep(key, cursor)
    start = stop - sum(batch.num_rows for batch in batches)
    return pa.Table.from_batches(batches).combine_chunks().to_batches() if batches else [], start, stop


class _GroupCursor:
    def __init__(
        self, file: InputFile, index: int, names: Sequence[str], raw: BinaryIO | None = None, batch: int | None = None
    ) -> None:
        footer = _footer(file)
        group = footer.row_group(index)
        self.count, self.position = group.num_rows, 0
        if raw is None:
            raw = self._own = _open(file, [index] if group.total_byte_size <= 4 * _BUFFER else [], names)
        # Without these two settings Arrow holds a whole column chunk, however large.
        reader = pq.ParquetFile(raw, metadata=footer, pre_buffer=False, buffer_size=_BUFFER)
        batch = batch or min(65_536, max(1, _BATCH_BYTES * self.count // max(1, group.total_byte_size)))
        self._batches = reader.iter_batches(batch, [index], list(names), use_threads=False)
        self._left: pa.RecordBatch | None = None

    def __del__(self) -> None:
        if hasattr(self, "_own"):
            self._own.close()

    def advance(self, stop: int) -> Iterator[pa.RecordBatch]:
        while self.position < stop:
            batch = self._left or next(self._batches, None)
            if batch is None:
                raise pa.ArrowInvalid("a row group holds fewer rows than it declares")
            taken = min(batch.num_rows, stop - self.position)
            self._left = batch.slice(taken)
            self.position += taken
            yield batch.slice(0, taken)


class _WeighingCursor:
    """Reads a row group by position from 0 to 1, which is the mean of the shares of rows and of text bytes read."""

    def __init__(self, file: InputFile, index: int, names: Sequence[str], text: str, size: float) -> None:
        self._count, self._text, self._size = _footer(file).row_group(index).num_rows, text, max(1.0, size)
        self._step = int(min(_CAUTIOUS_BATCH, max(1, _BATCH_BYTES * self._count // self._size)))
        self._group = _GroupCursor(file, index, names, batch=self._step)
        self.position, self.rows, self._bytes = 0.0, 0, 0

    def advance(self, stop: float) -> Iterator[pa.RecordBatch]:
        while self.rows < self._count:
            if stop < 1 and (self.rows / self._count + min(1, self._bytes / self._size)) / 2 >= stop:
                break
            for batch in self._group.advance(min(self._count, self.rows + self._step)):
                self.rows += batch.num_rows
                self._bytes += _string_bytes(batch[self._text])
                yield batch
        self.position = stop


def _string_bytes(values: pa.Array) -> int:
    """The total length of the strings. Buffer sizes will not do, since they differ between versions of Arrow."""
    if pa.types.is_struct(values.type):
        return sum(map(_string_bytes, values.flatten()))
    if pa.types.is_dictionary(values.type):
        return _string_bytes(values.dictionary_decode())
    if pa.types.is_nested(values.type):
        return _string_bytes(values.flatten()) if not pa.types.is_map(values.type) else 0
    if pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
        values = values.cast(pa.large_binary())
    is_string = values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    return int(pc.sum(pc.binary_length(values)).as_py() or 0) if is_string else 0


def _open(file: InputFile, groups: Any, names: Sequence[str]) -> BinaryIO:
    """The file, with these groups' columns fetched in few requests if it is remote."""
    raw = file.location.open(file.size, file.version)
    if isinstance(raw, RandomAccess) and groups:
        footer = _footer(file)
        leaves = _leaves(footer, names)
        chunks = [footer.row_group(index).column(leaf) for index in groups for leaf in leaves]
        starts = [min(chunk.dictionary_page_offset or file.size, chunk.data_page_offset) for chunk in chunks]
        raw.prefetch((at, at + chunk.total_compressed_size) for at, chunk in zip(starts, chunks, strict=True))
    return raw


@lru_cache(maxsize=8)
def _footer(file: InputFile) -> pq.FileMetaData:
    with blaming(file, "Parquet"), file.location.open(file.size, file.version) as raw:
        return pq.read_metadata(raw)


def _counts(footer: pq.FileMetaData) -> list[int]:
    return [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]


def _leaves(footer: pq.FileMetaData, names: Sequence[str]) -> list[int]:
    paths = (footer.schema.column(leaf).path for leaf in range(footer.num_columns))
    return [leaf for leaf, path in enumerate(paths) if path in names or path.split(".")[0] in names]


@lru_cache(maxsize=16)
def _decoded_sizes(file: InputFile, names: tuple[str, ...]) -> npt.NDArray[np.float64]:
    """About how many bytes these columns hold in each row group.

    The footer counts a string in a dictionary once, however many rows repeat it. So where a column is mostly indices
    and could decode to much, some of its values are measured.
    """
    footer = _footer(file)
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    total = np.zeros(len(groups))
    for leaf in _leaves(footer, names):
        chunks = [group.column(leaf) for group in groups]
        sizes = np.array([chunk.total_uncompressed_size for chunk in chunks], np.float64)
        repeated = np.array([chunk.num_values * _is_mostly_indices(chunk) for chunk in chunks], np.float64)
        if (repeated * sizes).max(initial=0) > LARGE_GROUP // 4:
            index = int((repeated * sizes).argmax())
            if _has_repeats(file, chunks[index].dictionary_page_offset, chunks[index].num_values):
                sizes = np.maximum(sizes, repeated * _mean_length(file, index, chunks[index].path_in_schema))
        total += sizes
    return total


def _is_mostly_indices(chunk: pq.ColumnChunkMetaData) -> bool:
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.has_dictionary_page:
        return False
    dictionary = chunk.data_page_offset - chunk.dictionary_page_offset
    return bool(chunk.total_compressed_size - dictionary <= _INDEX_BYTES * chunk.num_values + 1024)


@lru_cache(maxsize=16)
def _has_repeats(file: InputFile, dictionary_offset: int, values: int) -> bool:
    """Whether the column repeats values. It reads only the dictionary's header, since the page may be megabytes."""
    with file.location.open(file.size, file.version) as raw:
        raw.seek(dictionary_offset)
        header = _DICTIONARY_HEADER.match(raw.read(64))
    zigzag = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[1] if header else b""))
    return header is not None and zigzag // 2 < 0.9 * values


@lru_cache(maxsize=16)
def _mean_length(file: InputFile, index: int, path: str) -> float:
    with blaming(file, "Parquet"), file.location.open(file.size, file.version) as raw:
        settings = {"read_dictionary": [path], "pre_buffer": False, "buffer_size": MIB}
        reader = pq.ParquetFile(raw, metadata=_footer(file), **settings)
        batch = next(reader.iter_batches(_ROWS_MEASURED, [index], [path], use_threads=False), None)
    values = batch[0] if batch and batch.num_columns else pa.nulls(0)
    while pa.types.is_nested(values.type) and not pa.types.is_map(values.type):
        values = values.flatten()[0] if pa.types.is_struct(values.type) else values.flatten()
    if not pa.types.is_dictionary(values.type):
        return _string_bytes(values) / max(1, len(values))
    lengths = pc.binary_length(values.dictionary).take(values.indices)
    return float(pc.sum(lengths).as_py() or 0) / max(1, len(values))
