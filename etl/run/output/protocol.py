"""The commit protocol, as the driver sees it.

with open_run(folder, job, inputs, controls) as run:
    if nothing_to_do := run.start():
        return nothing_to_do
    execute(run, [unit for unit in units if unit.name not in run.receipts])
    return run.finish()
"""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace

from etl.base.errors import IncompleteError, OutputError
from etl.base.inputs import InputFile, is_hidden
from etl.base.sizes import format_size, plural
from etl.base.storage import Entry, Location, concurrently
from etl.base.version import __version__
from etl.run.output import rerun
from etl.run.output.controls import Controls
from etl.run.output.folder import JOB, LEASES, MANIFEST, RECEIPTS, REJECTS, SCRATCH, STAGING, UNSOUND, Folder
from etl.run.output.lease import Lease
from etl.run.output.progress import Progress
from etl.run.output.records import DataFile, Input, Job, Manifest, Receipt, Totals
from etl.run.output.summary import Summary, summary_of_manifest, summary_of_totals

_INPUTS_CHECKED = 4
_LIBRARIES = ("dask", "pandas", "pyarrow", "transformers", "tokenizers", "zstandard", "pillow")


@contextmanager
def open_run(
    folder: Folder, job: Job, inputs: Sequence[InputFile], controls: Controls, growing: Collection[str] = ()
) -> Iterator[Run]:
    """Hold `folder` for `job` on `inputs`, or refuse. Nothing that an earlier job wrote changes before `Run.start`.

    `growing` names the options that a later run may raise.
    """
    for file in inputs:
        if folder.holds(file.name):
            raise OutputError(f"The input {file.name} lies inside the output {folder}. Choose another output.")
    for place in {file.folder for file in inputs if file.folder}:
        if str(folder).startswith(f"{place}/") and not is_hidden(str(folder).removeprefix(place)):
            raise OutputError(
                f"The output {folder} lies inside the input folder {place}, so a second run would read it as input. "
                "Choose another output, or name the input files with a glob."
            )
    if not folder.single and folder.root.stat():
        raise OutputError(f"{folder} is a file, and this job writes a folder. Choose another output.")
    records = [Input(file.name, file.size, file.version) for file in inputs]
    job = replace(job, options=_as_stored(job.options), inputs=records, job_id=controls.job_id)
    if controls.dry_run or not (folder.state / JOB).stat():
        # A folder that is refused must not be left with a lease in it.
        run = Run(folder, job, inputs, controls, growing, None)
        if controls.dry_run:
            yield run
            return
    with Lease(folder) as lease:
        yield Run(folder, job, inputs, controls, growing, lease)


class Run:
    """One driver's turn at a job."""

    def __init__(
        self,
        folder: Folder,
        job: Job,
        inputs: Sequence[InputFile],
        controls: Controls,
        growing: Collection[str],
        lease: Lease | None,
    ) -> None:
        self.folder, self.job, self.controls, self._lease = folder, job, controls, lease
        self._some_inputs = [file.location for file in inputs[:: len(inputs) // _INPUTS_CHECKED + 1]]
        self._began = time.monotonic()
        self._data, self._state = folder.listing()
        self._earlier = folder.job() if JOB in self._state else None
        self._manifest = self._read_manifest()
        listed = {file.name for file in self._manifest.files} if self._manifest else None
        if foreign := rerun.foreign_files(self._data, self._earlier, listed, folder.single):
            raise OutputError(
                f"{folder.root} holds {plural(len(foreign), 'file')} that etl did not write, such as {foreign[0]}. "
                "Even --overwrite leaves those alone: move them, or choose another output."
            )
        self.previous = None if controls.overwrite else self._earlier
        """The job that this run continues."""
        if self.previous:
            try:
                rerun.refuse_other_job(self.previous, job, str(folder), growing)
            except OutputError:
                # A job that failed before it kept anything must not stand in the way of its correction.
                if self._holds_work():
                    raise
                self.previous = None
        state = self._state if self.previous else {}
        self.unsound = {unquote(name.removeprefix(UNSOUND)) for name in state if name.startswith(UNSOUND)}
        """Methods that once disagreed with their reference on this job."""
        found = folder.receipts(state)
        self.receipts = {
            receipt.unit: receipt
            for receipt in found
            if rerun.is_whole(receipt, self._data, state) and self.unsound.isdisjoint(receipt.methods)
        }
        """The committed units whose files are all there."""
        self._broken = [receipt for receipt in found if receipt.unit not in self.receipts]
        self.totals = Totals(self.receipts.values())
        self._resumed = False

    @property
    def is_finished(self) -> bool:
        """Whether an earlier run completed this very job."""
        return self._manifest is not None and not self._broken and self._is_unchanged(self._manifest)

    def changed_inputs(self) -> tuple[set[str], set[str]]:
        """The paths of the inputs that are new since the previous run, and of those that changed."""
        before = {file.path: file for file in self.previous.inputs} if self.previous else {}
        new = {file.path for file in self.job.inputs if file.path not in before}
        return new, {file.path for file in self.job.inputs if before.get(file.path, file) != file}

    def start(
        self, *, plan: Any = None, units: int | None = None, stale: Iterable[str] = (), notes: Sequence[str] = ()
    ) -> Summary | None:
        """Store the job with its `plan` and withdraw the `stale` units. Gives a summary if there is nothing to run.

        `notes` go into the summary of a dry run.
        """
        self.job = replace(self.job, plan=_as_stored(plan), units=units)
        outdated = [*self._broken, *(self.receipts.pop(unit) for unit in stale if unit in self.receipts)]
        self.totals, self._resumed = Totals(self.receipts.values()), bool(self.receipts)
        if self._manifest and not outdated and self._is_unchanged(self._manifest):
            if not self.controls.dry_run:
                self._clear(self._state, STAGING, SCRATCH)
            return summary_of_manifest(self._manifest, str(self.folder), "already complete")
        if self.controls.dry_run:
            size = format_size(sum(file.bytes for file in self.job.inputs))
            work = "" if units is None else f" in {plural(units, 'unit')}, {len(self.receipts):,} of them done"
            return self.summary("planned", [f"{plural(len(self.job.inputs), 'input')} of {size}{work}", *notes])
        self.folder.withdraw(outdated)
        if self.previous is None and self._earlier:
            self._clear(self._state, RECEIPTS)
            self._delete_data(name for name in self._data if re.fullmatch(self._earlier.names, name))
            self._clear([name for name in self._state if not name.startswith((LEASES, RECEIPTS))], "")
        if self._earlier:
            self._clear(self._state, SCRATCH)
            self.folder.root.abort_uploads()
        if self.job != self.previous:
            self.save_plan(self.job.plan, units)
        return None

    def save_plan(self, plan: Any, units: int | None) -> None:
        self.job = replace(self.job, plan=_as_stored(plan), units=units)
        self.folder.save(JOB, msgspec.json.encode(self.job))

    def record(self, receipt: Receipt) -> None:
        """Take note of a unit that has committed."""
        self.check_lease()
        again = receipt.unit in self.receipts
        self.receipts[receipt.unit] = receipt
        if again:
            self._recount()
        else:
            self.totals.add(receipt)

    def withdraw(self, units: Iterable[str]) -> None:
        self.folder.withdraw([self.receipts.pop(unit) for unit in list(units) if unit in self.receipts])
        self._recount()

    def reload(self) -> None:
        """Learn from storage what has committed, for units that the driver did not hear from."""
        state = self.folder.state.listing()
        unknown = [name for name in state if name.removeprefix(RECEIPTS).removesuffix(".json") not in self.receipts]
        for receipt in self.folder.receipts(unknown):
            self.record(receipt)

    def distrust(self, method: str) -> None:
        """Withdraw all that `method` made, and remember for later runs not to use it."""
        self.unsound.add(method)
        self.folder.save(UNSOUND + quote(method, safe=""), b"\n")
        self.reload()
        self.withdraw(unit for unit, receipt in self.receipts.items() if method in receipt.methods)

    @property
    def lease_file(self) -> Location | None:
        return self._lease.file if self._lease else None

    def landmarks(self) -> list[Location]:
        """Files that a worker must see. The lease exists only in this very output, not in another of its name."""
        return [*([self._lease.file] if self._lease else []), *self._some_inputs]

    def check_lease(self) -> None:
        if self._lease:
            self._lease.check()

    def progress(self, total: float | None, done: float = 0, label: str | None = None) -> Progress:
        return Progress(label or self.job.command, self.totals, total, done, self.controls.progress)

    def summary(self, status: str = "unfinished", notes: Sequence[str] = ()) -> Summary:
        return summary_of_totals(self.totals, self.job.command, str(self.folder), status, list(notes))

    def finish(
        self,
        *,
        notes: Sequence[str] = (),
        about: Mapping[str, Any] | None = None,
        files: Sequence[DataFile] | None = None,
        extras: Collection[str] = (),
    ) -> Summary:
        """Check the receipts against storage, clear what no receipt claims, and write the manifest.

        `files` replaces the receipts' own, and `extras` names files that belong to the output but hold no data.
        """
        self.check_lease()
        receipts = [self.receipts[unit] for unit in sorted(self.receipts)]
        rows, counts = self.totals.rows, dict(self.totals.counts)
        if rows.kept == 0:
            raise IncompleteError(self._why_empty(), self.summary())
        files = sorted(files or (file for receipt in receipts for file in receipt.files), key=lambda file: file.name)
        data, state = self.folder.listing()
        if lost := [file.name for file in files if not rerun.is_present(file, data)]:
            raise IncompleteError(
                f"{self.folder.root / lost[0]} was written, but is missing or changed. Check that every worker sees "
                "the same storage as this machine, and run the same command again.",
                self.summary(),
            )
        ledgers = [receipt.rejects for receipt in receipts if receipt.rejects]
        claimed = {
            *extras,
            *(file.name for file in (*files, *ledgers)),
            *(f"{RECEIPTS}{u}.json" for u in self.receipts),
        }
        self._clear([name for name in state if name not in claimed], RECEIPTS, REJECTS)
        self._delete_data(name for name in data if name not in claimed and re.fullmatch(self.job.names, name))
        manifest = Manifest(
            command=self.job.command,
            date=datetime.now(UTC).isoformat(timespec="seconds"),
            rows=rows,
            tokens=counts.pop("tokens", None),
            counts=counts,
            options=self.job.options,
            methods=sorted({method for receipt in receipts for method in receipt.methods}),
            about=dict(about or {}),
            notes=list(notes),
            skipped=[receipt.skipped for receipt in receipts if receipt.skipped],
            seconds=round(time.monotonic() - self._began, 3),
            resumed=self._resumed,
            versions={"pretrain-etl": __version__, **{name: metadata.version(name) for name in _LIBRARIES}},
            inputs=self.job.inputs,
            files=files,
            rejects=ledgers,
        )
        self.folder.save(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        self._clear(state, STAGING, SCRATCH)
        return summary_of_manifest(manifest, str(self.folder), "complete")

    def _read_manifest(self) -> Manifest | None:
        try:
            return self.folder.manifest() if MANIFEST in self._state else None
        except OutputError:
            if not self.controls.overwrite:
                raise
            return None

    def _holds_work(self) -> bool:
        if self._manifest or self._data or any(name.startswith(STAGING) for name in self._state):
            return True
        return any(receipt.rows.kept for receipt in self.folder.receipts(self._state))

    def _is_unchanged(self, manifest: Manifest) -> bool:
        return (
            self.previous is not None
            and self.changed_inputs() == (set(), set())
            and all(isinstance(old, dict) or self.job.options.get(k) == old for k, old in self.previous.options.items())
            and all(rerun.is_present(file, self._data) for file in manifest.files)
        )

    def _why_empty(self) -> str:
        rows = self.totals.rows
        if not rows.read:
            return "The inputs gave no rows, so nothing was written."
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in rows.rejected.items())
        return f"All {plural(rows.read, 'row')} were rejected ({reasons}). `etl rejects {self.folder}` shows them."

    def _recount(self) -> None:
        # In place, because a progress display holds the same object.
        vars(self.totals).update(vars(Totals(self.receipts.values())))

    def _clear(self, state: Iterable[str] | Mapping[str, Entry], *prefixes: str) -> None:
        names = [name for name in state if name.startswith(prefixes)]
        concurrently(lambda name: (self.folder.state / name).delete(), names, local=self.folder.root.is_local)

    def _delete_data(self, names: Iterable[str]) -> None:
        concurrently(lambda name: (self.folder.root / name).delete(), names, local=self.folder.root.is_local)


def _as_stored(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))
