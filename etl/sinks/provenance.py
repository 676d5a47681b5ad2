"""The file beside each Megatron pair that says where its sequences came from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import pyarrow as pa

from etl.base.token_columns import LENGTHS, POSITIONS, PROVENANCE, SOURCES, SOURCES_SUFFIX
from etl.run.output import DataFile, Folder, Outcome
from etl.run.write import StagedFormat
from etl.sinks.parquet import ParquetParts


def with_sources(format: StagedFormat, schema: pa.Schema) -> StagedFormat:
    """`format`, and if the rows record their sources, a Parquet file for each part with a row for each sequence."""
    if not set(PROVENANCE) <= set(schema.names):
        return format
    fields = [schema.field(name) for name in (SOURCES, POSITIONS, LENGTHS) if name in schema.names]
    return _WithSources(format, pa.schema(fields))


@dataclass(frozen=True)
class _WithSources(StagedFormat):
    format: StagedFormat
    schema: pa.Schema

    @property
    def suffixes(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.format.suffixes, SOURCES_SUFFIX)

    def options(self) -> dict[str, Any]:
        return self.format.options()

    def prepare(self, table: pa.Table, number: int) -> pa.Table:
        prepared = self.format.prepare(table, number)
        for name in self.schema.names:
            prepared = prepared.append_column(name, table[name])
        return prepared

    def load(self, rows: int, tokens: int, part_size: int | None) -> float:
        return self.format.load(rows, tokens, part_size)

    def write(self, folder: Folder, stem: str, tables: Iterator[pa.Table]) -> list[DataFile]:
        with (
            folder.create(stem + SOURCES_SUFFIX) as file,
            ParquetParts().open(cast(BinaryIO, file), self.schema) as append,
        ):

            def noted(table: pa.Table) -> pa.Table:
                append(table.select(self.schema.names))
                return table

            written = self.format.write(folder, stem, map(noted, tables))
        return [*written, file.record(0)]

    def finish(self, folder: Folder, files: Sequence[DataFile]) -> Outcome:
        return self.format.finish(folder, files)
