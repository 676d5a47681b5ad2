"""Sources: the steps that a graph begins with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from etl.base import rows
from etl.base.inputs import InputFile, Split
from etl.run.graph.expressions import REJECTED_ROWS_WARNING, GraphObject, from_items
from etl.run.output import Job

Splits: TypeAlias = tuple[Split, ...]
"""What one partition reads."""
Reader: TypeAlias = Callable[[Any, list[str]], pa.Table]

skipped_files: ContextVar[Collection[str]] = ContextVar("etl_skipped_files", default=())
"""The files whose loss was accepted for the partition that this thread is reading."""


class Source(ABC):
    """Files, and how they divide into partitions. It stays on the driver, and only its reader goes to workers."""

    label: str
    """What the user named, for a message."""
    files: Sequence[InputFile]
    schema: pa.Schema
    """The columns of the data, without the ledger's."""
    text_column: str | None = None
    are_input_rows: bool = True
    """False where rows were made of other rows, which are counted already."""

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """What decides the rows, besides the files."""

    @abstractmethod
    def plan(self, only: Collection[str] | None = None) -> list[Splits]:
        """The partitions of all files, or of those named in `only`. It must not depend on the workers."""

    @abstractmethod
    def reader(self) -> Reader:
        """A small, picklable function from a partition and column names to those columns and the ledger's."""

    def require(self, column: str, option: str) -> None:
        """Refuse now if a file is known to lack `column`, which the user named with `option`."""
        if column not in self.schema.names:
            raise rows.no_such_column(self.files[0].name, column, self.schema.names, option)

    def notes(self) -> list[str]:
        return []

    def as_planned(self, options: Mapping[str, Any]) -> Source:
        """The same source, at the versions that an earlier run with these job `options` pinned."""
        return self

    def with_inputs_of(self, job: Job) -> Source:
        """The same source, with the files that this stored job read and that it would now pass over."""
        return self

    def guessed_columns(self) -> dict[str, Any] | None:
        """Its columns, if they rest on a look at part of the files. A job stores them and does not compare them."""
        return None

    def with_columns_of(self, job: Job) -> Source:
        """The same source, with the columns that were guessed for this stored job."""
        return self

    def with_row_bytes(self, size: int) -> Source:
        """The same source, in partitions that stay small when each row grows to `size` bytes."""
        return self

    def for_names_by_input(self) -> Source:
        """The same source, with no partition that spans files."""
        return self

    def frame(self, plan: Sequence[Any] | None = None) -> dd.DataFrame:
        # Dask needs a partition even where the files hold nothing.
        partitions = (self.plan() if plan is None else plan) or [()]
        meta = rows.to_frame(rows.with_ledger(self.schema.empty_table()))
        return from_items(Read(self, list(meta.columns)), partitions, meta, "read")


class Read(GraphObject):
    def __init__(self, source: Source, columns: list[str]) -> None:
        super().__init__()
        self.source: Source | None = source
        self._reader, self._columns = source.reader(), columns

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "source": None}

    def __call__(self, splits: Splits, columns: list[str] | None = None) -> pd.DataFrame:
        wanted = self._columns if columns is None else columns
        if skipped := skipped_files.get():
            splits = tuple(split for split in splits if split.file.name not in skipped)
        table = self._reader(splits, [name for name in wanted if name not in rows.LEDGER.names])
        if wanted and rows.REASON not in wanted and table[rows.REASON].null_count < table.num_rows:
            from distributed.worker import warn  # from a worker, it reaches the user's process

            warn(REJECTED_ROWS_WARNING)
        return rows.to_frame(table.select(wanted))


class ReadBeside(GraphObject):
    def __init__(self, read: Callable[[Any], pa.Table]) -> None:
        super().__init__()
        self._read = read

    def __call__(self, item: Any) -> pd.DataFrame:
        return rows.to_frame(self._read(item))


def side_frame(read: Callable[[Any], pa.Table], items: Iterable[Any], schema: pa.Schema) -> dd.DataFrame:
    """A partition of `read` for each item. It holds what a stage needs beside the job's rows."""
    return from_items(ReadBeside(read), items, rows.to_frame(schema.empty_table()), "beside")
