"""Sources and stages: the steps of a graph whose options a job can record and compare."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, overload

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from etl.base import rows
from etl.base.inputs import InputFile, Split

if TYPE_CHECKING:
    from etl.run.write.passes import Passes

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
        """A small, picklable function from splits and column names to those columns and the ledger's."""

    def require(self, column: str, option: str) -> None:
        """Refuse now if a file is known to lack `column`, which the user named with `option`."""
        if column not in self.schema.names:
            raise rows.no_such_column(self.files[0].name, column, self.schema.names, option)

    def notes(self) -> list[str]:
        return []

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
    only_marks: ClassVar[bool] = False
    """True if it changes no data, so that its marks can stand in for it when rows are read again."""
    merges_rows: ClassVar[bool] = False
    """True if it makes new rows out of the input's, which then have no place in the ledger."""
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

    def row_bytes(self) -> int:
        """The size that it gives even the smallest row."""
        return 0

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
        once = [dask.delayed(value, name=f"{self.name}-setup-{uuid.uuid4().hex}", traverse=False) for value in shared]
        return self.lift_beside(frame, *once)

    def lift_beside(self, frame: dd.DataFrame, *others: Any) -> dd.DataFrame:
        """Apply this stage to each partition, and give it the same partition of the dataframes among `others`."""
        meta = rows.to_frame(self.result_schema(empty_table(frame)).empty_table())
        return each_partition(Apply(self), frame, *others, meta=meta, label=self.name)


class CorpusStage(Stage):
    """A stage whose result for one partition depends on others.

    Its dataframe is an ordinary lazy one. A sink looks behind that, and has the stage `run` in passes that commit.
    """

    moves_rows: ClassVar[bool] = True
    """False if every row stays in its partition."""

    @abstractmethod
    def lazily(self, frame: dd.DataFrame) -> dd.DataFrame:
        """The result as one graph, for `compute` and the like."""

    @abstractmethod
    def run(self, frame: dd.DataFrame, passes: Passes) -> dd.DataFrame:
        """Run what passes it needs, and give the result as partitions that are each made in one task."""

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        raise TypeError(f"{self.name} cannot work on one partition alone")

    def lift(self, frame: dd.DataFrame, *shared: Any) -> dd.DataFrame:
        result = self.lazily(frame)
        # This moves nothing. Without it, Dask sees several roots behind the result, and aligns a later `df[mask]` or
        # `assign` by a shuffle on the index.
        result = result.repartition(npartitions=result.npartitions)
        return each_partition(ResultOf(self, frame), result, meta=result._meta, label=self.name)


def each_partition(step: Any, frame: dd.DataFrame, *others: Any, meta: pd.DataFrame, label: str) -> dd.DataFrame:
    return frame.map_partitions(
        step, *others, meta=meta, enforce_metadata=False, align_dataframes=False, clear_divisions=True, token=label
    )


def side_frame(read: Callable[[Any], pa.Table], plan: Iterable[Any], schema: pa.Schema) -> dd.DataFrame:
    """A partition of `read` for each item in `plan`. It holds what a stage needs beside the job's rows."""
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(ReadBeside(read), _Plan(plan), meta=rows.to_frame(schema.empty_table()), label="beside")


def empty_table(frame: dd.DataFrame) -> pa.Table:
    return rows.with_ledger(rows.to_table(frame._meta))


class GraphStep:
    """A callable in a Dask graph. Its token spares Dask from hashing what it holds at every rewrite."""

    def __init__(self) -> None:
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token


class Read(GraphStep):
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


class Apply(GraphStep):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage = stage

    def __call__(self, frame: pd.DataFrame, *shared: Any) -> pd.DataFrame:
        return rows.to_frame(self.stage.apply(rows.with_ledger(rows.to_table(frame)), *shared))


class ReadBeside(GraphStep):
    def __init__(self, read: Callable[[Any], pa.Table]) -> None:
        super().__init__()
        self._read = read

    def __call__(self, item: Any) -> pd.DataFrame:
        return rows.to_frame(self._read(item))


class ResultOf(GraphStep):
    """Changes nothing. It tells a sink, on the driver, that the graph before it is `stage` applied to `frame`."""

    def __init__(self, stage: CorpusStage, frame: dd.DataFrame) -> None:
        super().__init__()
        self.stage, self.frame = stage, frame

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "frame": None}

    def __call__(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame


class _Plan(GraphStep, Sequence[Splits]):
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
