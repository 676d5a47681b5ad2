"""Tokenizers that were resolved before, kept on disk so that a later job need not import transformers.

An entry is named after all that went into it, so none is ever out of date, and the folder can be deleted at any time.
"""

from __future__ import annotations

import hashlib
import logging
import os
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from etl.base.errors import EtlError
from etl.base.sizes import MIB
from etl.base.storage import Location
from etl.base.streams.compression import WITH_CHECKSUM, zstd
from etl.text.tokens.engines import ENGINES

T = TypeVar("T")
_LARGEST_HASHED = 64 * MIB  # above this a file is a model's weights, for which its size and time will do
_MOST_ENTRIES = 32

log = logging.getLogger("etl")


def entry_for(name: str, engine: str) -> Path | None:
    """Where the folder or Hub name belongs as it is now. None if it cannot be read, which loading will explain."""
    folder = Path(name).expanduser()
    try:
        files = [str(folder.absolute()), _fingerprint(folder)] if folder.is_dir() else [name, _hub_commit(name)]
    except (OSError, ValueError) as error:
        log.info("The tokenizer %s is not cached: %s", name, type(error).__name__)
        return None
    versions = [found.version for package in ENGINES for found in metadata.distributions(name=package)]
    key = msgspec.msgpack.encode([ascii(files), engine, versions, _fingerprint(Path(__file__).parent)])
    home = Path(os.environ.get("ETL_CACHE_DIR") or os.path.expanduser("~/.cache/pretrain-etl"))  # noqa: PTH111
    return home / "tokenizers" / hashlib.sha256(key).hexdigest()


def load(entry: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.msgpack.decode(zstd.decompress(entry.read_bytes()), type=kind)
    except (OSError, zstd.ZstdError, msgspec.DecodeError):  # missing or damaged, and so made anew
        return None


def save(entry: Path, value: Any) -> None:
    """Keep `value`, and drop the oldest entries. A job needs no cache, so a full or read-only disk fails nothing."""
    data = zstd.compress(msgspec.msgpack.encode(value), options=WITH_CHECKSUM)
    try:
        Location.of(entry).write(data)
        for old in sorted(entry.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-_MOST_ENTRIES]:
            old.unlink()
    except (OSError, EtlError) as error:
        log.info("The tokenizer was not cached: %s", error)


def _fingerprint(folder: Path) -> list[tuple[str, Any]]:
    def of(file: Path) -> Any:
        status = file.stat()
        if status.st_size > _LARGEST_HASHED:
            return status.st_size, status.st_mtime_ns
        return hashlib.sha256(file.read_bytes()).hexdigest()

    files = [*folder.iterdir(), *folder.glob("additional_chat_templates/*")]
    return [(file.name, of(file)) for file in sorted(files) if file.is_file()]


def _hub_commit(name: str) -> str:
    """One request, or none offline: the Hub's own cache names a file's folder after its commit."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, "tokenizer_config.json")).parent.name
