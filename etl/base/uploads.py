"""Writing a file so that it appears whole or not at all, on a local disk and on remote storage."""

from __future__ import annotations

import hashlib
import os
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from etl.base.errors import OutputError
from etl.base.sizes import GIB, MIB

UPLOAD_PART = 32 * MIB
MAX_PARTS = 10_000
"""S3's limit, so one streamed object can reach 312 GiB."""
SYNC_STEP = 4 * MIB
_MOST_CACHED = 64 * MIB
"""A larger local file leaves the page cache once it is on the disk."""


class Place(Protocol):
    """What an upload needs of a `Location`."""

    @property
    def url(self) -> str: ...
    @property
    def is_s3(self) -> bool: ...
    @property
    def parent(self) -> Place: ...
    def __truediv__(self, name: str) -> Place: ...
    def resolve(self) -> tuple[Any, str]: ...
    def request(self, verb: str, action: Any) -> Any: ...
    def stat(self) -> Any: ...
    def write(self, data: memoryview) -> None: ...
    def delete(self) -> None: ...


def sync_folder(path: Path) -> None:
    """Make a rename in `path` survive a power cut. Windows cannot open a folder, and does not need to."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _sync(descriptor: int, size: int) -> None:
    os.fsync(descriptor)
    if size > _MOST_CACHED and hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


class LocalUpload:
    """A thread sends the file to the disk as it grows, so that the closing fsync has little left to wait for."""

    def __init__(self, target: Place, scratch: Place) -> None:
        self.target = Path(target.url)
        self.temporary = Path(scratch.url, f".{uuid.uuid4().hex}.tmp")
        self.temporary.parent.mkdir(parents=True, exist_ok=True)
        self.file = self.temporary.open("wb")
        self._size = self._sent = 0
        self._thread = ThreadPoolExecutor(1)
        self._sync: Future[None] | None = None

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._size += self.file.write(data)
        if self._size - self._sent >= SYNC_STEP and (self._sync is None or self._sync.done()):
            self._finish_sync()
            self._sent, self._sync = self._size, self._thread.submit(_sync, self.file.fileno(), self._size)

    def _finish_sync(self) -> None:
        """Raise its error, since the system tells only one fsync of a failed write."""
        if self._sync:
            self._sync.result()

    def commit(self) -> None:
        self.file.flush()
        self._finish_sync()
        self._thread.shutdown()
        os.fsync(self.file.fileno())
        self.file.close()
        self.target.parent.mkdir(parents=True, exist_ok=True)
        self.temporary.replace(self.target)
        sync_folder(self.target.parent)

    def discard(self) -> None:
        self._thread.shutdown()
        self.temporary.unlink(missing_ok=True)
        with suppress(OSError):  # a full disk refuses the last buffer too, and the first error is already being raised
            self.file.close()


class RemoteUpload:
    """One request for a small file. A large one goes to S3 in parts, and to other stores under a temporary name."""

    def __init__(self, target: Place, scratch: Place) -> None:
        self.target, self.buffer = target, bytearray()
        self.temporary = scratch / f".{uuid.uuid4().hex}.tmp"
        self.parts: list[dict[str, Any]] = []
        self.upload: dict[str, str] = {}
        self.file: Any = None

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self.buffer += data
        while len(self.buffer) >= UPLOAD_PART:
            self._send()

    def commit(self) -> None:
        if not self.upload and self.file is None:
            self.target.write(memoryview(self.buffer))
            return
        if self.buffer:
            self._send()
        if self.file is None:
            self.target.request("write", self._complete)
        else:
            self.file.close()
            fs, path = self.target.resolve()
            fs.mv(self.temporary.resolve()[1], path)

    def discard(self) -> None:
        # The error that led here is already being raised. If this fails too, `abort_uploads` cleans up later.
        with suppress(Exception):
            if self.file is not None:
                self.file.close()
                self.temporary.delete()
            elif self.upload:
                self.target.resolve()[0].call_s3("abort_multipart_upload", **self.upload)

    def _send(self) -> None:
        part = bytes(memoryview(self.buffer)[:UPLOAD_PART])
        del self.buffer[:UPLOAD_PART]
        fs, path = self.target.resolve()
        if not self.target.is_s3:
            if self.file is None:
                for place in (self.target, self.temporary):
                    fs.makedirs(place.parent.resolve()[1], exist_ok=True)
                self.file = fs.open(self.temporary.resolve()[1], "wb")
            self.file.write(part)
            return
        if not self.upload:
            bucket, _, key = path.partition("/")
            started = self._s3("create_multipart_upload", Bucket=bucket, Key=key)
            self.upload = {"Bucket": bucket, "Key": key, "UploadId": started["UploadId"]}
        number = len(self.parts) + 1
        if number > MAX_PARTS:
            raise OutputError(
                f"{self.target} would pass {MAX_PARTS * UPLOAD_PART // GIB} GiB, the most that S3's {MAX_PARTS:,} "
                "parts can hold here. Write a folder of smaller files."
            )
        sent = self._s3("upload_part", PartNumber=number, Body=part)
        # An upload that was started with a checksum algorithm completes only if each part's checksum is repeated.
        checksum = f"Checksum{fs.s3_additional_kwargs.get('ChecksumAlgorithm', '').upper()}"
        self.parts.append({"PartNumber": number, **{name: sent[name] for name in ("ETag", checksum) if name in sent}})

    def _complete(self, fs: Any, _: str) -> None:
        try:
            fs.call_s3("complete_multipart_upload", MultipartUpload={"Parts": self.parts}, **self.upload)
        except FileNotFoundError:
            # If the response was lost, AWS confirms again but MinIO does not. The ETag shows whether it succeeded.
            digests = b"".join(bytes.fromhex(part["ETag"].strip('"')) for part in self.parts)
            etag = f"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(self.parts)}"
            if (entry := self.target.stat()) is None or entry.version != etag:
                raise

    def _s3(self, method: str, **arguments: Any) -> Any:
        return self.target.request("write", lambda fs, _: fs.call_s3(method, **self.upload, **arguments))
