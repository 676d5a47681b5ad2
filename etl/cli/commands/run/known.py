"""Which keys each part of a recipe takes, and the checks on values that several parts share."""

from __future__ import annotations

import math
import re

import click

from etl.base.spelling import flag
from etl.cli import options, running
from etl.cli.commands import clean, images, sample, select, tokenize
from etl.cli.commands.run.keys import Keys
from etl.models.generating.options import Generation
from etl.recipes.document import Value
from etl.selecting.selection import Selection

_JOB = Keys.added_by(running.job).names
READING = Keys.added_by(options.reading)
_NOT_IN_A_STEP = (*_JOB, *READING.names, "output", "name_by_input")
CLEAN = Keys.of(clean.command).without((*_NOT_IN_A_STEP, "format", "compression"))
TOKENIZE = Keys.of(tokenize.command).without(_NOT_IN_A_STEP)
SELECT = Keys.of(select.command).only(("where", "seed", *options.names_of(Selection)))
DRAW = Keys.of(sample.command).only(("order", "allow_short", "seed", *options.TOKENIZER))
GENERATE = Keys.added_by(options.flags_of(Generation))
KEEP = Keys.added_by(options.keep)
KEEP_TEXT = Keys.added_by(click.option("--keep-text", is_flag=True))
IMAGES = Keys.of(images.command).without((*_JOB, "output"))
OF_THE_RESULT = ("samples_per_shard", "compression", "shuffle")
"""The flags of `etl images` that apply to a recipe's shards. The others apply to each source."""
FETCH = IMAGES.without((*OF_THE_RESULT, "retry_failed", "one_pass", "target_profile", "target_endpoint")).names

_TOP = ("sources", "step", "mixes", "card", "order", "allow_short", "seed")
TOP = (*_TOP, "clean", "generate", "tokenize", "tokens", "keep_text", *options.TOKENIZER)
TOP_OF_IMAGES = (*_TOP, "images", "samples")
_SOURCE = ("inputs", "weight", "max_repeats", "step", "select")
SOURCE = (*_SOURCE, "keep", "clean", "generate", *READING.names)
SOURCE_OF_IMAGES = (*_SOURCE, *FETCH)
MIX = ("weights", "select", "not_in", "max_repeats", "order", "allow_short", "seed")
ALL = frozenset((*TOP, *TOP_OF_IMAGES, *SOURCE, *MIX, *CLEAN.names, *TOKENIZE.names, *SELECT.names, *IMAGES.names))
ALL |= frozenset(GENERATE.names)

_ON_THE_COMMAND_LINE = {name: f"Pass it on the command line: `etl run {flag(name)}`." for name in (*_JOB, "output")}
_IN_A_MIX = dict.fromkeys(("weights", "not_in"), "It belongs to one of the mixes.")
ELSEWHERE = {
    **dict.fromkeys(GENERATE.names, "It belongs under generate."),
    **dict.fromkeys(SELECT.names, "It belongs under select."),
    **dict.fromkeys(TOKENIZE.names, "It belongs under tokenize."),
    **dict.fromkeys(CLEAN.names, "It belongs under clean."),
    **dict.fromkeys(SOURCE, "It belongs to a source."),
    **dict.fromkeys(set(TOP) - set(SOURCE), "It belongs at the top level."),
    **dict.fromkeys(("images", "samples"), "It is for a recipe of images, which has images in place of tokenize."),
    **_IN_A_MIX,
    **_ON_THE_COMMAND_LINE,
}
ELSEWHERE_FOR_IMAGES = {
    **dict.fromkeys(
        ("clean", "generate", "tokenize", "keep", "keep_text", *options.TOKENIZER),
        "A recipe of images does not take it.",
    ),
    **dict.fromkeys(SELECT.names, "It belongs under select."),
    **dict.fromkeys((*FETCH, *OF_THE_RESULT), "It belongs under the top-level images."),
    **dict.fromkeys(_SOURCE, "It belongs to a source."),
    **dict.fromkeys(set(TOP_OF_IMAGES) - set(SOURCE_OF_IMAGES), "It belongs at the top level."),
    "tokens": "Images are counted in samples, as in samples: 1M.",
    **_IN_A_MIX,
    **_ON_THE_COMMAND_LINE,
}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def positive_number(value: Value) -> float:
    text = value.text()
    try:
        number = float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text)
    except ValueError:
        number = 0
    if not 0 < number < math.inf:
        raise value.error(f"expected a number above 0, not {text!r}.")
    return number


def checked_name(name: str, place: Value) -> str:
    if not _NAME.fullmatch(name):
        raise place.error("this names a folder, so use up to 64 of the letters a to z, digits, - and _.")
    return name


def refuse_twins(names: list[str], place: Value) -> None:
    # Letter case does not tell folders apart on macOS and Windows.
    folded = [name.casefold() for name in names]
    if twin := next((name for name in names if folded.count(name.casefold()) > 1), None):
        raise place.error(f"two steps would write the folder {twin}. Give one another name.")
