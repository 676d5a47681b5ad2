"""Putting Arrow's column chunks and ours together as one file.

Arrow writes each row group as a small file of its own, with empty lists in place of the tokens. Its chunks and its
footer are then copied, so the schema and all other columns are exactly what Arrow would have written.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etl.sinks.token_parquet import pages, thrift
from etl.sinks.token_parquet.thrift import I32, I64, LIST, STRUCT, Struct, Typed

_MAGIC = b"PAR1"
# The numbers of fields in parquet.thrift: of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_CHUNKS, _GROUP_SIZE, _GROUP_ROWS, _GROUP_START, _GROUP_STORED_SIZE = 1, 2, 3, 5, 6
_CHUNK_OFFSET, _CHUNK_FACTS = 2, 3
_TYPE, _ENCODINGS, _PATH, _CODEC, _VALUES, _SIZE, _STORED_SIZE = 1, 2, 3, 4, 5, 6, 7
_DATA_START, _DICTIONARY_START = 9, 11


class TokenWriter:
    """It is used like Arrow's `ParquetWriter`. `open_arrow` must give one of those that compresses with zstd."""

    def __init__(self, file: BinaryIO, open_arrow: Callable[[Any], pq.ParquetWriter]) -> None:
        self._file, self._open_arrow = file, open_arrow
        self._groups: list[Struct] = []
        self._position = 0
        self._write(_MAGIC)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            _, footer = self._written_by_arrow(None)
            footer[_FILE_ROWS] = Typed(I64, sum(group[_GROUP_ROWS].value for group in self._groups))
            footer[_FILE_GROUPS] = Typed(LIST, Typed(STRUCT, self._groups))
            encoded = thrift.encode(footer)
            self._write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)

    def write_table(self, table: pa.Table) -> None:
        """Write a table that has rows, and one chunk in each column, as one row group."""
        own: dict[bytes, pages.Chunk] = {}
        for index, field in enumerate(table.schema):
            if pages.holds_tokens(field) and (chunk := pages.encoded(field.name, table[index].chunk(0))):
                own[field.name.encode()] = chunk
                table = table.set_column(index, field, _empty_lists(field.type, table.num_rows))
        data, footer = self._written_by_arrow(table)
        [group] = _items(footer[_FILE_GROUPS])
        start, columns = self._position, []
        for facts in (column[_CHUNK_FACTS].value for column in _items(group[_GROUP_CHUNKS])):
            chunk = own.get(_items(facts[_PATH])[0])
            columns.append(self._write_own(facts, chunk) if chunk else self._copy(facts, data))
        chunks = [{_CHUNK_OFFSET: Typed(I64, 0), _CHUNK_FACTS: Typed(STRUCT, facts)} for facts in columns]
        figures = {
            _GROUP_SIZE: sum(facts[_SIZE].value for facts in columns),
            _GROUP_ROWS: table.num_rows,
            _GROUP_START: start,
            _GROUP_STORED_SIZE: self._position - start,
        }
        self._groups.append({_GROUP_CHUNKS: Typed(LIST, Typed(STRUCT, chunks)), **_longs(figures)})

    def _written_by_arrow(self, table: pa.Table | None) -> tuple[pa.Buffer, Struct]:
        """A whole file with these rows, and its footer."""
        stream = pa.BufferOutputStream()
        with self._open_arrow(stream) as writer:
            if table is not None:
                writer.write_table(table)
        data = stream.getvalue()
        size = int.from_bytes(data[-8:-4], "little")
        return data, thrift.decode(data[-8 - size : -8].to_pybytes())

    def _copy(self, facts: Struct, data: pa.Buffer) -> Struct:
        """Copy a chunk out of Arrow's file. Gives its facts for the new place."""
        starts = {field: facts[field].value for field in (_DICTIONARY_START, _DATA_START) if field in facts}
        first = min(starts.values())
        moved = {field: start - first + self._position for field, start in starts.items()}
        self._write(data[first : first + facts[_STORED_SIZE].value])
        return facts | _longs(moved)

    def _write_own(self, facts: Struct, chunk: pages.Chunk) -> Struct:
        """`facts` describe the empty lists that stood in for `chunk`."""
        start, figures = self._position, {_VALUES: chunk.values, _SIZE: 0}
        if chunk.dictionary:
            figures |= {_DICTIONARY_START: start, _SIZE: chunk.dictionary.uncompressed_size}
            self._write(chunk.dictionary.stored)
        figures[_DATA_START] = self._position
        for page in chunk.pages:
            figures[_SIZE] += page.uncompressed_size
            self._write(page.stored)
        figures[_STORED_SIZE] = self._position - start
        same = {field: facts[field] for field in (_TYPE, _PATH, _CODEC)}
        return {**same, _ENCODINGS: Typed(LIST, Typed(I32, chunk.encodings)), **_longs(figures)}

    def _write(self, data: bytes | pa.Buffer) -> None:
        self._file.write(data)
        self._position += len(data)


def _items(field: Typed) -> list[Any]:
    items: list[Any] = field.value.value
    return items


def _longs(values: dict[int, int]) -> Struct:
    return {field: Typed(I64, value) for field, value in values.items()}


def _empty_lists(kind: pa.DataType, count: int) -> pa.Array:
    lists = pa.ListArray.from_arrays(np.zeros(count + 1, np.int32), pa.array([], kind.value_type))
    return lists.cast(kind)
