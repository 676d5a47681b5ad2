"""The names of units, and what their receipts say beyond rows and files. Later releases must read all of this.

A receipt's `state` holds the fields of one or two of these types side by side. `Receipt.state_as` picks one out.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from msgspec import Struct, field

from etl.run.output.records import Receipt

_PASS = "pass."
Binary = bytes
"""For a struct that has a field named `bytes`."""


def pass_prefix(number: int) -> str:
    """How the names of the units of a pass begin. Passes are numbered from 1."""
    return f"{_PASS}{number}."


def pass_end(number: int) -> str:
    """The unit that says that a pass is finished."""
    return f"{pass_prefix(number)}end"


def pass_of(unit: str) -> int:
    """The number of the pass that a unit belongs to, or 0 for a unit of the output."""
    number = unit.split(".")[1] if unit.startswith(_PASS) else ""
    return int(number) if number.isdigit() else 0


def shard_unit(number: int) -> str:
    """The name of the unit that commits a shard. These names sort by number."""
    return f"shard-{number:09d}"


class Block(Struct, frozen=True, omit_defaults=True):
    """A table that one pass has staged for the next. It is an Arrow stream at `offset` in the file `name`."""

    name: str
    bytes: int
    sha256: str
    rows: int
    size: int = field(default=0, name="tokens")
    """Of all its rows, in the job's measure."""
    subset: str | None = field(default=None, name="side")
    """`train` or `validation`, if it holds only rows of that part of a split."""
    offset: int = 0
    decoded: int = 0
    """Its bytes in memory, if it is stored in fewer."""
    slots: int = 0
    """If above zero, it is that many streams, after a table of where each begins."""
    slot_sizes: Binary = b""
    """The size of each slot's rows in the job's measure, as little-endian uint32, if they have a size."""
    secret_id: str = ""
    """Names the secret under which it is encrypted, if it is. `sha256` is of the bytes before that."""

    @property
    def weight(self) -> int:
        return self.decoded or self.bytes


class Staged(Struct, frozen=True):
    """Of a unit of a pass."""

    blocks: list[Block] = field(name="pieces")


class Summarized(Struct, frozen=True):
    """Of a unit whose blocks summarize its partitions."""

    lost_files: dict[int, list[str]] = field(name="lost")
    """For each partition, the files that `--skip` left out. The pass that reads it again leaves them out too."""


class PassEnd(Struct, frozen=True):
    digest: str
    """Of all the blocks of the pass."""
    units: int | None = None
    budget: int | None = None


class Drawn(Struct, frozen=True, omit_defaults=True):
    """Of a unit that holds a partition drawn for a budget, a mix or a single file."""

    input: int
    index: int
    """Its place in the order in which its input is drawn."""
    last: bool = False
    """True if it is cut short, because its input's share was reached."""
    partition: int | None = None
    """Its number in the input, if the input may be read more than once."""
    epoch: int = field(default=1, name="reading")


class Tapped(Struct, frozen=True):
    """Of a unit that counts the rows which passed a tap on their way to other tasks."""

    tap: int
    seen: int
    passed: int


def blocks_of(*receipts: Receipt) -> list[Block]:
    states = (receipt.state_as(Staged) for receipt in receipts)
    return [block for state in states if state for block in state.blocks]


def digest_of(receipts: Iterable[Receipt]) -> str:
    return hashlib.sha256(" ".join(block.sha256 for block in blocks_of(*receipts)).encode()).hexdigest()
