"""Plain text: a document on each line."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from etl.base import rows
from etl.base.inputs import InputFile, Split
from etl.sources import columns as typing
from etl.sources import lines
from etl.sources.format import Estimate, Format


class PlainText(Format):
    suffixes = lines.with_compressions(".txt", ".text")

    def estimate(self, file: InputFile, columns: Sequence[str] | None, text_column: str) -> Estimate:
        first, size = lines.head(file)
        return Estimate(
            pa.schema([(text_column, pa.string())]), size, size / lines.shortest_mean_line(file, first), True
        )

    def cut(self, file: InputFile, estimate: Estimate, pieces: int) -> list[Split]:
        return lines.cut(file, estimate.bytes, pieces)

    def read(self, split: Split, schema: pa.Schema, text_column: str) -> pa.Table:
        block = lines.read(split)
        found, offsets, indices = block.split()
        kind = schema.field(text_column).type if text_column in schema.names else pa.string()
        text, bad = typing.as_text(pa.array([line.rstrip(b"\r\n") for line in found], pa.binary()), kind)
        data = {field.name: text if field.name == text_column else pa.nulls(len(found), field.type) for field in schema}
        table = rows.with_ledger(pa.table({**data, rows.POSITION: offsets}), split.file.name)
        if bad is None:
            return table
        details = [
            block.describe(int(indices[i]), found[i], "not UTF-8") if wrong else None for i, wrong in enumerate(bad)
        ]
        return rows.reject(table, bad, "bad_utf8", pa.array(details, pa.string()))
