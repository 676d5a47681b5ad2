"""JSON Lines: an object on each line."""

from __future__ import annotations

import codecs
import json
from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError
from etl.base.inputs import InputFile, Split
from etl.sources import columns as typing
from etl.sources import lines
from etl.sources.format import Estimate, Format

_decode = msgspec.json.Decoder(dict).decode
# A file whose first rows all lack the text column is taken to have none.
_TELLING_ROWS = 10
_OPENING_LINES = (b"[", b"{", b"[{")


class JsonLines(Format):
    suffixes = lines.with_compressions(".jsonl", ".ndjson", ".json")

    def estimate(self, file: InputFile, columns: Sequence[str] | None, text_column: str) -> Estimate:
        first, size = lines.head(file)
        found = first.split()[0]
        records, problems = _parse(found)
        if found and (
            found[0].strip() in _OPENING_LINES or (len(problems) == len(found) and found[0].lstrip()[:1] == b"[")
        ):
            raise InputError(
                f"{file.name} holds one JSON document, not an object on each line. "
                "Convert it, for example with `jq -c '.[]'`.",
                file.name,
            )
        if found and len(problems) == len(found) and len(found) > 100:
            raise InputError(f"{file.name} is not JSON Lines: {first.describe(0, found[0], problems[0][1])}", file.name)
        names = dict.fromkeys(name for record in records for name in record)
        schema = pa.schema(
            (name, pa.string() if name == text_column else typing.infer([record.get(name) for record in records]))
            for name in names
        )
        is_telling = bool(names) and (len(first.data) >= size or len(found) - len(problems) >= _TELLING_ROWS)
        return Estimate(schema, size, size / lines.shortest_mean_line(file, first), is_telling)

    def cut(self, file: InputFile, estimate: Estimate, pieces: int) -> list[Split]:
        return lines.cut(file, estimate.bytes, pieces)

    def read(self, split: Split, schema: pa.Schema, text_column: str) -> pa.Table:
        block = lines.read(split)
        found, offsets, indices = block.split()
        records, problems = _parse(found)
        data = {}
        for field in schema:
            values = [record.get(field.name) for record in records]
            if field.name == text_column:
                for index in [i for i, value in enumerate(values) if type(value) is not str and value is not None]:
                    problems[index], values[index] = ("text_not_string", f"{field.name} is not a string"), None
            data[field.name], misfits = typing.from_values(values, field.type)
            for index in misfits:
                problems.setdefault(index, ("bad_field", f"{field.name} is not {field.type}, as in other rows"))
        reasons: list[str | None] = [None] * len(found)
        details = reasons.copy()
        for index, (reason, problem) in problems.items():
            reasons[index], details[index] = reason, block.describe(int(indices[index]), found[index], problem)
        data |= {rows.REASON: pa.array(reasons, pa.string()), rows.DETAIL: pa.array(details, pa.string())}
        return rows.with_ledger(pa.table(data), split.file.name, offsets)


def _parse(found: Sequence[bytes]) -> tuple[list[dict[str, Any]], dict[int, tuple[str, str]]]:
    """A record for each line, empty for a bad one, and the reason and problem of each bad one."""
    records: list[dict[str, Any]] = []
    problems = {}
    for line in found:
        try:
            records.append(_decode(line))
        except (ValueError, RecursionError):
            record = _parse_leniently(line)
            if isinstance(record, tuple):
                problems[len(records)], record = record, {}
            records.append(record)
    return records, problems


def _parse_leniently(line: bytes) -> dict[str, Any] | tuple[str, str]:
    """Python writes NaN, which is not JSON, and joining files leaves byte order marks in the middle."""
    try:
        record = json.loads(line.removeprefix(codecs.BOM_UTF8).rstrip().decode())
        json.dumps(record, ensure_ascii=False).encode()
    except UnicodeDecodeError:
        return "bad_utf8", "not UTF-8"
    except UnicodeEncodeError:
        return "bad_utf8", "half of a surrogate pair"
    except (ValueError, RecursionError) as error:
        return "bad_json", getattr(error, "msg", "not JSON").removesuffix(" at").removesuffix(" starting")
    return record if isinstance(record, dict) else ("bad_json", "not an object")
