"""The columns that a recipe takes along from each source unasked, since they say where a document is from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import msgspec
import pyarrow as pa

from etl.base import rows
from etl.base.token_columns import ORIGINS
from etl.run.graph import Result, Stage

CARRIED = ("url", "id", "date", ORIGINS)
"""The last is no column of the data, and is stored beside it."""


def found_in(frame: dd.DataFrame, names: Iterable[str]) -> dict[str, str]:
    """For each of `names`, the column of `frame` that has it, in any letter case."""
    found = {}
    for name in names:
        alike = [column for column in frame.columns if column.lower() == name.lower()]
        if alike:
            found[name] = name if name in alike else alike[0]
    return found


def as_text(frame: dd.DataFrame, found: Mapping[str, str]) -> dd.DataFrame:
    """With these columns as strings, because one source may number its documents while another names them."""
    return _AsText(dict(found)).lift(frame) if found else frame


@dataclass(frozen=True)
class _AsText(Stage):
    carried: dict[str, str]

    name = "carry"
    is_repeatable = True

    @property
    def reads(self) -> list[str]:
        return list(self.carried.values())

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result({name: as_strings(kept[column]) for name, column in self.carried.items()})


def as_strings(values: pa.ChunkedArray) -> Any:
    kind = values.type
    if isinstance(kind, pa.JsonType):
        return pa.array([text and _string(msgspec.json.decode(text)) for text in values.to_pylist()], pa.string())
    if rows.is_text(kind) or pa.types.is_integer(kind) or pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return values.cast(pa.string())
    return pa.array(list(map(_string, values.to_pylist())), pa.string())


def _string(value: Any) -> str | None:
    plain = msgspec.to_builtins(value, enc_hook=str)
    return plain if plain is None or isinstance(plain, str) else msgspec.json.encode(plain).decode()
