"""What every text stage does with its dataframe before and after its own work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError
from etl.run.graph import Pipeline, Stage, empty_table, with_marks


def text_column_of(frame: dd.DataFrame, name: str | None) -> str:
    """The column that holds the text: `name`, or the one that `etl.read` was given. Refuses one that cannot."""
    pipeline = Pipeline.of(frame)
    source = next(iter(pipeline.sources), None)
    name = name or (source and source.text_column) or "text"
    require(frame, [name], "--text-column")
    kind = empty_table(frame).schema.field(name).type
    if not (rows.is_text(kind) or pa.types.is_null(kind) or pa.types.is_dictionary(kind)):
        raise InputError(
            f"Column {name!r} holds {kind}, not text. Name another with --text-column, or with etl.read's text_column."
        )
    return name


def require(frame: dd.DataFrame, names: Sequence[str], option: str) -> None:
    pipeline = Pipeline.of(frame)
    for name in names:
        for source in () if pipeline.has_own_code else pipeline.sources:
            if name in source.schema.names or name not in frame.columns:
                source.require(name, option)
        if name not in frame.columns:
            raise rows.no_such_column("The dataframe", name, list(frame.columns), option)


def only(frame: dd.DataFrame, names: Sequence[str]) -> dd.DataFrame:
    """`frame` with these columns and the ledger's, so that no other is read."""
    frame = with_marks(frame)
    wanted = [name for name in dict.fromkeys([*names, *rows.LEDGER.names]) if name in frame.columns]
    return frame if wanted == list(frame.columns) else frame[wanted]


def with_text_as_text(frame: dd.DataFrame, column: str) -> dd.DataFrame:
    """`frame` with its text column under the name that trainers expect."""
    return frame if column == "text" else _Rename(column).lift(frame)


@dataclass(frozen=True)
class _Rename(Stage):
    name = "rename"
    text_column: str

    def options(self) -> dict[str, Any]:
        return {"text_column": self.text_column}

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return self.apply(table).schema

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        return table.rename_columns({self.text_column: "text"})
