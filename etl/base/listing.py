"""Listing a folder of any size as a stream."""

from __future__ import annotations

import logging
import stat
from collections.abc import Iterator
from functools import partial
from typing import Any

from etl.base.native_s3 import native_store
from etl.base.retry import explained
from etl.base.storage import Location
from etl.base.streams import folders

_PAGE = 1000

log = logging.getLogger("etl")


def walk(folder: Location, *, ordered: bool = True) -> Iterator[tuple[str, int]]:
    """The path from `folder` and the size of each file below it. A folder that does not exist is empty.

    To be `ordered`, a local listing must hold the names of one folder at a time.
    """
    if folder.is_s3:
        yield from _s3(folder)
    elif not folder.is_local:
        yield from ((name, entry.size) for name, entry in folder.listing().items())
    else:
        with explained(f"list {folder}"):
            found = folders.walk(folder.url, ordered=ordered)
            yield from ((name, status.st_size) for name, status in found if stat.S_ISREG(status.st_mode))


def _s3(folder: Location) -> Iterator[tuple[str, int]]:
    last = ""
    try:
        for page in native_store(folder).list(chunk_size=_PAGE):
            for found in page:
                # An empty object may be the marker of a folder, whose final slash the native client drops.
                if found["size"] or (found["path"] and (folder / found["path"]).stat()):
                    yield (last := found["path"]), found["size"]
    except Exception as error:  # noqa: BLE001 - botocore goes on from here, and explains any fault that is real
        log.debug("Listing %s with botocore after %r: %s", folder, last, type(error).__name__)
        yield from _pages(folder, last)


def _pages(folder: Location, after: str) -> Iterator[tuple[str, int]]:
    bucket, _, prefix = folder.resolve()[1].partition("/")
    prefix = f"{prefix}/" if prefix else ""
    start = {"StartAfter": prefix + after} if after else {}
    while True:
        page = folder.request("list", partial(_page, Bucket=bucket, Prefix=prefix, **start))
        for found in page.get("Contents", ()):
            if not found["Key"].endswith("/"):
                yield found["Key"][len(prefix) :], found["Size"]
        if not page.get("IsTruncated"):
            return
        start = {"ContinuationToken": page["NextContinuationToken"]}


def _page(fs: Any, _: str, **query: str) -> Any:
    return fs.call_s3("list_objects_v2", MaxKeys=_PAGE, **query)
