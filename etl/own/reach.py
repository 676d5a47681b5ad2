"""Hashing all that a value can reach in the user's own code, and noting the modules and files on the way."""

from __future__ import annotations

import copyreg
import dataclasses
import hashlib
import inspect
import logging
import os
import sys
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from etl.base.tracebacks import is_library
from etl.own import bytecode
from etl.own.files import Names, is_storage_url
from etl.own.modules import DYNAMIC_IMPORTS, imported_names

_ATOMS = (type(None), bool, int, float, complex, type(...), type(NotImplemented))
_STATELESS = (
    *(type(threading.Lock()), type(threading.RLock()), threading.local, logging.Logger, type(os.environ)),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet),
)
_CLASS_DATA = ("__doc__", "__slots__", "__annotations__", "__pydantic_fields__")
_HEAP_TYPE = 1 << 9
_LARGE = 100
"""In a collection with more items, a single word is data, even if a file has that name."""


class Reach:
    """Hashes values. Equal code and data give equal hashes in every process, and wherever the project lies."""

    def __init__(self, names: Names, columns: Collection[str]) -> None:
        self.names = names
        self.modules: set[str] = set()
        """The user's modules that a worker imports to unpickle the values."""
        self.late_imports: set[str] = set()
        """What functions import when they run."""
        self.data: set[str] = set()
        """The names of the variables and attributes whose values are data, and not code."""
        self.unknown: list[str] = []
        """What could not be hashed, in words."""
        self._columns, self._homes, self._route = columns, [names.working], ["the step"]
        self._seen: dict[int, tuple[Any, bytes]] = {}

    def digest(self, value: Any, name: str) -> str:
        self._route = [name]
        try:
            return self._of(value).hex()
        except RecursionError:
            self.unknown.append(f"{name}, which is nested too deeply")
            return ""

    def note_text(self, text: str, homes: Iterable[Path]) -> None:
        if is_storage_url(text):
            self.unknown.append("a file in remote storage")
        elif text not in self._columns:
            self.names.add_text(text, homes)

    def _of(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return _hashed(hex(value) if type(value) is int else repr(value))
        if type(value) is str:
            self.note_text(value, self._homes[-1:])
            return _hashed("str", self.names.portable(value))
        if type(value) in (bytes, bytearray, memoryview):
            return _hashed("bytes", bytes(value))
        if id(value) not in self._seen:
            # The value is held, so that no other gets its id. A cycle finds the provisional hash.
            self._seen[id(value)] = (value, _hashed("cycle", type(value).__name__, _name_of(value)))
            self._note_module(value)
            self._seen[id(value)] = (value, _hashed(type(value).__name__, *self._parts(value)))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[str | bytes]:
        kind = type(value)
        if kind in (list, tuple):
            return self._items(value)
        if isinstance(value, set | frozenset):
            items = sorted(self._items(sorted(value, key=_name_of)))
            return [self._of(kind), self._of(getattr(value, "__dict__", None)), *items]
        if kind in (dict, MappingProxyType):
            return [*self._items(list(value)), *self._items(list(value.values()))]
        if isinstance(value, _STATELESS) or value is sys.stdout or value is sys.stderr:
            return []
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, Path):
            self.names.add_path(str(value))
            return [self.names.portable(str(value))]
        if (parts := _parts_of(value)) is not None:
            return map(self._of, parts)
        return self._reduced(value)

    def _items(self, items: Collection[Any]) -> list[bytes]:
        if len(items) <= _LARGE:
            return [self._of(item) for item in items]
        return [_word(item) or self._of(item) for item in items]

    def _named(self, values: Mapping[str, Any]) -> Iterator[str | bytes]:
        for name, value in values.items():
            self._note_data(name, value)
            self._route.append(name)
            yield from (name, self._of(value))
            self._route.pop()

    def _module(self, module: ModuleType) -> Iterator[str | bytes]:
        yield module.__name__
        if _is_own(vars(module)):
            # Which submodules are attributes depends on what has been imported. Their files count in any case.
            values = ((name, value) for name, value in vars(module).items() if not isinstance(value, ModuleType))
            yield from self._named({name: value for name, value in values if not name.startswith("__")})

    def _class(self, kind: type) -> Iterator[str | bytes]:
        yield kind.__qualname__
        home = sys.modules.get(kind.__module__)
        # A class that `make_dataclass` or the like made names a library's module, which does not hold it.
        if home and not _is_own(vars(home)) and (_is_importable(kind) or not kind.__flags__ & _HEAP_TYPE):
            yield kind.__module__
            return
        yield from map(self._of, (type(kind), *kind.__bases__))
        members = {name: value for name, value in vars(kind).items() if _is_member(name, value)}
        if dataclasses.is_dataclass(kind):
            members.pop("__doc__", None)  # it may show the addresses of the defaults
        yield from self._named(members)

    def _function(self, function: FunctionType) -> Iterator[str | bytes]:
        code, scope = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        # From Python 3.14, a class has a function for its annotations, which holds the class's own namespace.
        closure = {name: value for name, cell in cells if name != "__classdict__" for value in _contents(cell)}
        if not _is_own(scope):
            yield from (scope["__name__"], code.co_qualname)
            if "<locals>" in code.co_qualname:  # as a decorator makes it, around a function of the user's
                yield from self._named({**closure, **vars(function)})
            return
        self._homes.append(home_of(function) or self.names.working)
        yield from (function.__name__, self._of(code), function.__doc__ or "")
        yield from map(self._of, (function.__defaults__, function.__kwdefaults__, vars(function)))
        for name, is_global, accesses in bytecode.uses(code):
            variables = scope if is_global else closure
            if name in variables and name not in ("__file__", "__name__"):
                yield from self._named({name: self._narrowed(variables[name], accesses)})
        for module, level, names in bytecode.imports(code):
            self.late_imports.update(imported_names(module, level, names, scope.get("__package__")))
        if any(DYNAMIC_IMPORTS.intersection(each.co_names) for each in bytecode.all_code(code)):
            self.unknown.append(f"a module that {function.__name__} imports by a computed name")
        self._homes.pop()

    def _code(self, code: CodeType) -> Iterator[str | bytes]:
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        yield repr((names, code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount))
        yield code.co_exceptiontable
        for operation, operand in bytecode.operations(code):
            yield from (operation, self._of(operand))

    def _narrowed(self, value: Any, accesses: Iterable[bytecode.Access]) -> Any:
        """The part of `value` that the accesses lead to, as far as that can be told without running any code."""
        for kind, key in accesses:
            if kind == "attribute" and _holds_attribute(value, key):
                self._note_module(value)
                value = vars(value)[key]
                self._note_data(key, value)
            elif kind == "item" and type(value) is dict and key in value:
                value = value[key]
            elif kind == "path" and isinstance(value, str | Path) and "://" not in str(value):
                value = Path(value, key)
            else:
                break
        return value

    def _reduced(self, value: Any) -> Iterable[str | bytes]:
        """By what pickle would store of it."""
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # noqa: BLE001 (each class refuses in its own way)
            self.unknown.append(f"{self._route[-1]}, which holds a {type(value).__name__}")
            return []
        if isinstance(reduced, str):
            return [str(getattr(value, "__module__", "")), reduced, self._of(getattr(value, "__wrapped__", None))]
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        return map(self._of, [type(value), *parts])

    def _note_data(self, name: str, value: Any) -> None:
        if not isinstance(value, (FunctionType, type, ModuleType, *_STATELESS)):
            self.data.add(name)

    def _note_module(self, value: Any) -> None:
        module = value if isinstance(value, ModuleType) else None
        if callable(value) and _is_importable(value):
            module = sys.modules[value.__module__]
        if module and _is_own(vars(module)) and module.__name__ != "__main__":
            self.modules.add(module.__name__)


def home_of(function: Any) -> Path | None:
    """The folder of the file that defines `function`, if it is the user's and has one."""
    function = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(function, "__module__", ""))
    scope = getattr(function, "__globals__", vars(module) if module else {})
    file = scope.get("__file__")
    return Path(file).absolute().parent if file and _is_own(scope) else None


def _parts_of(value: Any) -> list[Any] | None:
    """The parts of a value that pickle refuses, or stores differently each time."""
    if isinstance(value, pd.DataFrame):
        return [value.columns, value.index, *(column.array for _, column in value.items())]
    if isinstance(value, pd.Series):
        return [value.name, value.index, value.array]
    if isinstance(value, pd.RangeIndex):
        return [value.name, value.start, value.stop, value.step]
    if isinstance(value, pd.Index):
        return [list(value.names), value.tolist() if value.nlevels > 1 else value.array]
    if isinstance(value, pd.arrays.ArrowExtensionArray):
        return [pa.array(value)]
    if isinstance(value, pd.arrays.NumpyExtensionArray):
        return [value.to_numpy()]
    if isinstance(value, pa.Table | pa.RecordBatch):
        return [value.column_names, *value.columns]
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return [value.type, value.to_pylist()]
    if type(value) in (np.ndarray, np.memmap):
        data = value.tolist() if value.dtype.kind in "OUT" else hashlib.sha256(value.tobytes()).digest()
        return [str(value.dtype).encode(), value.shape, data]
    if hasattr(type(value), "untyped_storage"):  # a PyTorch tensor, whose pickle holds its address
        flat = value.detach().cpu().reshape(-1).contiguous().view(sys.modules["torch"].uint8)
        return [str(value.dtype).encode(), tuple(value.shape), flat.numpy()]
    if isinstance(value, MethodType | BuiltinFunctionType):
        return _parts_of_method(value)
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset, value.fdel]
    if isinstance(value, type({}.keys()) | type({}.values()) | type({}.items())):
        return [list(value)]
    return None


def _parts_of_method(method: Any) -> list[Any]:
    owner, name = method.__self__, _name_of(method).rpartition(".")[2]
    home = type(owner).__module__
    # Functions such as `random.random` are methods of an object that each process seeds anew.
    if getattr(sys.modules.get(home), name, None) is method and not _is_own(vars(sys.modules[home])):
        return [f"{home}.{name}".encode()]
    return [getattr(method, "__func__", name.encode()), owner]


def _is_own(scope: Mapping[str, Any]) -> bool:
    """Whether these globals are those of the user's code."""
    path = scope.get("__file__") or next(iter(scope.get("__path__", ())), None)
    name = scope.get("__name__", "__main__")
    parent = sys.modules.get(name.partition(".")[0])
    return not is_library(name, path or getattr(parent, "__file__", None))


def _is_importable(value: Any) -> bool:
    found = sys.modules.get(str(getattr(value, "__module__", "")))
    for name in _name_of(value).split("."):
        found = getattr(found, name, None)
    return found is value


def _is_member(name: str, value: Any) -> bool:
    """False for what Python itself keeps in a class, such as line numbers and caches."""
    if name == "__annotations__" and not value:  # Python adds an empty one when it is first asked for
        return False
    if name.startswith("__") and name.endswith("__"):
        return name in _CLASS_DATA or callable(value) or isinstance(value, classmethod | property)
    return name != "_abc_impl"


def _holds_attribute(value: Any, name: str) -> bool:
    if isinstance(value, type) or (isinstance(value, ModuleType) and not _is_own(vars(value))):
        return False
    own = getattr(value, "__dict__", {})
    return name in own and inspect.getattr_static(value, name) is own[name]


def _name_of(value: Any) -> str:
    if type(value) is str or type(value) in _ATOMS:
        return str(value)
    name = getattr(value, "__qualname__", "") if callable(value) else ""
    return name if isinstance(name, str) else ""


def _contents(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # the variable is not set yet
        return []


def _word(item: Any) -> bytes | None:
    """A quick stand-in for the hash of a text that cannot be a path."""
    is_word = type(item) is str and "/" not in item and "." not in item
    return b"word " + item.encode(errors="surrogatepass") if is_word else None


def _hashed(*parts: str | bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.digest()
