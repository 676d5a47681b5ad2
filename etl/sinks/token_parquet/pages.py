"""The pages of a column of token lists.

Parquet gives each value of a list two levels, which say where the lists begin. Arrow works those out token by token,
which takes twice as long as compressing the ids. Here they are written as runs, and so is a mask.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import zstandard
from numpy.typing import NDArray

from etl.base.arrays import Indices, run_starts
from etl.base.token_columns import IDS, LABELS, MASK
from etl.sinks.token_parquet import thrift
from etl.sinks.token_parquet.thrift import I32, STRUCT, Typed

# Level 1 with a smaller hash table, which takes a fifth less time on ids for about 2% more bytes.
_ZSTD = zstandard.ZstdCompressionParameters(strategy=zstandard.STRATEGY_FAST, hash_log=10, min_match=7, window_log=18)
PLAIN, RLE, RLE_DICTIONARY, BYTE_STREAM_SPLIT = 0, 3, 8, 9
# The type of a page, and the field of its header that describes such a page.
_DATA_PAGE, _DICTIONARY_PAGE = (0, 5), (2, 7)
_PAGE_VALUES = 2**18
_PRESENT = b"\3"
"""The definition level of a value in a list, where both the list and its values could be null."""
_VALUE_TYPES = {IDS: (pa.int32(), pa.int64()), LABELS: (pa.int32(), pa.int64()), MASK: (pa.int8(),)}


class Page(NamedTuple):
    stored: bytes
    """Its header and its compressed content."""
    uncompressed_size: int


@dataclass(frozen=True)
class Chunk:
    """One column of one row group."""

    dictionary: Page | None
    pages: list[Page]
    values: int
    encodings: list[int]


def holds_tokens(field: pa.Field) -> bool:
    is_list = pa.types.is_list(field.type) or pa.types.is_large_list(field.type)
    if not is_list or field.type.value_type not in _VALUE_TYPES.get(field.name, ()):
        return False
    return bool(field.nullable and field.type.value_field.nullable)


def encoded(name: str, lists: pa.Array) -> Chunk | None:
    """None for a column that is left to Arrow: one with a null or an empty list, or a mask of more than 0 and 1."""
    flat, offsets = lists.flatten(), np.asarray(lists.offsets, np.int64)
    if lists.null_count or flat.null_count or not np.diff(offsets).all():
        return None
    values, offsets = np.asarray(flat), offsets - offsets[0]
    if name != MASK:
        pages = list(_data_pages(values, offsets, BYTE_STREAM_SPLIT))
        return Chunk(None, pages, len(values), [RLE, BYTE_STREAM_SPLIT])
    if values.view(np.uint8).max() > 1:
        return None
    dictionary = _page(_DICTIONARY_PAGE, [2, PLAIN], np.array([0, 1], "<i4").tobytes())
    pages = list(_data_pages(values, offsets, RLE_DICTIONARY))
    return Chunk(dictionary, pages, len(values), [PLAIN, RLE, RLE_DICTIONARY])


def _data_pages(values: NDArray[Any], offsets: Indices, encoding: int) -> Iterator[Page]:
    """Each holds whole rows."""
    first_rows = np.flatnonzero(run_starts(offsets[:-1] // _PAGE_VALUES))
    for first, last in pairwise([*first_rows, len(offsets) - 1]):
        own, lengths = values[offsets[first] : offsets[last]], np.diff(offsets[first : last + 1])
        # The repetition level is 0 for the first value of a row, and 1 for the others.
        counts = np.stack([np.ones_like(lengths), lengths - 1], axis=1).ravel()
        levels = (_runs(counts, np.arange(len(counts)) % 2), thrift.varint(2 * len(own)) + _PRESENT)
        head = b"".join(len(runs).to_bytes(4, "little") + runs for runs in levels)
        content = head + _mask_indices(own) if encoding == RLE_DICTIONARY else _with_split_bytes(head, own)
        yield _page(_DATA_PAGE, [len(own), encoding, RLE, RLE], content)


def _mask_indices(mask: NDArray[Any]) -> bytes:
    """The width of an index in bits, and then the runs. In the dictionary, each value is its own index."""
    starts = np.flatnonzero(run_starts(mask))
    return b"\1" + _runs(np.diff(starts, append=len(mask)), mask[starts])


def _with_split_bytes(head: bytes, values: NDArray[Any]) -> memoryview:
    """`head`, then the lowest byte of every value, then the next byte of every value, and so on."""
    content = np.zeros(len(head) + values.nbytes, np.uint8)
    content[: len(head)] = np.frombuffer(head, np.uint8)
    largest = int(values.view(f"u{values.itemsize}").max())
    for place, plane in enumerate(content[len(head) :].reshape(values.itemsize, -1)):
        if largest >> 8 * place:
            np.right_shift(values, 8 * place, out=plane, casting="unsafe")
    return content.data


def _runs(counts: Indices, values: NDArray[Any]) -> bytes:
    """Parquet's run-length encoding: for each run twice its length as a varint, and then its value in one byte."""
    rest = (2 * counts[counts > 0, None]) >> np.arange(0, 35, 7)
    digits = rest & 0x7F | (rest > 0x7F) << 7
    cells = np.column_stack([digits, values[counts > 0]]).astype(np.uint8)
    is_used = np.column_stack([rest > 0, np.ones(len(rest), bool)])
    return bytes(cells[is_used])


def _page(kind: tuple[int, int], facts: list[int], content: bytes | memoryview) -> Page:
    """`facts` are the fields of the header for this kind of page, in their order."""
    page_type, field = kind
    compressed = zstandard.ZstdCompressor(compression_params=_ZSTD).compress(content)
    header = _integers([page_type, len(content), len(compressed)])
    head = thrift.encode({**header, field: Typed(STRUCT, _integers(facts))})
    return Page(head + compressed, len(head) + len(content))


def _integers(values: list[int]) -> thrift.Struct:
    return {number: Typed(I32, value) for number, value in enumerate(values, 1)}
