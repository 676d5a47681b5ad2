"""An error in the user's own code, as plain values that travel from a worker and print as a short traceback."""

from __future__ import annotations

import errno
import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from etl.base import activity
from etl.base.errors import EtlError
from etl.base.temporary import without_temporary_paths

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_PACKAGE_FOLDERS = frozenset(("site-packages", "dist-packages"))
_MOST_CALLS = 16
_LONGEST_MESSAGE = 2000
_CELL = re.compile(r".*/ipykernel_\d+/\d+\.py")
_RECIPE_MODULE = re.compile(r"^etl_recipe_[0-9a-f]+\.")
_PICKLED = "<dynamic-code>"
"""The file name that cloudpickle gives to code."""
_ATTACHED = "_etl_code_error"


def is_library(name: str, path: str | None) -> bool:
    """Whether the module is installed. Anything else is the user's own, also an editable install."""
    top = name.partition(".")[0]
    if top == "etl" or path is None:
        return top == "etl" or top in sys.stdlib_module_names
    if top == "__main__":
        return False
    file = Path(path)
    is_built_in = path in ("built-in", "frozen") or path.startswith("<frozen ")
    return is_built_in or file.is_relative_to(_STANDARD_LIBRARY) or not _PACKAGE_FOLDERS.isdisjoint(file.parts)


class _Call(NamedTuple):
    file: str
    line: int
    function: str
    source: str
    """Empty if the worker cannot read the file, as with a notebook's cell."""
    library: str
    """Empty for the user's own code."""

    def __str__(self) -> str:
        source = self.source or linecache.getline(self.file, self.line).strip()
        place = f"  {_file_name(self.file)}, line {self.line}, in {self.function}"
        return f"{place}\n    {source}" if source else place


class _Raised(NamedTuple):
    calls: tuple[_Call, ...]
    message: str
    """With the name of its type."""


@dataclass
class CodeError(Exception):
    """Stands in for an error in the user's code, whose own type the driver may be unable to import."""

    chain: tuple[_Raised, ...]
    """The errors that led to it come first."""
    step: str = ""
    rows: str = ""
    """Which ones the code was given."""
    partition: int | None = None

    __hash__ = Exception.__hash__

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.chain, self.step, self.rows, self.partition)

    def __str__(self) -> str:
        return self.chain[-1].message

    @classmethod
    def of(cls, error: BaseException, sources: Mapping[str, str] | None = None, own_package: str = "") -> CodeError:
        """`sources` are the texts that ran, by their paths. `own_package` counts as the user's, though installed."""
        chain, seen = list[_Raised](), set[int]()
        cause: BaseException | None = error
        while cause is not None and id(cause) not in seen:
            seen.add(id(cause))
            calls = _calls_of(cause, sources or {}, own_package)
            if calls or cause is error:  # what a library raised and caught by itself is of no interest
                message = _RECIPE_MODULE.sub("", "".join(traceback.format_exception_only(cause)).strip())
                chain.insert(0, _Raised(calls, without_temporary_paths(message)))
            cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
        return cls(tuple(chain))

    @property
    def has_own_calls(self) -> bool:
        return bool(self.chain[-1].calls)

    @property
    def origin(self) -> tuple[object, ...]:
        """Equal for two errors of one type from the same line, whatever row each message quotes."""
        last = self.chain[-1]
        return self.step, last.message.partition(":")[0], *(call[:2] for call in last.calls if not call.library)

    def with_texts(self, change: Callable[[str], str]) -> CodeError:
        """With `change` applied to each message and each line of source."""
        chain = (
            _Raised(tuple(call._replace(source=change(call.source)) for call in calls), change(message))
            for calls, message in self.chain
        )
        return replace(self, chain=tuple(chain))

    def attach_to(self, error: BaseException) -> None:
        """Plain Dask then still raises `error` itself, and a job finds this with `code_error_of`."""
        vars(error)[_ATTACHED] = self

    def traceback(self) -> str:
        return "\n\nThat led to:\n".join(map(_formatted, self.chain))


def code_error_of(error: BaseException) -> CodeError | None:
    return error if isinstance(error, CodeError) else vars(error).get(_ATTACHED)


def result_or_code_error(function: Callable[..., Any], *values: Any) -> Any:
    """For a task. A `CodeError` is given back and not raised, since Dask would print it for each attempt."""
    if earlier := next((value for value in values if isinstance(value, CodeError)), None):
        return earlier
    try:
        return function(*values)
    except EtlError:
        raise
    except Exception as error:
        found = code_error_of(error) or CodeError.of(error)
        is_disk_full = getattr(error, "errno", None) == errno.ENOSPC
        if found is not error and not found.step and (is_disk_full or not found.has_own_calls):
            raise
        return replace(found, partition=activity.current().partition)


def _calls_of(error: BaseException, sources: Mapping[str, str], own_package: str) -> tuple[_Call, ...]:
    """From the first call of the user's own code on."""
    calls: list[_Call] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__", "")).partition(".")[0]
        module_file = frame.f_globals.get("__file__") or file
        file = module_file if file == _PICKLED else file
        if package != own_package and (is_library(package, module_file) or file.endswith((".pyx", ".pxi"))):
            calls += [_Call(file, line, "", "", package)] if calls else []
            continue
        lines = sources[file].split("\n") if file in sources else linecache.getlines(file, frame.f_globals)
        calls.append(_Call(file, line, frame.f_code.co_name, "".join(lines[line - 1 : line]).strip(), ""))
    return tuple(calls)


def _formatted(raised: _Raised) -> str:
    lines: list[str] = []
    for is_of_library, group in groupby(raised.calls, lambda call: bool(call.library)):
        if is_of_library:
            lines.append(f"  (inside {', '.join(dict.fromkeys(call.library for call in group))})")
        else:
            lines += map(str, group)
    if (left_out := len(lines) - _MOST_CALLS) > 0:
        lines[_MOST_CALLS // 2 : -_MOST_CALLS // 2] = [f"  ({left_out:,} more calls)"]
    message = raised.message if len(raised.message) < _LONGEST_MESSAGE else f"{raised.message[:_LONGEST_MESSAGE]}..."
    return "\n".join([*(["Traceback (most recent call last):"] if lines else []), *lines, message])


def _file_name(path: str) -> str:
    """A notebook gives each cell the name of a temporary file."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if label := shell and shell.compile.format_code_name(path):
        return " ".join(label)
    return "A cell" if path == _PICKLED or _CELL.fullmatch(path) else f'File "{without_temporary_paths(path)}"'
