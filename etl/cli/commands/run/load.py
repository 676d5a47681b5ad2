"""From a recipe's file to the checked arguments of each step. Nothing here reads data."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from etl.base.errors import InputError, UsageError
from etl.base.results import CLEAN, HASHES, MIX
from etl.base.spelling import in_recipe
from etl.base.storage import Location
from etl.cli import options, running
from etl.cli.commands import images
from etl.cli.commands.run import known
from etl.cli.commands.run.keys import beside
from etl.cli.commands.run.mixes import Given, MixReader
from etl.models.generating.options import Generation
from etl.recipes.document import Value
from etl.recipes.recipe import Cleaning, OwnStep, Prompting, Recipe, Shards, Source, Tokenizing
from etl.recipes.record import Record
from etl.run.output import Summary

_LARGEST_FILE = 2**20


def load_recipe(file: str | os.PathLike[str]) -> Recipe:
    path, text = Path(file).expanduser().absolute(), _read(file)
    root, folder = Value.parse(text, os.fspath(file)), path.parent
    has_images = "images" in root.entries()
    elsewhere = known.ELSEWHERE_FOR_IMAGES if has_images else known.ELSEWHERE
    top = root.fields(known.TOP_OF_IMAGES if has_images else known.TOP, elsewhere)
    if "sources" not in top or not (places := top["sources"].entries()):
        raise root.error("a recipe needs sources, as in `sources: {web: {inputs: crawl/}}`.")
    shared = {key: top[key] for key in ("seed", *options.TOKENIZER) if key in top}
    keys = known.SOURCE_OF_IMAGES if has_images else known.SOURCE
    given = {name: place.fields(keys, elsewhere) for name, place in places.items()}
    shards = None
    if has_images:
        block = top.get("images", root)
        for_all = block.fields([*known.FETCH, *known.OF_THE_RESULT], elsewhere) if "images" in top else {}
        if "dedup" in for_all and len(places) > 1:
            raise for_all["dedup"].error(
                "images are not compared across sources. Put dedup in each source, or give one source all inputs."
            )
        for_all = {**_seed_in(shared), **for_all}
        flags = known.IMAGES.flags(for_all, folder, block)
        shards = Shards(block, **options.take(flags, *known.OF_THE_RESULT, "seed"))
        sources = [_image_source(name, places[name], given[name], for_all, folder) for name in places]
    else:
        sources = [_source(name, places[name], given[name], shared, folder) for name in places]
    known.refuse_twins(list(places), top["sources"])
    cleaning = _cleaning(top, shared, folder, root) if top.keys() & {"clean", "generate", "step"} else None
    blocks = top["tokenize"].items() if "tokenize" in top else []
    first = blocks[0].fields([*known.TOKENIZE.names, "name"], known.ELSEWHERE) if blocks else {}
    counting = {key: value for key, value in {**shared, **first}.items() if key in options.TOKENIZER}
    mixes = MixReader(root, top, given, counting, "samples" if has_images else "tokens", folder).mixes()
    shared = {**counting, **shared}
    tokenizings = _tokenizings(blocks, shared, folder, [MIX, *([HASHES] if "mixes" in top else [])])
    card = {key: value.plain(as_text=True) for key, value in top["card"].entries().items()} if "card" in top else {}
    keeps_text = known.KEEP_TEXT.flags(top, folder, root)["keep_text"]
    return Recipe(path, text, sources, cleaning, mixes, tokenizings, shards, keeps_text, card, known.ALL)


def recipe_of(record: Record, out: Location) -> Recipe:
    """The recipe that built `out`, as its file is now."""
    paths = [os.path.normpath(Path(out.url if out.is_local else "", path)) for path in record.paths]
    return load_recipe(next((path for path in paths if Path(path).is_file()), paths[-1]))


def _read(file: str | os.PathLike[str]) -> str:
    path = Path(file).expanduser()
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise UsageError(f"{file} is too large to be a recipe. Name the YAML file, and list the data in it.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read the recipe {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The recipe {file} is not UTF-8. Save it as that.") from None


def _source(name: str, value: Value, given: Given, shared: Given, folder: Path) -> Source:
    reading = known.READING.flags(given, folder, value)
    return Source(
        known.checked_name(name, value),
        _inputs(value, given, folder),
        lambda controls: running.reading(dict(reading), controls),
        known.KEEP.flags(given, folder, value)["keep"],
        _cleaning(given, shared, folder, value),
    )


def _image_source(name: str, value: Value, given: Given, for_all: Given, folder: Path) -> Source:
    own = {key: each for key, each in {**for_all, **given}.items() if key not in known.OF_THE_RESULT}
    inputs = _inputs(value, given, folder)
    fetch = partial(_fetch, inputs, known.IMAGES.flags(own, folder, value))
    return Source(known.checked_name(name, value), inputs, dict, (), _cleaning(given, {}, folder, value), fetch)


def _fetch(inputs: list[str], flags: Mapping[str, Any], out: Location, controls: Mapping[str, Any]) -> Summary:
    [(_, summary)] = images.run(inputs, out, controls, dict(flags))
    return summary


def _inputs(source: Value, given: Given, folder: Path) -> list[str]:
    inputs = [beside(folder, item.text()) for item in given["inputs"].items()] if "inputs" in given else []
    if not inputs:
        raise source.error("a source needs inputs: a file, a folder, a glob or a list of those.")
    return inputs


def _cleaning(given: Given, shared: Given, folder: Path, parent: Value) -> Cleaning:
    flags = None
    if block := given.get("clean"):
        flags = known.CLEAN.flags(
            {**_seed_in(shared), **block.fields(known.CLEAN.names, known.ELSEWHERE)}, folder, block
        )
    own_steps = [_own_step(item, folder) for item in given["step"].items()] if "step" in given else []
    promptings = [_prompting(item, folder) for item in given["generate"].items()] if "generate" in given else []
    place = parent if parent.keys else block or given.get("generate") or given["step"]
    cleaning = Cleaning(place, flags, own_steps, promptings)
    try:
        with in_recipe(known.ALL):
            cleaning.options()
    except UsageError as error:
        raise cleaning.place.error(str(error)) from None
    return cleaning


def _seed_in(shared: Given) -> Given:
    """Trusting the tokenizer's code does not extend to a scorer's."""
    return {key: value for key, value in shared.items() if key not in options.TOKENIZER}


def _prompting(value: Value, folder: Path) -> Prompting:
    from etl.models.generating.stage import columns_added_by  # which imports an HTTP client

    flags = known.GENERATE.flags(value.fields(known.GENERATE.names, known.ELSEWHERE), folder, value)
    try:
        with in_recipe(known.ALL):
            generation = Generation(**flags)
            return Prompting(generation, columns_added_by(generation))
    except (UsageError, InputError) as error:
        raise value.error(str(error)) from None


def _own_step(value: Value, folder: Path) -> OwnStep:
    given = value.entries() if value.is_mapping else {"function": value}
    if "function" not in given:
        raise value.error("a step needs a function, as in {function: filters.py:score}.")
    function = _function(given.pop("function"), folder)
    setup = _function(given.pop("setup"), folder) if "setup" in given else None
    per_row = given.pop("per_row").plain() if "per_row" in given else None
    if per_row not in (None, True, False):
        raise value.error(f"per_row is true or false, not {per_row!r}.")
    for key in given.keys() & {"adds", "resources"}:
        given[key].entries()
    return OwnStep(value, function, setup, {key: item.plain() for key, item in given.items()}, per_row)


def _function(value: Value, folder: Path) -> tuple[Path, str]:
    file, _, name = value.text().rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise value.error(f"expected FILE.py:FUNCTION, not {value.text()!r}.")
    if not (path := Path(beside(folder, file))).is_file():
        raise value.error(f"there is no file {path}.")
    return path, name


def _tokenizings(blocks: list[Value], shared: Given, folder: Path, taken: list[str]) -> list[Tokenizing]:
    found: list[Tokenizing] = []
    for block in blocks:
        given = {**shared, **block.fields([*known.TOKENIZE.names, "name"], known.ELSEWHERE)}
        stem = known.checked_name(given["name"].text(), given["name"]) if "name" in given else None
        formats = [{"format": item} for item in given["format"].items()] if "format" in given else []
        for number, format in enumerate(formats or [{}]):
            flags = known.TOKENIZE.flags({**given, **format}, folder, block)
            has_ending = number > 0 if stem else bool(found)
            name = (stem or "tokens") + (f"-{flags['format']}" if has_ending else "")
            found.append(Tokenizing(block, name, _take_tokenizer(flags), flags))
        known.refuse_twins(["sources", CLEAN, *taken, *(tokenizing.name for tokenizing in found)], block)
    return found


def _take_tokenizer(flags: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(options.take(flags, *options.TOKENIZER).values())
