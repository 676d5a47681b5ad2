"""`write_parquet`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO, Unpack

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl.base.storage import Where
from etl.run.output import Controls, Summary
from etl.run.write.budget import Budget, BudgetOptions
from etl.run.write.route import write

_GROUP_VALUES = 2**21
_GROUP_ROWS = 8192


@dataclass(frozen=True)
class ParquetParts:
    suffix = ".parquet"

    def write(self, table: pa.Table, file: BinaryIO) -> None:
        leaves = _leaves(table.schema)
        ids = [leaf for leaf in leaves if leaf == "input_ids.list.element"]
        with pq.ParquetWriter(
            file,
            table.schema,
            compression="zstd",
            compression_level=1,
            # A dictionary costs a lookup for each token, and zstd shrinks a mask well enough without one.
            use_dictionary=[leaf for leaf in leaves if leaf not in (*ids, "attention_mask.list.element")],
            write_batch_size=2**14,
            column_encoding=dict.fromkeys(ids, "BYTE_STREAM_SPLIT"),
            write_statistics=[field.name for field in table.schema if pa.types.is_primitive(field.type)],
        ) as writer:
            step = _rows_in_a_group(table)
            for start in range(0, table.num_rows, step):
                # Pages end where chunks do, so equal rows give equal bytes only as one chunk.
                writer.write_table(table.slice(start, step).combine_chunks())


def write_parquet(
    frame: dd.DataFrame | Sequence[dd.DataFrame],
    out: Where,
    *,
    name_by_input: bool = False,
    **options: Unpack[BudgetOptions],
) -> Summary:
    """Run `frame` and write it as `part-00000.parquet` onward. The same call resumes where a killed one stopped.

    With `tokens` it stops at that budget, drawing partitions in `order` and mixing several frames by `weights`.
    A graph with your own code in it resumes only under the same `job_id`.

    >>> etl.write_parquet(etl.read("corpus/").pipe(etl.tokenize, "openai-community/gpt2"), "tokens/")
    """
    budget, controls = Budget.among(options)
    return write(frame, out, ParquetParts(), budget, Controls(**controls), name_by_input=name_by_input)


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
