"""Parquet files that hold columns beside a text which lies in another file, so that the text is stored once.

Each row points to its text. Only a text that differs from the one that it points to is stored in the row.
"""

from __future__ import annotations

import os
import posixpath
import zlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl.base.errors import InputError
from etl.base.storage import Location

TEXT = "text"
FILE, ROW, BYTES, CRC, CHANGED = "_text_file", "_text_row", "_text_bytes", "_text_crc32", "_text_changed"
POINTERS = (FILE, ROW, BYTES, CRC, CHANGED)
"""The file is named by its path from the folder of the pointing file."""


def has_pointers(schema: pa.Schema) -> bool:
    return set(POINTERS) <= set(schema.names)


def schema_with_text(schema: pa.Schema) -> pa.Schema:
    """The columns that a reader of such a file gets."""
    return pa.schema([(TEXT, schema.field(CHANGED).type), *(f for f in schema if f.name not in POINTERS)])


def pointers_to(texts: pa.ChunkedArray, folder: Location, files: pa.ChunkedArray, rows: pa.ChunkedArray) -> pa.Table:
    """What stands for `texts`, which were read from these `rows` of these `files` and may have changed since."""
    is_same = pc.equal(texts, _texts_at(folder, files, rows, texts.type)).fill_null(False)
    return pa.table(
        {
            FILE: pc.if_else(is_same, files, pa.scalar(None, files.type)),
            ROW: rows,
            BYTES: pc.binary_length(texts).cast(pa.int64()),
            CRC: _checksums(texts),
            CHANGED: pc.if_else(is_same, pa.scalar(None, texts.type), texts),
        }
    )


def with_text(table: pa.Table, file: Location) -> pa.Table:
    """Rows of `file`, with their text in place of the pointers."""
    changed = table[CHANGED]
    texts = pc.coalesce(changed, _texts_at(file.parent, table[FILE], table[ROW], changed.type))
    if (wrong := pc.index(pc.equal(_checksums(texts), table[CRC]), False).as_py()) >= 0:
        raise InputError(
            f"The text of {file} lies in {table[FILE][wrong]}, which is missing or has changed. "
            "Keep the recipe's folder whole, and run the recipe again.",
            str(file),
        )
    return table.drop_columns(list(POINTERS)).add_column(0, TEXT, texts)


def _checksums(texts: pa.ChunkedArray) -> pa.Array:
    """-1 stands for a missing text."""
    values = (text for chunk in texts.chunks for text in chunk.cast(pa.large_binary()).to_pylist())
    return pa.array([-1 if text is None else zlib.crc32(text) for text in values], pa.int64())


def _followed(folder: Location, path: str) -> Location:
    if folder.is_local:  # where the folder may be a link
        return replace(folder, url=os.path.realpath(f"{folder.url}/{path}"))
    scheme, _, above = folder.url.rpartition("://")
    return replace(folder, url=f"{scheme}://{posixpath.normpath(f'{above}/{path}')}")


def _texts_at(folder: Location, files: pa.ChunkedArray, rows: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Null where there is no such row. One row group is decoded at a time, since few of its rows may be wanted."""
    numbers, places = np.asarray(rows.fill_null(-1), np.int64), np.full(len(rows), -1)
    chunks, count = list[pa.Array](), 0
    for path in pc.unique(files).drop_null().to_pylist():
        location = _followed(folder, path)
        if not (entry := location.stat()):
            continue
        owners = np.flatnonzero(np.asarray(pc.equal(files, path).fill_null(False), bool))
        with location.open(*entry) as raw:
            reader = pq.ParquetFile(raw)
            starts = np.cumsum([0, *(reader.metadata.row_group(n).num_rows for n in range(reader.num_row_groups))])
            groups = np.searchsorted(starts, numbers[owners], side="right") - 1
            for group in np.intersect1d(groups, np.arange(reader.num_row_groups)).tolist():
                wanted = owners[groups == group]
                texts = reader.read_row_group(group, [TEXT], use_threads=False)[TEXT]
                chunks += texts.take(numbers[wanted] - starts[group]).cast(kind).chunks
                places[wanted], count = np.arange(count, count + len(wanted)), count + len(wanted)
    found = pa.chunked_array(chunks, kind)
    return found if np.array_equal(places, np.arange(len(places))) else found.take(pa.array(places, mask=places < 0))
