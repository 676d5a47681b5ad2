"""The functions that a recipe names as `FILE.py:FUNCTION`."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask.dataframe as dd

from etl.base.errors import UsageError
from etl.base.tracebacks import CodeError
from etl.own.identity import identify
from etl.own.reuse import OwnCode
from etl.own.running import FileFunction
from etl.own.step import KEYWORDS, step
from etl.recipes.recipe import Cleaning, OwnStep, Recipe


def with_own_steps(frame: dd.DataFrame, cleaning: Cleaning, folder: Path, unread: Sequence[str] = ()) -> dd.DataFrame:
    """`unread` are the columns that are there only for a later selection."""
    for own in cleaning.own_steps:
        function = FileFunction(*own.function, folder, own.per_row, tuple(unread))
        frame = step(frame, function, setup=own.setup and FileFunction(*own.setup, folder), **own.arguments)
    return frame


def check_own_steps(recipe: Recipe) -> None:
    folder = recipe.path.parent
    for own in (own for cleaning in recipe.cleanings for own in cleaning.own_steps):
        try:
            _check_call(FileFunction(*own.function, folder), 2 if own.setup else 1, own.arguments)
            if own.setup:
                _check_call(FileFunction(*own.setup, folder), 0, {})
        except UsageError as error:
            raise own.place.error(str(error)) from error


def notes_on_reuse(recipe: Recipe) -> list[str]:
    owns = [own for cleaning in recipe.cleanings for own in cleaning.own_steps if own.per_row is None]
    calls = {own.function[1]: _call_across_rows(own, recipe.path.parent) for own in owns}
    return [
        f"{name} compares rows with {method}, so its results depend on the partitions, and it runs again on each "
        "partition that changes; to compare all rows of a source, use select"
        for name, method in calls.items()
        if method
    ]


def _call_across_rows(own: OwnStep, folder: Path) -> str | None:
    function = FileFunction(*own.function, folder)
    _, surroundings = identify(function, own.setup and FileFunction(*own.setup, folder), {}, version=0)
    return OwnCode(surroundings.modules.values()).call_across_rows(function)


def _check_call(function: FileFunction, arguments: int, keywords: dict[str, Any]) -> None:
    """Run the function's file, and refuse if the function is not there or does not take these arguments."""
    path, name = function.path, function.name
    _, surroundings = identify(function, None, {}, version=0)
    try:
        with surroundings.entered({}):
            module = function.imported()
    except Exception as error:
        raised = CodeError.of(error)
        calls = f"\n\n{raised.traceback().removesuffix(str(raised)).rstrip()}" if raised.has_own_calls else ""
        raise UsageError(f"{path} fails with {raised}{calls}") from error
    if not callable(found := getattr(module, name, None)):
        raise UsageError(f"{path} has no function {name}.")
    try:
        inspect.signature(found).bind(*range(arguments), **{k: v for k, v in keywords.items() if k not in KEYWORDS})
    except TypeError as error:
        raise UsageError(f"{name} cannot be called with these keys: {error}.") from None
