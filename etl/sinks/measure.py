"""What budgets and summaries are counted in."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.token_columns import IDS, IGNORED, LABELS, MASK
from etl.run.partitions import Measure


class Tokens(Measure):
    name = "tokens"
    advice = "Add etl.count_tokens or etl.tokenize."
    most_bytes = 8

    def sizes(self, table: pa.Table) -> npt.NDArray[np.int64] | None:
        return rows.token_counts(table)

    def figures(self, table: pa.Table) -> dict[str, int]:
        figures = {}
        if (tokens := self.sizes(table)) is not None:
            figures["tokens"] = int(tokens.sum())
            if rows.SPLIT in table.column_names:
                held_out = pc.equal(table[rows.SPLIT], rows.VALIDATION).fill_null(False)
                figures["validation_tokens"] = int(tokens[np.asarray(held_out, bool)].sum())
            if {MASK, IDS} <= set(table.column_names) and rows.TOKENS not in table.column_names:
                figures["padding"] = (pc.sum(pc.list_value_length(table[IDS])).as_py() or 0) - figures["tokens"]
            if LABELS in table.column_names and IDS in table.column_names and table[LABELS].type == table[IDS].type:
                figures["trained"] = pc.sum(pc.not_equal(pc.list_flatten(table[LABELS]), IGNORED)).as_py() or 0
        if rows.LATE_FIELDS in table.column_names and (late := table.num_rows - table[rows.LATE_FIELDS].null_count):
            figures["late_fields"] = late
        if rows.CUT in table.column_names:
            figures["cut"] = pc.sum(table[rows.CUT]).as_py() or 0
        return figures


class Samples(Measure):
    name = "samples"

    def sizes(self, table: pa.Table) -> npt.NDArray[np.int64]:
        return np.ones(table.num_rows, np.int64)

    def figures(self, table: pa.Table) -> dict[str, int]:
        return {self.name: table.num_rows}
