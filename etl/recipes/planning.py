"""Which steps a recipe has, and what each of them reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from etl.base.results import CLEAN, HASHES, MIX, SHARDS, SOURCES, in_mix
from etl.base.storage import Location
from etl.recipes.recipe import Mix, Part, Recipe, Tokenizing
from etl.recipes.steps.cleaning import AcrossSourcesStep, SourceStep, carried_by
from etl.recipes.steps.drawing import DrawStep, HashStep, MixStep, TextDrawStep
from etl.recipes.steps.images import FetchStep, SampleMixStep, ShuffleStep
from etl.recipes.steps.redraw import RedrawStep
from etl.recipes.steps.step import Step
from etl.recipes.steps.tokens import ConvertStep, DrawTokensStep, TokenizeStep, can_convert
from etl.text.tokens.tokenizer import load_tokenizer


def steps_of(
    recipe: Recipe, root: Location, unasked: Sequence[str], copies_text: bool = False, draws_splits: bool = False
) -> list[Step]:
    """The steps in the order in which they can run. `unasked` are the columns that the output at `root` carries along.

    The other arguments are for an output of an earlier release, in which every step up to the tokens holds the text.
    """
    if recipe.shards:
        return _of_images(recipe, root)
    return _TextSteps(recipe, root, carried_by(recipe, unasked), copies_text, draws_splits).all()


def draws_among(steps: Sequence[Step]) -> list[TextDrawStep]:
    """For each mix of text, the step that decides which documents it has."""
    firsts: dict[str, TextDrawStep] = {}
    for step in steps:
        if isinstance(step, TextDrawStep):
            firsts.setdefault(step.mix.name, step)
    return list(firsts.values())


def sources_among(steps: Sequence[Step]) -> list[SourceStep]:
    """Each source of text, also those that are read in place and so never run as a step."""
    in_place = {name: source for draw in draws_among(steps) for name, source in draw.in_place.items()}
    return [*(step for step in steps if isinstance(step, SourceStep)), *in_place.values()]


def default_mix_step(recipe: Recipe) -> MixStep:
    """For a recipe that does not mix. It never runs, and only tells how the tokens of its sources are counted."""
    mix = _everything(recipe)
    return MixStep(MIX, (), mix.place, recipe, mix, functools.cache(functools.partial(_load, *mix.tokenizer)), {})


def _everything(recipe: Recipe) -> Mix:
    tokenizer = recipe.tokenizings[0].tokenizer if recipe.tokenizings else (None,)
    place, parts = recipe.sources[0].cleaning.place, [Part(source.name) for source in recipe.sources]
    return Mix("", place, parts, budget=None, order="source", seed=0, allow_short=False, tokenizer=tokenizer)


def _load(name: str | None, *arguments: Any) -> Any:
    return name and load_tokenizer(name, *arguments)


@dataclass(frozen=True)
class _TextSteps:
    recipe: Recipe
    root: Location
    carries: Sequence[str]
    copies_text: bool
    draws_splits: bool
    _load: Callable[..., Any] = field(default_factory=lambda: functools.cache(_load))

    def all(self) -> list[Step]:
        recipe = self.recipe
        steps: list[Step] = [step for name, step in self._sources.items() if name not in self._in_place]
        if across := recipe.cleaning:
            after, is_read_later = [step.name for step in steps], bool(recipe.mixes or recipe.tokenizings)
            points = is_read_later and not self.copies_text
            steps.append(AcrossSourcesStep(CLEAN, after, across.place, recipe, across, self.root, points))
        return [*steps, *(step for mix in recipe.mixes or [_everything(recipe)] for step in self._of_mix(mix))]

    @functools.cached_property
    def _sources(self) -> dict[str, SourceStep]:
        return {
            each.name: SourceStep(
                SOURCES + each.name, (), each.cleaning.place, self.recipe, each.cleaning, self.root, each, self.carries
            )
            for each in self.recipe.sources
        }

    @functools.cached_property
    def _in_place(self) -> Mapping[str, SourceStep]:
        """The sources that nothing cleans, where a step that draws can read them."""
        recipe = self.recipe
        is_drawn = recipe.mixes or (recipe.tokenizings and not any(each.flags["tokens"] for each in recipe.tokenizings))
        if self.copies_text or recipe.cleaning or not is_drawn:
            return {}
        return {name: step for name, step in self._sources.items() if step.cleaning.is_empty}

    def _of_mix(self, mix: Mix) -> list[Step]:
        recipe, names = self.recipe, [part.source for part in mix.parts]
        in_place = {name: self._in_place[name] for name in names if name in self._in_place}
        cleaned = [CLEAN] if recipe.cleaning else [SOURCES + name for name in names if name not in in_place]
        after = [*cleaned, *(in_mix(other, HASHES) for other in mix.not_in)]
        is_mixed = bool(recipe.mixes or in_place)
        drawing = self._drawing(mix) if is_mixed else []
        steps: list[Step] = [
            DrawTokensStep(
                in_mix(mix.name, each.name), after, each.place, recipe, mix, self._tokenizer(each), in_place, each.flags
            )
            for each in drawing
        ]
        drawn = steps[0] if steps and mix.budget else None
        others = [each for each in recipe.tokenizings if each not in drawing and not self._converted_from(each)]
        if (is_mixed and (others or not drawing)) or (recipe.keeps_text and recipe.tokenizings):
            name, tokenizer = in_mix(mix.name, MIX), self._tokenizer(mix)
            if isinstance(drawn, DrawTokensStep):
                steps.append(RedrawStep(name, [*after, drawn.name], mix.place, recipe, drawn, only_hashes=False))
            else:
                draws_splits = self.draws_splits and not mix.name
                steps.append(MixStep(name, after, mix.place, recipe, mix, tokenizer, in_place, draws_splits))
        text = [in_mix(mix.name, MIX)] if is_mixed else cleaned
        if any(mix.name in other.not_in for other in recipe.mixes):
            steps.append(_hashing(steps[0]))
        for each in others:
            name = in_mix(mix.name, each.name)
            steps.append(TokenizeStep(name, text, each.place, recipe, each.flags, self._tokenizer(each)))
        for each in recipe.tokenizings:
            if parquet := self._converted_from(each):
                name, reads = in_mix(mix.name, each.name), [in_mix(mix.name, parquet.name)]
                steps.append(ConvertStep(name, reads, each.place, recipe, each.flags, self._tokenizer(each)))
        return steps

    def _drawing(self, mix: Mix) -> list[Tokenizing]:
        """The tokenizings that read the sources themselves. The others read the text of the mix.

        Only one can draw to a budget, since another tokenizer or layout would stop at other documents.
        """
        if self.copies_text:
            return []
        asked = self.recipe.tokenizings[:1] if mix.budget else self.recipe.tokenizings
        made_first = {each.name: each for each in (self._converted_from(each) or each for each in asked)}
        return [each for each in made_first.values() if not each.flags["tokens"]]

    def _converted_from(self, tokenizing: Tokenizing) -> Tokenizing | None:
        alike = (each for each in self.recipe.tokenizings if each.tokenizer == tokenizing.tokenizer)
        found = next((each for each in alike if can_convert(each.flags, tokenizing.flags)), None)
        return None if self.copies_text else found

    def _tokenizer(self, of: Tokenizing | Mix) -> Callable[[], Any]:
        return functools.partial(self._load, *of.tokenizer)


def _hashing(drawn: Step) -> Step:
    assert isinstance(drawn, DrawStep)
    name, place = in_mix(drawn.mix.name, HASHES), drawn.mix.place
    if isinstance(drawn, DrawTokensStep):
        return RedrawStep(name, [*drawn.after, drawn.name], place, drawn.recipe, drawn, only_hashes=True)
    assert isinstance(drawn, MixStep | SampleMixStep)
    return HashStep(name, [drawn.name], place, drawn.recipe, drawn.rows_of)


def _of_images(recipe: Recipe, root: Location) -> list[Step]:
    """Without a shuffle, a mix is the result."""
    assert recipe.shards
    steps: list[Step] = [
        FetchStep(SOURCES + each.name, (), each.cleaning.place, recipe, each, root) for each in recipe.sources
    ]
    for mix in recipe.mixes:
        after = [*(SOURCES + part.source for part in mix.parts), *(in_mix(other, HASHES) for other in mix.not_in)]
        shards, is_shuffled = in_mix(mix.name, SHARDS), recipe.shards.shuffle
        drawn = SampleMixStep(in_mix(mix.name, MIX) if is_shuffled else shards, after, mix.place, recipe, mix)
        steps.append(drawn)
        if any(mix.name in other.not_in for other in recipe.mixes):
            steps.append(_hashing(drawn))
        if is_shuffled:
            steps.append(ShuffleStep(shards, [drawn.name], recipe.shards.place, recipe, mix))
    return steps
