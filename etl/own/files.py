"""The files and folders that a step's values name, and hashes of their contents."""

from __future__ import annotations

import functools
import glob
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etl.base.errors import UsageError
from etl.base.sizes import MIB, format_size
from etl.base.storage import Location
from etl.own.modules import Module
from etl.run.output import JOB, Folder

_STATE = ".etl"
_MOST_BYTES_READ = 1024 * MIB
_MOST_FILES = 100_000
_LONGEST_PATH = 1024
_SETTLED_SECONDS = 2
_STORAGE_URL = re.compile(r"(s3a?|gc?s|az|abfss?|adl|hf|hdfs|oss|s?ftp|memory)://\S+")
# A regular expression has the same characters, so a pattern needs a fixed folder or ending.
_PATTERN = re.compile(r"/?[\w.-]+/.*[*?].*|.*\*\.[\w.]+")


@dataclass
class Names:
    """Tells which texts name a file. A relative one is looked for in the working folder, and beside the code."""

    working: Path
    project: Path
    """Paths inside it are compared without it, so that it may move."""
    paths: dict[str, Path] = field(default_factory=dict)
    """What was named, by its label."""
    has_relative: bool = False
    _listings: dict[Path, set[str]] = field(default_factory=dict)

    def label(self, path: Path) -> str:
        return path.relative_to(self.project).as_posix() if path.is_relative_to(self.project) else str(path)

    def portable(self, text: str) -> str:
        """`text`, as it is wherever the project lies."""
        prefix = f"{self.project}/"
        return f"\0{text[len(prefix) :]}" if f"{text}/".startswith(prefix) else text

    def add_path(self, text: str) -> None:
        """Note what is surely a path, though it may not exist yet."""
        self.has_relative |= not Path(text).is_absolute()
        self._note(self.absolute(text))

    def add_text(self, text: str, homes: Iterable[Path], *, or_folder: bool = True) -> None:
        """Note the files that `text` names, if any."""
        text = text.removeprefix("file://")
        if len(text) > _LONGEST_PATH or "\0" in text or not (text.strip("./~") or text == "./"):
            return
        is_pattern = "*" in text or "?" in text
        is_pattern = is_pattern and bool(_PATTERN.fullmatch(text))
        first = text.partition("/")[0].casefold()
        for base in dict.fromkeys((self.working, *homes, self.project)):
            if not (is_pattern or first in ("", ".", "..", "~") or first in self._listing(base)):
                continue
            path = self.absolute(text, base)
            matches = glob.iglob(str(path), recursive=True) if is_pattern else iter(())  # noqa: PTH207
            if os.path.isfile(path) or (or_folder and os.path.isdir(path)) or next(matches, None):  # noqa: PTH112, PTH113
                self.has_relative |= base == self.working and first not in ("", "~")
                self._note(path)

    def absolute(self, text: str | os.PathLike[str], base: Path | None = None) -> Path:
        return Path(os.path.normpath((base or self.working) / os.path.expanduser(text)))  # noqa: PTH111

    def _note(self, path: Path) -> None:
        self.paths.setdefault(self.label(path), path)

    def _listing(self, folder: Path) -> set[str]:
        if folder not in self._listings:
            found = os.listdir(folder) if os.access(folder, os.R_OK) and folder.is_dir() else ()  # noqa: PTH208
            self._listings[folder] = {name.casefold() for name in found}
        return self._listings[folder]


def project_of(home: Path) -> Path:
    """The repository or Python project that holds the folder `home`, or else that folder."""
    marked = (each for each in (home, *home.parents) if (each / ".git").exists() or (each / "pyproject.toml").exists())
    return next(marked, home)


def is_storage_url(text: str) -> bool:
    return "://" in text and bool(_STORAGE_URL.fullmatch(text))


@dataclass(frozen=True)
class Contents:
    """What a path holds. An output of etl is set apart, since it may be that of the very job."""

    path: Path
    value: dict[str, str] | None
    """What a job records, or None if nothing is there."""
    is_output: bool = False

    def holds_job(self, options: Mapping[str, Any]) -> bool:
        return self.is_output and any(folder.job().options == options for folder in _jobs_in(self.path))


class TooManyFilesError(UsageError):
    """A folder is too large to be compared."""


def contents_of(path: Path, untracked: Sequence[Path]) -> Iterator[Contents]:
    """The contents of `path`, and then of each output of etl that lies in it."""
    if _is_output(path):
        yield _output_contents(path)
        return
    files: dict[str, Path] = {}
    outputs: list[Path] = []
    is_pattern = glob.has_magic(str(path)) and not path.exists()
    matches = sorted(glob.glob(str(path), recursive=True)) if is_pattern else []  # noqa: PTH207
    root = next((each for each in path.parents if not glob.has_magic(str(each))), path) if is_pattern else path
    pending, entered = [Path(match) for match in matches] if is_pattern else [path], set()
    while pending:
        each = pending.pop()
        if any(each.is_relative_to(other) for other in untracked):
            continue
        if _is_output(each):
            outputs.append(each)
        elif each.is_file():
            files[each.relative_to(root).as_posix()] = each
        elif each.is_dir() and each.resolve() not in entered:
            entered.add(each.resolve())
            pending += sorted(child for child in each.iterdir() if not _is_litter(child.name))
        if len(files) + len(pending) > _MOST_FILES:
            raise TooManyFilesError(f"{path}, which holds over {_MOST_FILES:,} files")
    yield Contents(path, _value_of(files) if files else None)
    yield from map(_output_contents, sorted(outputs))


def _is_litter(name: str) -> bool:
    return name in ("__pycache__", ".git", ".venv", ".DS_Store", ".ipynb_checkpoints") or name.endswith(_STATE)


def _is_output(path: Path) -> bool:
    return os.path.isdir(path / _STATE) or os.path.isdir(f"{path}{_STATE}")  # noqa: PTH112


def _jobs_in(path: Path) -> list[Folder]:
    """The job that wrote `path`, or those of a recipe's steps."""
    if not path.is_dir():
        single = Folder.for_file(Location.of(path))
        return [single] if (single.state / JOB).stat() else []
    return [Folder.at(file.parents[1]) for file in sorted(path.glob(f"**/{_STATE}/{JOB}"))]


def _output_contents(path: Path) -> Contents:
    """Its receipts hold the hashes of its files, so those need no reading."""
    receipts = (receipt for folder in _jobs_in(path) for receipt in folder.receipts(folder.state.listing()))
    hashes = sorted(f"{file.name} {file.sha256}" for receipt in receipts for file in receipt.files)
    value = {"name": "an output of etl", "sha256": hashlib.sha256("\n".join(hashes).encode()).hexdigest()}
    return Contents(path, value if hashes else None, is_output=True)


def _value_of(files: Mapping[str, Path]) -> dict[str, str]:
    """Small files are read first. Once that has cost enough, the others are known by their size and time."""
    stats = {name: file.stat() for name, file in files.items()}
    digest, total = hashlib.sha256(), 0
    for name in sorted(files, key=lambda name: (stats[name].st_size, name)):
        stat = stats[name]
        total += stat.st_size
        if total > _MOST_BYTES_READ:
            found = f"{stat.st_size} {stat.st_mtime_ns}"
        elif stat.st_size > MIB and time.time() - stat.st_ctime > _SETTLED_SECONDS:
            found = _remembered_hash(files[name], (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        else:
            found = _hash(files[name])
        digest.update(os.fsencode(f"{name}\0{found}\0"))
    return {"name": f"of {format_size(total)}", "sha256": digest.hexdigest()}


@functools.lru_cache(maxsize=1024)
def _remembered_hash(file: Path, state: tuple[int, ...]) -> str:
    return _hash(file)


def _hash(file: Path) -> str:
    if file.suffix == ".py":
        try:
            return Module.read(file.stem, str(file)).digest()
        except UsageError:
            return hashlib.sha256(file.read_bytes()).hexdigest()  # it is not Python, so all of it counts
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
