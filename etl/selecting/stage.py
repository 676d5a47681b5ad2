"""`etl.select`: the stage that keeps the best rows of the whole corpus, and repeats them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa

from etl.base import counters, rows
from etl.base.errors import InputError, UsageError
from etl.base.options import stored_options
from etl.base.spelling import spell
from etl.matching.values import mixed_dates_error
from etl.run.corpus import Corpus, CorpusStage, Tables, require_same_rows
from etl.run.graph import Exchange, Stage, empty_table, map_tables
from etl.selecting import ranking
from etl.selecting.repeats import repeated
from etl.selecting.selection import MOST_REPEATS, Selection
from etl.selecting.values import Expression, Numbers, checked
from etl.text import columns
from etl.text.dedup.signatures import checked_seed
from etl.text.tokens.tokenize import count_tokens

NOT_SELECTED, MISSING_VALUE = "not_selected", "missing_value"
RANGE_ROWS = 1 << 18
"""About how many rows one task ranks."""
_SAMPLED_PER_RANGE = 64


def select(
    frame: dd.DataFrame,
    *,
    by: str | None = None,
    top: float | None = None,
    per: str | None = None,
    max_rows: int | None = None,
    repeats: float | Sequence[float] = (),
    repeat_by: str | None = None,
    weigh: str = "rows",
    tokenizer: Any = None,
    seed: int = 0,
) -> dd.DataFrame:
    """Keep the `top` share of the rows, and at most `max_rows`, with the greatest `by`. The rest are `not_selected`.

    `repeats` cuts what is kept into equal bands, worst first, and writes the rows of each that often. `repeat_by` gives
    each row a number of its own instead. With `per`, all of this holds within each group. `by`, `per` and `repeat_by`
    are columns, or expressions as in `filter_rows`. With `weigh="tokens"`, the share and the bands are measured in the
    tokens of `tokenizer`. `seed` breaks ties and rounds fractional repeats.

    >>> len(etl.read("corpus/").pipe(etl.select, by="length(text)", top=0.2, repeats=[1, 3]))
    100
    """
    bands = (repeats,) if isinstance(repeats, int | float) else tuple(repeats)
    selection = Selection(by, top, per, max_rows, bands, repeat_by, weigh, seed)  # type: ignore[arg-type]
    return with_selection(frame, selection, tokenizer)


def with_selection(frame: dd.DataFrame, selection: Selection, tokenizer: Any = None) -> dd.DataFrame:
    # In plain types, so that equal options are stored alike, whether they came from a flag or from Python.
    selection = replace(
        selection,
        top=selection.top and float(str(selection.top)),
        max_rows=selection.max_rows and int(selection.max_rows),
        repeats=tuple(map(float, selection.repeats)),
        seed=checked_seed(selection.seed),
    )
    if tokenizer is not None and selection.weigh != "tokens":
        raise UsageError(f"{spell('tokenizer')} has no effect without {spell('weigh', 'tokens')}.")
    expressions = {}
    for option, text in selection.expressions.items():
        frame, expressions[option] = checked(frame, option, text)
    if selection.weigh == "tokens" and (tokenizer is not None or rows.token_counts(empty_table(frame)) is None):
        frame = columns.also_for_conversations(count_tokens)(frame, tokenizer)
    return Select(selection, expressions).lift(frame)


@dataclass(frozen=True)
class Select(CorpusStage):
    """The rows stay in their partitions. Only a few numbers for each are sorted, as `ranking.py` describes."""

    selection: Selection
    expressions: Mapping[str, Expression]

    name = "select"
    moves_rows = False
    depends_on_later_rows = True

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in stored_options(self.selection).items() if value not in (None, ())}

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return table.schema

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        copies = counts.get(f"{self.name}.repeats")
        return [f"the selection adds {copies:,} repeats, which count as rows read and kept"] if copies else []

    def build(self, frame: dd.DataFrame, corpus: Corpus) -> dd.DataFrame:
        schema = ranking.CANDIDATES.append(rows.STATUS.field(rows.POSITION))
        frame, candidates = corpus.summarize(frame, "candidates", self._candidates, schema)
        kept = self._kept(corpus, self._ranked(corpus, candidates))
        sent = _each(partial(ranking.verdicts, self.selection.seed), ranking.VERDICTS, kept)
        count = len(candidates)
        verdicts = corpus.compute("verdicts", lambda exchange: exchange(sent, count), count, ranking.VERDICTS)
        judged = candidates.frame("score", "times", rows.POSITION)
        return _ApplyVerdicts(self.selection).lift_beside(frame, judged, verdicts.frame())

    def _candidates(self, kept: pa.Table, partition: int) -> pa.Table:
        count, selection = kept.num_rows, self.selection
        by, per, repeat_by = map(self.expressions.get, ("by", "per", "repeat_by"))
        groups = per.groups(kept) if per else np.zeros((count, 2), np.uint64)
        tokens = rows.token_counts(kept) if selection.weigh == "tokens" else None
        times = repeat_by.numbers(kept).rounded if repeat_by else np.full(count, (*selection.repeats, 1.0)[0])
        if len(wrong := np.flatnonzero((times < 0) | (times > MOST_REPEATS))):
            raise InputError(
                f"{selection.repeat_by} is {times[wrong[0]]:g} for a row, and a row is written from 0 to "
                f"{MOST_REPEATS} times. Limit it, as in 'least(greatest({selection.repeat_by}, 0), 5)'."
            )
        scores = by.numbers(kept) if by else Numbers(np.zeros(count), np.zeros(count), np.zeros(count, bool))
        return pa.table(
            {
                "group_high": groups[:, 0],
                "group_low": groups[:, 1],
                "score": scores.rounded,
                "score_rest": scores.rests,
                "is_text_date": scores.is_text_date,
                "weight": np.ones(count, np.int64) if tokens is None else np.maximum(tokens, 1),
                "times": times,
                "partition": np.full(count, partition, np.int64),
                "place": np.arange(count),
                rows.POSITION: kept[rows.POSITION],
            }
        )

    def _ranked(self, corpus: Corpus, candidates: Tables) -> Tables:
        """The candidates in ranges of about `RANGE_ROWS`, each in order."""
        seed = self.selection.seed
        batches, _ = corpus.regroup([candidates], RANGE_ROWS)
        count, unsorted = len(batches), batches.frame(*ranking.CANDIDATES.names)
        counted = _each(ranking.sizes, ranking.SIZES, batches.frame("score", "is_text_date", "times", "partition"))
        sizes = _for_all(corpus, "sizes", counted, ranking.SIZES, self._require_values)
        sample = _each(partial(ranking.sampled_keys, max(1, RANGE_ROWS // _SAMPLED_PER_RANGE)), ranking.KEYS, unsorted)
        bounds = _for_all(corpus, "bounds", sample, ranking.KEYS, partial(ranking.bounds, count))
        sent = _each(partial(ranking.addressed, seed), ranking.NUMBERED, unsorted, sizes, bounds)

        def sort(exchange: Exchange) -> dd.DataFrame:
            return _each(partial(ranking.in_order, seed), ranking.NUMBERED, exchange(sent, count))

        return corpus.compute("rank", sort, count, ranking.NUMBERED)

    def _require_values(self, sizes: pa.Table) -> pa.Table:
        if sizes.num_rows and not np.asarray(sizes["rows_with_values"]).any():
            names = " and in ".join(filter(None, (self.selection.by, self.selection.repeat_by)))
            raise InputError(f"No row has a number in {names}, so none would be selected. Name a column of numbers.")
        if np.asarray(sizes["text_dates"]).any() and np.asarray(sizes["no_years"]).any():
            raise mixed_dates_error(repr(self.selection.by))
        return sizes

    def _kept(self, corpus: Corpus, ranked: Tables) -> dd.DataFrame:
        """Of each range, the rows that are selected."""
        selection, kept = self.selection, ranked.frame()
        if selection.top or selection.max_rows:
            edges = _for_all(corpus, "groups", _each(ranking.edges, ranking.EDGES, kept), ranking.EDGES)
            kept = _each(partial(ranking.chosen, selection), ranking.NUMBERED, kept, edges)
        if selection.has_bands:
            edges = _for_all(corpus, "bands", _each(ranking.edges, ranking.EDGES, kept), ranking.EDGES)
            kept = _each(partial(ranking.banded, selection), ranking.NUMBERED, kept, edges)
        return kept


def _each(function: Callable[..., pa.Table], schema: pa.Schema, *frames: dd.DataFrame) -> dd.DataFrame:
    return map_tables(function, *frames, schema=schema, label=Select.name)


def _for_all(
    corpus: Corpus, name: str, small: dd.DataFrame, schema: pa.Schema, finish: Callable[..., pa.Table] | None = None
) -> dd.DataFrame:
    """As many partitions as `small` has, each with the rows of all of them, or with what `finish` makes of those."""

    def gather(exchange: Exchange) -> dd.DataFrame:
        gathered = exchange(small, 1)
        return _each(finish, schema, gathered) if finish else gathered

    return corpus.compute(name, gather, 1, schema).joined([range(1)] * small.npartitions).frame()


@dataclass(frozen=True)
class _ApplyVerdicts(Stage):
    selection: Selection

    name = "select"

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return table.schema

    def options(self) -> dict[str, Any]:
        return {}

    def transform(self, table: pa.Table, beside: list[pa.Table]) -> pa.Table:
        candidates, verdicts = beside
        is_candidate = rows.alive(table)
        require_same_rows(table.select([rows.POSITION]).filter(is_candidate), candidates, "Selection")
        for column, expression in (("score", self.selection.by), ("times", self.selection.repeat_by)):
            is_missing = rows.spread(candidates[column].is_null(nan_is_null=True), is_candidate)
            table = rows.reject(table, is_missing, MISSING_VALUE, f"no number in {expression}")
        copies = np.zeros(table.num_rows, np.int64)
        copies[np.flatnonzero(is_candidate)[np.asarray(verdicts["place"])]] = np.asarray(verdicts["copies"])
        table = rows.reject(table, copies == 0, NOT_SELECTED)
        copies = np.maximum(copies, 1)  # a rejected row travels on to the sink, which lists it
        if not (repeats := int(copies.sum()) - table.num_rows):
            return table
        counters.add(self.name, "repeats", repeats)
        return repeated(table, copies)
