"""Telling from the source of a recipe's step what a row's result depends on, besides the row's own values."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from etl.base import rows
from etl.own.modules import Module
from etl.own.running import FileFunction
from etl.run.graph import Reuse

_ACROSS_ROWS = frozenset(
    (
        *("duplicated", "drop_duplicates", "groupby", "value_counts", "unique", "nunique", "factorize", "qcut"),
        *("head", "tail", "sample", "nlargest", "nsmallest", "rank", "rankdata", "zscore", "idxmax", "idxmin"),
        *("shift", "diff", "rolling", "cumsum", "cummax", "cummin", "ffill", "bfill", "fit", "fit_transform"),
    )
)
_SUMMARIES = frozenset(
    ("mean", "average", "median", "std", "stdev", "var", "min", "max", "quantile", "percentile", "argsort")
)
"""These work along each row if they are given an axis other than 0."""
_LIBRARIES = frozenset(("np", "numpy", "pd", "pandas", "stats", "statistics", "torch"))
_PASS_THE_FRAME = frozenset(("assign", "pipe", "where", "mask"))


def reuse_of(function: Any, modules: Iterable[Module], columns: Collection[str] = ()) -> Reuse:
    """`modules` are the user's that the function reaches, with its own. `columns` are those that it is given."""
    if not isinstance(function, FileFunction):
        return Reuse(origin="path", neighbours=True)
    code = OwnCode(modules)
    neighbours = bool(code.call_across_rows(function)) if function.per_row is None else not function.per_row
    return Reuse(
        origin="nothing" if code.words.isdisjoint((rows.SOURCE, rows.POSITION)) else "path",
        neighbours=neighbours,
        needs_trial=function.per_row is None and not neighbours,
        present=tuple(sorted(name for name in columns if name in code.words)),
        unread=tuple(name for name in function.unread if name not in code.words),
    )


class OwnCode:
    """The source of the user's modules. Functions and methods are known by name, whichever module has them."""

    def __init__(self, modules: Iterable[Module]) -> None:
        self._trees = {module.name: module.tree() for module in modules}
        nodes = [node for tree in self._trees.values() for node in ast.walk(tree)]
        self.words = {getattr(node, "attr", None) or getattr(node, "value", None) for node in nodes}
        """The constants, and the names of attributes."""
        self._imported = {node.asname or node.name: node.name for node in nodes if isinstance(node, ast.alias)}
        self._definitions: dict[str, list[ast.FunctionDef]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, ast.FunctionDef):
                self._definitions[node.name].append(node)
        self._followed: set[tuple[ast.FunctionDef, frozenset[str]]] = set()

    def call_across_rows(self, function: FileFunction) -> str | None:
        """The first call that compares rows, in the function or in one that it gives its rows to."""
        self._followed.clear()
        own = [node for node in self._trees[function.module].body if getattr(node, "name", None) == function.name]
        definitions = [each for each in self._named(function.name) if each in own or not own]
        return next(self._calls_in_any(definitions, [0], ()), None)

    def _named(self, name: str) -> list[ast.FunctionDef]:
        return [each for spelling in {name, self._imported.get(name, name)} for each in self._definitions[spelling]]

    def _calls_in_any(
        self, definitions: Iterable[ast.FunctionDef], places: Collection[int], keywords: Collection[str]
    ) -> Iterator[str]:
        """`places` and `keywords` name the arguments that hold something of every row."""
        for definition in sorted(definitions, key=lambda each: (each.name, each.lineno)):
            arguments = [each.arg for each in (*definition.args.posonlyargs, *definition.args.args)]
            arguments = arguments[1:] if arguments[:1] in (["self"], ["cls"]) else arguments
            given = frozenset(keywords).union(name for place, name in enumerate(arguments) if place in places)
            if given and (definition, given) not in self._followed:
                self._followed.add((definition, given))
                yield from self._calls_in(definition, set(given))

    def _calls_in(self, definition: ast.FunctionDef, of_all_rows: set[str]) -> Iterator[str]:
        def holds_all_rows(node: ast.AST) -> bool:
            return any(isinstance(each, ast.Name) and each.id in of_all_rows for each in ast.walk(node))

        nodes = [node for node in ast.walk(definition) if isinstance(node, ast.Assign | ast.Call | ast.BinOp)]
        for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
            match node:
                case ast.Assign(targets, value) if _is_made_of_all_rows(value, of_all_rows):
                    of_all_rows |= {target.id for target in targets if isinstance(target, ast.Name)}
                case ast.BinOp(_, ast.Div(), ast.Call(ast.Attribute(owner, "sum"), [], [])) if holds_all_rows(owner):
                    yield "sum"  # which is otherwise how a step counts
                case ast.Call():
                    yield from self._library_call(node, of_all_rows)
                    yield from self._own_call(node, of_all_rows)

    def _library_call(self, call: ast.Call, of_all_rows: set[str]) -> Iterator[str]:
        """It also adds to `of_all_rows` the argument of a lambda that is given the frame."""
        match call.func:
            case ast.Attribute(owner, name) if not (isinstance(owner, ast.Name) and owner.id in _LIBRARIES):
                is_method, subjects = True, [owner, *(call.args[:1] if name.startswith("fit") else ())]
            case ast.Attribute(_, name):
                is_method, subjects = False, call.args[:1]
            case ast.Name(alias) if alias in self._imported and not self._named(alias):
                name, is_method, subjects = self._imported[alias], False, call.args[:1]
            case _:
                return
        if not any(_is_made_of_all_rows(subject, of_all_rows) for subject in subjects):
            return
        if name in _ACROSS_ROWS or (name in _SUMMARIES and _is_along_columns(call, name, is_method)):
            yield name
        for value in (*call.args, *(each.value for each in call.keywords)) if name in _PASS_THE_FRAME else ():
            if isinstance(value, ast.Lambda):
                of_all_rows |= {argument.arg for argument in value.args.args[:1]}
            else:
                yield from self._calls_in_any(self._named(_last_name(value)), [0], ())

    def _own_call(self, call: ast.Call, of_all_rows: Collection[str]) -> Iterator[str]:
        places = [place for place, value in enumerate(call.args) if _is_made_of_all_rows(value, of_all_rows)]
        keywords = [each.arg for each in call.keywords if each.arg and _is_made_of_all_rows(each.value, of_all_rows)]
        return self._calls_in_any(self._named(_last_name(call.func)), places, keywords)


def _last_name(node: ast.expr) -> str:
    """`best`, for `best` and for `helpers.best`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _is_along_columns(call: ast.Call, name: str, is_method: bool) -> bool:
    before_the_axis = (not is_method) + (name in ("quantile", "percentile"))
    axes = [*call.args[before_the_axis:][:1], *(each.value for each in call.keywords if each.arg in ("axis", "dim"))]
    return all(isinstance(axis, ast.Constant) and axis.value in (0, "index", None) for axis in axes)


def _is_made_of_all_rows(node: ast.expr, names: Collection[str]) -> bool:
    """Whether the expression is made from one of these `names`. A single row that is picked by its place is not."""
    match node:
        case ast.Name(name):
            return name in names
        case ast.Subscript(ast.Attribute(_, "iloc" | "iat" | "at"), index) if not isinstance(index, ast.Slice):
            return False
        case ast.Attribute(inner) | ast.Subscript(inner):
            return _is_made_of_all_rows(inner, names)
        case ast.Call(function, values):
            return any(_is_made_of_all_rows(each, names) for each in (function, *values))
        case ast.BinOp(left, _, right):
            return _is_made_of_all_rows(left, names) or _is_made_of_all_rows(right, names)
        case ast.ListComp(_, generators) | ast.GeneratorExp(_, generators):
            return _is_made_of_all_rows(generators[0].iter, names)
    return False
