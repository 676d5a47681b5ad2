"""The files from which the user's modules make a step's data when they are imported, as in `WORDS = load("a.txt")`.

The driver hashes the value that it got when it imported the module, and a worker reads the file again. So in a notebook
that outlives an edit of the file, only the file's contents tell that the results would differ.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from etl.own.modules import Module


class _Statement(NamedTuple):
    sets: set[str]
    uses: set[str]
    strings: list[str]


def strings_behind(variables: Collection[str], modules: Iterable[Module]) -> list[str]:
    """The strings in the statements that set these `variables`, and in those that set what such a statement uses."""
    pending = [_statement(node) for module in modules for node in _run_on_import(module.tree().body)]
    wanted, found = set(variables), []
    while needed := [each for each in pending if each.sets & wanted]:
        pending = [each for each in pending if not each.sets & wanted]
        for each in needed:
            wanted |= each.uses - each.sets
            found += each.strings
    return found


def folders_of(modules: Iterable[Module]) -> list[Path]:
    """Where their relative paths may start: beside each module, and at each path that is one of its globals."""
    folders = []
    for module in modules:
        values = vars(sys.modules[module.name]).values() if module.name in sys.modules else ()
        folders += [Path(module.path).parent] if module.path else []
        folders += [value.absolute() for value in values if isinstance(value, Path)]
    return folders


def _run_on_import(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield from _run_on_import(node.body) if isinstance(node, ast.ClassDef) else [node]


def _statement(node: ast.stmt) -> _Statement:
    parts = list(ast.walk(node))
    names = [part for part in parts if isinstance(part, ast.Name)]
    stored = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    uses = {name.id for name in names} | {part.attr for part in parts if isinstance(part, ast.Attribute)}
    strings = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    if isinstance(node, ast.FunctionDef):
        return _Statement({node.name}, uses - stored, strings)
    return _Statement(stored.union(filter(None, map(_changed_by, parts))), uses, strings)


def _changed_by(node: ast.AST) -> str | None:
    """The variable in a statement such as `WORDS.add(word)` or `WORDS[word] = 1`."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) | ast.Subscript(ast.Name(name), _, ast.Store()):
            return name
    return None
