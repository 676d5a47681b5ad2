"""What the run layer asks of a sink: a file format. A sink knows nothing of units, receipts or retries."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, ClassVar, Protocol, Self

import msgspec
import pyarrow as pa

from etl.base.storage import Location
from etl.run.output import DataFile, Folder, Outcome
from etl.run.write.cuts import ShardLimits


class PartFormat(Protocol):
    """A format whose file takes one table after another."""

    @property
    def suffix(self) -> str: ...

    def open(self, file: BinaryIO, schema: pa.Schema) -> AbstractContextManager[Callable[[pa.Table], None]]:
        """Gives the function that appends a table. Equal rows give equal bytes, however a table is chunked."""


class StagedFormat(ABC):
    """A format whose files are divided by tokens and rows, and so are streamed from staged pieces."""

    suffixes: ClassVar[tuple[str, ...]]

    @abstractmethod
    def options(self) -> dict[str, Any]: ...

    @abstractmethod
    def prepare(self, table: pa.Table, number: int) -> pa.Table:
        """What to stage of a partition's kept rows."""

    @abstractmethod
    def load(self, rows: int, tokens: int, part_size: int | None) -> float:
        """What share of a part this many rows and tokens fill."""

    @abstractmethod
    def write(self, folder: Folder, stem: str, tables: Iterator[pa.Table]) -> list[DataFile]:
        """Write the files of one part."""

    @abstractmethod
    def finish(self, folder: Folder, files: Sequence[DataFile]) -> Outcome: ...


class Samples(msgspec.Struct, omit_defaults=True):
    """A partition's samples, staged in one file. Its receipt holds this."""

    samples: int = 0
    name: str = ""
    """Unique to the attempt, because a fetch can give other rows the second time."""
    bytes: int = 0
    digest: str = ""
    first_key: str = ""
    last_key: str = ""
    sizes: list[int] = []
    """The bytes of each sample, where shards have a cap."""


class SampleFormat(ABC):
    """A format of numbered shards that each hold exactly N samples."""

    key: str
    """The column that names a sample."""

    @property
    @abstractmethod
    def limits(self) -> ShardLimits: ...

    @abstractmethod
    def options(self) -> dict[str, Any]: ...

    @abstractmethod
    def names(self, sides: str) -> str:
        """A regular expression for all that it writes. `sides` matches the folder of a shard."""

    @abstractmethod
    def placed(self, digits: int, side: str | None) -> Self:
        """The same format with this many digits in a name, and its shards in the folder `side`."""

    @abstractmethod
    def name(self, number: int) -> str: ...

    @abstractmethod
    def number(self, name: str) -> int: ...

    @abstractmethod
    def check(self, table: pa.Table, partition: int, previous_key: str) -> pa.Table:
        """Mark the rows that cannot be samples."""

    @abstractmethod
    def stage(self, file: Location, tables: Iterator[pa.Table]) -> tuple[int, str, list[int]]:
        """Write the samples so that any run of them can be read back. Gives the size, a digest and each one's size."""

    @abstractmethod
    def write(self, folder: Folder, number: int, tables: Iterator[pa.Table]) -> DataFile:
        """Write one shard straight from its rows."""

    @abstractmethod
    def assemble(
        self, folder: Folder, staging: Location, number: int, reused: int, runs: Sequence[tuple[Samples, int, int]]
    ) -> DataFile:
        """Write a shard: the first `reused` samples of the one that it replaces, and then these runs."""

    @abstractmethod
    def finish(self, folder: Folder, files: Sequence[DataFile]) -> Outcome: ...
