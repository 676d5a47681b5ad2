"""The user's own modules: finding and reading them without running them."""

from __future__ import annotations

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from etl.base.errors import UsageError
from etl.base.tracebacks import is_library

DYNAMIC_IMPORTS = frozenset(("import_module", "__import__"))


@dataclass(frozen=True)
class Module:
    """A module as it was read. Workers run this text, whatever becomes of the file."""

    name: str
    path: str | None
    """None for a package without an `__init__.py`."""
    text: str
    folders: tuple[str, ...] | None = None
    """For a package, where its modules lie."""
    assigned: dict[str, Any] = field(default_factory=dict)
    """The constants that the program has changed since it imported the module."""

    @classmethod
    def read(cls, name: str, path: str | None, folders: tuple[str, ...] | None = None) -> Module:
        try:
            return cls(name, path, importlib.util.decode_source(Path(path).read_bytes()) if path else "", folders)
        except (OSError, SyntaxError, UnicodeDecodeError) as error:
            raise UsageError(f"Cannot read {path}: {error}.") from None

    def tree(self) -> ast.Module:
        """What runs when it is imported, which leaves out `if __name__ == "__main__"`."""
        try:
            tree = ast.parse(self.text, self.path or self.name)
        except (SyntaxError, ValueError) as error:
            raise UsageError(f"{self.path} fails with {type(error).__name__}: {error}") from None
        for node in tree.body:
            if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
                node.body = [ast.Pass()]
        return tree

    def digest(self) -> str:
        """A hash that ignores comments and layout."""
        return hashlib.sha256(ast.unparse(self.tree()).encode(errors="backslashreplace")).hexdigest()

    def imports(self) -> Iterator[str]:
        """The full names of what it imports anywhere. Those after `from x import` need not be modules."""
        package = self.name if self.folders is not None else self.name.rpartition(".")[0]
        for node in ast.walk(self.tree()):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from imported_names(node.module or "", node.level, [alias.name for alias in node.names], package)

    def strings(self) -> Iterator[str]:
        for node in ast.walk(self.tree()):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value

    def imports_dynamically(self) -> bool:
        calls = (node.func for node in ast.walk(self.tree()) if isinstance(node, ast.Call))
        return any(getattr(call, "id", getattr(call, "attr", None)) in DYNAMIC_IMPORTS for call in calls)

    def constants(self) -> dict[str, Any]:
        """The literal values of the names that its top level sets once and then leaves alone."""
        found: dict[str, Any] = {}
        for node in self.tree().body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                continue
            names = [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
            found = {name: value for name, value in found.items() if name not in names}
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                if isinstance(target, ast.Name) and (literal := _literal(node.value)):
                    found[target.id] = literal[0]
        return found


def imported_names(module: str, level: int, names: Any, package: str | None) -> list[str]:
    """The full names in `from module import names`, where `level` counts the leading dots."""
    if level:
        parents = (package or "").split(".")
        module = ".".join(filter(None, [*parents[: len(parents) - level + 1], module]))
    return [module, *(f"{module}.{name}" for name in names or () if name != "*")] if module else []


def own_specs(name: str, beside: Path | None = None) -> Iterator[ModuleSpec]:
    """The user's modules that `import name` runs, outermost first. `beside` is searched after the libraries."""
    top, *parts = name.split(".")
    spec = _top_spec(top)
    if beside and not (spec and _is_library(spec)):
        spec = PathFinder.find_spec(top, [str(beside)]) or spec
    while spec and not _is_library(spec):
        yield spec
        if not parts or spec.submodule_search_locations is None:
            return
        spec = _child_spec(spec, parts.pop(0))


def _top_spec(name: str) -> ModuleSpec | None:
    if name in sys.modules:
        return None if name == "__main__" else getattr(sys.modules[name], "__spec__", None)
    return importlib.util.find_spec(name)


def _child_spec(parent: ModuleSpec, name: str) -> ModuleSpec | None:
    # Under its full name, a package without an `__init__.py` is found only once its parent is imported.
    found = PathFinder.find_spec(name, list(parent.submodule_search_locations or ()))
    if found is None:
        return None
    spec = ModuleSpec(f"{parent.name}.{name}", found.loader, origin=found.origin)
    if found.submodule_search_locations is not None:
        spec.submodule_search_locations = list(found.submodule_search_locations)
    return spec


def _is_library(spec: ModuleSpec) -> bool:
    return is_library(spec.name, spec.origin or next(iter(spec.submodule_search_locations or ()), None))


def _literal(node: ast.expr) -> tuple[Any] | None:
    try:
        return (ast.literal_eval(node),)
    except (ValueError, TypeError):
        return None
