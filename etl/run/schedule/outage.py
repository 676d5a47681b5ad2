"""Telling an outage of storage from a bad file, and waiting for it to end."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable
from typing import TypeVar

from etl.base.errors import EtlError, IncompleteError, InputError, StorageError, UsageError
from etl.base.inputs import InputFile
from etl.base.retry import explained
from etl.base.storage import concurrently
from etl.run.output import JOB, Run
from etl.run.schedule.tasks import Owner

T = TypeVar("T")
ATTEMPTS = 3
"""For a storage error that may pass, while storage otherwise answers."""
PATIENCE = "ETL_OUTAGE_SECONDS"
_DEFAULT_PATIENCE = "120"
_PAUSE = 1.0

log = logging.getLogger("etl")


def wait_for_storage(run: Owner, show: Callable[[str], None]) -> bool:
    """Return once the output and an input can be read, and say whether that took a wait. `show` gets the reason."""
    deadline, waited = time.monotonic() + patience(), False
    while error := _probe(run):
        if time.monotonic() >= deadline:
            raise storage_keeps_failing(run, error)
        show(f"waiting for storage: {error}")
        waited = True
        time.sleep(_PAUSE)
    return waited


def storage_keeps_failing(run: Owner, error: BaseException) -> IncompleteError:
    return IncompleteError(f"Storage keeps failing. Finished work is kept. {error}", run.summary())


def on_driver(run: Run, action: Callable[[], T]) -> T:
    """Do work that is safe to repeat, under the policy that tasks have for storage errors."""
    failures = 0
    while True:
        try:
            if failures:
                run.reload()
            return action()
        except StorageError as error:
            if not error.may_pass:
                raise
            log.info("Failed on the driver: %s", error)
            if wait_for_storage(run, log.warning):
                failures = 0
            failures += 1
            if failures == ATTEMPTS:
                raise storage_keeps_failing(run, error) from error


def patience() -> float:
    """For how many seconds an outage is waited out."""
    value = os.environ.get(PATIENCE, _DEFAULT_PATIENCE)
    try:
        return float(value)
    except ValueError:
        raise UsageError(f"{PATIENCE} is a number of seconds, not {value!r}.") from None


def _probe(run: Owner) -> EtlError | None:
    """Why storage seems away. One readable input is enough, since the others may simply be bad."""
    try:
        (run.folder.state / JOB).stat()
    except StorageError as error:
        return error
    errors = concurrently(_read_a_byte, run.sample_inputs)
    return errors[0] if errors and all(errors) else None


def _read_a_byte(file: InputFile) -> EtlError | None:
    try:
        with explained(f"read {file.name}"), file.location.open(file.size) as raw:
            raw.read(1)
    except StorageError as error:
        return error
    except InputError as error:
        log.info("Storage answers, but: %s", error)
    return None
