"""Accepting the responses that browsers and urllib accept. aiohttp's parser is stricter, and has no switch for it."""

from __future__ import annotations

import asyncio
import re
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler

MAX_HEAD = 256 << 10
"""Bytes of a response's status line and headers together."""
LIMITS: dict[str, Any] = {"max_line_size": MAX_HEAD, "max_field_size": MAX_HEAD, "max_headers": 1000}

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_STATUS = re.compile(rb"\s*HTTP/(1\.\d|0\.9)\s+(\d{3})(?!\d)")
_HEADER = re.compile(rb"^([\w!#$%&'*+.^`|~-]+)[ \t]*:(.*(?:\n[ \t].*)*)", re.MULTILINE)
_CONTROLS_AS_SPACES = bytes.maketrans(bytes([*range(32), 127]), b" " * 33)


def connector(**settings: Any) -> aiohttp.TCPConnector:
    made = aiohttp.TCPConnector(**settings)
    made._factory = partial(_LenientHandler, loop=asyncio.get_running_loop())  # type: ignore[assignment]
    return made


def tidied(head: bytes) -> tuple[bytes, int | None]:
    """The same head in standard form, without the lines that are no headers, and the length of its body if it says."""
    if not (status := _STATUS.match(head)):
        return head, None  # It is not HTTP, and the parser will say so.
    lines = [b"HTTP/%s %s -" % (b"1.0" if status[1] in (b"0.9", b"1.0") else b"1.1", status[2])]
    lengths, is_chunked = [], False
    for name, value in _HEADER.findall(head, status.end()):
        value = value.translate(_CONTROLS_AS_SPACES).strip()
        if name.lower() == b"content-length":
            lengths += re.findall(rb"^\d{1,18}\b", value)
        elif name.lower() == b"transfer-encoding":
            is_chunked |= value.lower().endswith(b"chunked")
        else:
            lines.append(name + b": " + value)
    length = int(lengths[0]) if lengths and not is_chunked else None
    if is_chunked:
        lines.append(b"Transfer-Encoding: chunked")
    elif length is not None:
        lines.append(b"Content-Length: %d" % length)
    return b"\r\n".join([*lines, b"", b""]), length


class _LenientHandler(ResponseHandler):
    """Holds back the head of each response until it is whole, and passes it on tidied."""

    _head: bytes | None = None
    _body_left: int | None = None

    def set_response_params(self, **settings: Any) -> None:
        self._head, self._body_left = b"", None
        super().set_response_params(**settings)

    def data_received(self, data: bytes) -> None:
        head = b""
        if self._head is not None and data:
            head, data = self._take_head(self._head + data)
            if not head:
                return
        if self._body_left is not None:
            if len(data) > self._body_left:
                data = data[: self._body_left]
                self.force_close()  # What follows the body would be taken for the next response.
            self._body_left -= len(data)
        super().data_received(head + data)

    def _take_head(self, data: bytes) -> tuple[bytes, bytes]:
        """The tidied head and the start of the body, or nothing while the head is still arriving."""
        while end := _END_OF_HEAD.search(data, 0, MAX_HEAD):
            (head, length), data = tidied(data[: end.end()]), data[end.end() :]
            if not head.startswith(b"HTTP/1.1 1"):  # An interim response, such as Early Hints, is passed over.
                self._head, self._body_left = None, length
                return head, data
        if len(data) > MAX_HEAD:
            self._head = None
            return data, b""
        self._head = data
        return b"", b""
