"""The rows of an output from any row on, whatever its format, without reading the files before that row."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etl.base import origins, rows
from etl.base.errors import OutputError
from etl.base.storage import Location
from etl.base.token_columns import IDS, SOURCES_SUFFIX
from etl.run.output import DataFile, Folder, audit
from etl.sinks.megatron_files import read_first_lengths
from etl.sources.formats.text_pointers import has_pointers, with_text

SHARDS = (".tar", ".tar.zst")
_STREAMED = (".jsonl", ".jsonl.zst", *SHARDS)
_BATCH_TOKENS = 1 << 21
_NO_COLUMN = "_no_text"
"""A reader rejects a row whose text column holds a number, which an output's `text` may."""

Batches: TypeAlias = Iterator[tuple[int, pa.Table]]
"""Tables, each with the index of its first row in the file."""


class Row(NamedTuple):
    number: int
    """The row's index in the whole output, from 0."""
    file: str
    table: pa.Table
    """A table that holds only this row."""


@dataclass(frozen=True)
class Part:
    """A data file that holds rows."""

    folder: Folder
    file: DataFile
    first: int
    """The index of its first row in the whole output."""
    sidecar: Location | None
    """The file that tells where its rows came from."""

    @property
    def place(self) -> Location:
        return self.folder.root / self.file.name

    def batches(self, start: int = 0, columns: Sequence[str] | None = None) -> Batches:
        """From the batch that holds the row `start`. A file is always divided into the same batches.

        Other columns than `columns` may be left out.
        """
        name, entry = self.file.name, self.place.stat()
        if entry is None or entry.size != self.file.bytes:
            raise OutputError(f"{self.place} is missing or has changed. `etl verify {self.folder}` checks every file.")
        if name.endswith(".parquet"):
            return _parquet(self.place, entry.size, start, columns)
        if name.endswith(".bin"):
            return _megatron(self.place, self.file.rows, start)
        return _numbered(_streamed(self.place, entry.size, columns), start)

    def with_sidecar(self, start: int, table: pa.Table) -> pa.Table:
        """`table`, which begins at this row of the file, with what the sidecar records of its rows."""
        if self.sidecar is None:
            return table
        recorded = origins.read_rows(self.sidecar, start, start + table.num_rows)
        for name in recorded.column_names:
            table = rows.with_column(table, name, recorded[name])
        return table


def parts_of(folder: Folder) -> list[Part]:
    """In the order of their rows. For an unfinished job, only the committed ones."""
    recorded = audit.recorded_files(folder, folder.state.listing())
    places = {file.name: folder.root / file.name for file in recorded.data}
    places |= {file.name: folder.state / file.name for file in recorded.origins}

    def sidecar_of(name: str) -> Location | None:
        return places.get(origins.sidecar_of(name)) or places.get(name.removesuffix(".bin") + SOURCES_SUFFIX)

    files = sorted((file for file in recorded.data if file.rows), key=lambda file: file.name)
    firsts = accumulate((file.rows for file in files), initial=0)
    return [Part(folder, file, first, sidecar_of(file.name)) for file, first in zip(files, firsts, strict=False)]


def rows_from(parts: Sequence[Part], first: int) -> Iterator[Row]:
    for part in (part for part in parts if first < part.first + part.file.rows):
        wanted = max(0, first - part.first)
        for start, batch in part.batches(wanted):
            table = part.with_sidecar(start, batch)
            for row in range(max(0, wanted - start), table.num_rows):
                yield Row(part.first + start + row, part.file.name, table.slice(row, 1))


def _parquet(place: Location, size: int, start: int, columns: Sequence[str] | None) -> Batches:
    with place.open(size) as raw:
        parquet = pq.ParquetFile(raw)
        names = columns and [name for name in columns if name in parquet.schema_arrow.names]
        for group, (first, stop) in enumerate(pairwise(origins.group_edges(parquet).tolist())):
            if stop > start:
                table = parquet.read_row_group(group, names, use_threads=False)
                yield first, with_text(table, place) if has_pointers(table.schema) else table


def _megatron(place: Location, count: int, start: int) -> Batches:
    index = place.parent / f"{place.name.removesuffix('.bin')}.idx"
    if (entry := index.stat()) is None:
        raise OutputError(f"{index} is missing, and {place.name} cannot be read without it.")
    with index.open(entry.size) as raw:
        lengths, dtype = read_first_lengths(raw, count)
    if len(lengths) < count:
        raise OutputError(f"{index} is damaged. `etl verify` checks every file.")
    edges, width = np.append(0, np.cumsum(lengths, dtype=np.int64)), np.dtype(dtype).itemsize
    cuts = np.unique([0, *np.searchsorted(edges, np.arange(0, edges[-1], _BATCH_TOKENS)), count])
    for first, stop in pairwise(cuts.tolist()):
        if stop > start:
            ids = np.frombuffer(place.read(int(edges[first]) * width, int(edges[stop]) * width), dtype)
            yield first, pa.table({IDS: pa.LargeListArray.from_arrays(edges[first : stop + 1] - edges[first], ids)})


def _numbered(tables: Iterator[pa.Table], start: int) -> Batches:
    first = 0
    for table in tables:
        if table.num_rows and first + table.num_rows > start:
            yield first, table
        first += table.num_rows


def _streamed(place: Location, size: int, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    """The formats that can only be read from their start. Their readers import Dask."""
    from etl.run.graph import Pipeline
    from etl.sinks.added import added_sinks
    from etl.sources.read import read
    from etl.sources.shards import read_shards

    sinks = () if place.name.endswith(_STREAMED) else added_sinks().values()
    if sink := next((sink for sink in sinks if place.name.endswith(sink.suffixes[0])), None):
        with place.open(size) as raw:
            yield from sink.read(io.BufferedReader(cast(io.RawIOBase, raw)))
        return
    is_shard = place.name.endswith(SHARDS)
    frame = read_shards(place, extensions=columns) if is_shard else read(place, text_column=_NO_COLUMN)
    source = Pipeline.of(frame).sources[0]
    for splits in source.plan():
        yield rows.data_of(rows.kept(source.reader()(splits, source.schema.names)))
