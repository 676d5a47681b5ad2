"""The column that says which of a recipe's sources a row is from: adding it, counting by it and reading by it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import counters, rows
from etl.recipes.record import ALL_ROWS, KEPT, REPEATS, SELECTED, SOURCE, UNREAD
from etl.run.graph import Pipeline, Reader, Result, Source, Splits, Stage
from etl.run.output import Folder
from etl.sources.read import Files


def with_source(frame: dd.DataFrame, name: str) -> dd.DataFrame:
    return _Label(name).lift(frame)


def count_by_source(frame: dd.DataFrame, counter: str) -> dd.DataFrame:
    """Count each source's kept rows, but for validation. Each receipt then tells which sources its files hold."""
    return _Count(counter).lift(frame)


def rows_of_source(frame: dd.DataFrame, name: str, outputs: Sequence[Folder]) -> dd.DataFrame:
    """Of a frame that reads a step's `outputs`, the rows of one source. The others are neither read nor rejected."""
    whole = Pipeline.of(frame).sources[0]
    holding = {
        str(folder.root / file.name)
        for folder in outputs
        for receipt in folder.receipts(folder.state.listing())
        if receipt.counts.get(f"{KEPT}.{name}")
        for file in receipt.files
    }
    return _OneSource(whole, name, holding).frame()


def read_in_place(frame: dd.DataFrame, name: str, is_read_once: bool) -> dd.DataFrame:
    """The rows of a source that has no step of its own. If all of it `is_read_once`, its rows are counted here."""
    pipeline = Pipeline.of(frame)
    assert isinstance(pipeline.source, Files)
    frame = pipeline.reading(replace(pipeline.source, label=name)).frame
    return _CountUnread(name).lift(frame) if is_read_once else frame


def named(frame: dd.DataFrame, name: str) -> dd.DataFrame:
    """The same rows, which a mix's summary calls by this name."""
    return _OneSource(Pipeline.of(frame).sources[0], name).frame()


@dataclass(frozen=True)
class _Label(Stage):
    source: str

    name = "label"
    is_repeatable = True
    reads = ()

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result({SOURCE: pa.repeat(self.source, kept.num_rows)})


@dataclass(frozen=True)
class _Count(Stage):
    counter_prefix: str

    name = "tally"
    is_repeatable = True
    reads = (SOURCE,)

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        counts = {ALL_ROWS: kept.num_rows}
        if self.counter_prefix == SELECTED and kept.num_rows:
            # A selection writes the copies of a row next to each other.
            same = (pc.equal(kept[name][1:], kept[name][:-1]) for name in (rows.SOURCE, rows.POSITION))
            repeats = pc.value_counts(kept[SOURCE][1:].filter(pc.and_(*same)))
            counts |= {f"{REPEATS}.{found['values']}": found["counts"] for found in repeats.to_pylist()}
        if rows.SPLIT in kept.column_names:
            kept = kept.filter(pc.equal(kept[rows.SPLIT], rows.TRAIN))
        counts |= {found["values"]: found["counts"] for found in pc.value_counts(kept[SOURCE]).to_pylist()}
        return Result(counts=counts)


@dataclass(frozen=True)
class _CountUnread(Stage):
    source: str

    name = "tally"
    is_repeatable = True

    def transform(self, table: pa.Table, prepared: None) -> pa.Table:
        counters.add(f"{UNREAD}._{self.source}", ALL_ROWS, table.num_rows)
        for found in pc.value_counts(table[rows.REASON].drop_null()).to_pylist():
            counters.add(f"{UNREAD}._{self.source}", found["values"], found["counts"])
        return table


class _OneSource(Source):
    """Some or all of the files of another source, under the name of one of the recipe's."""

    def __init__(self, whole: Source, name: str, holding: Collection[str] | None = None) -> None:
        self._whole, self.label, self.schema, self.text_column = whole, name, whole.schema, whole.text_column
        self._is_shared = holding is not None
        # A source of which nothing is left still needs a file to read nothing from.
        self.files = [file for file in whole.files if holding is None or file.name in holding] or whole.files[:1]

    @property
    def held_out(self) -> Collection[str]:
        return self._whole.held_out

    def options(self) -> dict[str, Any]:
        return self._whole.options()

    def plan(self, only: Collection[str] | None = None) -> list[Splits]:
        return self._whole.plan({file.name for file in self.files if only is None or file.name in only})

    def with_row_bytes(self, size: int) -> Source:
        smaller = copy(self)
        smaller._whole = self._whole.with_row_bytes(size)
        return smaller

    def reader(self) -> Reader:
        return partial(_read_one, self._whole.reader(), self.label) if self._is_shared else self._whole.reader()


def _read_one(read: Reader, name: str, splits: Splits, columns: list[str]) -> pa.Table:
    table = read(splits, list(dict.fromkeys([*columns, SOURCE])))
    return table.filter(pc.equal(table[SOURCE], name))
