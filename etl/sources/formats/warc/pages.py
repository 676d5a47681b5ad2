"""WARC and WET as rows: one for each response, and for each page's text."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from etl.base import counters, rows
from etl.base.inputs import InputFile, Split
from etl.base.sizes import KIB, MIB
from etl.base.streams.compression import DecodingError
from etl.sources import lines
from etl.sources.format import Estimate, Format
from etl.sources.formats.warc import records
from etl.sources.formats.warc.records import RECORD_LIMIT, Record

# Raise it with any change that gives a response another row.
_VERSION = "warc 2"
_TRUNCATED = "truncated"
_ROW_TYPES = ("response", "resource", "revisit", "conversion")
_OTHER_TYPES = ("warcinfo", "request", "metadata")
_HTML_TYPES = ("text/html", "application/xhtml+xml")
# Most of a page is markup that the first stage drops, so a task takes this many times the split size of it.
_MARKUP = 5
_RECORD_BYTES = 4 * KIB
_BATCH_BYTES = 8 * MIB


class _RejectedError(Exception):
    """Its arguments are a reason and a detail."""


class Warc(Format):
    suffixes = lines.with_compressions(".warc", ".wet")

    def estimate(self, file: InputFile, columns: Sequence[str] | None, text_column: str) -> Estimate:
        if not file.size:
            return Estimate(pa.schema([]), 0, 0)
        types, decoded = records.head(file)
        first = next((kind for kind in types if kind in _ROW_TYPES), None)
        is_text = first == "conversion" if first else ".wet" in file.location.name.lower()
        schema = pa.schema((name, pa.string()) for name in ("url", "date", "id", "text" if is_text else "html"))
        schema = schema if is_text else schema.append(pa.field(_TRUNCATED, pa.bool_()))
        size = decoded if is_text else max(file.size, decoded / _MARKUP)
        blocks = 0 if records.is_one_stream(file) else file.size
        return Estimate(schema, size, size / _RECORD_BYTES, True, blocks, reader_version="" if is_text else _VERSION)

    def cut(self, file: InputFile, estimate: Estimate, count: int) -> list[Split]:
        splits = lines.cut(file, estimate.bytes, count)
        return [split._replace(sequential=False) for split in splits] if estimate.blocks else splits

    def read(self, split: Split, schema: pa.Schema, text_column: str) -> pa.Table:
        fields = [*schema, *list(rows.STATUS)[1:]]
        tables, batch, size = [], [], 0
        # Pages move to Arrow a few at a time, so that a split is never held twice.
        for record in records.read(split):
            if record.parsed.headers.get("WARC-Type") not in _OTHER_TYPES:
                batch.append(row := _row(record))
                size += len(row.get("html") or row.get("text") or b"")
            if size >= _BATCH_BYTES:
                tables.append(_table(batch, fields))
                batch, size = [], 0
        return rows.with_status(pa.concat_tables([*tables, _table(batch, fields)]), split.file.name)


def _table(found: Sequence[dict[str, Any]], fields: Sequence[pa.Field]) -> pa.Table:
    def column(field: pa.Field) -> pa.Array:
        values = [row.get(field.name) for row in found]
        if field.name in ("html", "text"):  # `_as_utf8` has checked them
            return pa.array(values, pa.large_binary()).view(pa.large_string()).cast(field.type)
        return pa.array(values).cast(field.type)

    return pa.table({field.name: column(field) for field in fields})


def _row(record: Record) -> dict[str, Any]:
    header = record.parsed.headers.get
    url = header("WARC-Target-URI")
    # The first version of the standard put the address in angle brackets, and wget still does.
    url = url[1:-1] if url and url.startswith("<") and url.endswith(">") else url
    row = {"url": url, "date": header("WARC-Date"), "id": header("WARC-Record-ID"), rows.POSITION: record.position}
    try:
        row |= _content(record)
    except _RejectedError as error:
        return row | {rows.REASON: error.args[0], rows.DETAIL: f"{error.args[1]}: {url}"[:300]}
    row[_TRUNCATED] = row.get(_TRUNCATED) or header("WARC-Truncated") is not None
    if row[_TRUNCATED]:
        counters.add("warc", _TRUNCATED, 1)
    return row


def _content(record: Record) -> dict[str, Any]:
    parsed, kind = record.parsed, record.parsed.headers.get("WARC-Type")
    if kind not in _ROW_TYPES:
        raise _RejectedError("unknown_record", f"its type is {kind!r}")
    if kind == "revisit":
        raise _RejectedError("revisit", "the content is in an earlier record")
    if record.block is None:
        raise _RejectedError("record_too_large", f"{parsed.content_length:,} bytes")
    if kind == "conversion":
        return {"text": _as_utf8(record.block, "utf-8")}
    if not parsed.is_http:
        _require_html(parsed.headers.get("Content-Type"))
        return {"html": _as_utf8(record.block, _charset_in(parsed.headers.get("Content-Type")))}
    identified = parsed.headers.get("WARC-Identified-Payload-Type")
    try:
        records.parse_http(parsed, record.block)
        if (status := parsed.http_headers.status_code) != 200:
            raise _RejectedError("http_status", f"status {status}")
        _require_html(identified or parsed.http_content_type)
        body, is_cut = records.body_of(parsed)
    except (OSError, DecodingError) as error:  # the block is in memory, so the fault is the response's
        raise _RejectedError("bad_http", error) from None
    if len(body) > RECORD_LIMIT:
        raise _RejectedError("record_too_large", f"over {RECORD_LIMIT:,} bytes once decoded")
    return {"html": _as_utf8(body, _charset_in(parsed.http_headers.get("Content-Type"))), _TRUNCATED: is_cut}


def _require_html(content_type: str | None) -> None:
    media_type = (content_type or "").partition(";")[0].strip().lower()
    if media_type not in _HTML_TYPES:
        raise _RejectedError("not_html", media_type or "no content type")


def _charset_in(content_type: str | None) -> str:
    return (content_type or "").lower().partition("charset=")[2].partition(";")[0].strip("\"' ")


def _encoding_of(body: bytes, charset: str) -> str:
    """The parser's choice, which is a browser's: by a byte order mark, the header, a meta tag, or else the bytes."""
    import turbohtml.detect  # which also registers the browsers' codecs

    if charset:
        with suppress(LookupError):  # a browser ignores a name that it does not know
            # Only a byte order mark outranks the header, so the rest need not be parsed.
            return turbohtml.parse(body[:3], encoding=charset).encoding or ""
    return turbohtml.parse(body, detect_encoding=True, positions=False).encoding or ""


def _as_utf8(body: bytes, charset: str) -> bytes:
    encoding = _encoding_of(body, charset)
    if encoding == "UTF-8" and _is_utf8(body):
        return body.removeprefix(b"\xef\xbb\xbf")
    return body.decode(f"whatwg-{encoding}", "replace").removeprefix("\ufeff").encode()


def _is_utf8(body: bytes) -> bool:
    """Arrow checks the bytes where they lie, which is several times faster than decoding them."""
    offsets = pa.py_buffer(array("q", (0, len(body))))
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(body)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
