"""The one driver. It takes every job through identity, plan, writing and finish. It imports no Dask."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from etl.base.errors import EtlError, OutputError, OwnCodeError, StorageError
from etl.base.inputs import InputFile, is_hidden
from etl.base.own_output import inside_error
from etl.base.secrets import redact
from etl.base.sizes import format_size, plural
from etl.run.output import JOB, Controls, Folder, Job, Outcome, Run, Summary, moved
from etl.run.output.folder import FAILURE
from etl.run.output.invalid import Change
from etl.run.output.lease import Lease
from etl.run.output.overview import following_job
from etl.run.output.run import as_stored
from etl.run.schedule import on_driver

RECOGNIZED = "recognized_inputs"
"""In the summary of a dry run: true if the inputs have other paths or times than are stored, but equal contents."""

log = logging.getLogger("etl")


@dataclass(frozen=True)
class Planned:
    plan: Any
    """How the work is divided. It is stored, and a later run finds it in `run.previous.plan`."""
    units: int | None = None
    changes: Sequence[Change] = ()
    """What has happened since an earlier run, and may make some of its units invalid."""
    notes: Sequence[str] = ()
    """For the summary of a dry run."""


class Work(ABC):
    """A job, as the driver sees it."""

    folder: Folder
    inputs: Sequence[InputFile]
    growing: Collection[str] = ()
    """The options that a later run may raise."""

    @abstractmethod
    def identity(self) -> Job:
        """What decides the output's bytes, besides the inputs."""

    @abstractmethod
    def plan(self, run: Run) -> Planned:
        """Divide the work, as an earlier run did if there was one. It changes nothing in the folder."""

    @abstractmethod
    def write(self, run: Run) -> Outcome:
        """Commit every unit that lacks a receipt. It is called again after an outage."""


def drive(work: Work, controls: Controls) -> Summary:
    """Do `work`, or what an earlier run left of it."""
    folder = work.folder
    _refuse_overlap(folder, work.inputs)
    job = work.identity()
    job = replace(job, options=as_stored(job.options), inputs=moved.records_of(work.inputs), job_id=controls.job_id)
    # A first look takes no lease, so that a folder which is refused, finished or read-only is left as it is.
    if controls.dry_run or not (folder.state / JOB).stat() or folder.has_manifest():
        run = Run(folder, job, work.inputs, controls, work.growing)
        if controls.dry_run:
            return _dry_run(run, _plan(work, run))
        if run.is_finished and not run.has_litter:
            _plan(work, run)
            if run.is_finished:
                run.remember_inputs()
                return run.finished_summary()
    with following_job(job.command, str(folder)) as step, Lease(folder) as lease:
        run = Run(folder, job, work.inputs, controls, work.growing, lease)
        step.totals = run.totals
        step.summary = _complete(work, run)
        return step.summary


def _complete(work: Work, run: Run) -> Summary:
    planned = _plan(work, run)
    if run.is_finished:
        run.clear_litter()
        run.remember_inputs()
        return run.finished_summary()
    run.start(planned.plan, planned.units)
    try:
        return on_driver(run, lambda: run.finish(work.write(run)))
    except EtlError as error:
        _save_failure(run, error)
        raise


def _plan(work: Work, run: Run) -> Planned:
    planned = work.plan(run)
    run.set_aside(planned.changes)
    return planned


def _dry_run(run: Run, planned: Planned) -> Summary:
    if run.is_finished:
        finished = run.finished_summary()
        if run.has_recognized_inputs:
            finished.about[RECOGNIZED] = True
        return finished
    size = format_size(sum(file.bytes for file in run.job.inputs))
    units = "" if planned.units is None else f" in {plural(planned.units, 'unit')}, {len(run.receipts):,} of them done"
    summary = run.summary("planned", [f"{plural(len(run.job.inputs), 'input')} of {size}{units}", *planned.notes])
    if run.previous:
        summary.about["new_inputs"], summary.about["changed_inputs"] = map(sorted, run.changed_inputs())
    return summary


def _refuse_overlap(folder: Folder, inputs: Sequence[InputFile]) -> None:
    for file in inputs:
        if folder.holds(file.name):
            raise inside_error(file.name, str(folder))
    for place in {file.folder for file in inputs if file.folder}:
        inner, outer = (str(folder), place) if "://" in place else map(os.path.realpath, (str(folder), place))
        if inner.startswith(f"{outer}/") and not is_hidden(inner.removeprefix(outer)):
            raise OutputError(
                f"The output {folder} lies inside the input folder {place}, so a second run would read it as input. "
                "Choose another output, or name the input files with a glob."
            )
    if not folder.single and folder.root.stat():
        raise OutputError(f"{folder} is a file, and this job writes a folder. Choose another output.")


def _save_failure(run: Run, error: EtlError) -> None:
    """Leave the cause for `etl status`."""
    try:
        run.folder.check_lease()
        told = error.without_code if isinstance(error, OwnCodeError) else str(error)
        message = redact(" ".join(told.split())).encode(errors="replace").decode()
        run.folder.save(FAILURE, run.folder.scrubbed(message).encode())
    except StorageError as failure:
        log.info("The failure was not saved in the output: %s", failure)
