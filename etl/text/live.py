"""Working on the rows that no stage has rejected, and putting the results in their places."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows


def live_texts(table: pa.Table, column: str) -> pa.ChunkedArray:
    return rows.kept(table.select([column, rows.REASON]))[0]


def with_live_values(table: pa.Table, column: str, values: Any) -> pa.Table:
    """`table` with `values` in the live rows of `column`. The other rows keep what they had there, or get nulls."""
    live = rows.alive(table)
    values = rows.spread(values, live)
    if not live.all() and column in table.column_names and table[column].type == values.type:
        values = pc.if_else(live, values, table[column])
    return rows.with_column(table, column, values)
