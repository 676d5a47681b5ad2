"""Looking at an output without running its job: its state, its rejects, and whether its files are whole."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from etl.base.errors import InputError, OutputError
from etl.base.sizes import MIB
from etl.base.storage import Entry, Location, concurrently
from etl.run.output import rerun
from etl.run.output.folder import FAILURE, JOB, MANIFEST, Folder
from etl.run.output.lease import Lease, holders
from etl.run.output.records import DataFile, Receipt, Totals
from etl.run.output.summary import Summary, summary_of_manifest, summary_of_totals

Inspect = Callable[[Location, DataFile], str | None]
"""Reads a file as its format, and gives what is wrong with it."""


@dataclass(frozen=True)
class Verdict:
    output: str
    complete: bool
    files: int
    damaged: dict[str, str]
    """What is wrong, by file name."""
    foreign: list[str]
    repaired: bool = False

    @property
    def ok(self) -> bool:
        return self.complete and not self.damaged and not self.foreign


def outputs_at(place: Location) -> list[Folder]:
    """The output at `place`, or else those below it, such as one for each part of a data set."""
    try:
        return [Folder.existing(place)]
    except OutputError:
        marker = f"/.etl/{JOB}"
        below = [name.removesuffix(marker) for name in place.listing() if name.endswith(marker)]
        if not below:
            raise
        return [Folder.at(place / name) for name in below]


def status(folder: Folder) -> Summary:
    data, state = folder.listing()
    if MANIFEST in state:
        manifest = folder.manifest()
        if all(rerun.is_present(file, data) for file in manifest.files):
            return summary_of_manifest(manifest, str(folder), "complete")
    job = folder.job()
    receipts = [receipt for receipt in folder.receipts(state) if rerun.is_whole(receipt, data, state)]
    driver = next((holder for holder in holders(folder).values() if holder.is_alive()), None)
    notes = [f"{len(receipts):,} of {job.units:,} units are done"] if job.units and len(receipts) <= job.units else []
    if MANIFEST in state:
        notes.append("files of the manifest are missing or have changed; `etl verify` names them")
    if FAILURE in state and not driver:
        notes.append(f"the last run failed: {(folder.state / FAILURE).read().decode()}")
    notes.append(f"process {driver.pid} on {driver.host} is at work" if driver else "run the same command to resume")
    return summary_of_totals(Totals(receipts), job.command, str(folder), "running" if driver else "unfinished", notes)


def recorded_files(
    folder: Folder, state: Mapping[str, Entry], receipts: Sequence[Receipt] | None = None
) -> tuple[list[DataFile], list[DataFile]]:
    """The data files and the reject ledgers: the manifest's, or of an unfinished job the receipts'."""
    if MANIFEST in state:
        manifest = folder.manifest()
        return manifest.files, manifest.rejects
    receipts = folder.receipts(state) if receipts is None else receipts
    return [file for receipt in receipts for file in receipt.files], [r.rejects for r in receipts if r.rejects]


def rejects(folder: Folder) -> Iterator[dict[str, Any]]:
    for ledger in recorded_files(folder, folder.state.listing())[1]:
        yield from folder.rejects(ledger)


def verify(folder: Folder, repair: bool = False, inspect: Inspect | None = None) -> Verdict:
    """Check every file against its record. With `repair`, withdraw the damaged ones so that the job redoes them."""
    data, state = folder.listing()
    files, ledgers = recorded_files(folder, state)

    def check(file: DataFile) -> str | None:
        root, listing = (folder.state, state) if file in of_state else (folder.root, data)
        if file.name not in listing:
            return "is missing"
        if (size := listing[file.name].size) != file.bytes:
            return f"has {size:,} bytes, not {file.bytes:,}"
        with (root / file.name).open(size) as raw:
            if _sha256(raw) != file.sha256:
                return "has other bytes than were written"
        try:
            return inspect(root / file.name, file) if inspect and root is folder.root else None
        except InputError as error:
            return str(error)

    of_state, every = set(ledgers), [*files, *ledgers]
    damaged = {file.name: fault for file, fault in zip(every, concurrently(check, every), strict=True) if fault}
    job, listed = folder.job(), {file.name for file in files} if MANIFEST in state else None
    foreign = rerun.foreign_files(data, job, listed, job.names if folder.single else None)
    if repair and damaged:

        def is_damaged(receipt: Receipt) -> bool:
            grown = folder.single in damaged or folder.single_validation in damaged
            return grown or any(file and file.name in damaged for file in (*receipt.files, receipt.rejects))

        with Lease(folder):
            folder.withdraw([receipt for receipt in folder.receipts(state) if is_damaged(receipt)])
    return Verdict(str(folder), MANIFEST in state, len(files), damaged, foreign, repair and bool(damaged))


def _sha256(raw: BinaryIO) -> str:
    digest = hashlib.sha256()
    while block := raw.read(8 * MIB):
        digest.update(block)
    return digest.hexdigest()
