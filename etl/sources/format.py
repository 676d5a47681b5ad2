"""What `etl.read` needs to know about a file format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from etl.base.inputs import InputFile, Split


@dataclass(frozen=True)
class Estimate:
    """What a look into a file suggests of the whole."""

    schema: pa.Schema
    bytes: float
    """The size of its data once decoded."""
    rows: float
    is_certain: bool = False
    """Whether a text column that is not among these can be called missing."""
    blocks: int | None = None
    """The number of places at which reading can begin, where there are only some."""


class Format(ABC):
    suffixes: tuple[str, ...]
    """The endings of its file names, in lower case."""
    is_cheap_to_estimate = False

    @abstractmethod
    def estimate(self, file: InputFile, columns: Sequence[str] | None, text_column: str) -> Estimate:
        """Look at a bounded part of `file`, and raise `InputError` if it is not of this format."""

    @abstractmethod
    def cut(self, file: InputFile, estimate: Estimate, pieces: int) -> list[Split]:
        """Divide `file` into about `pieces` splits, without reading it."""

    @abstractmethod
    def read(self, split: Split, schema: pa.Schema, text_column: str) -> pa.Table:
        """The split's rows: the columns of `schema` in its types, and then the ledger's."""
