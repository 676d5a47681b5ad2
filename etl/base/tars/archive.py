"""The decompressed bytes of an archive, in chunks, with a cut or damaged stream raised as an error."""

from __future__ import annotations

import gzip
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, repeat
from typing import Any

import zstandard

from etl.base.errors import InputError
from etl.base.inputs import InputFile
from etl.base.retry import explained
from etl.base.storage import Location

CHUNK = 1 << 20
_CHUNKS_AHEAD = 16
_REQUEST, _REQUESTS_AHEAD = 8 << 20, 4
_GZIP = b"\x1f\x8b\x08"
_ZSTD = 0xFD2FB528
_SKIPPABLE = 0x184D2A50  # pzstd starts with such a frame; the low four bits are free


def stored_blocks(
    location: Location, size: int, start: int = 0, stop: int | None = None, version: str = ""
) -> Generator[bytes]:
    """A range of a file of `size` bytes, in order. Remote requests overlap, since each has a long wait."""
    stop = size if stop is None else stop

    def fetch(at: int) -> bytes:
        with location.open(size, version) as file:
            file.seek(at)
            return file.read(min(_REQUEST, stop - at))

    if not location.is_local:
        yield from _ahead((partial(fetch, at) for at in range(start, stop, _REQUEST)), _REQUESTS_AHEAD, _REQUESTS_AHEAD)
        return
    with location.open(size, version) as file, explained(f"read {location}"):
        file.seek(start)
        while start < stop:
            if not (block := file.read(min(CHUNK, stop - start))):
                raise InputError(f"{location} was cut short while the job read it", str(location))
            start += len(block)
            yield block


def _ahead(calls: Iterator[Callable[[], bytes]], depth: int, threads: int) -> Generator[bytes]:
    """The results of `calls`, up to the first empty one, with `depth` of them under way."""
    pool = ThreadPoolExecutor(threads, "etl-read")
    try:
        pending = deque(map(pool.submit, islice(calls, depth)))
        while pending and (data := pending.popleft().result()):
            pending.extend(map(pool.submit, islice(calls, 1)))
            yield data
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Archive:
    """One pass over a plain, zstd or gzip stream. The first bytes tell which, since file names often lie."""

    def __init__(self, blocks: Iterator[bytes], name: str, on_read: Callable[[int], None] | None = None) -> None:
        self.name = name
        self.ratio = 1.0
        """Decompressed bytes for each stored byte, so far."""
        self._blocks, self._on_read = blocks, on_read
        self._block, self._at, self._consumed = next(blocks, b""), 0, 0
        magic = int.from_bytes(self._block[:4], "little")
        self._frames = _Frames() if magic == _ZSTD or magic & ~0xF == _SKIPPABLE else None
        self.compressed = self._frames is not None or self._block.startswith(_GZIP)

    @classmethod
    def open(cls, file: InputFile, on_read: Callable[[int], None] | None = None) -> Archive:
        return cls(stored_blocks(file.location, file.size, version=file.version), file.name, on_read)

    def read(self, size: int, /) -> bytes:
        """Give stored bytes to the decoder."""
        if self._at >= len(self._block):
            self._block, self._at = next(self._blocks, b""), 0
        data = self._block[self._at : self._at + size]
        self._at += size
        self._consumed += len(data)
        if self._frames:
            self._frames.follow(data)
        if self._on_read:
            self._on_read(len(data))
        return data

    def chunks(self) -> Generator[bytes]:
        """Yield the decompressed bytes, which a thread reads a bounded distance ahead."""
        return _ahead(repeat(partial(next, self._decode(), b"")), _CHUNKS_AHEAD, 1)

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
            size = total = 0
            try:
                while data := read(CHUNK):
                    gathered.append(data)
                    size += len(data)
                    total += len(data)
                    self.ratio = total / self._consumed
                    if size >= CHUNK // 4:
                        yield b"".join(gathered)
                        gathered, size = [], 0
            except EOFError:
                cut = True
            else:
                cut = self._frames is not None and self._frames.end != self._consumed
        except (zstandard.ZstdError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self.name} is damaged within its first {self._consumed:,} bytes ({error})") from error
        if gathered:
            yield b"".join(gathered)
        if cut:
            raise InputError(f"{self.name} is cut short: its compressed stream breaks off at byte {self._consumed:,}")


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
