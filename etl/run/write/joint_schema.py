"""The columns of an output that mixes several inputs."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from etl.base import rows
from etl.base.errors import UsageError


def joint_schema(schemas: Sequence[pa.Schema], fills_columns: bool) -> pa.Schema:
    """With `fills_columns` it has every input's columns. Otherwise all inputs must have the same."""
    joint = _widest(schemas) if fills_columns else max(schemas, key=len)
    for schema in schemas:
        if not (fills_columns or set(schema.names) ^ set(joint.names) <= {rows.LATE_FIELDS}):
            raise UsageError(f"Inputs that are mixed need the same columns, not {joint.names} and {schema.names}.")
        for field in schema:
            if not _casts_exactly(field.type, wanted := joint.field(field.name).type):
                raise UsageError(
                    f"The column {field.name!r} holds {wanted} in one input of the mix and {field.type} in "
                    "another. Leave it out, or convert it to one type."
                )
    return joint


def _widest(schemas: Sequence[pa.Schema]) -> pa.Schema:
    kinds: dict[str, pa.DataType] = {}
    for field in (field for schema in schemas for field in schema):
        known = kinds.setdefault(field.name, field.type)
        if known != field.type and _casts_exactly(known, field.type):
            pair = [pa.schema([(field.name, kind)]) for kind in (known, field.type)]
            kinds[field.name] = pa.unify_schemas(pair, promote_options="permissive")[0].type
    return pa.schema(kinds.items())


def _casts_exactly(given: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether Arrow's cast either keeps a value or fails. It would turn "007" into 7, and 1e300 into infinity."""
    if given == wanted or pa.types.is_null(given) or pa.types.is_null(wanted):
        return True
    if all(pa.types.is_list(kind) or pa.types.is_large_list(kind) for kind in (given, wanted)):
        return _casts_exactly(given.value_type, wanted.value_type)
    if pa.types.is_floating(given):
        return bool(wanted == pa.float64())
    if pa.types.is_integer(given):
        return bool(pa.types.is_integer(wanted) or pa.types.is_floating(wanted))
    return rows.is_text(given) and rows.is_text(wanted)
