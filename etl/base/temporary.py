"""Keeping temporary paths out of messages. They are gone when the user reads them, and say nothing of the cause."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etl.base.errors import EtlError

# The second form is that of a staging folder which the user has put elsewhere.
_STAGED = re.compile(r"(?:/?\.etl/(?:staging|tmp)|/[\w.-]*etl-[0-9a-f]{16})(?:/[^\s:'\",)]*)?(?<!\.)(?![\w/-])")
_WORKER_FOLDER = re.compile(r"[^\s'\"(]*dask-scratch-space[\w-]*/(?:worker|scheduler)-\w+/")


def without_temporary_paths(text: str) -> str:
    """A staged file becomes "OUT (scratch data)", and a file in a worker's own folder keeps only its name."""
    return _WORKER_FOLDER.sub("", _STAGED.sub(" (scratch data)", text))


@contextmanager
def temporary_folder(stands_for: str) -> Iterator[Path]:
    """A folder for this block. An error that names it, or a file in it, names what it `stands_for` instead."""
    with tempfile.TemporaryDirectory(prefix="etl-") as folder, standing_for(folder, stands_for):
        yield Path(folder)


@contextmanager
def temporary_file(name: str, stands_for: str) -> Iterator[Path]:
    """The path for a copy of the file that it `stands_for`, which errors name in its place."""
    with temporary_folder(stands_for) as folder, standing_for(str(folder / name), stands_for):
        yield folder / name


@contextmanager
def standing_for(path: str, name: str) -> Iterator[None]:
    """An error in this block says `name` where it would say `path`."""

    def renamed(value: object) -> object:
        return value.replace(path, name) if isinstance(value, str) else value

    try:
        yield
    except Exception as error:
        error.args = tuple(map(renamed, error.args))
        if isinstance(error, OSError) and error.filename:
            error.filename = renamed(error.filename)
        if isinstance(error, EtlError):
            vars(error).update({key: renamed(value) for key, value in vars(error).items()})
        raise
