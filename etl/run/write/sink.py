"""What the run layer asks of a sink: a file format, and a rule for cutting rows into files.

A sink knows nothing of units, receipts or retries.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeAlias

import pyarrow as pa

from etl.base.errors import UsageError
from etl.run.output import DataFile, Folder, Outcome

Append: TypeAlias = Callable[[pa.Table], None]
Create: TypeAlias = Callable[[str], BinaryIO]
"""Gives a new file of the part, with the suffix that it is given."""


@dataclass(frozen=True)
class ByPartition:
    """Each partition becomes a part, or several in a row do where a part is to be larger."""


@dataclass(frozen=True)
class OneFile:
    """All partitions are appended to one local file, so the format must allow that."""


@dataclass(frozen=True)
class Evenly:
    """The rows are cut into a few large parts of about equal size.

    They are staged first, and fill as few parts as will hold them. But a large source with only quick stages is
    divided before it is read, and each task writes a part directly.
    """

    prepare: Callable[[pa.Table], pa.Table]
    """What to stage or write of a partition's kept rows."""
    fill: Callable[[int, int, int | None], float]
    """What share of a part is filled by so many rows of such a total size, given the part size that was asked for."""


@dataclass(frozen=True)
class BySamples:
    """Each file holds exactly N samples. This is the rule of a `ShardSink`."""


CutRule: TypeAlias = ByPartition | OneFile | Evenly | BySamples


class Sink(ABC):
    """A file format that rows are written in, as `part-00000` onward. It is pickled and sent to the workers."""

    @property
    @abstractmethod
    def suffixes(self) -> tuple[str, ...]:
        """Of the files of one part. The first file counts as the one that holds the rows."""

    @abstractmethod
    def open(self, create: Create, schema: pa.Schema) -> AbstractContextManager[Append]:
        """Begin a part, and give the function that appends a table to it.

        Equal rows must give equal bytes, however a table is chunked, or else a resumed job differs from a fresh one.
        """

    @property
    def cut(self) -> CutRule:
        return ByPartition()

    def options(self) -> dict[str, Any]:
        """What decides the bytes. A job that has other options does not resume this one."""
        return {"format": self.suffixes[0].lstrip(".")}

    def finish(self, folder: Folder, files: Sequence[DataFile], counts: Mapping[str, int]) -> Outcome:
        """Called once all parts are written. It gives what the summary should add."""
        return Outcome()

    def read(self, file: BinaryIO) -> Iterator[pa.Table]:
        """The rows in a part's first file, for `etl show`."""
        raise UsageError(f"The rows cannot be shown, since the sink {type(self).__name__} has no `read`.")
