"""The `.bin` and `.idx` pair that Megatron-Core's `IndexedDataset` reads.

The `.bin` is every sequence's tokens, end to end. The `.idx` is a header, each sequence's length (int32), its byte
offset (int64), and the sequence at which each document starts (int64, with one more for the end), all little-endian.
"""

from __future__ import annotations

import struct
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

_HEADER = struct.Struct("<9sQBQQ")
_TYPE_CODES = {"uint16": 8, "int32": 4}
_INDEX_BATCH = 1 << 20


class Writable(Protocol):
    def write(self, data: Any, /) -> object: ...


def token_type(vocabulary_size: int) -> str:
    """The narrowest type that holds every id below `vocabulary_size`."""
    return "uint16" if vocabulary_size <= 1 << 16 else "int32"


def narrowed(tokens: NDArray[Any], dtype: str) -> NDArray[Any]:
    """The ids as `dtype`. One that it cannot hold raises OverflowError; it never wraps round."""
    if tokens.dtype != np.uint16 and len(tokens) and not 0 <= tokens.min() <= tokens.max() <= np.iinfo(dtype).max:
        raise OverflowError(f"token ids from {tokens.min()} to {tokens.max()} do not fit {dtype}")
    return tokens.astype(dtype, copy=False)


def write_tokens(file: Writable, tokens: NDArray[Any]) -> None:
    """Append narrowed ids to a `.bin`."""
    file.write(np.ascontiguousarray(tokens, tokens.dtype.newbyteorder("<")).view(np.uint8).data)


def write_index(file: Writable, lengths: NDArray[Any], dtype: str) -> None:
    """Write the whole `.idx` for sequences of these lengths, each a document of its own."""
    count = len(lengths)
    file.write(_HEADER.pack(b"MMIDIDX\0\0", 1, _TYPE_CODES[dtype], count, count + 1))
    batches, before = [lengths[start : start + _INDEX_BATCH] for start in range(0, count, _INDEX_BATCH)], 0
    for batch in batches:
        file.write(batch.astype("<i4").tobytes())
    for batch in batches:
        ends = before + np.cumsum(batch, dtype=np.int64)
        file.write(((ends - batch) * np.dtype(dtype).itemsize).astype("<i8").tobytes())
        before = int(ends[-1])
    for start in range(0, count + 1, _INDEX_BATCH):
        file.write(np.arange(start, min(count + 1, start + _INDEX_BATCH), dtype="<i8").tobytes())


def read_first_lengths(index: BinaryIO, most: int) -> tuple[list[int], str]:
    """The lengths of the first sequences in an `.idx`, and the type of their tokens."""
    _, _, code, count, _ = _HEADER.unpack(index.read(_HEADER.size))
    dtype = next(name for name, known in _TYPE_CODES.items() if known == code)
    return np.frombuffer(index.read(4 * min(count, most)), "<i4").tolist(), dtype
