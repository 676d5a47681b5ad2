"""A step of a recipe: one of the jobs that the commands run, from some folders to another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from etl.base.errors import InputError, UsageError
from etl.base.spelling import in_recipe
from etl.base.storage import Location
from etl.recipes.document import Value
from etl.recipes.recipe import Recipe
from etl.run.output import Summary

Controls = Mapping[str, Any]


@dataclass(frozen=True)
class Step(ABC):
    name: str
    """Its folder in the recipe's output."""
    after: Sequence[str]
    """The steps that it reads."""
    place: Value
    recipe: Recipe

    @property
    def budget(self) -> int | None:
        return None

    @property
    def budget_key(self) -> str:
        """The name under which its job stores the budget."""
        return self.recipe.unit

    @abstractmethod
    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        """Run the job on the outputs of the steps in `after`."""

    @contextmanager
    def explaining(self, place: Value | None = None) -> Iterator[None]:
        """Say where in the recipe an error comes from, and with its keys."""
        try:
            with in_recipe(self.recipe.keys):
                yield
        except (UsageError, InputError) as error:
            if not str(error).startswith(f"{self.place.file}, line "):  # else a block within has named the place
                error.args = (str((place or self.place).error(str(error))), *error.args[1:])
            raise
