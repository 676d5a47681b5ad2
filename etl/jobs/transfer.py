"""`etl ls` and `etl cp`."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Iterator
from concurrent import futures
from dataclasses import dataclass

from etl.base.errors import InputError, UsageError
from etl.base.listing import walk
from etl.base.retry import explained
from etl.base.sizes import MIB
from etl.base.storage import Location
from etl.run.output import Progress, Totals

_BLOCK = 8 * MIB
_AHEAD = 100_000  # A listing no longer than this is read first, so that progress can show a share.


@dataclass(frozen=True)
class Copied:
    files: int
    bytes: int
    skipped: int
    seconds: float


def list_files(place: Location) -> Iterator[tuple[str, int]]:
    """The name and size of the file at `place`, or of each file below it."""
    if entry := place.stat():
        yield place.name, entry.size
        return
    found = walk(place)
    if first := next(found, None):
        yield from itertools.chain([first], found)
    elif not (place.is_local and os.path.isdir(place.url)):  # noqa: PTH112
        raise InputError(f"There are no files at {place}. Name a file, or a folder in full.")


def copy(
    source: Location, target: Location, *, into: bool = False, skip_existing: bool = False, threads: int = 8
) -> Copied:
    """Copy a file, or the contents of a folder. A file goes `into` the target, or else takes its name."""
    single = source.stat()
    if single:
        is_folder = into or (target.is_local and os.path.isdir(target.url))  # noqa: PTH112
        target = target / source.name if is_folder else target
    if single and single.size < 0:
        raise InputError(f"{source} does not tell its size, so a whole copy could not be told from a cut one.")
    if _lies_in(target, source):
        raise UsageError(f"{target} is {source} itself, or lies inside it. Choose another place.")
    began, totals, lock, stop = time.monotonic(), Totals(), threading.Lock(), threading.Event()
    listing = list_files(source)
    ahead = list(itertools.islice(listing, _AHEAD))
    progress = Progress("cp", totals, sum(size for _, size in ahead) if len(ahead) < _AHEAD else None)
    progress.noun, progress.show_bytes = "files", True

    def one(name: str, size: int) -> None:
        if {"", ".", ".."} & set(name.split("/")) and target.is_local:
            raise InputError(f"{source} holds {name!r}, which cannot be a path below {target}. Rename it.")
        origin, place = (source, target) if single else (source / name, target / name)
        if skip_existing and (there := place.stat()) and there.size == size:
            with lock:
                totals.counts["skipped"] += 1
                progress.advance(size)
            return
        with explained(f"read {origin}"), origin.open(size) as file, place.publish() as write:
            while block := file.read(_BLOCK):
                if stop.is_set():
                    raise futures.CancelledError
                write(block)
                with lock:
                    totals.bytes += len(block)
                    progress.advance(len(block))
        with lock:
            totals.kept += 1

    with progress, futures.ThreadPoolExecutor(threads) as pool:
        flying: set[futures.Future[None]] = set()
        try:
            for found in itertools.chain(ahead, listing, [None]):
                while flying and (found is None or len(flying) >= threads):
                    done, flying = futures.wait(flying, return_when=futures.FIRST_COMPLETED)
                    for future in done:
                        future.result()
                if found:
                    flying.add(pool.submit(one, *found))
        finally:
            stop.set()
    return Copied(totals.kept, totals.bytes, totals.counts["skipped"], time.monotonic() - began)


def _lies_in(inner: Location, outer: Location) -> bool:
    paths = [os.path.realpath(place.url) if place.is_local else place.url for place in (inner, outer)]
    same_store = inner.is_local or inner.options == outer.options
    return same_store and f"{paths[0]}/".startswith(paths[1].rstrip("/") + "/")
