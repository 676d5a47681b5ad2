"""The error that ends a job whose units failed. It states each cause once, however many units met it."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from etl.base.errors import IncompleteError, OwnCodeError
from etl.base.secrets import redact
from etl.base.sizes import plural
from etl.base.spelling import spell
from etl.base.tracebacks import CodeError
from etl.run.output import Run
from etl.run.schedule.tasks import Failure

_CAUSES_SHOWN = 10
_UNITS_NAMED = 5
_PLACE_IN_A_FILE = re.compile(r"\b(line|row|byte|record) \d[\d,]*")


def refuse_failures(run: Run, failures: Sequence[Failure], untried: int = 0) -> None:
    """Raise if any unit failed. `untried` counts those that were not started, since they would have failed too."""
    if not failures:
        return
    failures = sorted(failures, key=lambda failure: failure.name)
    by_cause: dict[Hashable, list[Failure]] = {}
    for failure in failures:
        by_cause.setdefault(kind_of(failure), []).append(failure)
    groups = list(by_cause.values())
    stopped = f", so {untried:,} more {'was' if untried == 1 else 'were'} not tried" if untried else ""
    head = f"{plural(len(failures), 'unit')} failed{stopped}:"
    tail = [_advice(failures)]
    if unshown := sum(map(len, groups[_CAUSES_SHOWN:])):
        tail.insert(0, f"  and {unshown:,} more, which {spell('log_file')} lists")

    def message(with_code: bool) -> str:
        lines = (line for group in groups[:_CAUSES_SHOWN] for line in _lines_of(group, with_code))
        return run.folder.scrubbed("\n".join([head, *lines, *tail]))

    if any(isinstance(failure.error, CodeError) for failure in failures):
        raise OwnCodeError(message(with_code=True), run.summary(), message(with_code=False)) from None
    # Python would print the cause, which may quote a row that the job is to redact.
    cause = None if run.folder.scrub else failures[0].error
    raise IncompleteError(message(with_code=False), run.summary()) from cause


def kind_of(failure: Failure) -> Hashable:
    """Equal for failures that differ only in the file, or the place in it."""
    if isinstance(failure.error, CodeError):
        return failure.error.origin
    cause = failure.cause
    for file in filter(None, (failure.blamed_file, *failure.covers.split(", "))):
        cause = cause.replace(redact(file), "")
    return _PLACE_IN_A_FILE.sub("", cause)


def _lines_of(group: Sequence[Failure], with_code: bool) -> list[str]:
    first, *others = group
    error = first.error
    if with_code and isinstance(error, CodeError):
        lines = [f"  {first.name}: {_place_of(first, error)}:", "", redact(error.traceback()), ""]
    else:
        lines = [f"  {first.place}: {first.cause}"]
    if others:
        # Units of one file need not each repeat its name.
        places = [each.name if each.covers == first.covers else each.place for each in others[:_UNITS_NAMED]]
        more = f" and {len(others) - _UNITS_NAMED:,} more" if others[_UNITS_NAMED:] else ""
        lines.append(f"  The same in {', '.join(places)}{more}.")
    return lines


def _place_of(failure: Failure, error: CodeError) -> str:
    partition = "" if error.partition is None else f" on partition {error.partition}"
    rows = error.rows or failure.files
    return redact(f"{error.step or 'your code'} failed{partition}{f' ({rows})' if rows else ''}")


def _advice(failures: Sequence[Failure]) -> str:
    may_skip = all(failure.is_skippable for failure in failures)
    skipping = f", or add {spell('skip', True)} to accept the loss" if may_skip else ""
    return f"Finished work is kept. Fix the cause and run the same command again{skipping}."
