"""What an output folder stores about its job. Later releases must read every field written here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec import Struct, ValidationError, convert, field

from etl.base.streams.hashes import Hashed

State = TypeVar("State", bound=Struct)
FORMAT = 2
UNSETTLED = "unsettled"
"""The stamp of a file that changed so lately that another edit could get the same time."""


class Input(Struct, frozen=True, omit_defaults=True):
    path: str
    bytes: int
    version: str
    fingerprint: str = ""
    """A hash of eight blocks, which earlier releases took of some local files."""
    stamp: str = ""
    """A local file's change time. If it differs, the file may have been edited although its version is the same."""
    earlier_paths: tuple[str, ...] = ()
    """Where it lay before it was moved. Receipts name it by the path of their time."""


class Job(Struct, frozen=True, kw_only=True):
    """What decides the output's bytes."""

    format: int = FORMAT
    command: str
    options: dict[str, Any]
    """Compared on every later run. A value with a `sha256` is compared by that alone."""
    steps: dict[str, dict[str, Any]] = {}
    """The options of each source and stage, which `options` merges. Earlier releases did not store them."""
    inputs: list[Input] = []
    names: str
    """A regular expression for the data files that this job may write, and so delete."""
    own_code: bool = False
    job_id: str | None = None
    hashes_reads: bool | None = None
    """Whether the receipts tell all that was read of the inputs. None if a release that took no hashes began it."""
    begun_in_format: int = FORMAT
    """A job goes on dividing its work as the release that began it did."""
    units: int | None = None
    plan: Any = None
    """How the work is divided, in whatever form the job needs to divide it the same way again."""


class DataFile(Struct, frozen=True):
    name: str
    bytes: int
    sha256: str
    rows: int


class Rows(Struct, frozen=True):
    """Input rows. `read` equals `kept` plus all rejected."""

    read: int = 0
    kept: int = 0
    rejected: dict[str, int] = {}

    @classmethod
    def of(cls, kept: int, rejected: dict[str, int]) -> Rows:
        counts = {reason: count for reason, count in sorted(rejected.items()) if count}
        return cls(kept + sum(counts.values()), kept, counts)


class Receipt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Proof that a unit's files are whole. Writing it commits the unit."""

    unit: str
    time: float = 0.0
    """When it was committed, in seconds since 1970."""
    rows: Rows = Rows()
    counts: dict[str, int] = {}
    """Figures that add up over units, such as `tokens`, `padding` and `cut`."""
    files: list[DataFile] = []
    rejects: DataFile | None = None
    origins: list[DataFile] = []
    """The sidecars of its files, which lie in the state."""
    engines: list[str] = field(default_factory=list, name="methods")
    """The engines that made the data, so that it can be redone if one proves unsound."""
    state: dict[str, Any] = {}
    """What the job needs to go on after this unit. It is read through `state_as`."""
    reads: dict[str, list[Hashed]] = {}
    """What it read of each input. An empty list stands for an input that was read but not hashed."""
    skipped: str | None = None
    """For a unit whose loss was accepted: what it covered and how it failed."""
    skipped_inputs: list[str] = []
    """The inputs that those rows were in."""

    @property
    def state_files(self) -> list[DataFile]:
        return [*filter(None, [self.rejects]), *self.origins]

    def state_as(self, kind: type[State]) -> State | None:
        """Its state as this type, or None if the unit is of another kind."""
        try:
            return convert(self.state, kind, str_keys=True)
        except ValidationError:
            return None


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    command: str
    date: str
    rows: Rows
    tokens: int | None
    counts: dict[str, int] = {}
    options: dict[str, Any] = {}
    engines: list[str] = field(default_factory=list, name="methods")
    about: dict[str, Any] = {}
    """Facts that only this kind of job has."""
    notes: list[str] = []
    skipped: list[str] = []
    seconds: float = 0.0
    """How long the run that finished the job took."""
    resumed: bool = False
    versions: dict[str, str] = {}
    inputs: list[Input] = []
    files: list[DataFile] = []
    rejects: list[DataFile] = []
    origins: list[DataFile] = []


class Totals:
    """The running sum of receipts."""

    def __init__(self, receipts: Iterable[Receipt] = ()) -> None:
        self.reset(receipts)

    def reset(self, receipts: Iterable[Receipt]) -> None:
        self.kept = self.files = self.bytes = self.units = 0
        self.rejected: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        for receipt in receipts:
            self.add(receipt)

    def add(self, receipt: Receipt) -> None:
        self.units += 1
        self.kept += receipt.rows.kept
        self.files += len(receipt.files)
        self.bytes += sum(file.bytes for file in receipt.files)
        self.rejected.update(receipt.rows.rejected)
        self.counts.update(receipt.counts)

    @property
    def rows(self) -> Rows:
        return Rows.of(self.kept, self.rejected)
