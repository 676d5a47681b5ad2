"""The stage that rejects documents by the quality rules of the Gopher paper."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import pyarrow as pa

from etl.base import rows
from etl.base.errors import UsageError
from etl.run.graph import Stage
from etl.text.columns import text_column_of
from etl.text.quality.gopher import STOP_WORDS, judge, resolve_limits


def filter_quality(
    frame: dd.DataFrame,
    *,
    text_column: str | None = None,
    stop_words: Iterable[str] = STOP_WORDS,
    **limits: float | None,
) -> dd.DataFrame:
    """Reject documents that break a rule of the Gopher paper (Rae et al. 2021), each with that rule's reason.

    `limits` moves the limit of a rule by its name, or switches the rule off with None.

        docs = etl.read("raw/").pipe(etl.filter_quality, min_words=20, min_stop_words=None)
    """
    if isinstance(stop_words, str):
        raise UsageError(f"stop_words takes a list of words, such as {stop_words.replace(',', ' ').split()}.")
    words, resolved = tuple(sorted(set(stop_words))), resolve_limits(limits)
    if unfit := [word for word in words if len(word.split()) != 1 or word != word.strip()]:
        raise UsageError(f"A stop word must be one word, and {unfit[0]!r} is not.")
    if (least := resolved["min_stop_words"] or 0) > len(words):
        raise UsageError(f"min_stop_words asks for {least:g} different stop words, and the list has {len(words)}.")
    return FilterQuality(text_column_of(frame, text_column), resolved, words).lift(frame)


@dataclass(frozen=True)
class FilterQuality(Stage):
    column: str
    limits: Mapping[str, float | None]
    stop_words: tuple[str, ...]

    name = "quality"
    only_marks = True

    def options(self) -> dict[str, Any]:
        return {"quality": True, "text_column": self.column, **self.limits, "stop_words": self.stop_words}

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        table = rows.reject_without_text(table, self.column)
        reasons, details = judge(rows.kept(table.select([self.column, rows.REASON]))[0], self.limits, self.stop_words)
        return rows.reject_among_kept(table, reasons, details)
