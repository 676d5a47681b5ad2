"""The values by which one of several copies is chosen."""

from __future__ import annotations

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.arrays import ordered_bits
from etl.base.errors import InputError
from etl.base.spelling import spell

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_YEARS = 10_000
_EXACT_INTEGERS = 2**53
_WHOLE_NUMBER = r"^\s*[-+]?\d+\s*$"
_OTHER_DATES = rf"(?i)^\d{{1,4}}[/.-]\d{{1,2}}[/.-]\d{{1,4}}\b|\b({_MONTH})[a-z]*\b.*\d{{4}}"


def sort_keys(table: pa.Table, path: Sequence[str]) -> tuple[Any, Any]:
    """Two columns that order the rows by the column, or the field of one, at `path`. Both are null without a value.

    The first has the number or time that a text spells, and decides before the second. That has the other values, and
    what rounding took from a time or a large number.
    """
    values = _at(table[path[0]], path)
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    kind, no_numbers = values.type, pa.nulls(len(values), pa.float64())
    if rows.is_text(kind) or pa.types.is_null(kind):
        return _of_texts(pc.utf8_trim_whitespace(values.cast(pa.string())), ".".join(path))
    if pa.types.is_floating(kind):
        values = values.cast(pa.float64())
        return no_numbers, pc.if_else(pc.is_nan(values), None, values)
    if any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_decimal, pa.types.is_temporal, pa.types.is_boolean)
    ):
        return no_numbers, values
    raise InputError(
        f"{'.'.join(path)!r} holds {kind}, which has no order. "
        f"Name a column of numbers, dates or text in {spell('dedup_keep')}."
    )


def mixes_dates(numbers: Any, values: Any) -> bool:
    """Whether these `sort_keys` are both of times and of numbers that are not years."""
    is_large = are_no_years(numbers.fill_null(0))
    return bool(is_large.any() and (np.asarray(pc.and_(numbers.is_valid(), values.is_valid())) & ~is_large).any())


def _at(values: Any, path: Sequence[str]) -> Any:
    for depth, name in enumerate(path[1:], 1):
        if isinstance(values.type, pa.JsonType):
            return _in_json(values, path[depth:])
        if not pa.types.is_struct(values.type) or name not in values.type.names:
            raise InputError(f"{'.'.join(path[:depth])!r} has no field {name!r}. Check {spell('dedup_keep')}.")
        values = pc.struct_field(values, name)
    return _in_json(values, ()) if isinstance(values.type, pa.JsonType) else values


def _in_json(documents: Any, fields: Sequence[str]) -> pa.Array:
    """As text, with nulls for objects and lists."""

    def plain(document: str | None) -> bytes | None:
        value = json.loads(document or "null")
        for name in fields:
            value = value.get(name) if isinstance(value, dict) else None
        if value is None or isinstance(value, dict | list):
            return None
        return str(int(value) if isinstance(value, bool) else value).encode(errors="replace")

    return pa.array(map(plain, documents.to_pylist()), pa.string())


def years_of(texts: Any) -> tuple[Any, Any]:
    """Each date or time in ISO 8601 as a year with a fraction, and what rounding took from that. NaN for other texts.

    A bare year, which reads as a number, so has its place among them.
    """
    # pandas would take "now" and "today" for times too.
    may_be_time = np.asarray(pc.match_substring_regex(texts, r"^\d{4}").fill_null(False), bool)
    spelled = pd.Series(texts.filter(may_be_time).to_pylist(), dtype=object)
    times = pd.to_datetime(spelled, format="ISO8601", utc=True, errors="coerce")
    days = times.dt.day_of_year - 1 + (times - times.dt.normalize()) / pd.Timedelta(days=1)
    years, rests = np.full((2, len(texts)), np.nan)
    years[may_be_time] = times.dt.year + days / 366
    rests[may_be_time] = days / 366 - (years[may_be_time] - times.dt.year)
    return years, rests


def rests_of(values: Any, rounded: npt.NDArray[np.float64]) -> npt.NDArray[np.float64]:
    """By how much each integer or decimal exceeds its float, where floats are further apart than 1."""
    rests = np.zeros(len(rounded))
    is_large = np.isfinite(rounded) & (np.abs(rounded) >= _EXACT_INTEGERS)
    if pa.types.is_floating(values.type) or not is_large.any():
        return rests
    if rows.is_text(values.type):
        is_large &= np.asarray(pc.match_substring_regex(values, _WHOLE_NUMBER).fill_null(False), bool)
    pairs = zip(values.filter(is_large).to_pylist(), rounded[is_large].tolist(), strict=True)
    rests[is_large] = [(Decimal(exact) if isinstance(exact, str) else exact) - int(near) for exact, near in pairs]
    return rests


def are_no_years(numbers: Any) -> Any:
    """Which numbers have no place among dates."""
    return np.abs(np.asarray(numbers)) >= _YEARS


def mixed_dates_error(name: str) -> InputError:
    return InputError(
        f"{name} has both ISO dates and numbers that are not years, such as epoch times, which have no order among "
        "dates. Convert all of them to one form."
    )


def refuse_other_dates(texts: Any, unread: Any, name: str) -> None:
    """Raise if most distinct `texts` are dates that ISO 8601 does not read. `unread` are those without a number."""
    other_dates = pc.unique(unread.filter(pc.match_substring_regex(unread, _OTHER_DATES)))
    if len(other_dates) > 1 and len(other_dates) > pc.count_distinct(texts).as_py() // 2:
        raise InputError(
            f"{name!r} has dates such as {other_dates[0].as_py()[:40]!r}, whose order as text is not their order in "
            "time. Convert them to the form 2024-05-31."
        )


def _of_texts(texts: Any, name: str) -> tuple[Any, Any]:
    distinct = pc.unique(texts).drop_null()
    spelled = pd.Series(distinct.to_pylist(), dtype=object)
    numbers = np.array(pd.to_numeric(spelled, errors="coerce"), np.float64)
    is_large = np.abs(numbers) >= _EXACT_INTEGERS
    numbers[is_large] = [float(text) for text in spelled[is_large]]  # pandas does not always round to the nearest
    rests, is_other = rests_of(distinct, numbers), np.isnan(numbers)
    numbers[is_other], rests[is_other] = years_of(distinct.filter(is_other))
    is_text = np.isnan(numbers)
    refuse_other_dates(texts, distinct.filter(is_text), name)
    values = spelled.where(is_text & (spelled != ""), None).to_numpy(copy=True)
    has_rest = is_large | (is_other & ~is_text)
    values[has_rest] = [f"{bits:016x}" for bits in ordered_bits(rests[has_rest]).tolist()]
    places = pc.index_in(texts, value_set=distinct)
    return pa.array(numbers, from_pandas=True).take(places), pa.array(values, pa.string()).take(places)
