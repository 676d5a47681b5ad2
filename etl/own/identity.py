"""What a job records of a user's function, so that a later run can tell whether it is still the same."""

from __future__ import annotations

import functools
import hashlib
import inspect
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import msgspec
from dask.tokenize import TokenizationError, tokenize

from etl.base.errors import UsageError

_LONGEST_SHOWN = 200


def name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def code_identity(function: Any) -> dict[str, str]:
    """A hash of the function's source, of the plain values that it refers to, and of its helpers in the same module."""
    text = "\n".join(_describe(function, set()))
    return {"name": name_of(function), "sha256": hashlib.sha256(text.encode(errors="replace")).hexdigest()}


def value_identity(name: str, value: Any) -> Any:
    """An option as JSON if that is short, and otherwise a hash of it."""
    if inspect.isfunction(value) or isinstance(value, functools.partial):
        return code_identity(value)
    data = _as_json(value)
    if data is not None and len(data) <= _LONGEST_SHOWN:
        return msgspec.json.decode(data)
    try:
        data = data or str(tokenize(value, ensure_deterministic=True)).encode()
    except TokenizationError:
        raise UsageError(
            f"The option {name} is a {type(value).__name__}, which etl cannot compare with that of an earlier run. "
            "Make it in `setup`, and pass what it is made from."
        ) from None
    return {"name": type(value).__name__, "sha256": hashlib.sha256(data).hexdigest()}


def _describe(function: Any, seen: set[Any]) -> Iterator[str]:
    if isinstance(function, functools.partial):
        yield from _describe(function.func, seen)
        bound = [*enumerate(function.args), *function.keywords.items()]
        yield from (f"{key}={value_identity(str(key), value)}" for key, value in bound)
        return
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType):  # a class, a method or an object that can be called
        owner = getattr(function, "__self__", function)
        kind = owner if isinstance(owner, type) else type(owner)
        yield f"{kind.__qualname__} {getattr(function, '__name__', '')}"
        for method in vars(kind).values():
            yield from _describe(method, seen) if isinstance(method, FunctionType) else ()
        yield from _values(getattr(owner, "__dict__", {}))
        return
    if function in seen:
        return
    seen.add(function)
    yield _source(function)
    yield from _values({"defaults": function.__defaults__, **(function.__kwdefaults__ or {})})
    used = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    used |= inspect.getclosurevars(function).nonlocals
    yield from _values(used)
    for _, value in sorted(used.items()):
        if isinstance(value, FunctionType | type) and value.__module__ == function.__module__ and value not in seen:
            seen.update([value] if isinstance(value, type) else ())
            yield from _describe(value, seen)


def _values(named: Any) -> Iterator[str]:
    for name, value in sorted(named.items()):
        if not name.startswith("__") and (data := _as_json(value)) is not None:
            yield f"{name}={data.decode()}"


def _as_json(value: Any) -> bytes | None:
    try:
        return msgspec.json.encode(value, order="deterministic", enc_hook=_plain)
    except (TypeError, ValueError, RecursionError):
        return None


def _plain(value: Any) -> Any:
    """Paths, patterns and NumPy's values are as plain as numbers and strings."""
    for attribute in ("__fspath__", "tolist"):
        if callable(convert := getattr(value, attribute, None)) and not isinstance(value, type):
            return convert()
    if hasattr(value, "pattern") and hasattr(value, "flags"):
        return [value.pattern, value.flags]
    raise TypeError(type(value))


def _source(function: FunctionType) -> str:
    try:
        # A lambda's source is the whole line that holds it.
        if function.__name__ != "<lambda>":
            return textwrap.dedent(inspect.getsource(function))
    except OSError:
        pass  # as in `python -c`, where the compiled code has to do
    return _compiled(function.__code__)


def _compiled(code: CodeType) -> str:
    constants = [_compiled(value) if isinstance(value, CodeType) else _as_json(value) for value in code.co_consts]
    return f"{code.co_code.hex()} {code.co_names} {constants}"


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(value) for value in code.co_consts if isinstance(value, CodeType)))
