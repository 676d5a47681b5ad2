"""Walking a local folder. fsspec's own walk skips links to folders, and passes over those that it cannot read."""

from __future__ import annotations

import os
from collections.abc import Iterator


def walk(
    path: str, *, ordered: bool = False, prefix: str = "", above: frozenset[str] = frozenset()
) -> Iterator[tuple[str, os.stat_result]]:
    """The path from `path` and the status of all below it but folders. A broken link has its own status."""
    if (real := os.path.realpath(path)) in above:
        return  # a link back to a folder that is being listed
    try:
        entries = os.scandir(path)
    except (FileNotFoundError, NotADirectoryError):
        return
    with entries:
        for entry in sorted(entries, key=lambda entry: entry.name) if ordered else entries:
            if entry.is_dir():
                yield from walk(entry.path, ordered=ordered, prefix=f"{prefix}{entry.name}/", above=above | {real})
                continue
            try:
                status = entry.stat(follow_symlinks=entry.is_file())
            except FileNotFoundError:  # a temporary file of a job that is running
                continue
            yield prefix + entry.name, status
