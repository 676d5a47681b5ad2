"""One driver's turn at a job: what earlier runs left, what has committed since, and the manifest at the end."""

from __future__ import annotations

import dataclasses
import logging
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace

from etl.base.errors import IncompleteError, OutputError, StorageError
from etl.base.inputs import InputFile
from etl.base.secrets import redact
from etl.base.sizes import plural
from etl.base.spelling import spell
from etl.base.storage import Location, concurrently
from etl.base.version import __version__
from etl.run.output import moved, rerun, upgrade
from etl.run.output.contents import Contents
from etl.run.output.controls import Controls, Restart
from etl.run.output.folder import (
    ANSWERS,
    FAILURE,
    JOB,
    LEASES,
    MANIFEST,
    ORIGINS,
    RECEIPTS,
    REJECTS,
    SCRATCH,
    STAGING,
    UNSOUND,
    Folder,
)
from etl.run.output.invalid import Change, EngineFailed, invalid
from etl.run.output.lease import Lease
from etl.run.output.overview import current_step
from etl.run.output.progress import Progress
from etl.run.output.records import DataFile, Job, Manifest, Receipt, Totals
from etl.run.output.summary import Summary, summary_of_manifest, summary_of_totals

_INPUTS_CHECKED = 4
_LIBRARIES = ("dask", "pandas", "pyarrow", "transformers", "tokenizers", "pillow")

log = logging.getLogger("etl")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a job adds to its manifest."""

    notes: Sequence[str] = ()
    about: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    files: Sequence[DataFile] | None = None
    """The data files, where they are not those of the receipts."""
    extras: Collection[str] = ()
    """The names of files that belong to the output but hold no data."""


class Run:
    """Making one reads the folder and refuses another job's. Nothing in the folder changes before `start`.

    `growing` names the options that a later run may raise.
    """

    def __init__(
        self,
        folder: Folder,
        job: Job,
        inputs: Sequence[InputFile],
        controls: Controls,
        growing: Collection[str] = (),
        lease: Lease | None = None,
    ) -> None:
        self.folder = dataclasses.replace(folder, lease=lease.file if lease else None)
        self.controls, self._growing, self._lease, self._began = controls, growing, lease, time.monotonic()
        self._inputs = inputs
        sampled = inputs[:: len(inputs) // _INPUTS_CHECKED + 1]
        self.sample_inputs = [file for file in sampled if file.name != file.folder]  # an input may be a whole folder
        self.notes: list[str] = []
        """What the summary should say about this resume."""
        self._data, self._state = folder.listing()
        self._stored = folder.job() if JOB in self._state else None
        self._manifest = self._read_manifest()
        self._refuse_foreign_files(job)
        self.previous = self._continued(job, inputs)
        """The job that this run continues."""
        self.job = moved.continuing(self.previous, job) if self.previous else job
        state = self._state if self.previous else {}
        self.unsound = {unquote(name.removeprefix(UNSOUND)) for name in state if name.startswith(UNSOUND)}
        """Engines that once disagreed with their reference on this job."""
        self.division = upgrade.division_of(self.job)
        self._found = found = [upgrade.upgraded_receipt(self.job, receipt) for receipt in folder.receipts(state)]
        self.receipts = {receipt.unit: receipt for receipt in found if self._stands(receipt, self._data, state)}
        """The committed units whose files are all there."""
        self._broken = [receipt for receipt in found if receipt.unit not in self.receipts]
        self.totals = Totals(self.receipts.values())
        self.accepts_losses = controls.skip or (self.is_finished and any(r.skipped for r in found))
        """A finished job stays finished if what it skipped fails again."""
        self._skipped_before = {name for receipt in found for name in receipt.skipped_inputs}
        self._resumed = False

    def may_lose(self, inputs: Iterable[str]) -> bool:
        """Whether rows of these inputs may be left out. Without `skip`, only those that were left out before may."""
        return self.controls.skip or (self.accepts_losses and self._skipped_before.issuperset(map(redact, inputs)))

    @property
    def is_finished(self) -> bool:
        """Whether an earlier run completed this very job."""
        if not (self._manifest and self.previous) or self._broken or any(self.changed_inputs()):
            return False
        grown = any(self.job.options.get(name) != self.previous.options.get(name) for name in self._growing)
        return not grown and all(rerun.is_present(file, self._data) for file in self._manifest.files)

    @property
    def has_litter(self) -> bool:
        return any(name.startswith((LEASES, STAGING, SCRATCH)) for name in self._state)

    @property
    def has_recognized_inputs(self) -> bool:
        """Whether inputs have other paths or times than are stored, so that each run has to compare them again."""
        return bool(self.previous and self._stored and self.previous.inputs != self._stored.inputs)

    def remember_inputs(self) -> None:
        """Store the present paths and times of a finished job's inputs, unless its folder cannot be written."""
        if not self.has_recognized_inputs:
            return
        try:
            with nullcontext() if self._lease else Lease(self.folder):
                if self.folder.job() == self._stored:
                    self.folder.save(JOB, msgspec.json.encode(self.previous))
        except (OutputError, StorageError) as error:
            log.info("The next run compares the inputs again: %s", error)

    def finished_summary(self) -> Summary:
        assert self._manifest
        summary = summary_of_manifest(self._manifest, str(self.folder), "already complete")
        return dataclasses.replace(summary, notes=[*summary.notes, *self.notes])

    def changed_inputs(self) -> tuple[set[str], set[str]]:
        """The paths of the inputs that are new since the previous run, and of those that changed."""
        before = {file.path: (file.bytes, file.version) for file in self.previous.inputs} if self.previous else {}
        now = {file.path: (file.bytes, file.version) for file in self.job.inputs}
        return now.keys() - before.keys(), {path for path, facts in now.items() if before.get(path, facts) != facts}

    def set_aside(self, changes: Iterable[Change]) -> None:
        """No longer count as done what these changes make invalid. `start` withdraws it."""
        self._broken += [self.receipts.pop(unit) for unit in invalid(self.receipts, changes)]
        if not self.is_finished:
            sizes = {name.removeprefix(STAGING): entry.size for name, entry in self._state.items()}
            outdated, notes = upgrade.reopened(self.job, self._found, self.receipts, sizes)
            self._broken += [self.receipts.pop(unit) for unit in outdated]
            self.notes += [note for note in notes if note not in self.notes]
        self.totals.reset(self.receipts.values())

    def start(self, plan: Any, units: int | None) -> None:
        """Withdraw what no longer holds, and store the job with its `plan`."""
        if indexes := [name for name in rerun.index_files(self._data, self._stored) if ".nv-meta/" not in name]:
            raise OutputError(
                f"{self.folder.root} holds {plural(len(indexes), 'index file')} of a loader, such as {indexes[0]}, "
                "and this run would change the data that is indexed. Delete the index, and make it again afterwards."
            )
        self._resumed = bool(self.receipts)
        self.folder.withdraw(self._broken)
        if self.previous is None and self._stored:
            self._clear(self._state, RECEIPTS)
            self._delete_data(name for name in self._data if re.fullmatch(self._stored.names, name))
            spared = (LEASES, RECEIPTS, *([STAGING + ANSWERS] if isinstance(self.controls, Restart) else []))
            self._clear([name for name in self._state if not name.startswith(spared)], "")
            self._stored = None
            self.folder.root.abort_uploads()
        elif self._stored:
            self._clear(self._state, SCRATCH, FAILURE)
            self.folder.root.abort_uploads()
        self.save_plan(plan, units)

    def save_plan(self, plan: Any, units: int | None) -> None:
        # A large plan that has not changed is held once.
        earlier = self._stored.plan if self._stored else None
        is_same = msgspec.json.encode(plan) == msgspec.json.encode(earlier)
        self.job = replace(self.job, plan=earlier if is_same else as_stored(plan), units=units)
        # A job of an earlier format is stored again with today's number, so that older releases refuse it.
        if self.job != self._stored or self.job.begun_in_format != self.job.format:
            self.folder.check_lease()
            self.folder.save(JOB, msgspec.json.encode(self.job))
            self._stored = self.job

    def commit(self, unit: str, **details: Any) -> Receipt:
        """Commit a unit from the driver."""
        receipt = self.folder.commit(unit, **details)
        self.record(receipt)
        return receipt

    def record(self, receipt: Receipt) -> None:
        """Take note of a unit that has committed."""
        self.check_lease()
        again = receipt.unit in self.receipts
        self.receipts[receipt.unit] = receipt
        if again:
            self.totals.reset(self.receipts.values())
        else:
            self.totals.add(receipt)

    def invalidate(self, *changes: Change) -> None:
        """Withdraw what these changes make invalid."""
        if receipts := [self.receipts.pop(unit) for unit in invalid(self.receipts, changes)]:
            self.totals.reset(self.receipts.values())
            self.folder.withdraw(receipts)

    def reload(self) -> None:
        """Learn from storage what has committed, for units that the driver did not hear from."""
        data, state = self.folder.listing()
        unknown = [name for name in state if name.removeprefix(RECEIPTS).removesuffix(".json") not in self.receipts]
        for receipt in self.folder.receipts(unknown):
            if rerun.is_whole(receipt, data, state):
                self.record(upgrade.upgraded_receipt(self.job, receipt))

    def distrust(self, engine: str) -> None:
        """Withdraw all that `engine` made, and remember for later runs not to use it."""
        self.unsound.add(engine)
        self.folder.save(UNSOUND + quote(engine, safe=""), b"\n")
        self.reload()
        self.invalidate(EngineFailed(engine))

    def landmarks(self) -> list[Location]:
        """Files that a worker must see. The lease exists only in this very output, not in another of its name."""
        return [*([self.folder.lease] if self.folder.lease else []), *(file.location for file in self.sample_inputs)]

    def check_lease(self) -> None:
        if self._lease:
            self._lease.check()

    def progress(
        self, total: float | None, done: float = 0, label: str | None = None, totals: Totals | None = None
    ) -> Progress:
        """For a pass that begins now. `totals` are for one that commits nothing."""
        progress = Progress(label or self.job.command, totals or self.totals, total, done, self.controls.progress)
        step = current_step()
        step.passes.append((step.part, progress))
        return progress

    def summary(self, status: str = "unfinished", notes: Sequence[str] = ()) -> Summary:
        return summary_of_totals(self.totals, self.job.command, str(self.folder), status, list(notes))

    def files(self) -> list[DataFile]:
        return [file for unit in sorted(self.receipts) for file in self.receipts[unit].files]

    def finish(self, outcome: Outcome) -> Summary:
        """Check the receipts against storage, clear what no receipt claims, and write the manifest."""
        self.check_lease()
        receipts = [self.receipts[unit] for unit in sorted(self.receipts)]
        rows, counts = self.totals.rows, dict(self.totals.counts)
        if rows.kept == 0:
            raise IncompleteError(self._why_empty(), self.summary())
        moved.refuse_replaced(self.job, self._inputs, Contents(self.folder, self.job))
        files = sorted(outcome.files or self.files(), key=lambda file: file.name)
        data, state = self.folder.listing()
        if lost := [file.name for file in files if not rerun.is_present(file, data)]:
            raise IncompleteError(
                f"{self.folder.root / lost[0]} was written, but is missing or changed. Check that every worker sees "
                "the same storage as this machine, and run the same command again.",
                self.summary(),
            )
        reject_files = [receipt.rejects for receipt in receipts if receipt.rejects]
        origins = [file for receipt in receipts for file in receipt.origins]
        claimed = {*outcome.extras, *(file.name for file in (*files, *reject_files, *origins))}
        claimed.update(f"{RECEIPTS}{unit}.json" for unit in self.receipts)
        self.folder.check_lease()
        self._clear([name for name in state if name not in claimed], RECEIPTS, REJECTS, ORIGINS)
        self._delete_data(name for name in data if name not in claimed and re.fullmatch(self.job.names, name))
        manifest = Manifest(
            command=self.job.command,
            date=datetime.now(UTC).isoformat(timespec="seconds"),
            rows=rows,
            tokens=counts.pop("tokens", None),
            counts=counts,
            options=self.job.options,
            engines=sorted({engine for receipt in receipts for engine in receipt.engines}),
            about=dict(outcome.about),
            notes=[*outcome.notes, *self.notes],
            skipped=[receipt.skipped for receipt in receipts if receipt.skipped],
            seconds=round(time.monotonic() - self._began, 3),
            resumed=self._resumed,
            versions=dict(_versions()),
            inputs=self.job.inputs,
            files=files,
            rejects=reject_files,
            origins=origins,
        )
        self.folder.save(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        self._clear(state, STAGING, SCRATCH, FAILURE)
        return summary_of_manifest(manifest, str(self.folder), "complete")

    def clear_litter(self) -> None:
        self._clear(self._state, STAGING, SCRATCH)

    def _stands(self, receipt: Receipt, data: Any, state: Any) -> bool:
        return rerun.is_whole(receipt, data, state) and self.unsound.isdisjoint(receipt.engines)

    def _read_manifest(self) -> Manifest | None:
        try:
            return self.folder.manifest() if MANIFEST in self._state else None
        except OutputError:
            if not self.controls.overwrite:
                raise
            return None

    def _refuse_foreign_files(self, job: Job) -> None:
        listed = {file.name for file in self._manifest.files} if self._manifest else None
        if foreign := rerun.foreign_files(self._data, self._stored, listed, job.names if self.folder.single else None):
            raise OutputError(
                f"{self.folder.root} holds {plural(len(foreign), 'file')} that etl did not write, such as "
                f"{foreign[0]}. "
                f"Even {spell('overwrite', True)} leaves those alone: move them, or choose another output."
            )

    def _continued(self, job: Job, inputs: Sequence[InputFile]) -> Job | None:
        if self._stored is None or self.controls.overwrite:
            return None
        contents = Contents(self.folder, self._stored)
        try:
            previous = moved.relocated(self._stored, inputs, contents, str(self.folder))
            rerun.refuse_other_job(previous, job, str(self.folder), self._growing)
        except OutputError:
            # A job that failed before it kept anything must not stand in the way of its correction.
            if self._holds_work():
                raise
            return None
        if previous is not self._stored:
            self.notes.append("the inputs have moved, and were recognized by their contents")
        return moved.rechecked(previous, job, inputs, contents)

    def _holds_work(self) -> bool:
        if self._manifest or self._data or any(name.startswith(STAGING) for name in self._state):
            return True
        return any(receipt.rows.kept for receipt in self.folder.receipts(self._state))

    def _why_empty(self) -> str:
        rows = self.totals.rows
        if not rows.read:
            return "The inputs gave no rows, so nothing was written."
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in rows.rejected.items())
        return f"All {plural(rows.read, 'row')} were rejected ({reasons}). `etl rejects {self.folder}` shows them."

    def _clear(self, state: Iterable[str], *prefixes: str) -> None:
        names = [name for name in state if name.startswith(prefixes)]
        # Each in a task of its own, also on a local disk, where deleting a large staged file takes a while.
        concurrently(lambda name: (self.folder.state / name).delete(), names)

    def _delete_data(self, names: Iterable[str]) -> None:
        concurrently(lambda name: (self.folder.root / name).delete(), names, local=self.folder.root.is_local)


def as_stored(value: Any) -> Any:
    """`value` as it is once it has been through JSON."""
    return msgspec.json.decode(msgspec.json.encode(value))


@cache
def _versions() -> dict[str, str]:
    return {"pretrain-etl": __version__, **{name: metadata.version(name) for name in _LIBRARIES}}
