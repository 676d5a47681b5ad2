"""What the scheduler is given, and what it gives back."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from etl.base.errors import EtlError, StorageError
from etl.base.inputs import InputFile
from etl.base.secrets import redact
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.base.temporary import without_temporary_paths
from etl.base.tracebacks import CodeError
from etl.run.output import Controls, Folder, Summary

_LONGEST_FILES = 300


class Owner(Protocol):
    """What the loop and its policy ask of the work that tasks belong to: a job's `Run`, or a `Scan` of an output."""

    folder: Folder
    controls: Controls
    accepts_losses: bool

    @property
    def sample_inputs(self) -> Sequence[InputFile]: ...

    def landmarks(self) -> list[Location]: ...

    def check_lease(self) -> None: ...

    def summary(self) -> Summary: ...


@dataclass(frozen=True)
class Call:
    """`function(*values)` on a worker, with the values of these Dask `futures`."""

    function: Callable[..., Any]
    futures: Sequence[Any] = ()

    def itself(self) -> Call:
        """For a task whose every attempt makes this same call."""
        return self


@dataclass(eq=False)
class Task:
    name: str
    call: Callable[[], Call]
    """Builds the call for each attempt. It is built late, to keep a large plan small."""
    label: str
    """Its name on the dashboard."""
    covers: str = ""
    """Its input, in words for a message."""
    weight: float = 1
    """What it adds to the progress of its pass."""
    lane: str | None = None
    """Tasks of one lane are cheapest when the same worker runs them in order."""
    urgent: bool = False
    """True if it frees memory or staging, and so should run before tasks that fill them."""
    resources: Mapping[str, float] = field(default_factory=dict)
    measure: Callable[[Any], Any] | None = None
    """If given, the result stays on its worker, and the driver fetches only this function of it."""
    give_up: Callable[[Failure], bool] | None = None
    """If the user accepts losses: leaves out of later calls what failed, and says whether there was such a thing."""
    on_success: Callable[[], None] | None = None


class WorkerDied(Exception):
    """The worker died each time that it ran the task."""


@dataclass(frozen=True)
class Failure:
    name: str
    covers: str
    error: BaseException
    is_skippable: bool = False

    def __str__(self) -> str:
        where = f"{self.name} ({self.covers})" if self.covers else self.name
        return redact(f"{where}: {self.cause}")

    @property
    def files(self) -> str:
        """For a message. The manifest and the log get the name of every file."""
        return self.covers if len(self.covers) < _LONGEST_FILES else f"{self.covers[:_LONGEST_FILES]}..."

    @property
    def place(self) -> str:
        return redact(f"{self.name} ({self.files})" if self.covers else self.name)

    @property
    def cause(self) -> str:
        if isinstance(self.error, WorkerDied):
            return f"Its worker died each time. If memory ran out, raise {spell('memory_limit')}."
        if isinstance(self.error, OSError) and self.error.errno == errno.ENOSPC:
            return f"A worker's temporary files filled its disk. Name a larger one with {spell('spill_dir')}."
        kind = "" if isinstance(self.error, EtlError | CodeError) else f"{type(self.error).__name__}: "
        return redact(without_temporary_paths(f"{kind}{self.error}"))

    @property
    def blamed_file(self) -> str | None:
        return getattr(self.error, "source", None) if isinstance(self.error, EtlError) else None

    @property
    def is_of_writing(self) -> bool:
        return isinstance(self.error, StorageError) and self.error.writing


@dataclass(frozen=True)
class Ended:
    """A task that succeeded, or that the policy has given up on."""

    task: Task
    result: Any = None
    failure: Failure | None = None
    worker: str | None = None
    future: Any = None
    """For a task with a `measure`, the result on its worker."""
