"""Running a step's code on a worker, which may have run other versions of it before."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import io
import marshal
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from etl.own.modules import Module

_SETUPS_KEPT = 8
_CACHES_KEPT = 256
_CACHED_FUNCTION = type(functools.cache(len))

_lock = threading.RLock()
_loaded: dict[tuple[str, str], Any] = {}
"""The versions of the modules and files that this process has used since it last forgot all."""
_setups: dict[str, Any] = {}
_caches: dict[str, Any] = {}


@dataclass(frozen=True)
class FileFunction:
    """A function that is known by its file and its name, so that looking at a recipe runs none of its code."""

    path: Path
    name: str
    folder: Path | None = None
    """What relative paths start from. By default it is the folder of the file."""
    per_row: bool | None = None
    """Whether its result for a row depends on no other row. By default its source and a trial decide."""
    unread: tuple[str, ...] = ()
    """Columns that only pass through it, unless its file names them."""

    @property
    def module(self) -> str:
        return f"etl_recipe_{hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]}"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return getattr(self.imported(), self.name)(*arguments, **keywords)

    def imported(self) -> ModuleType:
        """Call it in the function's `Surroundings`."""
        if str(self.path.parent) not in sys.path:
            sys.path.append(str(self.path.parent))  # for neighbours that it imports by a computed name
        return importlib.import_module(self.module)


@dataclass(frozen=True)
class Surroundings:
    """The modules and the working folder that a step's code was hashed with."""

    modules: Mapping[str, Module] = field(repr=False)
    working: Path | None
    owner: tuple[str, int] | None = None
    """The process whose own imports were hashed, and so are left as they are."""

    @contextmanager
    def entered(self, files: Mapping[tuple[str, str], Any]) -> Iterator[None]:
        """`files` are the versions of what else the code may have read, and kept."""
        with _lock:
            self._forget_other_versions(files)
        finder = _Finder(self.modules)
        sys.meta_path.insert(0, finder)
        try:
            with _WORKING.at(self.working) if self.working and self.working.is_dir() else nullcontext():
                yield
        finally:
            sys.meta_path.remove(finder)

    def _forget_other_versions(self, files: Mapping[tuple[str, str], Any]) -> None:
        modules = {} if self.owner == this_process() else self.modules
        versions = {**files, **{("module", name): module for name, module in modules.items()}}
        unknown = [name for name in modules if name in sys.modules and ("module", name) not in _loaded]
        if unknown or any(_loaded.get(key, version) != version for key, version in versions.items()):
            for name in [*modules, *(name for kind, name in _loaded if kind == "module")]:
                sys.modules.pop(name, None)
            for kept in (_loaded, _setups, _caches):
                kept.clear()
        _loaded.update(versions)


@dataclass(frozen=True)
class Code:
    """The function, its setup and its options, as they were when the step was made."""

    pickled: bytes = field(repr=False)
    setup_key: str
    surroundings: Surroundings

    @classmethod
    def of(cls, function: Any, setup: Any, options: Any, version: Any, surroundings: Surroundings) -> Code:
        key = hashlib.sha256(_pickled(setup, "") + repr((version, surroundings.working)).encode()).hexdigest()
        return cls(_pickled((function, setup, options), uuid.uuid4().hex), key, surroundings)

    def __call__(self, live: Any, files: Mapping[tuple[str, str], Any]) -> Any:
        with self.surroundings.entered(files):
            function, setup, options = cloudpickle.loads(self.pickled)
            if setup is None:
                return function(live, **options)
            with _lock:
                made = _kept(_setups, self.setup_key, setup, _SETUPS_KEPT)
            return function(live, made, **options)


def this_process() -> tuple[str, int]:
    return os.uname().nodename, os.getpid()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also sends a function under `functools.cache`, which pickle can only look for by its name."""

    token = ""
    """Empty where the pickle is only hashed."""

    def reducer_override(self, value: Any) -> Any:
        if self.token and isinstance(value, CodeType):  # cloudpickle drops the file name, which a traceback needs
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, _CACHED_FUNCTION):
            cached: Any = value
            home = sys.modules.get(cached.__module__) if cached.__module__ != "__main__" else None
            if home is None or "<" in cached.__qualname__:
                return _cached, (f"{self.token} {id(value)}", cached.__wrapped__, cached.cache_parameters())
        return super().reducer_override(value)


def _pickled(value: Any, token: str) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.token = token
    pickler.dump(value)
    return file.getvalue()


def _cached(key: str, function: Callable[..., Any], parameters: Mapping[str, Any]) -> Any:
    """A step is unpickled for each partition, and its caches last for all."""
    with _lock:
        return _kept(_caches, key, lambda: functools.lru_cache(**parameters)(function), _CACHES_KEPT)


def _kept(recent: dict[str, Any], key: str, make: Callable[[], Any], most: int) -> Any:
    made = recent[key] = recent.pop(key) if key in recent else make()
    if len(recent) > most:
        del recent[next(iter(recent))]
    return made


class _Finder(MetaPathFinder, Loader):
    """Imports the user's modules from the texts that were hashed, and not from files or their compiled copies."""

    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if (module := self._modules.get(name)) is None:
            return None
        origin, folders = module.path, module.folders
        if origin and not Path(origin).exists() and (here := PathFinder.find_spec(name, path)):
            # This machine has the project elsewhere, and with it the files that lie beside the module.
            origin, folders = here.origin, folders and tuple(here.submodule_search_locations or ())
        spec = ModuleSpec(name, self, origin=origin)
        spec.has_location = origin is not None
        spec.submodule_search_locations = None if folders is None else list(folders)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        own = self._modules[module.__name__]
        exec(compile(own.text, own.path or own.name, "exec", dont_inherit=True), vars(module))
        vars(module).update(cloudpickle.loads(cloudpickle.dumps(own.assigned)))


class _WorkingFolder:
    """A process has only one, so threads that need different ones take turns."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._users, self._folder, self._before = 0, Path(), Path()

    @contextmanager
    def at(self, folder: Path) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._users or self._folder == folder)
            if not self._users:
                self._folder, self._before = folder, Path.cwd()
                os.chdir(folder)
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                if not self._users:
                    os.chdir(self._before)
                    self._changed.notify_all()


_WORKING = _WorkingFolder()
