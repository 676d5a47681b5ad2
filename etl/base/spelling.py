"""Naming an option in a message as the user writes it: as a flag, a Python keyword or a recipe's key.

A message calls `spell` when it is made, so never at import. Threads and workers learn the caller from `for_caller`.
"""

from __future__ import annotations

import functools
import json
import shlex
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_KEYWORDS = {"dedup": "method", "extract": "method", "score": "model"}
"""The flags that have a keyword of another name."""
_FLAGS = {"columns": "keep"}
"""The keywords that have a flag, and so a recipe's key, of another name."""
_NOT_KEYWORDS = {
    "endpoint_url": "endpoint_url in storage_options",
    "log_file": "the logger 'etl'",
    "memory_limit": "etl.cluster's memory_limit",
}
"""What Python has in place of these flags."""


class _Caller(NamedTuple):
    is_python: bool = False
    recipe_keys: frozenset[str] = frozenset()
    """Empty outside a recipe. A recipe's other options, such as overwrite, come from the command or from Python."""


_COMMAND, _PYTHON = _Caller(), _Caller(is_python=True)
_caller = ContextVar("caller", default=_COMMAND)


def spell(option: str, value: str | float | None = None) -> str:
    """`--max-length 512`, `max_length=512` or `max_length: 512`, for whoever called. True turns a switch on."""
    caller, name = _caller.get(), _FLAGS.get(option, option)
    if name in caller.recipe_keys:
        return _key(name, value)
    return _keyword(option, value) if caller.is_python else flag(name, value)


def spell_stored(name: str) -> str:
    """The name of a stored option. It need not be a flag, so a command gets its hyphens but no dashes before it."""
    return name.replace("_", "-") if _caller.get() == _COMMAND else name


def this_run() -> str:
    """What a message calls the job that is being asked for, when it compares it with a stored one."""
    return "the recipe" if _caller.get().recipe_keys else "this run"


def flag(option: str, value: str | float | None = None) -> str:
    """The command's spelling. Text that is stored in an output uses it, so that the bytes are the same for all."""
    name = "--" + option.replace("_", "-")
    return name if value is None or value is True else f"{name} {shlex.quote(str(value))}"


def _keyword(option: str, value: str | float | None) -> str:
    if option in _NOT_KEYWORDS:
        return _NOT_KEYWORDS[option]
    name = _KEYWORDS.get(option, option)
    if value is None:
        return name
    return f"{name}={json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value}"


def _key(option: str, value: str | float | None) -> str:
    if value is None:
        return option
    needs_no_quotes = isinstance(value, str) and shlex.quote(value) == value
    return f"{option}: {value if needs_no_quotes else json.dumps(value, ensure_ascii=False)}"


def in_recipe(keys: Collection[str]) -> AbstractContextManager[None]:
    """In this block, messages spell the options among `keys` as a recipe does."""
    return _called_by(_caller.get()._replace(recipe_keys=frozenset(keys)))


def for_caller(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, with messages for the present caller even if it runs in another thread or process."""
    return functools.partial(_call, _caller.get(), function)


def for_python(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as a part of the public API, whose messages name keywords."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return _call(_PYTHON, function, *arguments, **keywords)
        except Exception as error:
            # The message has the traceback that matters, and our own calls would bury it.
            if getattr(error, "has_own_traceback", False):
                raise error.with_traceback(None) from None
            raise

    return call


def _call(caller: _Caller, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    with _called_by(caller):
        return function(*arguments, **keywords)


@contextmanager
def _called_by(caller: _Caller) -> Iterator[None]:
    token = _caller.set(caller)
    try:
        yield
    finally:
        _caller.reset(token)
