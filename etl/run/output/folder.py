"""An output folder: where each thing is stored, and how a unit commits to it."""

from __future__ import annotations

import hashlib
import io
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

import msgspec

from etl.base.errors import OutputError, StorageError
from etl.base.own_output import lies_in
from etl.base.results import held_out_beside
from etl.base.secrets import redact
from etl.base.storage import Entry, Location, Where, Write, concurrently
from etl.base.streams.compression import WITH_CHECKSUM, zstd
from etl.base.streams.hashes import Reads
from etl.run.output.records import FORMAT, DataFile, Job, Manifest, Receipt, Rows
from etl.run.output.scrubbing import Scrub, scrubbed_rejects
from etl.run.output.upgrade import upgraded_job, upgraded_manifest

T = TypeVar("T")
JOB, MANIFEST, RECEIPTS, REJECTS = "job.json", "manifest.json", "receipts/", "rejects/"
ORIGINS = "origins/"
FAILURE = "failure.txt"
LEASES, SCRATCH, STAGING, UNSOUND = "leases/", "tmp/", "staging/", "unsound/"
ANSWERS = "answers/"
"""Within staging: what a server has answered, for units that may not have committed."""


class FileWriter(io.RawIOBase):
    """A file on its way into the folder, measured and hashed as it is written."""

    def __init__(self, name: str, write: Write) -> None:
        self.name, self._write, self._hash, self._size = name, write, hashlib.sha256(), 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = memoryview(data)
        self._write(view)
        self._hash.update(view)
        self._size += view.nbytes
        return view.nbytes

    def tell(self) -> int:
        return self._size

    def record(self, rows: int) -> DataFile:
        return DataFile(self.name, self._size, self._hash.hexdigest(), rows)


@dataclass(frozen=True)
class Folder:
    """Data files lie in `root` and the job's records in `state`. It is small enough to travel with every task."""

    root: Location
    state: Location
    single: str | None = None
    """The name of the only data file, for an output that shares `root` with other things."""
    lease: Location | None = None
    """While a job runs, its lease. Nothing is published or withdrawn once that is gone.

    Dask cannot stop a running task, so one from an interrupted run could otherwise write into the next job.
    """
    scrub: Scrub | None = field(default=None, compare=False)
    """For a job that redacts, what every string passes through that could quote a row."""
    secret: bytes | None = field(default=None, compare=False, repr=False)
    """For a job that stages rows before it redacts them, what its blocks are encrypted with."""

    @classmethod
    def at(cls, out: Where, storage_options: Mapping[str, Any] | None = None) -> Folder:
        root = Location.of(out, storage_options)
        return cls(root, root / ".etl")

    @classmethod
    def for_file(cls, file: Location) -> Folder:
        return cls(file.parent, replace(file, url=f"{file.url}.etl"), file.name)

    @classmethod
    def existing(cls, out: Where, storage_options: Mapping[str, Any] | None = None) -> Folder:
        """The folder or single file that a job has written at `out`."""
        folder = cls.at(out, storage_options)
        for candidate in (folder, cls.for_file(folder.root)):
            if (candidate.state / JOB).stat():
                return candidate
        raise OutputError(f"{folder} holds no etl job. Pass the path that was given to -o.")

    def __str__(self) -> str:
        return str(self.root / self.single if self.single else self.root)

    @property
    def staging(self) -> Location:
        """A place for blocks between passes. It is emptied when the job completes."""
        return self.state / STAGING.rstrip("/")

    @property
    def single_validation(self) -> str:
        """The file beside a single one that takes the held-out rows."""
        return held_out_beside(self.single or "")

    def holds(self, path: str) -> bool:
        """Whether `path` lies in this output, as written or through a link."""
        beside = [str(self.root / self.single_validation)] if self.single else []
        return any(lies_in(path, place) for place in (str(self), *beside, *([str(self.state)] if self.single else [])))

    def listing(self) -> tuple[dict[str, Entry], dict[str, Entry]]:
        """The data files and the state files, from one listing."""
        if self.single:
            entries = {name: (self.root / name).stat() for name in (self.single, self.single_validation)}
            return {name: entry for name, entry in entries.items() if entry}, self.state.listing()
        found = self.root.listing()
        state = {name.removeprefix(".etl/"): entry for name, entry in found.items() if name.startswith(".etl/")}
        return {name: entry for name, entry in found.items() if not name.startswith(".etl/")}, state

    @contextmanager
    def create(self, name: str, *, in_state: bool = False) -> Iterator[FileWriter]:
        """Write the file `name`, which appears only if the block ends without an error."""
        with ((self.state if in_state else self.root) / name).publish(self.state / SCRATCH) as write:
            yield FileWriter(name, write)
            self.check_lease()

    def commit(
        self,
        unit: str,
        *,
        kept: int = 0,
        files: Sequence[DataFile] = (),
        origins: Sequence[DataFile] = (),
        rejects: Iterable[Mapping[str, Any]] = (),
        unlisted: Mapping[str, int] | None = None,
        counts: Mapping[str, int] | None = None,
        engines: Sequence[str] = (),
        states: Sequence[msgspec.Struct] = (),
        reads: Reads | None = None,
        skipped: str | None = None,
        skipped_inputs: Collection[str] = (),
    ) -> Receipt:
        """Publish a unit's rejects and then its receipt. Its `files` and `origins` must be published already.

        Each reject has at least `source`, `position`, `reason` and `detail`. `unlisted` counts rejected rows
        that cannot be named one by one.
        """
        self.check_lease()
        reasons = Counter(unlisted or {})
        packed, lines = io.BytesIO(), 0
        with zstd.ZstdFile(packed, "w", options=WITH_CHECKSUM) as stream:
            remaining, encoder = iter(rejects), msgspec.json.Encoder(enc_hook=str)
            # Each call of a scrubber compiles its patterns.
            while batch := list(islice(remaining, 20_000 if self.scrub else 1000)):
                if self.scrub:
                    batch = list(scrubbed_rejects(batch, self.scrub))
                reasons.update(row["reason"] for row in batch)
                lines += len(batch)
                stream.write(encoder.encode_lines(batch))
        reject_file = None
        if lines:
            data = packed.getvalue()
            reject_file = DataFile(f"{REJECTS}{unit}.jsonl.zst", len(data), hashlib.sha256(data).hexdigest(), lines)
            self.save(reject_file.name, data)
        receipt = Receipt(
            unit=unit,
            time=round(time.time(), 3),
            rows=Rows.of(kept, reasons),
            counts=dict(counts or {}),
            files=list(files),
            rejects=reject_file,
            origins=list(origins),
            engines=list(engines),
            state={name: value for state in states for name, value in _as_json(state).items()},
            reads=dict(reads or {}),
            skipped=skipped and self.scrubbed(skipped),
            skipped_inputs=sorted(map(redact, skipped_inputs)),
        )
        self.save(f"{RECEIPTS}{unit}.json", msgspec.json.encode(receipt))
        return receipt

    def scrubbed(self, message: str) -> str:
        return self.scrub([message])[0] if self.scrub else message

    def withdraw(self, receipts: Sequence[Receipt]) -> None:
        """Undo units. The manifest goes first and each receipt before its files, so a kill leaves no false claim."""

        def undo(receipt: Receipt) -> None:
            (self.state / f"{RECEIPTS}{receipt.unit}.json").delete()
            for file in receipt.files:
                (self.root / file.name).delete()
            for file in receipt.state_files:
                (self.state / file.name).delete()

        self.check_lease()
        (self.state / MANIFEST).delete()
        concurrently(undo, receipts, local=self.root.is_local)

    def check_lease(self) -> None:
        if self.lease and not self.lease.stat():
            raise StorageError(
                f"Cannot write to {self}: this run has ended, or another etl took over while it was stalled. "
                "Run the same command again.",
                writing=True,
            )

    def save(self, name: str, data: bytes) -> None:
        (self.state / name).write(data, self.state / SCRATCH)

    def stage(self, name: str, data: bytes) -> None:
        self.save(STAGING + name, data)

    def has_manifest(self) -> bool:
        return (self.state / MANIFEST).stat() is not None

    def job(self) -> Job:
        return upgraded_job(self._load(JOB, Job))

    def manifest(self) -> Manifest:
        return upgraded_manifest(self._load(MANIFEST, Manifest))

    def receipts(self, state: Iterable[str]) -> list[Receipt]:
        """The receipts among these state files, in the order of their units. A damaged one commits nothing."""

        def load(name: str) -> Receipt | None:
            try:
                return msgspec.json.decode((self.state / name).read(), type=Receipt)
            except (msgspec.DecodeError, UnicodeDecodeError):
                return None

        names = [name for name in state if name.startswith(RECEIPTS)]
        found = concurrently(load, names, local=self.root.is_local)
        return sorted((receipt for receipt in found if receipt), key=lambda receipt: receipt.unit)

    def rejects(self, reject_file: DataFile) -> Iterator[dict[str, Any]]:
        data = (self.state / reject_file.name).read()
        if hashlib.sha256(data).hexdigest() != reject_file.sha256:
            raise OutputError(f"{self.state / reject_file.name} is damaged. Run `etl verify --repair`, then the job.")
        for line in zstd.ZstdFile(io.BytesIO(data)):
            yield msgspec.json.decode(line)

    def _load(self, name: str, kind: type[T]) -> T:
        data = (self.state / name).read()
        try:
            version = msgspec.json.decode(data, type=_Versioned).format
            if version > FORMAT:
                raise OutputError(f"{self} has format {version}, from a newer etl. Upgrade pretrain-etl.")
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cure = "Delete it and run the job again." if name == MANIFEST else "Write to another folder."
            raise OutputError(f"{self.state / name} is damaged: {error}. {cure}") from None


def _as_json(state: msgspec.Struct) -> Any:
    return msgspec.json.decode(msgspec.json.encode(state))


class _Versioned(msgspec.Struct):
    format: int
