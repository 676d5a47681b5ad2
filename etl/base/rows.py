"""The row convention: each row carries where it came from and, once rejected, why.

A stage marks a row and later stages pass it by. Sinks write none of these columns, and a user's dataframe shows no
marked row.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base.arrays import joined_ranges
from etl.base.errors import InputError, UsageError
from etl.base.results import TRAIN as TRAIN
from etl.base.results import VALIDATION as VALIDATION
from etl.base.spelling import spell
from etl.base.token_columns import ORIGINS

SOURCE, POSITION, REASON, DETAIL = "_source", "_position", "_reason", "_detail"
STATUS = pa.schema([(SOURCE, pa.string()), (POSITION, pa.int64()), (REASON, pa.string()), (DETAIL, pa.string())])
TOKENS = "_tokens"
"""How many tokens a row of text holds."""
CUT = "_cut"
"""True where a row lost tokens to the maximum length."""
ABOUT = "_about"
"""For a rejected row, a JSON object whose fields join its line in the file of rejects."""
SPLIT = "_split"
"""A row's subset of a validation split: `TRAIN` or `VALIDATION`. A sink writes a folder for each."""
PLACE = "_shuffle_place"
"""While a shuffle is put off: a row's number among those that its partition would have given to the shuffle."""
BOOKKEEPING = (*STATUS.names, ABOUT, TOKENS, CUT, SPLIT, PLACE, ORIGINS)
LATE_FIELDS = "_late_fields"
"""A JSON object of the fields that no other column could take. Unlike the above it is data, which sinks write."""
DROPPED_BY_USER = "dropped_by_user"

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def to_frame(table: pa.Table) -> pd.DataFrame:
    """A pandas view of the same buffers. Arrow types keep Dask from turning lists and bytes into strings."""
    return table.to_pandas(types_mapper=_pandas_type, ignore_metadata=True, use_threads=False)


def _pandas_type(kind: pa.DataType) -> Any:
    if not pa.types.is_integer(kind):
        return pd.ArrowDtype(kind)
    # pandas has no `%` for Arrow integers, and a user's own step is likely to want it.
    return pd.api.types.pandas_dtype(f"{'' if pa.types.is_signed_integer(kind) else 'U'}Int{kind.bit_width}")


def to_table(frame: pd.DataFrame) -> pa.Table:
    """The frame's columns, without its index or the pandas metadata that makes list columns unreadable."""
    return pa.table({str(name): pa.array(column, from_pandas=True) for name, column in frame.items()})


def with_status(table: pa.Table, source: str | None = None, positions: Any = None) -> pa.Table:
    """`table` with the status columns that it lacks."""
    rows = table.num_rows
    for field in STATUS:
        if field.name in table.column_names:
            values = table[field.name].cast(field.type)
        elif field.name == POSITION:
            values = pa.array(np.arange(rows) if positions is None else positions, pa.int64())
        else:
            values = pa.repeat(pa.scalar(source if field.name == SOURCE else None, field.type), rows)
        table = with_column(table, field.name, values)
    return table


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def data_of(table: pa.Table) -> pa.Table:
    """The columns that a sink writes."""
    return table.select([name for name in table.column_names if name not in BOOKKEEPING])


def alive(table: pa.Table) -> npt.NDArray[np.bool_]:
    """Which rows no stage has rejected."""
    return np.asarray(table[REASON].is_null())


def kept(table: pa.Table) -> pa.Table:
    return table if table[REASON].null_count == table.num_rows else table.filter(table[REASON].is_null())


def kept_in_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if REASON not in frame.columns:
        return frame
    is_kept = frame[REASON].isna()
    return frame if is_kept.all() else frame[is_kept.to_numpy()]


def rejected(table: pa.Table) -> pa.Table:
    return table.filter(table[REASON].is_valid())


def reject(table: pa.Table, mask: Any, reason: Any, detail: Any = None) -> pa.Table:
    """Mark the rows where `mask` is true, unless they are marked already.

    `reason` and `detail` are each one string, or a column with a value for every row.
    """
    mask = mask if isinstance(mask, pa.Array | pa.ChunkedArray) else pa.array(mask, pa.bool_())
    new = pc.and_(pc.fill_null(mask, False), table[REASON].is_null())
    if not pc.any(new).as_py():
        return table
    table = with_column(table, REASON, pc.if_else(new, reason, table[REASON]))
    return table if detail is None else with_column(table, DETAIL, pc.if_else(new, detail, table[DETAIL]))


def spread(values: pa.ChunkedArray, chosen: npt.NDArray[np.bool_]) -> pa.ChunkedArray:
    """A column with `values` in the `chosen` rows, and nulls in the others."""
    return values if chosen.all() else values.take(pa.array(np.cumsum(chosen) - 1, mask=~chosen))


def reordered(table: pa.Table, order: npt.NDArray[np.int64]) -> pa.Table:
    """As `table.take`, but lists of integers are copied as ranges. Arrow would take them value by value."""

    def take(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
        if not pa.types.is_list(column.type) or not pa.types.is_integer(column.type.value_type) or column.null_count:
            return column.take(order)
        values = pc.list_flatten(column)
        if values.null_count or len(values) >= 2**31:
            return column.take(order)
        lengths = np.asarray(pc.list_value_length(column), np.int64)
        taken = joined_ranges(np.asarray(values), (np.cumsum(lengths) - lengths)[order], lengths[order])
        return pa.ListArray.from_arrays(
            pa.array(np.append(0, np.cumsum(lengths[order])), pa.int32()), taken, column.type
        )

    return pa.table(list(map(take, table.columns)), schema=table.schema)


def subsets(table: pa.Table) -> list[tuple[str | None, pa.Table]]:
    """The rows in each subset of the validation split that has any. Without a split, all are in the subset None."""
    if SPLIT not in table.column_names:
        return [(None, table)] if table.num_rows else []
    held_out = pc.fill_null(pc.equal(table[SPLIT], VALIDATION), False)
    masks = ((TRAIN, pc.invert(held_out)), (VALIDATION, held_out))
    return [(subset, table if pc.all(m).as_py() else table.filter(m)) for subset, m in masks if pc.any(m).as_py()]


def reject_without_text(table: pa.Table, column: str) -> pa.Table:
    """Mark the rows that give a text stage nothing to work on."""
    text = table[column] if is_text(table[column].type) else table[column].cast(pa.string())
    table = reject(with_column(table, column, text), text.is_null(), "missing_text")
    return reject(table, pc.equal(pc.binary_length(text), 0), "empty_text")


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def token_counts(table: pa.Table) -> npt.NDArray[np.int64] | None:
    """The tokens that a budget counts for each row: `_tokens`, or else its ids. None where nothing tells."""
    return np.asarray(table[TOKENS].fill_null(0), np.int64) if TOKENS in table.column_names else id_counts(table)


def id_counts(table: pa.Table) -> npt.NDArray[np.int64] | None:
    """How many `input_ids` each row has, without padding. None where there are none."""
    names = [field.name for field in table.schema if pa.types.is_nested(field.type)]
    if "input_ids" not in names:
        return None
    lengths = np.asarray(pc.list_value_length(table["input_ids"]).fill_null(0), np.int64)
    if "attention_mask" not in names or not lengths.any():
        return lengths
    mask = np.asarray(pc.list_flatten(table["attention_mask"]))
    if lengths.min() == lengths.max():
        return np.asarray(mask.reshape(len(lengths), -1).sum(axis=1, dtype=np.int32), np.int64)
    before = np.concatenate([[0], np.cumsum(mask)])
    return np.asarray(np.diff(before[np.concatenate([[0], np.cumsum(lengths)])]), np.int64)


def real_tokens(table: pa.Table) -> tuple[npt.NDArray[Any], npt.NDArray[np.int64]]:
    """The `input_ids` of all rows end to end, without padding, and how many of them each row has."""
    tokens, counts = np.asarray(pc.list_flatten(table["input_ids"])), id_counts(table)
    assert counts is not None
    if len(tokens) > counts.sum():
        tokens = tokens[np.asarray(pc.list_flatten(table["attention_mask"]), bool)]
    return tokens, counts


def require_tokens(schema: pa.Schema) -> None:
    if "input_ids" not in schema.names:
        raise UsageError("The dataframe has no column 'input_ids'. Pass it through etl.tokenize first.")
    kind = schema.field("input_ids").type
    if not (pa.types.is_nested(kind) and pa.types.is_integer(getattr(kind, "value_type", kind))):
        raise UsageError(f"input_ids is declared as {kind}, not as Arrow lists of integers. Read it with etl.read.")


def no_such_column(
    where: str, name: str, present: Sequence[str], option: str = "text_column", guess: str | None = None
) -> InputError:
    shown = [column for column in present if column not in (*BOOKKEEPING, LATE_FIELDS)]
    advice = f"Check {spell(option)}."
    if option == "where":
        advice = f"Check {spell('where')}, where text goes in quotes."
    elif option == "text_column":
        advice = f"Pass {spell(option, guess or likely_text_column(name, shown))}."
        if "input_ids" in shown:
            advice = "It holds tokens. For the text of a recipe, name its folder mix, clean or sources."
    return InputError(f"{where} has no column {name!r} (it has: {', '.join(shown[:30]) or 'none'}). {advice}")


def likely_text_column(missing: str, present: Sequence[str]) -> str:
    """Which of the `present` names or paths the user may have meant, or else NAME."""
    usual = (missing.lower(), "text", "content", "body", "document")
    return next((name for wanted in usual for name in present if name.lower().rpartition(".")[2] == wanted), "NAME")


def with_late_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Put the JSON text in `_late_fields` back among a record's own fields, as `msgspec.Raw`.

    A value that a later step set stays.
    """
    late = record.pop(LATE_FIELDS, None)
    for name, value in _decode_fields(late).items() if late is not None else ():
        present = record.get(name)
        # A column of strings holds any other value as its JSON text.
        if present is None or (type(present) is str and present.encode() == bytes(value)):
            record[name] = value
    return record
