"""Decoding gzip, zstd, xz and bzip2 as their bytes arrive, in chunks of bounded size."""

from __future__ import annotations

import bz2
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from etl.base.sizes import MIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["ENDINGS", "WITH_CHECKSUM", "Decoder", "DecodingError", "codec_of", "zstd"]

ENDINGS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".xz": "xz", ".bz2": "bzip2"}
WITH_CHECKSUM: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
"""Options for writing zstd."""
_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd starts with a skippable frame
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "bzip2": re.compile(rb"BZh[1-9](?:1AY&SY|\x17\x72\x45\x38\x50\x90)"),
}
_NEW_FRAME: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(wbits=31),
    "zstd": lambda: zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}),
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
    "bzip2": bz2.BZ2Decompressor,
}
_PADDED = ("gzip", "xz")


class DecodingError(Exception):
    """The bytes are not a sound stream of their codec."""


def codec_of(start: bytes) -> str | None:
    """The codec of a stream that starts with these bytes."""
    return next((codec for codec, signature in _SIGNATURES.items() if signature.match(start)), None)


class Decoder:
    """A stream of any number of frames. It can stop after any stored byte, which the libraries' files cannot."""

    def __init__(self, codec: str) -> None:
        self._codec = codec
        self._frame: Any = None
        self._has_begun = False

    @property
    def is_inside_a_frame(self) -> bool:
        """At the end of a file, this means that it is cut short."""
        return self._frame is not None

    def decode(self, data: bytes) -> Iterator[bytes]:
        """All that `data` adds to the decoded stream, a MiB at most at a time."""
        while True:
            if self._frame is None:
                # Zeros may follow a frame, but those that start a file are a failed download.
                if self._has_begun and self._codec in _PADDED:
                    data = data.lstrip(b"\0")
                if not data:
                    return
                self._frame, self._has_begun = _NEW_FRAME[self._codec](), True
            try:
                decoded = self._frame.decompress(data, MIB)
            except (zlib.error, zstd.ZstdError, lzma.LZMAError, OSError) as error:
                raise DecodingError(str(error)) from None
            if self._frame.eof:
                data, self._frame = self._frame.unused_data, None
            else:
                data = getattr(self._frame, "unconsumed_tail", b"")  # only zlib hands back what it has not used
                if not decoded and not data:
                    return
            if decoded:
                yield decoded
