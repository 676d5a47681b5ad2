"""Thrift's compact protocol, in which Parquet stores its footer and the header of each page.

It needs no schema. A struct is a mapping from field numbers to values, so unknown fields are written back unchanged.
"""

from __future__ import annotations

import io
from typing import Any, NamedTuple, TypeAlias

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12
_FIXED_SIZES = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}
_LONG_LIST = 15


class Typed(NamedTuple):
    """A field's value. The value of a `LIST` is itself a `Typed`, with the kind of its items and the items."""

    kind: int
    value: Any


Struct: TypeAlias = dict[int, Typed]


def decode(data: bytes) -> Struct:
    return _read_struct(io.BytesIO(data))


def encode(struct: Struct) -> bytes:
    parts, previous = [], 0
    for number, (kind, value) in sorted(struct.items()):
        step, previous = number - previous, number
        parts.append(bytes([step << 4 | kind]) if step < 16 else bytes([kind]) + _encoded(I16, number))
        if kind not in (TRUE, FALSE):  # in a struct, the kind is the value
            parts.append(_encoded(kind, value))
    return b"".join([*parts, b"\0"])


def _encoded(kind: int, value: Any) -> bytes:
    if kind in (I16, I32, I64):
        return varint(value << 1 ^ value >> 63)
    if kind == BINARY:
        return varint(len(value)) + bytes(value)
    if kind == LIST:
        item_kind, items = value
        head = bytes([min(len(items), _LONG_LIST) << 4 | item_kind])
        size = varint(len(items)) if len(items) >= _LONG_LIST else b""
        return b"".join([head, size, *(_encoded(item_kind, item) for item in items)])
    return encode(value) if kind == STRUCT else bytes(value)


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _read_struct(stream: io.BytesIO) -> Struct:
    struct, number = {}, 0
    while head := stream.read(1)[0]:
        step, kind = divmod(head, 16)
        number = number + step if step else _read(stream, I16)
        struct[number] = Typed(kind, None if kind in (TRUE, FALSE) else _read(stream, kind))
    return struct


def _read(stream: io.BytesIO, kind: int) -> Any:
    if kind in (I16, I32, I64):
        zigzag = _read_varint(stream)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind == BINARY:
        return stream.read(_read_varint(stream))
    if kind == LIST:
        count, item_kind = divmod(stream.read(1)[0], 16)
        count = _read_varint(stream) if count == _LONG_LIST else count
        return Typed(item_kind, [_read(stream, item_kind) for _ in range(count)])
    return _read_struct(stream) if kind == STRUCT else stream.read(_FIXED_SIZES[kind])


def _read_varint(stream: io.BytesIO) -> int:
    number, shift = 0, 0
    while (digit := stream.read(1)[0]) > 0x7F:
        number |= (digit & 0x7F) << shift
        shift += 7
    return number | digit << shift
