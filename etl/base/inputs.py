"""Finding the files that a user names, and the ranges that they are read in."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from etl.base.errors import InputError, UsageError
from etl.base.storage import Entry, Location, Where

Inputs: TypeAlias = "Where | Iterable[Where]"


class InputFile(NamedTuple):
    location: Location
    size: int
    version: str
    folder: str = ""
    """The folder that the user named, if it was found in one."""

    @property
    def name(self) -> str:
        return str(self.location)


class Split(NamedTuple):
    """The range of a file that is read as one piece. The format decides what `start` and `stop` count."""

    file: InputFile
    start: int
    stop: int
    weight: int
    """About how many bytes of data it holds."""
    sequential: bool = False
    """True where reading it means passing over earlier splits, as in a compressed stream."""


def as_locations(inputs: Inputs, options: Mapping[str, Any] | None = None) -> list[Location]:
    places = [inputs] if isinstance(inputs, str | os.PathLike | Location) else list(inputs)
    if not places:
        raise UsageError("No input was given. Name a file, a folder or a glob.")
    return [Location.of(place, options) for place in places]


def find_files(
    inputs: Inputs, wanted: Callable[[str], bool], kinds: str, options: Mapping[str, Any] | None = None
) -> list[InputFile]:
    """The files that `inputs` name, each once: in the order given, and sorted within a folder or a glob.

    A folder gives the files that `wanted` accepts by name. `kinds` describes those for a message.
    """
    files: list[InputFile] = []
    for place in as_locations(inputs, options):
        found = _expand(place, wanted)
        if not found and place.is_local and not glob.has_magic(place.url) and not os.path.lexists(place.url):
            raise InputError(f"There is no file or folder {place}. Check the path.")
        if not found:
            raise InputError(f"Found no {kinds} files at {place}. Check the path.")
        for location, entry in found:
            if entry.size < 0:
                raise InputError(f"{location} does not tell its size, so it cannot be split. Download it first.")
            if location.is_local and not os.path.isfile(location.url):  # noqa: PTH113
                raise InputError(f"{location} is a broken link or not a regular file. Mend or remove it.")
            folder = str(place) if location.url.startswith(f"{place.url}/") else ""
            files.append(InputFile(location, *entry, folder))
    return distinct(files)


def distinct(files: Iterable[InputFile]) -> list[InputFile]:
    first: dict[str, InputFile] = {}
    for file in files:
        if first.setdefault(file.name, file).location != file.location:
            raise InputError(
                f"Two inputs are both {file.name} without their query and user, which etl never stores. "
                "Run a job for each, or download them."
            )
    return list(first.values())


def is_hidden(path: str) -> bool:
    """True for the state and markers that tools leave among data, such as `.etl/` and `_SUCCESS`."""
    return any(part.startswith((".", "_")) or part.endswith(".etl") for part in path.split("/"))


def _expand(place: Location, wanted: Callable[[str], bool]) -> list[tuple[Location, Entry]]:
    # A name that exists is taken as it is, even with brackets in it.
    if entry := place.stat():
        return [(place, entry)]
    if found := _below(place, wanted):
        return found
    if not glob.has_magic(place.url):
        return []
    fixed = place.url[: min(place.url.find(mark) for mark in "*?[" if mark in place.url)].rfind("/") + 1
    for location, entry in place.glob():
        if is_hidden(location.url[fixed:]) and not is_hidden(place.url[fixed:]):
            continue
        if entry is None:
            found += _below(location, wanted) if "**" not in place.url else []
        elif wanted(location.name):
            found.append((location, entry))
    return found


def _below(folder: Location, wanted: Callable[[str], bool]) -> list[tuple[Location, Entry]]:
    listing = folder.listing()
    found = {name: entry for name, entry in listing.items() if wanted(name) and not is_hidden(name)}
    roots = [name.removesuffix(".etl/job.json") for name in listing if f"/{name}".endswith("/.etl/job.json")]
    unfinished = [
        folder / root
        for root in roots
        if f"{root}.etl/manifest.json" not in listing and (not root or any(name.startswith(root) for name in found))
    ]
    # The two sides of a validation split lie one level below their job's records.
    above = folder.parent
    if folder.name in ("train", "validation") and (above / ".etl/job.json").stat():
        unfinished += [] if (above / ".etl/manifest.json").stat() else [above]
    if unfinished:
        raise InputError(
            f"{str(unfinished[0]).rstrip('/')} is the output of an unfinished job. "
            "Finish that job, or name its files with a glob."
        )
    return [(folder / name, entry) for name, entry in found.items()]
