"""CSV and TSV with a header.

A quoted value may hold line breaks, so no byte tells by itself whether a row begins there. A split therefore owns the
rows that its bytes complete, and a reader passes over what lies before it, once for each worker.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError
from etl.base.inputs import InputFile, Split
from etl.base.sizes import MIB
from etl.sources import columns as typing
from etl.sources import cursors, lines
from etl.sources.format import Estimate, Format

Record = tuple[int, list[bytes]]
"""Where a row starts in the decoded file, and its values."""

ROW_LIMIT = 16 * MIB
_STRIDE = 2 * MIB
_UNQUOTED_ROW = re.compile(rb'([^"\r\n]*+)(?:\r\n|\n|\r|\Z)')
# Only numbers that lose nothing by becoming one: not 007, and no whole number past a double's precision.
_WHOLE = re.compile(rb"0|-?[1-9][0-9]{0,18}")
_REAL = re.compile(rb"-?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:e[-+]?[0-9]{1,2})?|nan|inf)", re.IGNORECASE)


class Delimited(Format):
    suffixes = lines.with_compressions(".csv", ".tsv")

    def estimate(self, file: InputFile, columns: Sequence[str] | None, text_column: str) -> Estimate:
        first, size = lines.head(file)
        header = _header(file)
        records, _ = split_records(first.data, 0, header.delimiter, final=len(first.data) >= size)
        sound = [values for _, values in records[1:] if header.fits(values)]
        schema = pa.schema(
            (name, pa.string() if name == text_column else _infer([values[index] for values in sound]))
            for name, index in header.places.items()
        )
        return Estimate(schema, size, size / lines.shortest_mean_line(file, first) if schema else 0, is_certain=True)

    def cut(self, file: InputFile, estimate: Estimate, pieces: int) -> list[Split]:
        return [split._replace(sequential=pieces > 1) for split in lines.cut(file, estimate.bytes, pieces)]

    def read(self, split: Split, schema: pa.Schema, text_column: str) -> pa.Table:
        file, header = split.file, _header(split.file)
        if text_column in schema.names and header.places and text_column not in header.places:
            raise InputError(str(rows.no_such_column(file.name, text_column, list(header.places))), file.name)
        key = ("delimited", file.location.url, file.version)
        cursor = cursors.take(key, split.start) or _Cursor(file, header.delimiter)
        while cursor.position < split.start:
            cursor.advance(min(split.start, cursor.position + _STRIDE))
        records = [record for record in cursor.advance(split.stop) if record[0] != header.offset]
        if split.stop < file.size:
            cursors.keep(key, cursor)
        return _table(file, header, records, schema)


def split_records(data: bytes, offset: int, delimiter: bytes, final: bool) -> tuple[list[Record], int]:
    """The rows in whole lines of `data` that are not blank, and where the first undecided one starts.

    Quotes count only where they enclose a whole value. Any other is text, as in files written with no quoting.
    """
    quoted, bare = _patterns(delimiter)
    records: list[Record] = []
    at = len(codecs.BOM_UTF8) if offset == 0 and data.startswith(codecs.BOM_UTF8) else 0
    while (start := at) < len(data):
        if simple := _UNQUOTED_ROW.match(data, at):
            values, at = simple[1].split(delimiter), simple.end()
        else:
            values, ending = [], delimiter
            while ending == delimiter:
                found = quoted.match(data, at)
                if found and found["ending"] is None and found.end() == len(data) and not final:
                    return records, start
                # Between tabs, quotes around both a line break and a tab are two stray ones in different rows.
                if found and found["ending"] is not None and not (delimiter == b"\t" and _spans_rows(found["value"])):
                    values.append(found["value"].replace(b'""', b'"').replace(b"\r\n", b"\n"))
                else:
                    found = bare.match(data, at)
                    assert found is not None
                    values.append(found["value"])
                at, ending = found.end(), found["ending"]
        if any(map(bytes.strip, values)):
            records.append((offset + start, values))
    return records, len(data)


def _spans_rows(value: bytes) -> bool:
    return b"\t" in value and b"\n" in value


@lru_cache
def _patterns(delimiter: bytes) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    ending = rb"(?P<ending>[%b]|\r\n|\n|\r|\Z)" % delimiter
    quoted = rb'%b"(?P<value>(?:[^"]++|"")*+)(?:"%b)?' % (b"" if delimiter == b"\t" else b" ?", ending)
    return re.compile(quoted), re.compile(rb"(?P<value>[^%b\r\n]*+)%b" % (delimiter, ending))


@dataclass(frozen=True)
class _Header:
    delimiter: bytes
    offset: int
    width: int
    padding: bytes
    """A space, if one follows every separator."""
    places: dict[str, int]
    """The index of each named column. One without a name, such as the index that pandas writes, is left out."""

    def fits(self, values: Sequence[bytes]) -> bool:
        return len(values) >= self.width and not any(values[self.width :])


@lru_cache(maxsize=64)
def _header(file: InputFile) -> _Header:
    data = lines.head(file)[0].data
    first_line = re.split(rb"[\r\n]", data.removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n "), maxsplit=1)[0]
    usual = b"\t" if ".tsv" in file.location.name.lower() else b","
    delimiter = max((usual, b",", b"\t", b";", b"|"), key=re.sub(rb'"[^"]*"', b"", first_line).count)
    offset, values = next(iter(split_records(data, 0, delimiter, final=True)[0]), (0, []))
    names = [value.decode(errors="replace").strip() for value in values]
    places = {name: index for index, name in enumerate(names) if name}
    if len(places) < sum(map(bool, names)):
        raise InputError(f"{file.name} has two columns of one name. Its first line must name each column.", file.name)
    padding = b" " if all(value.startswith(b" ") for value in values[1:]) and values[1:] else b""
    return _Header(delimiter, offset, max(places.values(), default=-1) + 1, padding, places)


class _Cursor:
    def __init__(self, file: InputFile, delimiter: bytes) -> None:
        self._file, self._delimiter = file, delimiter
        self.position, self._offset, self._rest = 0, 0, b""

    def advance(self, stop: int) -> list[Record]:
        file = self._file
        data = self._rest + lines.read(Split(file, self.position, stop, 0)).data
        records, used = split_records(data, self._offset, self._delimiter, final=stop == file.size)
        self.position, self._offset, self._rest = stop, self._offset + used, data[used:]
        if len(self._rest) > ROW_LIMIT:
            raise InputError(
                f"{file.name} has a quote in the row at byte {self._offset:,} that does not close within "
                f"{ROW_LIMIT // MIB} MiB. Mend that row.",
                file.name,
            )
        return records


def _infer(values: Sequence[bytes]) -> pa.DataType:
    filled = [value.strip() for value in values if value.strip()]
    kinds = [pa.float64()] if any(b"." in value for value in filled) else [pa.int64(), pa.float64()]
    for kind in kinds if filled else ():
        if all(_number(value, kind) is not None for value in filled):
            return kind
    return pa.string()


def _number(value: bytes, kind: pa.DataType) -> float | None:
    if pa.types.is_floating(kind):
        return float(value) if _REAL.fullmatch(value) else None
    whole = value.removesuffix(b".0")
    return int(whole) if _WHOLE.fullmatch(whole) and -(2**63) <= int(whole) < 2**63 else None


def _table(file: InputFile, header: _Header, records: Sequence[Record], schema: pa.Schema) -> pa.Table:
    problems = {
        index: ("bad_csv", f"{len(values)} values under {header.width} names")
        for index, (_, values) in enumerate(records)
        if not header.fits(values)
    }
    blank = [b""] * header.width
    sound = [blank if index in problems else values for index, (_, values) in enumerate(records)]
    data = {}
    for field in schema:
        place = header.places.get(field.name)
        cells = [b"" if place is None else values[place].removeprefix(header.padding) for values in sound]
        if pa.types.is_integer(field.type) or pa.types.is_floating(field.type):
            numbers = [_number(cell.strip(), field.type) for cell in cells]
            data[field.name] = pa.array(numbers, field.type)
            wrong = [number is None and bool(cell.strip()) for number, cell in zip(numbers, cells, strict=True)]
            problem = ("bad_field", f"{field.name} is not {field.type}, as in other rows")
        else:
            text, bad = typing.as_text(pa.array([cell or None for cell in cells], pa.binary()), pa.string())
            data[field.name], wrong = text.cast(field.type), bad or []
            problem = ("bad_utf8", f"{field.name} is not UTF-8")
        problems = {index: problem for index, is_wrong in enumerate(wrong) if is_wrong} | problems
    reasons: list[str | None] = [None] * len(records)
    details = reasons.copy()
    for index, (reason, problem_text) in problems.items():
        start = header.delimiter.join(records[index][1])[:120].decode(errors="replace")
        reasons[index], details[index] = reason, f"{problem_text}: {start}"
    data |= {rows.REASON: pa.array(reasons, pa.string()), rows.DETAIL: pa.array(details, pa.string())}
    return rows.with_ledger(pa.table(data), file.name, [offset for offset, _ in records])
