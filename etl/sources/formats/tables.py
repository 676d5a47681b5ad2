"""What Parquet and Arrow files share: giving their own typed columns the source's names and types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import InputError
from etl.base.inputs import InputFile
from etl.sources import columns as typing
from etl.sources import text_names


@dataclass(frozen=True)
class StoredColumns:
    """A file's columns, and which of them holds the text."""

    file: InputFile
    stored: pa.Schema
    text_column: str
    text_from: str | None
    text_path: text_names.FieldPath

    @classmethod
    def of(cls, file: InputFile, stored: pa.Schema, names: Sequence[str], text_column: str) -> StoredColumns:
        if len(set(stored.names)) < len(stored):
            raise InputError(f"{file.name} has two columns of one name. Rename one.", file.name)
        return cls(file, stored, text_column, *(text_names.find_in_schema(list(stored), names) or (None, ())))

    def schema(self) -> pa.Schema:
        """The columns as `conform` gives them."""
        fields = [field for field in self.stored if not field.name.startswith("__index_level_")]
        empty = self._renamed(pa.table({field.name: pa.nulls(0, field.type) for field in fields}))
        return pa.schema(
            (
                f.name,
                pa.string() if f.name == self.text_column and _becomes_text(f.type) else typing.without_views(f.type),
            )
            for f in empty.schema
        )

    def likely_text(self) -> str | None:
        if self.text_path:
            return None
        nested = (inner.name for field in self.stored for inner in field.flatten())
        return rows.likely_text_column(self.text_column, [*self.stored.names, *nested])

    def needed_for(self, wanted: Sequence[str]) -> list[str]:
        """The stored columns that hold the `wanted` ones."""
        text = self.text_path[:1] if self.text_column in wanted else ()
        return [name for name in self.stored.names if name in wanted or name in text]

    def require_text(self, schema: pa.Schema) -> None:
        if self.text_column in schema.names and not self.text_path:
            error = rows.no_such_column(self.file.name, self.text_column, self.stored.names)
            raise InputError(str(error), self.file.name)

    def conform(self, batches: Sequence[pa.RecordBatch], schema: pa.Schema, start: int, stop: int) -> pa.Table:
        """The rows from `start` to `stop`, which `batches` hold, with the columns of `schema` and the ledger's."""
        found = self._renamed(pa.Table.from_batches(batches)) if batches else pa.table({})
        data, bad = {}, []
        for field in schema:
            if field.name not in found.column_names:
                data[field.name] = pa.nulls(stop - start, field.type)
            elif rows.is_text(field.type):
                # Arrow's readers do not check that strings are UTF-8.
                data[field.name], wrong = typing.as_text(_as_bytes(found[field.name], field.type), field.type)
                bad += [(field.name, wrong)] if wrong else []
            else:
                data[field.name] = typing.cast(found[field.name], field.type)
        table = rows.with_ledger(pa.table({**data, rows.POSITION: np.arange(start, stop)}), self.file.name)
        for name, wrong in bad:
            table = rows.reject(table, wrong, "bad_utf8", f"{name} is not UTF-8")
        return table

    def _renamed(self, table: pa.Table) -> pa.Table:
        if self.text_path and self.text_path[0] in table.column_names:
            return text_names.take_from_table(table, self.text_path, self.text_column)
        return table


@contextmanager
def blaming(file: InputFile, format: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read {file.name} as {format}: {cause}. Replace the file.", file.name) from None


def _becomes_text(kind: pa.DataType) -> bool:
    kind = typing.without_views(kind)
    if typing.is_list(kind):
        return rows.is_text(kind.value_type)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _as_bytes(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    column = typing.cast(column, typing.without_views(column.type))
    if typing.is_list(column.type) and rows.is_text(column.type.value_type):
        column = pa.chunked_array(map(_joined, column.chunks), pa.string())
    if not (pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)):
        column = column.cast(kind)
    return column.cast(pa.large_binary() if pa.types.is_large_string(kind) else pa.binary())


def _joined(lists: pa.Array) -> pa.Array:
    items = lists.flatten()
    is_there = np.asarray(items.is_valid())
    lengths = np.bincount(np.asarray(pc.list_parent_indices(pa.concat_arrays([lists])))[is_there], minlength=len(lists))
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    filled = pa.ListArray.from_arrays(offsets, items.drop_null().cast(pa.string()), mask=lists.is_null())
    return pc.binary_join(filled, text_names.PARAGRAPH_BREAK)
