"""`etl.filter_rows`, which is `--where`.

Every cleaning job imports this module for its flag, so the SQL parser is imported only where it is used.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.options import option
from etl.own.fields import as_json_columns, has_fields, require_fields
from etl.run.graph import Result, Stage, empty_table
from etl.sources.wanted import needing

REASON = "excluded_by_where"
_NO_COLUMNS = pa.schema([])


def filter_rows(frame: dd.DataFrame, where: str) -> dd.DataFrame:
    """Reject the rows for which the condition `where` is not true, as `excluded_by_where`.

    The condition is SQL as Spark writes it, and pandas' `==` and `in [...]` work too. No code is run.
    For samples, it may also name the fields of their KEY.json.

    >>> docs = etl.read("corpus/").pipe(etl.filter_rows, "length(text) > 100 and url not like '%.pdf'")
    """
    return FilterRows(where).add_to(frame)


@dataclass(frozen=True)
class FilterRows(Stage):
    where: str = option(help='Keep the rows where this holds, as in "year >= 2020".', metavar="EXPR")
    schema: pa.Schema = _NO_COLUMNS
    sample_fields: tuple[str, ...] = ()
    """The names that mean a field of each sample. Unless they are given, they are those that no column has."""

    name = "where"
    clean_order = 700
    only_marks = is_repeatable = True

    @property
    def reads(self) -> list[str]:
        from etl.own.conditions import columns_in

        return list(self.schema.names if self.sample_fields else columns_in(self.where))

    def add_to(self, frame: dd.DataFrame) -> dd.DataFrame:
        from etl.own.conditions import columns_in

        names = columns_in(self.where)
        fields = self.sample_fields
        if not fields:
            frame = needing(frame, names)
            fields = tuple(name for name in names if name not in empty_table(frame).column_names)
        empty = empty_table(frame)
        if fields and not has_fields(frame):
            raise rows.no_such_column("The input", fields[0], empty.column_names, "where")
        if fields:
            require_fields(frame, fields, "where")
        stage = self.with_fields(schema=empty.schema, sample_fields=fields)
        stage.apply(empty, None)  # so that a condition which does not fit the columns' types is refused now
        return stage.lift(frame)

    def options(self) -> dict[str, Any]:
        from etl.own.conditions import has_second_meaning

        typed = pa.schema(column for column in self.schema if column.name not in self.sample_fields)
        return {"where": self.where} | ({"where_rules": 2} if has_second_meaning(self.where, typed) else {})

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        from etl.own.conditions import holds, terms_of

        kept = as_json_columns(kept, self.sample_fields)
        result = Result()
        for text, term in terms_of(self.where):
            verdicts = holds(term, kept)
            detail = pc.if_else(verdicts.is_null(), f"no value for {text}", f"not true: {text}")
            result = result.reject(pc.invert(verdicts.fill_null(False)), REASON, detail)
        return result
