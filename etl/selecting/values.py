"""Working out a selection's expressions on rows, or on the fields of samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.arrays import Hashes, Mask
from etl.base.errors import UsageError
from etl.base.spelling import spell
from etl.matching.values import refuse_other_dates, rests_of, years_of
from etl.own import operands
from etl.own.conditions import columns_in, value_of
from etl.own.fields import as_json_columns, has_fields, require_fields
from etl.run.graph import empty_table
from etl.sources.wanted import needing
from etl.text.dedup.signatures import hash_texts


class Numbers(NamedTuple):
    rounded: npt.NDArray[np.float64]
    """NaN where a row has none."""
    rests: npt.NDArray[np.float64]
    """What rounding took from each, which orders those that are equal without it."""
    is_text_date: Mask


@dataclass(frozen=True)
class Expression:
    text: str
    """In the language of `--where`."""
    fields: Sequence[str]
    """The names in it that are fields of a sample, and not columns."""

    def numbers(self, table: pa.Table) -> Numbers:
        """A date counts as a number, also where it is text."""
        values = self._values(table)
        if pa.types.is_temporal(values.type):
            values = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
        values = operands.as_text(values)  # JSON, such as a sample's field, may hold dates too
        numbers = np.asarray(operands.as_double(values).fill_null(np.nan), np.float64).copy()
        rests, is_other = rests_of(values, numbers), np.isnan(numbers)
        if rows.is_text(values.type) and is_other.any():
            numbers[is_other], rests[is_other] = years_of(values.filter(is_other))
            refuse_other_dates(values, values.filter(np.isnan(numbers)), self.text.strip("`"))
        return Numbers(numbers, rests, is_other & ~np.isnan(numbers))

    def groups(self, table: pa.Table) -> Hashes:
        """A 128-bit hash of each value, as two columns. Rows without a value get zeros."""
        values = operands.as_text(self._values(table))
        if pa.types.is_floating(values.type):
            values = pc.add(values, 0.0)  # which makes 0.0 of -0.0
        if not (pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type)):
            values = values.cast(pa.large_string())
        distinct = pc.unique(values).drop_null()
        # Under the seed 0, the empty text would hash to zeros too.
        hashes = np.concatenate([hash_texts(distinct, seed=1), np.zeros((1, 2), np.uint64)])
        return hashes[np.asarray(pc.index_in(values, value_set=distinct).fill_null(len(distinct)), np.int64)]

    def _values(self, table: pa.Table) -> Any:
        return value_of(self.text, as_json_columns(table, self.fields))


def checked(frame: dd.DataFrame, option: str, text: str) -> tuple[dd.DataFrame, Expression]:
    """The expression that the user gave for `option`, and `frame` with the columns that it reads."""
    source = f"`{text.replace('`', '``')}`" if text in frame.columns else text
    try:
        names = columns_in(source)
    except UsageError:
        raise _unusable(option, text) from None
    if not names:
        raise UsageError(f"{spell(option, text)} names no column. Write a column's name bare, or in backquotes.")
    frame = needing(frame, names)
    fields = [name for name in names if name not in frame.columns]
    if fields and not has_fields(frame):
        raise rows.no_such_column("The input", fields[0], list(frame.columns), option)
    if fields:
        require_fields(frame, fields, option)
    expression = Expression(source, fields)
    try:
        (expression.groups if option == "per" else expression.numbers)(empty_table(frame))
    except (UsageError, pa.ArrowException):
        raise _unusable(option, text) from None
    return frame, expression


def _unusable(option: str, text: str) -> UsageError:
    wanted, example = ("one plain value", "lower(meta.topic)") if option == "per" else ("a number", "2 * meta.score")
    return UsageError(
        f"{spell(option)} cannot get {wanted} for each row from {text[:200]!r}. "
        f"Name a column, or write an expression such as {example!r}."
    )
