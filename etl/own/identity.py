"""What a job records of a user's step, so that a later run can tell whether it is still the same."""

from __future__ import annotations

import functools
import hashlib
import importlib
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from etl.base.errors import StaleError, UsageError
from etl.base.secrets import is_public_number, redact
from etl.own.files import Contents, Names, TooManyFilesError, contents_of, project_of
from etl.own.imported_data import folders_of, strings_behind
from etl.own.modules import Module, own_specs
from etl.own.reach import Reach, home_of
from etl.own.running import FileFunction, Surroundings, this_process

_SCHEME = 2
"""The first scheme stored no number. It hashed a function's own module only, and no files."""
_LONGEST_VERSION = 200
_UNTRACKED_ADVICE = "which `untracked` should name if the step itself writes it"


def name_of(function: Any) -> str:
    if isinstance(function, FileFunction):
        return function.name
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


@dataclass(frozen=True)
class Identity:
    name: str
    fixed: dict[str, Any]
    """The hashes of the code and the options."""
    names: Names
    untracked: Sequence[Path]
    has_version: bool
    unchanged: str | None
    """The user's word that an output of the first scheme was written by this very step."""
    versions: dict[tuple[str, str], Any] = field(default_factory=dict)
    """The hashes of the files when they were last read, which tell a worker whether what it has loaded still holds."""

    def options(self) -> dict[str, Any]:
        """Files are hashed now, since they may have changed since the step was made."""
        files = {key: contents.value for key, contents in self._contents().items() if contents.value}
        self.versions.clear()
        self.versions.update({("file", key.removeprefix(self.name)): value["sha256"] for key, value in files.items()})
        self.versions["files of", _digest(self.fixed.items())] = _digest(files.items())
        return {**self.fixed, **files}

    def continuing(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """What stands in for some of the options, in a job that continues one with the `stored` options."""
        source = stored.get(f"{self.name}.source")
        if source and "scheme" not in source:
            return self._vouched_for(stored)
        found: dict[str, Any] = {}
        for key, contents in self._contents().items():
            if contents.holds_job(stored):
                found[key] = stored.get(key)
            elif contents.value and contents.value["sha256"] != stored.get(key, {}).get("sha256") and source:
                found[key] = {**contents.value, "name": f"{contents.value['name']}, {_UNTRACKED_ADVICE}"}
        for path in self.untracked:
            key = self._key(path)
            found |= {name: value for name, value in stored.items() if name == key or name.startswith(f"{key}/")}
        return found

    def _vouched_for(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The word is a hash of today's identity, so it does not cover a later edit."""
        own_output = [key for key, contents in self._contents().items() if contents.holds_job(stored)]
        present = {key: value for key, value in self.options().items() if key not in own_output}
        word = f"as-{_digest(present.items())[:12]}"
        if self.unchanged != word:
            raise StaleError(
                f"The output was begun by an earlier etl, which recorded too little of {self.name} to tell whether it "
                f"has changed. If its code, options and files are as they were, give the step `unchanged` with the "
                f"value {word!r} to keep the output"
            )
        earlier = {key: value for key, value in stored.items() if key.startswith(f"{self.name}.")}
        # Numbers are stored as they always were, so the job can still compare those.
        hashed = [key for key in (*present, *earlier, *own_output) if not is_public_number(present.get(key))]
        return {key: earlier.get(key) for key in hashed}

    def _key(self, path: Path) -> str:
        return f"{self.name}.file {redact(self.names.label(path))}"

    def _contents(self) -> dict[str, Contents]:
        found: dict[str, Contents] = {}
        for _, path in sorted(self.names.paths.items()):
            if any(path.is_relative_to(other) for other in self.untracked):
                continue
            try:
                found |= {self._key(each.path): each for each in contents_of(path, self.untracked)}
            except (OSError, TooManyFilesError) as error:
                if not self.has_version:
                    cause = f"{error.filename} ({error.strerror})" if isinstance(error, OSError) else str(error)
                    raise _needs_version(self.name, cause) from None
        return found


def identify(
    function: Any,
    setup: Any,
    options: Mapping[str, Any],
    *,
    columns: Collection[str] = (),
    version: Any = None,
    untracked: Iterable[str | os.PathLike[str]] = (),
    unchanged: str | None = None,
) -> tuple[Identity, Surroundings]:
    """`columns` are the names that mean a column when the code holds them, and so name no file."""
    name, is_recipe = name_of(function), isinstance(function, FileFunction)
    working = (function.folder or function.path.parent) if is_recipe else Path.cwd()
    names = Names(working, working if is_recipe else project_of(home_of(function) or working))
    reach, modules = Reach(names, columns), {}
    importlib.invalidate_caches()

    def hashed(value: Any, label: str) -> dict[str, str]:
        if isinstance(value, FileFunction):
            module = Module.read(value.module, str(value.path))
            modules.update({module.name: module, **_closure(module.imports(), reach, value.path.parent)})
            return {"name": value.name, "sha256": _digest([value.name, module.digest()])}
        shown = name_of(value) if callable(value) else f"a hidden {type(value).__name__}"
        return {"name": shown, "sha256": reach.digest(value, label)}

    fixed: dict[str, Any] = {}
    for key, value in options.items():
        fixed[f"{name}.{key}"] = value if value is None or is_public_number(value) else hashed(value, key)
        if isinstance(value, str):
            names.add_text(value, ())  # even if a column has that name
    source = fixed[f"{name}.source"] = hashed(function, name)
    fixed[f"{name}.setup"] = setup and hashed(setup, "setup")
    imported = _closure(reach.modules, reach)
    folders = folders_of(imported.values())
    for text in strings_behind(reach.data, imported.values()):
        if text not in columns:
            names.add_text(text, folders, or_folder=False)  # a folder may hold the corpus too
    modules |= _closure(reach.late_imports, reach)
    # The values of these modules were not seen, so their texts must tell which files they read.
    for module in modules.values():
        for text in module.strings():
            reach.note_text(text, [Path(module.path or working).parent])
        if module.imports_dynamically():
            reach.unknown.append(f"a module that {module.path} imports by a computed name")
    late, modules = set(modules), {**imported, **modules}
    if not is_recipe:
        modules = {key: _as_imported(module) for key, module in modules.items()}
    texts = sorted(
        (module.digest(), "" if key.startswith("etl_recipe_") else key, reach.digest(module.assigned, key))
        if key in late
        else (module.digest(), key, "")
        for key, module in modules.items()
    )
    fixed[f"{name}.source"] = {**source, "sha256": _digest([source["sha256"], texts]), "scheme": _SCHEME}
    if reach.unknown and version is None:
        raise _needs_version(name, reach.unknown[0])
    is_shown = version is None or is_public_number(version) or _is_short_and_public(version)
    fixed[f"{name}.version"] = version if is_shown else hashed(version, "version")
    identity = Identity(name, fixed, names, list(map(names.absolute, untracked)), version is not None, unchanged)
    folder = working if is_recipe or names.has_relative else None
    return identity, Surroundings(modules, folder, None if is_recipe else this_process())


def _closure(names: Iterable[str], reach: Reach, beside: Path | None = None) -> dict[str, Module]:
    """The user's modules of these names, and all of the user's that those import."""
    found: dict[str, Module] = {}
    pending = sorted(names)
    while pending:
        for spec in own_specs(pending.pop(), beside):
            if spec.origin and not spec.origin.endswith(".py"):
                reach.names.add_path(spec.origin)  # a compiled extension
            elif spec.name not in found:
                folders = spec.submodule_search_locations
                found[spec.name] = Module.read(spec.name, spec.origin, None if folders is None else tuple(folders))
                pending += found[spec.name].imports()
    return found


def _as_imported(module: Module) -> Module:
    """With the constants that the program has changed, as in `helpers.LIMIT = 5`, which a worker would not see."""
    if module.name not in sys.modules or module.path is None:
        return module
    live, written = vars(sys.modules[module.name]), module.constants()
    plain = (name for name in written if name in live and _is_plain(live[name]))
    assigned = {name: live[name] for name in plain if live[name] != written[name]}
    if Path(module.path).stat().st_mtime > psutil.Process().create_time():
        # An empty value is there to be filled. Any other may be left from before an edit.
        for name in (name for name in assigned if written[name] not in (None, [], {}, set())):
            raise UsageError(
                f"{module.name}.{name} is not what {module.path} says. If you edited that file, reload the module. "
                "If your program sets the value, pass it to the step as an option."
            )
    return replace(module, assigned=assigned)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, set, frozenset, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str, bytes) or isinstance(value, Path)


def _is_short_and_public(version: Any) -> bool:
    return isinstance(version, str) and len(version) <= _LONGEST_VERSION and redact(version) == version


def _needs_version(name: str, what: str) -> UsageError:
    return UsageError(
        f"{name} uses {what}. etl cannot compare that with an earlier run, so give the step a `version`, "
        "and raise it whenever that changes."
    )


def _digest(parts: Iterable[Any]) -> str:
    return hashlib.sha256(ascii(sorted(map(ascii, parts))).encode()).hexdigest()
