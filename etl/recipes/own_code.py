"""A function that a recipe names as `FILE.py:FUNCTION`."""

from __future__ import annotations

import functools
import hashlib
import inspect
import sys
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from etl.base.errors import UsageError


class FileFunction:
    """It holds the file's text, which a job compares and a worker runs. So looking at a recipe runs none of it."""

    __slots__ = ("__dict__", "_path")  # a job compares `__dict__`, and the file may move

    def __init__(self, path: Path, name: str) -> None:
        self._path, self.__name__ = path, name
        try:
            self.function, self.text = name, decode_source(path.read_bytes())
        except (OSError, SyntaxError, UnicodeDecodeError) as error:
            raise UsageError(f"Cannot read {path}: {error}.") from None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return getattr(_module(_File(self._path, self.text)), self.function)(*arguments, **keywords)


def check_call(function: FileFunction, arguments: int, keywords: dict[str, Any]) -> None:
    """Run the function's file, and refuse if the function is not there or does not take these arguments."""
    path, name = function._path, function.function
    try:
        module = _module(_File(path, function.text))
    except Exception as error:
        raise UsageError(f"{path} fails with {type(error).__name__}: {error}") from error
    if not callable(found := getattr(module, name, None)):
        raise UsageError(f"{path} has no function {name}.")
    try:
        inspect.signature(found).bind(*range(arguments), **keywords)
    except TypeError as error:
        raise UsageError(f"{name} cannot be called with these keys: {error}.") from None


@dataclass(frozen=True)
class _File:
    path: Path
    text: str


@functools.cache
def _module(file: _File) -> ModuleType:
    module = ModuleType(f"etl_recipe_{hashlib.sha256(repr(file).encode()).hexdigest()[:16]}")
    module.__file__ = str(file.path)
    sys.modules[module.__name__] = module
    if str(file.path.parent) not in sys.path:
        sys.path.append(str(file.path.parent))  # as a script, it may import its neighbours
    exec(compile(file.text, file.path, "exec", dont_inherit=True), vars(module))
    return module
