"""Finding which folders of an output hold its final rows. Every reader of an output uses this."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import msgspec

from etl.base.errors import OutputError
from etl.base.storage import Location, concurrently

JOB, MANIFEST, RECIPE = ".etl/job.json", ".etl/manifest.json", ".etl/recipe.json"
REPORT = ".etl/report.html"
MIX_RESULT = ".etl/mix.json"
"""In the folder of a named mix, it lists that mix's steps."""
SOURCES, CLEAN, MIX = "sources/", "clean", "mix"
"""The folders of a recipe's steps that hold text. A named mix has its steps in a folder of that name."""
HASHES, SHARDS = "hashes", "shards"
"""The step that tells other mixes which documents a mix holds, and the last step of a recipe of images."""
TRAIN, VALIDATION = "train", "validation"
"""The folders of a validation split."""


@dataclass(frozen=True)
class Result:
    outputs: list[Location]
    """The outputs that together hold each row of the result once."""
    texts: list[Location]
    """The last outputs that hold those rows as text, if the result is a recipe's tokens. There may be none."""
    is_finished: bool
    mixes: Sequence[Location] = ()
    """The folders of a recipe's named mixes. Each is a result of its own."""


class Steps(msgspec.Struct):
    """The part of a recipe's record that tells its result."""

    steps: list[str]
    versions: dict[str, str] = {}
    """The library versions. They are recorded last, so a recipe that has them is finished."""
    texts: list[str] | None = msgspec.field(default=None, name="text_steps")
    """The last steps that hold the result as text. An earlier release did not list them."""


def result_of(folder: Location) -> Result:
    """A recipe's result is its last step. Any other folder is its own result."""
    if not can_hold_outputs(folder):
        return Result([folder], [folder], True)
    file = next((folder / name for name in (RECIPE, MIX_RESULT) if (folder / name).stat()), None)
    if file is None:
        return Result([folder], [folder], not (folder / JOB).stat() or bool((folder / MANIFEST).stat()))
    try:
        record = msgspec.json.decode(file.read(), type=Steps)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise OutputError(f"{file} is damaged: {error}. Run the recipe again to write it anew.") from None
    texts, mixes = text_steps(record.steps) if record.texts is None else record.texts, mixes_in(record.steps)
    # Further tokenizings hold the same documents again.
    last = [token_steps(steps_of_mix(record.steps, mix))[:1] for mix in mixes or [""]]
    outputs = [step for steps in last for step in steps] or texts
    is_finished = bool(record.versions) and all((folder / step / MANIFEST).stat() for step in outputs)

    def places(names: Sequence[str]) -> list[Location]:
        return [folder / name for name in names]

    return Result(places(outputs), places(texts), is_finished, places(mixes))


def in_mix(mix: str, step: str) -> str:
    """The folder of a mix's step. The only mix of a recipe without `mixes` has no name."""
    return f"{mix}/{step}" if mix else step


def mixes_in(steps: Sequence[str]) -> list[str]:
    return list({step.partition("/")[0]: None for step in steps if "/" in step and not step.startswith(SOURCES)})


def steps_of_mix(steps: Sequence[str], mix: str) -> list[str]:
    return [step for step in steps if step.rpartition("/")[0] == mix and step != CLEAN]


def text_steps(steps: Sequence[str]) -> list[str]:
    """The last of a recipe's steps that hold text."""
    mixed = [step for mix in mixes_in(steps) or [""] if (step := in_mix(mix, MIX)) in steps]
    return mixed or ([CLEAN] if CLEAN in steps else [step for step in steps if step.startswith(SOURCES)])


def token_steps(steps: Sequence[str]) -> list[str]:
    """The steps that hold what a trainer reads: tokens, or the shards of images."""
    others = [step for step in steps if step not in (CLEAN, MIX) and not step.startswith(SOURCES)]
    return [step for step in others if not step.endswith((f"/{MIX}", f"/{HASHES}"))]


def results_above(top: Location, names: Iterable[str], listing: Collection[str] | None = None) -> dict[str, Result]:
    """The outputs that hold these files, by their paths from `top`. Each path is empty or ends in a slash.

    `listing` has all that lies below `top`, where that is known already.
    """
    if not can_hold_outputs(top):
        return {}
    folders = sorted({each for name in {name.rpartition("/")[0] for name in names} for each in _with_parents(name)})

    def is_output(path: str) -> bool:
        markers = (path + JOB, path + RECIPE, path + MIX_RESULT)
        return any((top / marker).stat() if listing is None else marker in listing for marker in markers)

    are_outputs = concurrently(is_output, folders, local=top.is_local or listing is not None)
    paths = [path for path, found in zip(folders, are_outputs, strict=True) if found]
    places = [top / path.rstrip("/") if path else top for path in paths]
    return dict(zip(paths, concurrently(result_of, places, local=top.is_local), strict=True))


def held_out_beside(file: str) -> str:
    """Where an output of one file has its held-out rows: `a.validation.jsonl` for `a.jsonl`."""
    return re.sub(r"(?i)(\.[^./]+(\.zst)?)$", rf".{VALIDATION}\1", file, count=1)


def can_hold_outputs(folder: Location) -> bool:
    """False for the web, the Hub and the inside of an archive, where no job writes."""
    return type(folder) is Location and not folder.is_hub and not folder.url.startswith(("http://", "https://"))


def _with_parents(folder: str) -> list[str]:
    parts = folder.split("/") if folder else []
    return ["".join(f"{part}/" for part in parts[:count]) for count in range(len(parts) + 1)]
