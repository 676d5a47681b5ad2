"""What budgets and summaries are counted in."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.token_columns import IDS, IGNORED, LABELS, LENGTHS, MASK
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
                figures["trained"] = _count_trained(table)
        if rows.LATE_FIELDS in table.column_names and (late := table.num_rows - table[rows.LATE_FIELDS].null_count):
            figures["late_fields"] = late
        if rows.CUT in table.column_names:
            figures["cut"] = pc.sum(table[rows.CUT]).as_py() or 0
        return figures


def _count_trained(table: pa.Table) -> int:
    """The labels that a trainer uses. Nothing predicts the first token of a document, whatever its label."""
    is_trained = np.array(pc.not_equal(pc.list_flatten(table[LABELS]), IGNORED).fill_null(False), bool)
    widths = _lengths(table[LABELS])
    starts = np.cumsum(widths) - widths
    if _has_integer_lists(table, LENGTHS):
        counts, lengths = _lengths(table[LENGTHS]), np.asarray(pc.list_flatten(table[LENGTHS]).fill_null(0), np.int64)
        before = np.append(0, np.cumsum(lengths))
        starts = before[:-1] + np.repeat(starts - before[np.cumsum(counts) - counts], counts)
    elif _has_integer_lists(table, MASK) and np.array_equal(_lengths(table[MASK]), widths):
        is_real = np.asarray(pc.list_flatten(table[MASK]).fill_null(0)) != 0
        after_padding = np.flatnonzero(is_real[1:] & ~is_real[:-1]) + 1
        starts = np.concatenate([starts, after_padding])
    is_trained[starts[(starts >= 0) & (starts < len(is_trained))]] = False
    return int(np.count_nonzero(is_trained))


def _has_integer_lists(table: pa.Table, name: str) -> bool:
    kind = table[name].type if name in table.column_names else pa.null()
    return bool((pa.types.is_list(kind) or pa.types.is_large_list(kind)) and pa.types.is_integer(kind.value_type))


def _lengths(lists: pa.ChunkedArray) -> npt.NDArray[np.int64]:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


class Samples(Measure):
    name = "samples"

    def sizes(self, table: pa.Table) -> npt.NDArray[np.int64]:
        return np.ones(table.num_rows, np.int64)

    def figures(self, table: pa.Table) -> dict[str, int]:
        return {self.name: table.num_rows}
