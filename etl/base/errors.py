"""Errors that carry a message for the user: what went wrong, where, and what to do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from etl.base.spelling import spell


class EtlError(Exception):
    """The base of every error that this package raises on purpose."""


class UsageError(EtlError, ValueError):
    """An option has a value that can never work."""


class InputError(EtlError):
    """An input is missing, damaged or past a limit. `source` names it where one file is to blame."""

    def __init__(self, message: str, source: str | None = None) -> None:
        super().__init__(message)
        self.source = source


class DamagedStreamError(InputError):
    """A compressed stream does not decode. What it gave before may be wrong too, since its checksum comes last."""


class ShortError(InputError):
    """These `inputs` of a mix ran out of data well before they reached their shares."""

    inputs: Sequence[str] = ()


class OutputError(EtlError):
    """The output folder holds something that this job must not touch."""


class StaleError(OutputError):
    """The output was made from other inputs or options, and cannot be brought up to date.

    `reason` is a whole sentence, or with `output` the rest of one that starts with that name.
    """

    def __init__(self, reason: str, output: str | None = None) -> None:
        sentence = f"{output} {reason}" if output else reason
        super().__init__(f"{sentence}. Pass {spell('overwrite', True)} to start again, or choose another output.")
        self.reason = f"it {reason}" if output else reason
        """Without the advice or the output's name, for a list of stale outputs."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason,), {"args": self.args}


class StorageError(EtlError):
    """Storage refused a request, or did not answer it after every retry. `may_pass` marks a temporary fault."""

    def __init__(self, message: str, writing: bool = False, source: str | None = None, may_pass: bool = False) -> None:
        super().__init__(message)
        self.writing, self.source, self.may_pass = writing, source, may_pass


class ServiceError(EtlError):
    """A server or a model that every row needs cannot be used. It stops the job, and no row is to blame."""


class IncompleteError(EtlError):
    """The job ran but did not complete. What it finished is kept, and `summary` describes it."""

    def __init__(self, message: str, summary: Any = None) -> None:
        super().__init__(message)
        self.summary = summary


class OwnCodeError(IncompleteError):
    """The user's own code failed, and the message has its traceback.

    Only the message `without_code` may be stored, since a line of source can hold a key.
    """

    has_own_traceback = True

    def __init__(self, message: str, summary: Any = None, without_code: str = "") -> None:
        super().__init__(message, summary)
        self.without_code = without_code


class UnsoundError(EtlError):
    """A fast `engine` disagreed with its reference, so nothing that it produced can be trusted."""

    def __init__(self, message: str, engine: str = "") -> None:
        super().__init__(message)
        self.engine = engine


class FrontTooShort(Exception):
    """A draw needs more rows than a shuffle has staged for it. The job handles this, and no user sees it."""

    def __init__(self, pass_number: int) -> None:
        super().__init__(pass_number)
        self.pass_number = pass_number


class MisfitError(UnsoundError):
    """Columns were typed from a sample, and a later value does not fit. `types` names types that would hold it."""

    def __init__(self, message: str, types: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.types = types or {}
