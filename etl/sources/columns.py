"""Giving the values of many files one type for each column, without changing any value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from etl.base import rows

JSON = pa.json_()
"""The type of objects and of mixed values. A struct would lose the keys that a sample did not show."""
_MISFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)


def infer(values: Sequence[Any]) -> pa.DataType:
    """The type for a JSON field with these values."""
    kinds = {type(value) for value in values} - {type(None)}
    if kinds == {list}:
        item = infer([item for value in values for item in value or ()])
        return JSON if item == JSON else pa.list_(item)
    if dict in kinds or (len(kinds) > 1 and kinds != {int, float}):
        return JSON
    try:
        return pa.array(values).type
    except _MISFIT:  # an integer that neither int64 nor a double holds
        return JSON


def unify(kinds: Iterable[pa.DataType]) -> pa.DataType | None:
    """A type that holds values of each of `kinds`, or None."""
    distinct = dict.fromkeys(kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds)
    try:
        schemas = [pa.schema([("value", kind)]) for kind in distinct]
        return _settled(pa.unify_schemas(schemas, promote_options="permissive")[0].type)
    except pa.ArrowException:
        return None


def from_values(values: list[Any], kind: pa.DataType) -> tuple[pa.Array, list[int]]:
    """A column of `kind`, and the indices of the values that it cannot hold, which become null."""
    if kind == JSON:
        encoded = [None if value is None else msgspec.json.encode(value) for value in values]
        return pa.ExtensionArray.from_storage(JSON, pa.array(encoded, pa.string())), []
    if rows.is_text(kind):
        texts = [v if v is None or type(v) is str else msgspec.json.encode(v).decode() for v in values]
        return pa.array(texts, kind), []
    try:
        return _exactly(values, kind), []
    except _MISFIT:
        misfits = {index for index, value in enumerate(values) if not _fits(value, kind)}
        fitting = [pa.nulls(1, kind) if i in misfits else _exactly([v], kind) for i, v in enumerate(values)]
        return pa.concat_arrays(fitting), sorted(misfits)


def as_text(raw: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> tuple[Any, list[bool] | None]:
    """Bytes as strings of `kind`. If some are not UTF-8, those become null and the list marks them."""
    try:
        return raw.cast(kind), None
    except pa.ArrowInvalid:
        values = raw.to_pylist()
        bad = [value is not None and value.decode(errors="replace").encode() != value for value in values]
        return pa.array([None if wrong else value for value, wrong in zip(values, bad, strict=True)], kind), bad


def _settled(kind: pa.DataType) -> pa.DataType:
    """A column that showed only nulls becomes a string, which can take whatever comes later."""
    if pa.types.is_list(kind):
        return pa.list_(_settled(kind.value_type)) if pa.types.is_null(kind.value_type) else kind
    return pa.string() if pa.types.is_null(kind) or pa.types.is_string_view(kind) else kind


def _exactly(values: list[Any], kind: pa.DataType) -> pa.Array:
    # Building straight into `kind` would cut 1.5 down to 1, and a cast alone would read "007" as 7.
    found = infer(values)
    if found == JSON or (any(value is not None for value in values) and unify([found, kind]) is None):
        raise TypeError(found)
    return pa.array(values).cast(kind)


def _fits(value: Any, kind: pa.DataType) -> bool:
    try:
        _exactly([value], kind)
    except _MISFIT:
        return False
    return True
