"""A recipe once it is read and checked. Each `place` is where in the file an error should point."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etl.base.errors import UsageError
from etl.base.storage import Location
from etl.jobs.clean_options import CleanOptions
from etl.models.generating.options import Generation
from etl.own.conditions import columns_in
from etl.recipes.document import Value
from etl.run.graph import WritesColumns
from etl.run.output import Summary
from etl.selecting.selection import Selection


@dataclass(frozen=True)
class OwnStep:
    place: Value
    function: tuple[Path, str]
    """Its file and its name."""
    setup: tuple[Path, str] | None
    arguments: dict[str, Any]
    """The other keywords for `etl.step`."""
    per_row: bool | None = None


@dataclass(frozen=True)
class Prompting:
    generation: Generation
    columns: list[str]
    """Those that it adds."""


@dataclass(frozen=True)
class Cleaning:
    place: Value
    flags: dict[str, Any] | None
    own_steps: list[OwnStep]
    promptings: Sequence[Prompting] = ()

    @property
    def is_empty(self) -> bool:
        return self.flags is None and not (self.own_steps or self.promptings)

    def options(self, columns: Sequence[str] = ("html",)) -> CleanOptions:
        """What its flags ask for, with the preset spelled out for rows that have these columns."""
        flags = {name: value for name, value in (self.flags or {}).items() if name != "part_size"}
        return CleanOptions.of(flags, list(columns))

    def written(self, columns: Sequence[str]) -> set[str]:
        """The columns that its stages and steps add to rows that have these `columns`."""
        stages = (stage for stage in self.options(columns).stages() if isinstance(stage, WritesColumns))
        return {*self.declared, *(name for stage in stages for name in stage.writes)}

    @property
    def declared(self) -> list[str]:
        """The columns that its prompts and its own steps add."""
        generated = [name for prompting in self.promptings for name in prompting.columns]
        return [*generated, *(name for own in self.own_steps for name in own.arguments.get("adds", ()))]


@dataclass(frozen=True)
class Source:
    name: str
    inputs: list[str]
    reading: Callable[[Mapping[str, Any]], dict[str, Any]]
    """From a job's controls to the arguments of `etl.read`."""
    keep: tuple[str, ...]
    cleaning: Cleaning
    fetch: Callable[[Location, Mapping[str, Any]], Summary] | None = None
    """In a recipe of images, it runs the source's job for an output and with some controls."""


@dataclass(frozen=True)
class Select:
    place: Value
    where: str | None
    selection: Selection | None

    @property
    def columns(self) -> list[str]:
        """The names that it may read. An expression that is only a name may hold any character."""
        names = []
        for text in filter(None, [self.where, *(self.selection.expressions.values() if self.selection else ())]):
            try:
                names += columns_in(text)
            except UsageError:
                names.append(text)
        return names


@dataclass(frozen=True)
class Tokenizing:
    place: Value
    name: str
    tokenizer: tuple[Any, ...]
    """The arguments of `load_tokenizer`."""
    flags: dict[str, Any]


@dataclass(frozen=True)
class Part:
    """What a mix takes of one source."""

    source: str
    weight: float = 1
    max_repeats: int = 1
    select: Select | None = None


@dataclass(frozen=True)
class Mix:
    name: str
    """Empty for the only mix of a recipe without `mixes`."""
    place: Value
    parts: list[Part]
    budget: int | None
    """In tokens, or for images in samples. Without one, the mix has all that is selected."""
    order: str
    seed: int
    allow_short: bool
    tokenizer: tuple[Any, ...]
    """The arguments of `load_tokenizer`."""
    not_in: list[str] = field(default_factory=list)

    @property
    def reads_all_once(self) -> bool:
        """A budget in source order stops before it has seen all rows, or reads them again."""
        return self.order == "shuffled" or not self.budget

    @property
    def counts_selected_rows(self) -> bool:
        """Only if it leaves rows out."""
        return self.reads_all_once and (bool(self.not_in) or any(part.select for part in self.parts))

    def share_of(self, part: Part) -> int:
        assert self.budget
        return math.ceil(self.budget * self.fraction_of(part))

    def fraction_of(self, part: Part) -> float:
        return part.weight / sum(each.weight for each in self.parts)


@dataclass(frozen=True)
class Shards:
    place: Value
    samples_per_shard: int
    compression: str
    shuffle: bool
    seed: int


@dataclass(frozen=True)
class Recipe:
    path: Path
    text: str
    sources: list[Source]
    cleaning: Cleaning | None
    mixes: list[Mix]
    """Each comes after those that its `not_in` names."""
    tokenizings: list[Tokenizing]
    shards: Shards | None
    """Only a recipe of images has this."""
    keeps_text: bool
    """Whether the text of each mix is written beside its tokens."""
    card: dict[str, Any]
    keys: frozenset[str]
    """Every key that a recipe may have, so that a job's messages can name them."""

    @property
    def chat(self) -> Tokenizing | None:
        """The first tokenizing of conversations."""
        return next((each for each in self.tokenizings if each.flags["chat"]), None)

    @property
    def unit(self) -> str:
        """What its budgets are counted in."""
        return "samples" if self.shards else "tokens"

    def parts_of(self, source: str) -> list[tuple[Mix, Part]]:
        return [(mix, part) for mix in self.mixes for part in mix.parts if part.source == source]

    @property
    def cleanings(self) -> list[Cleaning]:
        return [*(source.cleaning for source in self.sources), *filter(None, [self.cleaning])]
