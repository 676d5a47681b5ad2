"""Looking at an output without running its job: its state, its rejects, and whether its files are whole."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from etl.base.errors import InputError, OutputError
from etl.base.inputs import InputFile
from etl.base.sizes import MIB
from etl.base.storage import Entry, Location, concurrently
from etl.run.output import rerun
from etl.run.output.contents import Contents
from etl.run.output.folder import FAILURE, JOB, MANIFEST, Folder
from etl.run.output.lease import Lease, holders
from etl.run.output.records import DataFile, Job, Receipt, Totals
from etl.run.output.records import Input as Input
from etl.run.output.summary import Summary, summary_of_manifest, summary_of_totals

STALE = "stale"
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
    indexes: Sequence[str] = ()
    """The files with which a loader has indexed the output. They are not checked."""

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
    """The state of a job. A finished one is stale if it was made from another's output, and that has changed."""
    summary = own_status(folder)
    if summary.complete and (reason := _why_stale(folder, {str(folder)})):
        return replace(summary, status=STALE, notes=[reason, "run its command again to bring it up to date"])
    return summary


def own_status(folder: Folder) -> Summary:
    data, state = folder.listing()
    if MANIFEST in state:
        manifest = folder.manifest()
        has_origins = all(rerun.is_present(file, state) for file in manifest.origins)
        if has_origins and all(rerun.is_present(file, data) for file in manifest.files):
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


class Recorded(NamedTuple):
    data: list[DataFile]
    rejects: list[DataFile]
    origins: list[DataFile]


def recorded_files(folder: Folder, state: Mapping[str, Entry], receipts: Sequence[Receipt] | None = None) -> Recorded:
    """The files in the manifest, or for an unfinished job those in the receipts."""
    if MANIFEST in state:
        manifest = folder.manifest()
        return Recorded(manifest.files, manifest.rejects, manifest.origins)
    receipts = folder.receipts(state) if receipts is None else receipts
    return Recorded(
        [file for receipt in receipts for file in receipt.files],
        [receipt.rejects for receipt in receipts if receipt.rejects],
        [file for receipt in receipts for file in receipt.origins],
    )


def rejects(folder: Folder) -> Iterator[dict[str, Any]]:
    for reject_file in recorded_files(folder, folder.state.listing()).rejects:
        yield from folder.rejects(reject_file)


def verify(folder: Folder, repair: bool = False, inspect: Inspect | None = None) -> Verdict:
    """Check every file against its record. With `repair`, withdraw the damaged ones so that the job redoes them."""
    data, state = folder.listing()
    files, reject_files, origins = recorded_files(folder, state)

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

    of_state, every = {*reject_files, *origins}, [*files, *reject_files, *origins]
    damaged = {file.name: fault for file, fault in zip(every, concurrently(check, every), strict=True) if fault}
    job, listed = folder.job(), {file.name for file in files} if MANIFEST in state else None
    foreign = rerun.foreign_files(data, job, listed, job.names if folder.single else None)
    if repair and damaged:

        def is_damaged(receipt: Receipt) -> bool:
            grown = folder.single in damaged or folder.single_validation in damaged
            return grown or any(file.name in damaged for file in (*receipt.files, *receipt.state_files))

        with Lease(folder):
            folder.withdraw([receipt for receipt in folder.receipts(state) if is_damaged(receipt)])
    indexes = rerun.index_files(data, job)
    return Verdict(str(folder), MANIFEST in state, len(files), damaged, foreign, repair and bool(damaged), indexes)


def present_inputs(folder: Folder, job: Job) -> Mapping[str, Input]:
    """The job's inputs by their recorded paths, as they lie now if they were moved together with the output."""
    return _PresentInputs(folder, job)


class _PresentInputs(Mapping[str, Input]):
    """A moved input is compared when it is looked up, since that reads it."""

    def __init__(self, folder: Folder, job: Job) -> None:
        self._records = {record.path: record for record in job.inputs}
        self._contents, self._moves = Contents(folder, job), _present_paths(folder, job.inputs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, path: str) -> Input:
        record = self._records[path]
        if path in self._moves:
            place = Location.of(self._moves[path])
            if (entry := place.stat()) and self._contents.are_equal(record, InputFile(place, *entry)):
                return msgspec.structs.replace(record, path=str(place), version=entry.version)
        return record


def _present_paths(folder: Folder, inputs: Sequence[Input]) -> dict[str, str]:
    """Where the local inputs that are gone would lie, had they moved together with the output."""
    missing = [record for record in inputs if "://" not in record.path and not Path(record.path).exists()]
    moves = [
        {record.path: new + record.path.removeprefix(old) for record in missing}
        for old, new in (_possible_moves(folder, missing[0].path) if missing else ())
        if not folder.holds(new + missing[0].path.removeprefix(old))
    ]
    return max(moves, key=lambda paths: Path(paths[missing[0].path]).stat().st_size == missing[0].bytes, default={})


def with_present_tokenizer(folder: Folder, job: Job) -> Job:
    """`job`, with the new place of a tokenizer's folder that was moved too. Its hash still has to be compared."""
    recorded = job.options.get("tokenizer") or {}
    name = recorded.get("name", "")
    if name.startswith("/") and not Path(name).exists():
        for old, new in _possible_moves(folder, name):
            tokenizer = {**recorded, "name": new + name.removeprefix(old)}
            return msgspec.structs.replace(job, options={**job.options, "tokenizer": tokenizer})
    return job


def _possible_moves(folder: Folder, path: str) -> Iterator[tuple[str, str]]:
    """A folder above `path` and one above the output, where the second holds what the first did. Nearest first."""
    for new in Path(folder.root.url, "_").parents if folder.root.is_local else ():
        for old in reversed(Path(path).parents):
            if (new / Path(path).relative_to(old)).exists():
                yield str(old).rstrip("/"), str(new).rstrip("/")


def _why_stale(folder: Folder, seen: set[str]) -> str | None:
    manifest, job = folder.manifest(), folder.job()
    contents, moves = Contents(folder, job), _present_paths(folder, job.inputs)
    # The date is in whole seconds.
    finished = (datetime.fromisoformat(manifest.date) + timedelta(seconds=1)).timestamp()
    for earlier, inputs in _made_from(folder, {moves.get(read.path, read.path): read for read in job.inputs}):
        if str(earlier) in seen:
            continue
        seen.add(str(earlier))
        data, state = earlier.listing()
        # Files that were deleted to save space make nothing stale, so the manifest says what belongs there.
        if MANIFEST not in state:
            return f"it is made from {earlier}, which is being made again"
        listed = {file.name for file in earlier.manifest().files}
        for name, read in inputs.items():
            file = InputFile(earlier.root / name, *data.get(name, (read.bytes, read.version)))
            is_untouched = name not in data or (file.name, *data[name]) == (read.path, read.bytes, read.version)
            is_unneeded = read.path in moves and file.size == read.bytes and contents.is_unread(read)
            if name not in listed or not (is_untouched or is_unneeded or contents.are_equal(read, file)):
                return f"it is made from {earlier}, whose {name} has changed since"
        subsets = {name.rpartition("/")[0] for name in inputs}
        if unread := {name for name in listed - inputs.keys() if name.rpartition("/")[0] in subsets}:
            times = [r.time for r in earlier.receipts(state) if any(file.name in unread for file in r.files)]
            if times and min(times) > finished:
                return f"it is made from {earlier}, which has gained {min(unread)} since"
        if _why_stale(earlier, seen):
            return f"it is made from {earlier}, which is stale"
    return None


def _made_from(folder: Folder, inputs: Mapping[str, Input]) -> Iterator[tuple[Folder, dict[str, Input]]]:
    """The outputs that hold some of these inputs, with those by name. Of the stores, only this output's is asked."""
    store = folder.root.url.partition("://")[0]
    groups: dict[str, dict[str, Input]] = {}
    for path, read in inputs.items():
        if "://" not in path or path.startswith(f"{store}://"):
            place, _, name = path.rpartition("/")
            if place.endswith(("/train", "/validation")):
                place, _, subset = place.rpartition("/")
                name = f"{subset}/{name}"
            groups.setdefault(place or "/", {})[name] = read
    folders = [Folder.at(place, folder.root.options) for place in groups]
    are_outputs = concurrently(lambda each: (each.state / JOB).stat(), folders, local=folder.root.is_local)
    for earlier, is_output, named in zip(folders, are_outputs, groups.values(), strict=True):
        if is_output:
            yield earlier, named
        elif earlier.root.is_local:
            singles = (Folder.for_file(earlier.root / name) for name in named if name.endswith((".jsonl", ".zst")))
            for single in (each for each in singles if (each.state / JOB).stat()):
                yield single, {single.single or "": named[str(single).removeprefix(f"{earlier}/")]}


def _sha256(raw: BinaryIO) -> str:
    digest = hashlib.sha256()
    while block := raw.read(8 * MIB):
        digest.update(block)
    return digest.hexdigest()
