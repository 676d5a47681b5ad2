"""A model or a list that a stage reads. Its content is part of the job's identity, and its path is not."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, Self

from etl.base.errors import InputError
from etl.base.options import FileOption, options_of
from etl.base.sizes import MIB
from etl.base.spelling import spell
from etl.base.storage import Entry, Location, Where
from etl.base.temporary import temporary_file

_BLOCK = 8 * MIB


@dataclass(frozen=True)
class PinnedFile(FileOption):
    """A file as it was when the stage was made. A worker that finds it changed fails its unit."""

    location: Location
    entry: Entry
    sha256: str

    @classmethod
    def of(cls, where: Where, option: str, storage_options: Mapping[str, Any] | None = None) -> Self:
        location = Location.of(where, storage_options)
        entry = location.stat()
        if entry is None:
            raise InputError(f"There is no file {location}. Check {spell(option)}.")
        digest = hashlib.sha256()
        with location.open(*entry) as file:
            while block := file.read(_BLOCK):
                digest.update(block)
        return cls(location, entry, digest.hexdigest())

    def identity(self) -> dict[str, str]:
        """For a stage's options, where a value with a `sha256` is compared by that alone."""
        return {"name": self.location.name, "sha256": self.sha256}

    def open(self) -> BinaryIO:
        return self.location.open(*self.entry)

    @contextmanager
    def local_path(self) -> Iterator[str]:
        """For a library that takes only a path. A remote file is copied for as long as the block lasts."""
        with self.open() as file:
            if self.location.is_local:
                yield self.location.url
                return
            with temporary_file("copy", str(self.location)) as path:
                with path.open("wb") as copy:
                    shutil.copyfileobj(file, copy, _BLOCK)
                yield str(path)


def pinned_options(stage: Any, storage_options: Mapping[str, Any] | None) -> dict[str, Any]:
    """For each of the stage's options that takes files, those files in place of their paths."""

    def pinned(value: Any, kind: Any, name: str) -> Any:
        return value if value is None or isinstance(value, PinnedFile) else kind.of(value, name, storage_options)

    found = {}
    for option in (option for option in options_of(type(stage)) if option.file_type):
        value = getattr(stage, option.field)
        if option.is_repeated and value is not None:
            several = [value] if isinstance(value, str | os.PathLike | Location | PinnedFile) else value
            found[option.field] = tuple(pinned(each, option.file_type, option.name) for each in several)
        else:
            found[option.field] = pinned(value, option.file_type, option.name)
    return found
