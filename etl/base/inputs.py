"""Finding the files that a user names, and the ranges that they are read in."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from etl.base.errors import InputError, UsageError
from etl.base.sizes import format_size, plural
from etl.base.storage import Location, Where

Inputs: TypeAlias = "Where | Iterable[Where]"

_SIDE_FILE = re.compile(
    r"""(readme([._-][a-z]{2})? | (licen[cs]e|copying)([._-](mit|apache|cc)[\w.-]*)? | notice | citation | changelog
        | ([\w.-]+[._-])?((md5|sha\d+)(sums?)?|checksums?)) (\.(txt|text|md|rst|cff))?
    | .+\.(md5|sha\d+)(sum)?
    | (state|dataset_infos?|dataset_dict)\.json | cache-[0-9a-f]{16}\w*\.arrow
    | thumbs\.db | desktop\.ini""",
    re.IGNORECASE | re.VERBOSE,
)
# Endings of files that could well be the corpus. Pictures are not among them, since metadata lies beside those.
_DATA = re.compile(
    r"\.(7z|rar|zip|tar|tgz|gz|zstd?|xz|bz2|lz4|lzma|lz|br|snappy|orc|avro|xml|html?|pdf|epub|docx?|xlsx?|warc|wet"
    r"|sqlite3?|sql|h5|hdf5|tfrecords?|mds|pkl|pickle|npy|npz)$",
    re.IGNORECASE,
)
_ENDING = re.compile(r"(?<=.)(\.[a-z]\w*(?=\.(gz|zstd?|xz|bz2|lz4|br)$))?\.\w+$")
_KINDS_NAMED = 12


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
    by_size: bool = False
    """True where the format places its edges by what the rows decode to, and not by their number."""


def as_locations(inputs: Inputs, options: Mapping[str, Any] | None = None) -> list[Location]:
    places = [inputs] if isinstance(inputs, str | os.PathLike | Location) else list(inputs)
    if not places:
        raise UsageError("No input was given. Name a file, a folder or a glob.")
    return [Location.of(place, options) for place in places]


class Found(NamedTuple):
    files: list[InputFile]
    passed: list[InputFile]
    """What the folders and globs hold besides."""

    def notes(self) -> list[str]:
        return [f"passed over {described(self.passed)}"] if self.passed else []


def find_files(
    inputs: Inputs, wanted: Callable[[str], bool], kinds: str, options: Mapping[str, Any] | None = None
) -> list[InputFile]:
    """The files of `search`, for a caller that has no summary in which to name the others."""
    return search(inputs, lambda name: wanted(name) and not is_side_file(name), kinds, options).files


def search(
    inputs: Inputs,
    wanted: Callable[[str], bool],
    kinds: str,
    options: Mapping[str, Any] | None = None,
    hidden: Callable[[str], bool] | None = None,
) -> Found:
    """The files that `inputs` name, each once: in the order given, and sorted within a folder or a glob.

    A folder or a glob gives the files that `wanted` accepts by name, unless their path from there is `hidden`.
    `kinds` describes those for a message.
    """
    files: list[InputFile] = []
    passed: list[InputFile] = []
    for place in as_locations(inputs, options):
        found = _expand(place, wanted, hidden or is_hidden)
        if place.is_local and not any(found) and not glob.has_magic(place.url) and not os.path.lexists(place.url):
            raise InputError(f"There is no file or folder {place}. Check the path.")
        require_data(found, str(place), kinds)
        for file in found.files:
            if file.size < 0:
                raise InputError(f"{file.name} does not tell its size, so it cannot be split. Download it first.")
            if file.location.is_local and not os.path.isfile(file.location.url):  # noqa: PTH113
                raise InputError(f"{file.name} is a broken link or not a regular file. Mend or remove it.")
        files += found.files
        passed += found.passed
    taken = {file.name for file in files}
    return Found(distinct(files), list({file.name: file for file in passed if file.name not in taken}.values()))


def require_data(found: Found, place: str, kinds: str) -> None:
    """Refuse a place with nothing to read, or with more data that cannot be read than data that can."""
    if not found.files:
        held = f"It holds {described(found.passed)}." if found.passed else "Check the path."
        raise InputError(f"Found no {kinds} files at {place}. {held}")
    unread = [file for file in found.passed if _DATA.search(file.name) and not is_hidden(file.name[len(place) :])]
    if sum(file.size for file in unread) > sum(file.size for file in found.files):
        first = found.files[0].name
        raise InputError(
            f"Most of the data at {place} is of a kind that this job cannot read: {described(unread)}, against "
            f"{described(found.files)}. Convert those files, or name the ones that you want with a glob such as "
            f"'{first.rpartition('/')[0]}/*{_ending(first)}'."
        )


def described(files: Sequence[InputFile]) -> str:
    """Such as "3 .pdf files (2 MB), README.md (1 KB)", with the largest kinds first."""
    kinds: dict[str, list[InputFile]] = {}
    for file in files:
        kinds.setdefault(_ending(file.name), []).append(file)
    sized = sorted(
        ((sum(max(0, file.size) for file in alike), ending) for ending, alike in kinds.items()), reverse=True
    )
    parts = []
    for size, ending in sized[:_KINDS_NAMED]:
        alike = kinds[ending]
        what = f"{len(alike):,} {ending} files" if ending else f"{len(alike):,} files without an ending"
        if len(alike) <= 2:
            what = " and ".join(file.location.name for file in alike)
        parts.append(f"{what} ({format_size(size)})")
    if rest := sized[_KINDS_NAMED:]:
        count = sum(len(kinds[ending]) for _, ending in rest)
        parts.append(f"and {plural(count, 'other file')} ({format_size(sum(size for size, _ in rest))})")
    return ", ".join(parts)


def is_side_file(path: str) -> bool:
    """True for what lies beside data and tells about it: a README, a licence, checksums, a tool's state."""
    return bool(_SIDE_FILE.fullmatch(path.rpartition("/")[2]))


def _ending(path: str) -> str:
    found = _ENDING.search(path.rpartition("/")[2].lower())
    return found[0] if found else ""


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


def _expand(place: Location, wanted: Callable[[str], bool], hidden: Callable[[str], bool]) -> Found:
    # A name that exists is taken as it is, even with brackets in it.
    if entry := place.stat():
        return Found([InputFile(place, *entry)], [])
    found = _below(place, wanted, hidden, str(place))
    if any(found) or not glob.has_magic(place.url):
        return found
    fixed = place.url[: min(place.url.find(mark) for mark in "*?[" if mark in place.url)].rfind("/") + 1
    spells_the_name = not glob.has_magic(place.url.rpartition("/")[2])
    for location, entry in place.glob():
        is_shown = not hidden(location.url[fixed:]) or hidden(place.url[fixed:])
        if entry is not None:
            is_taken = is_shown and (spells_the_name or wanted(location.name))
            (found.files if is_taken else found.passed).append(InputFile(location, *entry))
        elif is_shown and "**" not in place.url:
            inside = _below(location, wanted, hidden, "")
            found.files.extend(inside.files)
            found.passed.extend(inside.passed)
    return found


def _below(folder: Location, wanted: Callable[[str], bool], hidden: Callable[[str], bool], named: str) -> Found:
    listing = folder.listing()
    found = {name: entry for name, entry in listing.items() if wanted(name) and not hidden(name)}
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
    passed = [name for name in listing if name not in found and ".etl/" not in name]
    files, others = ([InputFile(folder / name, *listing[name], named) for name in names] for names in (found, passed))
    return Found(files, others)
