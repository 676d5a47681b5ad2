"""`write_parquet`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl.base import rows
from etl.base.sizes import plural
from etl.base.storage import Where
from etl.run.output import DataFile, Folder, Outcome, Summary
from etl.run.write import Append, Create, Frames, Sink
from etl.sinks.parts import write_parts
from etl.sinks.token_parquet.pages import holds_tokens
from etl.sinks.token_parquet.writer import TokenWriter

_GROUP_VALUES = 2**21
_GROUP_ROWS = 8192


@dataclass(frozen=True)
class ParquetParts(Sink):
    suffixes = (".parquet",)

    def finish(self, folder: Folder, files: Sequence[DataFile], counts: Mapping[str, int]) -> Outcome:
        if not (late := counts.get("late_fields")):
            return Outcome()
        note = (
            f"{plural(late, 'row')} had JSON fields or values that the columns could not take, and keep them as "
            f"a JSON object in the column {rows.LATE_FIELDS}"
        )
        return Outcome([note])

    @contextmanager
    def open(self, create: Create, schema: pa.Schema) -> Iterator[Append]:
        file, open_arrow = create(".parquet"), partial(_arrow_writer, schema)
        with TokenWriter(file, open_arrow) if any(map(holds_tokens, schema)) else open_arrow(file) as writer:

            def append(table: pa.Table) -> None:
                table, step = table.cast(schema), _rows_in_a_group(table)
                for start in range(0, table.num_rows, step):
                    # Pages end where chunks do, so equal rows give equal bytes only as one chunk.
                    writer.write_table(table.slice(start, step).combine_chunks())

            yield append


def write_parquet(
    frame: Frames, out: Where, *, name_by_input: bool = False, part_size: int | str | None = None, **options: Any
) -> Summary:
    """Run `frame` and write it as `part-00000.parquet` onward. The same call resumes where a killed one stopped.

    With `tokens` it stops at that budget, drawing rows in `order` (with `seed`) and mixing several frames by
    `weights`. `part_size` is about how large a file gets. Every sink also takes `overwrite`, `skip`, `dry_run`,
    `digits`, `progress`, `storage_options` and `job_id`, without which a graph with plain Dask in it cannot resume.

    >>> tokens = etl.read("corpus/").pipe(etl.tokenize, "openai-community/gpt2")
    >>> etl.write_parquet(tokens, "tokens/", tokens=10_000).tokens
    10000
    """
    return write_parts(frame, out, ParquetParts(), name_by_input=name_by_input, part_size=part_size, **options)


def _arrow_writer(schema: pa.Schema, file: Any) -> pq.ParquetWriter:
    leaves = _leaves(schema)
    ids = [leaf for leaf in leaves if leaf == "input_ids.list.element"]
    return pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        compression_level=1,
        # A dictionary costs a lookup for each token, and zstd shrinks a mask well enough without one.
        use_dictionary=[leaf for leaf in leaves if leaf not in (*ids, "attention_mask.list.element")],
        write_batch_size=2**14,
        column_encoding=dict.fromkeys(ids, "BYTE_STREAM_SPLIT"),
        write_statistics=[field.name for field in schema if pa.types.is_primitive(field.type)],
    )


def _leaves(schema: pa.Schema) -> list[str]:
    """The Parquet paths of the columns that are flat, or lists of numbers."""
    return [
        f"{field.name}.list.element" if pa.types.is_nested(field.type) else field.name
        for field in schema
        if not pa.types.is_nested(field.type) or pa.types.is_integer(getattr(field.type, "value_type", pa.null()))
    ]


def _rows_in_a_group(table: pa.Table) -> int:
    """About two million tokens or characters, so that a reader holds little at a time."""
    values = 0
    for column in table.columns:
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            values = max(values, pc.sum(pc.list_value_length(column)).as_py() or 0)
        elif pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            values = max(values, pc.sum(pc.binary_length(column)).as_py() or 0)
    return max(1, min(_GROUP_ROWS, _GROUP_VALUES * table.num_rows // max(1, values)))
