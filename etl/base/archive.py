"""The decompressed bytes of an archive, in chunks, with a cut or damaged stream raised as an error."""

from __future__ import annotations

import gzip
import zlib
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import zstandard

from etl.base.errors import InputError

CHUNK = 1 << 20
_CHUNKS_AHEAD = 16
_GZIP = b"\x1f\x8b\x08"
_ZSTD = 0xFD2FB528
_SKIPPABLE = 0x184D2A50  # pzstd starts with such a frame; the low four bits are free


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Archive:
    """One pass over a plain, zstd or gzip stream. The first bytes tell which, since file names often lie."""

    def __init__(self, file: Readable, name: str) -> None:
        self.name = name
        self.consumed = 0
        """Stored bytes read so far."""
        self._file = file
        self._first = file.read(CHUNK)
        self._frames: _Frames | None = None
        magic = int.from_bytes(self._first[:4], "little")
        if magic == _ZSTD or magic & ~0xF == _SKIPPABLE:
            self._frames = _Frames()
        self.compressed = self._frames is not None or self._first.startswith(_GZIP)

    def read(self, size: int, /) -> bytes:
        """Give stored bytes to the decoder."""
        if self._first:
            data, self._first = self._first[:size], self._first[size:]
        else:
            data = self._file.read(size)
        self.consumed += len(data)
        if self._frames:
            self._frames.follow(data)
        return data

    def chunks(self) -> Generator[bytes]:
        """Yield the decompressed bytes, which a thread reads a bounded distance ahead."""
        decoded = self._decode()
        pool = ThreadPoolExecutor(1, "etl-read")
        try:
            ahead = deque(pool.submit(next, decoded, b"") for _ in range(_CHUNKS_AHEAD))
            while chunk := ahead.popleft().result():
                ahead.append(pool.submit(next, decoded, b""))
                yield chunk
        finally:
            pool.shutdown(cancel_futures=True)

    def _decode(self) -> Iterator[bytes]:
        stored: Any = self
        try:
            if self._frames:
                decoder = zstandard.ZstdDecompressor(max_window_size=1 << 31)
                read = decoder.stream_reader(stored, read_size=CHUNK, read_across_frames=True, closefd=False).read
            else:
                # read1, because read drops what it has decoded when it then meets a cut.
                read = gzip.GzipFile(fileobj=stored).read1 if self.compressed else stored.read
            gathered: list[bytes] = []
            size = 0
            try:
                while data := read(CHUNK):
                    gathered.append(data)
                    size += len(data)
                    if size >= CHUNK // 4:
                        yield b"".join(gathered)
                        gathered, size = [], 0
            except EOFError:
                cut = True
            else:
                cut = self._frames is not None and self._frames.end != self.consumed
        except (zstandard.ZstdError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self.name} is damaged within its first {self.consumed:,} bytes ({error})") from error
        if gathered:
            yield b"".join(gathered)
        if cut:
            raise InputError(f"{self.name} is cut short: its compressed stream breaks off at byte {self.consumed:,}")


class _Frames:
    """Follows zstd's frame and block headers (RFC 8878), because zstandard's reader ends quietly on a cut."""

    def __init__(self) -> None:
        self.end = 0
        """Where the last frame whose blocks have all begun will end."""
        self._seen = 0
        self._tail = b""
        self._walker = self._walk()
        self._wanted = next(self._walker)

    def follow(self, data: bytes) -> None:
        start = self._seen
        self._seen += len(data)
        while sum(self._wanted) <= self._seen:
            at, size = self._wanted[0] - start, self._wanted[1]
            field = data[at : at + size] if at >= 0 else self._tail[at:] + data[: at + size]
            self._wanted = self._walker.send(int.from_bytes(field, "little"))
        self._tail = (self._tail + data[-4:])[-4:]

    def _walk(self) -> Generator[tuple[int, int], int]:
        """Ask for each header field by offset and size, and receive its value."""
        at = 0
        while True:
            self.end = at
            if (yield at, 4) & ~0xF == _SKIPPABLE:
                at += 8 + (yield at + 4, 4)
                continue
            flags = yield at + 4, 1
            single_segment = flags >> 5 & 1
            at += 6 - single_segment + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6]
            last = 0
            while not last:
                block = yield at, 3
                last, is_run = block & 1, block >> 1 & 3 == 1
                at += 3 + (1 if is_run else block >> 3)
            at += 4 if flags & 4 else 0
