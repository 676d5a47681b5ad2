"""Sources and stages: the steps of a graph whose options a job can record and compare."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias, overload

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from etl.base import rows
from etl.base.inputs import InputFile, Split

Splits: TypeAlias = tuple[Split, ...]
"""What one partition reads."""
Reader: TypeAlias = Callable[[Splits, list[str]], pa.Table]


class Source(ABC):
    """Files, and how they divide into partitions. It stays on the driver, and only its reader goes to workers."""

    label: str
    """What the user named, for a message."""
    files: Sequence[InputFile]
    schema: pa.Schema
    """The columns of the data, without the ledger's."""
    text_column: str | None = None

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """What decides the rows, besides the files."""

    @abstractmethod
    def plan(self, only: Collection[str] | None = None) -> list[Splits]:
        """The partitions of all files, or of those named in `only`. It must not depend on the workers."""

    @abstractmethod
    def reader(self) -> Reader:
        """A small, picklable function from splits and column names to those columns and the ledger's."""

    def require(self, column: str, option: str) -> None:
        """Refuse now if a file is known to lack `column`, which the user named with `option`."""
        if column not in self.schema.names:
            raise rows.no_such_column(self.files[0].name, column, self.schema.names, option)

    def as_planned(self, options: Mapping[str, Any]) -> Source:
        """The same source, at the versions that an earlier run with these job `options` pinned."""
        return self

    def with_row_bytes(self, size: int) -> Source:
        """The same source, in partitions that stay small when each row grows to `size` bytes."""
        return self

    def for_names_by_input(self) -> Source:
        """The same source, with no partition that spans files."""
        return self

    def frame(self, plan: Sequence[Splits] | None = None) -> dd.DataFrame:
        # Dask needs a partition even where the files hold nothing.
        partitions = _Plan((self.plan() if plan is None else plan) or [()])
        meta = rows.to_frame(rows.with_ledger(self.schema.empty_table()))
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_map(Read(self, list(meta.columns)), partitions, meta=meta, label="read")


class Stage(ABC):
    """A step from Arrow table to Arrow table that marks rows and drops none. Subclasses are frozen dataclasses."""

    name: ClassVar[str]
    shorten: Any = None
    """For a stage that makes tokens: a method that cuts a table of one row to a number of tokens."""

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """What decides its result, by the names of the options that set it."""

    @abstractmethod
    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        """Transform a partition. `table` has the ledger's columns, and `shared` is what `lift` was given."""

    def result_schema(self, table: pa.Table) -> pa.Schema:
        """The schema that `apply` gives for the empty `table`."""
        return table.schema

    def method(self) -> str | None:
        """The fast method in use, for a stage that checks it against a reference and may raise `UnsoundError`."""
        return None

    def avoiding(self, methods: Collection[str]) -> Stage:
        """The same stage, using none of `methods`."""
        return self

    def notes(self) -> list[str]:
        return []

    def about(self) -> dict[str, Any]:
        """Facts for the manifest that do not decide the bytes."""
        return {}

    def lift(self, frame: dd.DataFrame, *shared: Any) -> dd.DataFrame:
        """Apply this stage to each partition. Each of `shared` is sent to a worker once, not with every task."""
        meta = rows.to_frame(self.result_schema(empty_table(frame)).empty_table())
        once = [dask.delayed(value, name=f"{self.name}-setup-{uuid.uuid4().hex}", traverse=False) for value in shared]
        return frame.map_partitions(
            Apply(self), *once, meta=meta, enforce_metadata=False, clear_divisions=True, token=self.name
        )


def empty_table(frame: dd.DataFrame) -> pa.Table:
    return rows.with_ledger(rows.to_table(frame._meta))


class _Step:
    """A callable in a Dask graph. Its token spares Dask from hashing what it holds at every rewrite."""

    def __init__(self) -> None:
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token


class Read(_Step):
    def __init__(self, source: Source, columns: list[str]) -> None:
        super().__init__()
        self.source: Source | None = source
        self._reader, self._columns = source.reader(), columns

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "source": None}

    def __call__(self, splits: Splits, columns: list[str] | None = None) -> pd.DataFrame:
        wanted = self._columns if columns is None else columns
        table = self._reader(splits, [name for name in wanted if name not in rows.LEDGER.names])
        return rows.to_frame(table.select(wanted))


class Apply(_Step):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage = stage

    def __call__(self, frame: pd.DataFrame, *shared: Any) -> pd.DataFrame:
        return rows.to_frame(self.stage.apply(rows.with_ledger(rows.to_table(frame)), *shared))


class _Plan(_Step, Sequence[Splits]):
    def __init__(self, partitions: Iterable[Splits]) -> None:
        super().__init__()
        self._partitions = list(partitions)

    def __len__(self) -> int:
        return len(self._partitions)

    def __iter__(self) -> Iterator[Splits]:
        return iter(self._partitions)

    @overload
    def __getitem__(self, index: int) -> Splits: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Splits]: ...
    def __getitem__(self, index: int | slice) -> Splits | Sequence[Splits]:
        return self._partitions[index]
