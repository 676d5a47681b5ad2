"""Sources: the steps that a graph begins with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, TypeAlias

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.held_out import held_out_among
from etl.base.inputs import InputFile, Split
from etl.run.graph.expressions import GraphObject, from_items
from etl.run.graph.slices import slices_to_read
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
    """The columns of the data, without the status columns."""
    text_column: str | None = None
    is_staged: bool = False
    """True for the rows that an earlier pass of the job has left."""
    front_of_pass: int = 0
    """If it holds only the first of the rows that a pass has sorted, the number of that pass."""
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
        """A small, picklable function from a partition and column names to those columns and the status columns."""

    @cached_property
    def held_out(self) -> Collection[str]:
        """The files that an earlier job held out for validation. Their rows stay apart from the others."""
        return held_out_among(self.files)

    def frame_reader(self) -> Reader:
        """The reader for a dataframe. It may raise `MisfitError`, since stages and users must see every value."""
        return self.reader()

    def require(self, column: str, option: str) -> None:
        """Refuse now if a file is known to lack `column`, which the user named with `option`."""
        if column not in self.schema.names:
            raise rows.no_such_column(self.files[0].name, column, self.schema.names, option)

    def notes(self) -> list[str]:
        return []

    def about(self) -> dict[str, Any]:
        """Facts for the manifest that do not decide the bytes."""
        return {}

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

    @property
    def estimated_rows(self) -> int:
        """0 if it cannot tell."""
        return 0

    def with_partition_rows(self, count: int) -> Source:
        """The same source, with at most about `count` rows in a partition."""
        return self

    def for_names_by_input(self) -> Source:
        """The same source, with no partition that spans files."""
        return self

    def frame(self, plan: Sequence[Any] | None = None) -> dd.DataFrame:
        # Dask needs a partition even where the files hold nothing.
        partitions = (self.plan() if plan is None else plan) or [()]
        schema = self.schema.append(pa.field(rows.SPLIT, pa.string())) if self.held_out else self.schema
        meta = rows.to_frame(rows.with_status(schema.empty_table()))
        return from_items(Read(self, list(meta.columns)), partitions, meta, "read")


class Read(GraphObject):
    def __init__(self, source: Source, columns: list[str]) -> None:
        super().__init__()
        self.source: Source | None = source
        self._reader, self._columns, self._held_out = source.frame_reader(), columns, sorted(source.held_out)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "source": None}

    def __call__(self, splits: Splits, columns: list[str] | None = None) -> pd.DataFrame:
        wanted = self._columns if columns is None else columns
        if skipped := skipped_files.get():
            splits = tuple(split for split in splits if split.file.name not in skipped)
        added = [*rows.STATUS.names, *([rows.SPLIT] if self._held_out else [])]
        read = partial(self._reader, splits, [name for name in wanted if name not in added])
        part = (slices_to_read.get() or {}).get(self.__dask_tokenize__())
        table = part.read(read) if part else read()
        if self._held_out:
            is_held_out = pc.is_in(table[rows.SOURCE], pa.array(self._held_out))
            table = table.append_column(rows.SPLIT, pc.if_else(is_held_out, rows.VALIDATION, rows.TRAIN))
        return rows.to_frame(table.select(wanted))


class ReadBeside(GraphObject):
    def __init__(self, read: Callable[[Any], pa.Table]) -> None:
        super().__init__()
        self._read = read

    def __call__(self, item: Any) -> pd.DataFrame:
        return rows.to_frame(self._read(item))


def auxiliary_frame(read: Callable[[Any], pa.Table], items: Iterable[Any], schema: pa.Schema) -> dd.DataFrame:
    """A partition of `read` for each item. It holds what a stage needs beside the job's rows."""
    return from_items(ReadBeside(read), items, rows.to_frame(schema.empty_table()), "beside")
