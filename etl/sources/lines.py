"""Whole lines from any byte range of a file, plain or compressed.

A split is a range of stored bytes, so planning needs only a file's size. In a plain file it owns the lines that
start in its range. In a compressed one it owns the lines whose end its bytes decode to.
"""

from __future__ import annotations

import codecs
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
import zstandard

from etl.base.errors import InputError
from etl.base.inputs import InputFile, Split
from etl.base.sizes import KIB, MIB
from etl.sources import cursors

LINE_LIMIT = 64 * MIB
COMPRESSIONS = (".gz", ".zst", ".zstd")
_HEAD = 128 * KIB
_REQUEST = 8 * MIB
# Small, because one such slice can decode to 30,000 times its size.
_SLICE = 4 * KIB


@dataclass(frozen=True)
class Lines:
    """Consecutive whole lines of a file."""

    data: bytes
    offset: int
    """Where they start in the decoded file."""
    number: int | None
    """The number of the first, where it is known."""

    def split(self) -> tuple[list[bytes], npt.NDArray[np.int64], npt.NDArray[np.int64]]:
        """The lines that are not blank, with the offset of each in the file and its index among all of these."""
        data = self.data.removeprefix(codecs.BOM_UTF8) if self.offset == 0 else self.data
        lines = data.splitlines(keepends=True)
        lengths = np.fromiter(map(len, lines), np.int64, len(lines))
        offsets = np.cumsum(lengths) - lengths + (self.offset + len(self.data) - len(data))
        filled = np.flatnonzero(~np.fromiter(map(bytes.isspace, lines), bool, len(lines)))
        return (lines if len(filled) == len(lines) else [lines[i] for i in filled]), offsets[filled], filled

    def describe(self, index: int, line: bytes, problem: str) -> str:
        where = "" if self.number is None else f"line {self.number + index}: "
        return f"{where}{problem}: {line[:120].decode(errors='replace').strip()}"


def compression_of(name: str) -> str:
    return next((suffix for suffix in COMPRESSIONS if name.lower().endswith(suffix)), "")


def with_compressions(*suffixes: str) -> tuple[str, ...]:
    return tuple(suffix + compression for suffix in suffixes for compression in ("", *COMPRESSIONS))


def cut(file: InputFile, decoded_size: float, pieces: int) -> list[Split]:
    edges = sorted({file.size * piece // pieces for piece in range(pieces + 1)})
    sequential = bool(compression_of(file.name)) and pieces > 1
    return [Split(file, start, stop, int(decoded_size / pieces), sequential) for start, stop in pairwise(edges)]


def read(split: Split) -> Lines:
    file, start, stop = split[:3]
    with file.location.open(file.size, file.version) as raw:
        if not compression_of(file.name):
            return _within_limit(file, _plain(file, raw, start, stop))
        key = (file.location.url, file.version)
        stream = cursors.take(key, start) or _Stream(file)
        for _ in stream.advance(raw, start):
            pass
        offset, number = stream.offset, stream.number
        data = b"".join(stream.advance(raw, stop))
    if stop < file.size:
        cursors.keep(key, stream)
    return _within_limit(file, Lines(data, offset, number))


def head(file: InputFile) -> tuple[Lines, float]:
    """The first lines, and the file's decoded size as they suggest it."""
    with file.location.open(file.size, file.version) as raw:
        if compression_of(file.name):
            stream, data = _Stream(file), b""
            while len(data) < _HEAD and stream.position < file.size:
                for block in stream.advance(raw, min(file.size, stream.position + _HEAD // 2)):
                    data += block
                    if len(data) > 8 * _HEAD:
                        break
            size = file.size * (stream.offset + len(stream.rest)) / max(1, stream.position)
        else:
            data, size = _plain(file, raw, 0, min(file.size, _HEAD)).data, file.size
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{file.name} is UTF-16. Save it as UTF-8, for example with `iconv -f UTF-16`.", file.name)
    return Lines(data, 0, 1), size


def shortest_mean_line(file: InputFile, first: Lines) -> float:
    """The mean length of a line where it is least, since a file sorted by length must not give huge partitions."""
    samples = [first.data]
    if file.location.is_local and not compression_of(file.name) and file.size > 8 * _HEAD:
        with file.location.open(file.size, file.version) as raw:
            for eighth in range(1, 9):
                raw.seek(file.size * eighth // 8 - _HEAD)
                samples.append(raw.read(_HEAD))
    return max(1.0, min(len(sample) / max(1, sample.count(b"\n")) for sample in samples))


def _plain(file: InputFile, raw: BinaryIO, start: int, stop: int) -> Lines:
    # One byte early, to see whether a line begins exactly at `start`.
    begin = raw.seek(max(0, start - 1))
    data = raw.read(stop - begin)
    skip = data.find(b"\n") + 1 if start else 0
    if start and not 0 < skip < len(data):
        return Lines(b"", stop, None)
    blocks, length = [data[skip:]], len(data) - max(skip, data.rfind(b"\n") + 1)
    last_line = stop - length
    while not blocks[-1].endswith(b"\n") and (more := raw.read(min(_REQUEST, max(16 * KIB, length)))):
        blocks.append(more[: more.find(b"\n") + 1] or more)
        length += len(blocks[-1])
        if length > LINE_LIMIT:
            raise _too_long(file, last_line)
    return Lines(b"".join(blocks), begin + skip, None if start else 1)


def _within_limit(file: InputFile, lines: Lines) -> Lines:
    """The readers refuse a line that goes on and on. This finds one that arrived whole in a large block."""
    start = 0
    while len(lines.data) - start > LINE_LIMIT:
        end = lines.data.rfind(b"\n", start, start + LINE_LIMIT)
        if end < 0:
            raise _too_long(file, lines.offset + start)
        start = end + 1
    return lines


def _too_long(file: InputFile, offset: int) -> InputError:
    return InputError(
        f"{file.name} has a line of over {LINE_LIMIT // MIB} MiB at byte {offset:,}. "
        "Each line must hold one document: check that the file is not one JSON value or binary data.",
        file.name,
    )


class _Stream:
    """A decoder that has taken the first `position` bytes of a compressed file."""

    def __init__(self, file: InputFile) -> None:
        self.file, self.position, self.offset, self.number = file, 0, 0, 1
        self.rest = bytearray()
        """The start of a line whose end has not been decoded yet."""
        self._frame: Any = None

    def advance(self, raw: BinaryIO, stop: int) -> Iterator[bytes]:
        """Take the bytes up to `stop`, and give the lines that they complete."""
        raw.seek(self.position)
        while self.position < stop:
            block = raw.read(min(_REQUEST, stop - self.position))
            if not block:
                raise self._damaged("it ends before its listed size")
            for start in range(0, len(block), _SLICE):
                piece = block[start : start + _SLICE]
                data = self._decode(piece)
                self.position += len(piece)
                if self.position == self.file.size and self._frame is not None:
                    raise self._damaged("it is cut short")
                end = len(data) if self.position == self.file.size else data.rfind(b"\n") + 1
                if len(self.rest) + (data.find(b"\n") + 1 or len(data)) > LINE_LIMIT:
                    raise _too_long(self.file, self.offset)
                if end or self.position == self.file.size:
                    lines, self.rest = b"".join((self.rest, memoryview(data)[:end])), bytearray(data[end:])
                    self.offset += len(lines)
                    self.number += lines.count(b"\n")
                    yield lines
                else:
                    self.rest += data

    def _decode(self, data: bytes) -> bytes:
        # Frame by frame, because the libraries' own readers stop after one, or end quietly on a cut.
        is_gzip = compression_of(self.file.name) == ".gz"
        decoded: list[bytes] = []
        # Zeros may pad a gzip member, but those that start a file are a failed download.
        while data := data.lstrip(b"\0") if is_gzip and self._frame is None and (self.position or decoded) else data:
            if self._frame is None:
                zstd = None if is_gzip else zstandard.ZstdDecompressor(max_window_size=2**31)
                self._frame = zstd.decompressobj() if zstd else zlib.decompressobj(wbits=31)
            try:
                decoded.append(self._frame.decompress(data))
            except (zlib.error, zstandard.ZstdError) as error:
                raise self._damaged(f"{error}, near byte {self.position:,}") from None
            data, self._frame = (self._frame.unused_data, None) if self._frame.eof else (b"", self._frame)
        return b"".join(decoded)

    def _damaged(self, how: str) -> InputError:
        return InputError(f"{self.file.name} is damaged: {how}. Download or copy it again.", self.file.name)
