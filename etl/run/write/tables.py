"""What every sink does with the kept rows before it writes them."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import UsageError
from etl.base.token_columns import IDS, IGNORED, LABELS


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The data of `table` in the declared types, so that all parts have one schema. Dask checks only names."""
    data = rows.data_of(table)
    if rows.LATE_FIELDS in schema.names and rows.LATE_FIELDS not in data.column_names:  # one input of a mix
        data = data.append_column(rows.LATE_FIELDS, pa.nulls(data.num_rows, schema.field(rows.LATE_FIELDS).type))
    if set(data.column_names) != set(schema.names):
        raise UsageError(f"A partition has the columns {data.column_names}, but its `meta` declares {schema.names}.")
    columns = {}
    for field in schema:
        column = data[field.name]
        # Dask declares a column of Python objects as null or as a string, whatever it holds.
        is_guess = pa.types.is_null(field.type) or (rows.is_text(field.type) and pa.types.is_nested(column.type))
        try:
            columns[field.name] = column if is_guess or column.type == field.type else column.cast(field.type)
        except pa.ArrowException as error:
            raise UsageError(
                f"Column {field.name!r} holds {column.type}, but its `meta` declares {field.type}: {error}"
            ) from None
    return pa.table(columns)


def figures_of(table: pa.Table) -> dict[str, int]:
    """The tokens, padding and cut rows in `table`, for the summary."""
    figures = {}
    if (tokens := rows.token_counts(table)) is not None:
        figures["tokens"] = int(tokens.sum())
        if rows.SPLIT in table.column_names:
            held_out = pc.equal(table[rows.SPLIT], rows.VALIDATION).fill_null(False)
            figures["validation_tokens"] = int(tokens[np.asarray(held_out, bool)].sum())
        if {"attention_mask", "input_ids"} <= set(table.column_names) and rows.TOKENS not in table.column_names:
            figures["padding"] = (pc.sum(pc.list_value_length(table["input_ids"])).as_py() or 0) - figures["tokens"]
        if LABELS in table.column_names and IDS in table.column_names and table[LABELS].type == table[IDS].type:
            figures["trained"] = pc.sum(pc.not_equal(pc.list_flatten(table[LABELS]), IGNORED)).as_py() or 0
    if rows.LATE_FIELDS in table.column_names and (late := table.num_rows - table[rows.LATE_FIELDS].null_count):
        figures["late_fields"] = late
    if rows.CUT in table.column_names:
        figures["cut"] = pc.sum(table[rows.CUT]).as_py() or 0
    return figures
