"""Listing and reading the files of a folder, of a zip, or beside one picture."""

from __future__ import annotations

import hashlib
import io
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from etl.base.errors import InputError
from etl.base.inputs import InputFile
from etl.base.storage import Entry, Location
from etl.images.pictures.listing import is_picture, is_visible, sidecar_names

_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


class Album(NamedTuple):
    """One input of a job. For a folder, its version stands for the names, sizes and versions of all its files."""

    file: InputFile
    sizes: dict[str, int]

    @classmethod
    def of_folder(cls, folder: Location) -> Album:
        entries = {name: entry for name, entry in folder.listing().items() if is_visible(name)}
        file = InputFile(folder, sum(entry.size for entry in entries.values()), _version(entries), str(folder))
        return cls(file, {name: entry.size for name, entry in entries.items()})

    @classmethod
    def of_file(cls, file: InputFile) -> Album:
        """A zip, or one picture."""
        if is_zip(file.name):
            with _blaming(file):
                members = [member for member in _opened(file).infolist() if not member.filename.endswith("/")]
            return cls(file, {each.filename: each.file_size for each in members if is_visible(each.filename)})
        own = file.location.name
        beside = (name for ending in ("txt", "json") for name in sidecar_names(own, ending))
        entries = {name: entry for name in beside if (entry := (file.location.parent / name).stat())}
        entries[own] = Entry(file.size, file.version)
        return cls(file._replace(version=_version(entries)), {name: entry.size for name, entry in entries.items()})


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def place_of(album: InputFile, name: str) -> Location:
    is_one_picture = album.name != album.folder and is_picture(album.name)
    return (album.location.parent if is_one_picture else album.location) / name


def read(album: InputFile, name: str) -> bytes:
    if not _is_zipped(album):
        return place_of(album, name).read()
    with _blaming(album):
        return _opened(album).read(name)


@contextmanager
def as_file(album: InputFile, name: str) -> Iterator[Location]:
    if not _is_zipped(album):
        yield place_of(album, name)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Location.of(folder) / name.rpartition("/")[2]
        copy.write(read(album, name))
        yield copy


def _is_zipped(album: InputFile) -> bool:
    return album.name != album.folder and is_zip(album.name)


@lru_cache(maxsize=2)
def _opened(file: InputFile) -> zipfile.ZipFile:
    """It stays open, since reading its directory takes as long as reading many pictures."""
    return zipfile.ZipFile(io.BufferedReader(file.location.open(file.size, file.version), 1 << 18))  # type: ignore[type-var]


@contextmanager
def _blaming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except _ZIP_FAULTS as error:
        raise InputError(f"{file.name} cannot be read as a zip: {str(error)[:300]}", file.name) from error


def _version(entries: dict[str, Entry]) -> str:
    digest = hashlib.sha256()
    for name, entry in entries.items():
        digest.update(f"{name}\0{entry.size}\0{entry.version}\0".encode(errors="surrogateescape"))
    return digest.hexdigest()[:32]
