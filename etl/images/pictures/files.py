"""Listing and reading the files of a folder, of a zip, or beside one picture."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from etl.base.inputs import InputFile
from etl.base.storage import Entry, Location
from etl.base.streams.hashes import Hashed, hash_of_listing, hash_of_member
from etl.base.tars import zips
from etl.base.temporary import temporary_file
from etl.images.pictures.listing import is_picture, is_visible, sidecar_names


class Album(NamedTuple):
    """One input of a job. For a folder, its version stands for the names, sizes and versions of all its files."""

    file: InputFile
    sizes: dict[str, int]
    listing: Hashed | None = None
    """For a folder, the hash of its files' names and sizes."""

    @classmethod
    def of_folder(cls, folder: Location) -> Album:
        listing = folder.listing()
        entries = {name: entry for name, entry in listing.items() if is_visible(name)}
        file = InputFile(folder, sum(entry.size for entry in entries.values()), _version(entries), str(folder))
        return cls(file, {name: entry.size for name, entry in entries.items()}, hash_of_listing(listing))

    @classmethod
    def of_file(cls, file: InputFile) -> Album:
        """A zip, or one picture."""
        if zips.is_zip(file.name):
            sizes = {each.name.removeprefix(f"{file.name}/"): each.size for each in zips.members_of(file)}
            return cls(file, {name: size for name, size in sizes.items() if is_visible(name)})
        own = file.location.name
        beside = (name for ending in ("txt", "json") for name in sidecar_names(own, ending))
        entries = {name: entry for name in beside if (entry := (file.location.parent / name).stat())}
        entries[own] = Entry(file.size, file.version)
        return cls(file._replace(version=_version(entries)), {name: entry.size for name, entry in entries.items()})


def place_of(album: InputFile, name: str) -> Location:
    is_one_picture = album.name != album.folder and is_picture(album.name)
    return (album.location.parent if is_one_picture else album.location) / name


def read(album: InputFile, name: str) -> bytes:
    return zips.read_member(album, name) if _is_zipped(album) else place_of(album, name).read()


def hashes_of(album: Album, names: Iterable[str]) -> list[Hashed]:
    """Of a folder's listing, and of these files in it. Any other input is one file, which a worker hashes."""
    if album.listing is None:
        return []
    return [album.listing, *(hash_of_member(name, read(album.file, name)) for name in names)]


@contextmanager
def as_file(album: InputFile, name: str) -> Iterator[Location]:
    if not _is_zipped(album):
        yield place_of(album, name)
        return
    with temporary_file(name.rpartition("/")[2], str(place_of(album, name))) as path:
        copy = Location.of(path.parent) / path.name
        copy.write(read(album, name))
        yield copy


def _is_zipped(album: InputFile) -> bool:
    return album.name != album.folder and zips.is_zip(album.name)


def _version(entries: dict[str, Entry]) -> str:
    digest = hashlib.sha256()
    for name, entry in entries.items():
        digest.update(f"{name}\0{entry.size}\0{entry.version}\0".encode(errors="surrogateescape"))
    return digest.hexdigest()[:32]
