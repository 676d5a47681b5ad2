"""Finding a phrase in rows of text: in the strings of every column, at any depth."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.token_columns import ORIGINS
from etl.report.grep.match import Excerpt, Match
from etl.report.origin import origins_of
from etl.report.output_rows import SHARDS, Part

_MEMBERS = ("txt", "json")
"""What is searched of a sample in a shard: its caption and its fields."""


@dataclass(frozen=True)
class TextSearch:
    phrase: str

    def __call__(self, part: Part, wanted: range, neighbours: list[Part]) -> Iterator[Match]:
        is_shard = part.file.name.endswith(SHARDS)
        for start, table in part.batches(columns=_MEMBERS if is_shard else None):
            found: dict[int, tuple[str, str]] = {}
            for name in sorted(table.column_names, key=lambda name: name not in ("text", "txt")):
                is_json = isinstance(table[name].type, pa.JsonType) or (is_shard and name == "json")
                for row, text in self._in_column(table[name], is_json):
                    found.setdefault(row, (name, text))
            table = part.with_sidecar(start, table) if found else table
            flat = [field.name for field in table.schema if field.name == ORIGINS or not pa.types.is_nested(field.type)]
            for row, (name, text) in sorted(found.items()):
                origins = origins_of(table.select(flat).slice(row, 1).to_pylist()[0])
                excerpt = Excerpt.of(text, text.index(self.phrase), len(self.phrase))
                yield Match([part.first + start + row], part.file.name, excerpt, next(iter(origins), None), name)

    def _in_column(self, values: pa.ChunkedArray, is_json: bool) -> Iterator[tuple[int, str]]:
        """Each string that has the phrase, with its row."""
        kind = values.type
        if is_json:
            for row, document in enumerate(values.to_pylist()):
                yield from ((row, text) for text in _strings_in(_parsed(document)) if self.phrase in text)
        elif pa.types.is_dictionary(kind):
            yield from self._in_column(values.cast(kind.value_type), False)
        elif rows.is_text(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
            # RE2 finds a literal several times faster than Arrow's own search does.
            has_phrase = pc.match_substring_regex(values, _literal(self.phrase, rows.is_text(kind)))
            for row in np.flatnonzero(np.asarray(has_phrase.fill_null(False))).tolist():
                text = values[row].as_py()
                yield row, text if isinstance(text, str) else text.decode(errors="replace")
        elif pa.types.is_struct(kind):
            for field in values.flatten():
                yield from self._in_column(field, isinstance(field.type, pa.JsonType))
        elif pa.types.is_map(kind):
            yield from self._in_column(values.cast(pa.list_(kind.field(0).type)), False)
        elif pa.types.is_nested(kind):
            items = pc.list_flatten(values)
            owners = np.repeat(np.arange(len(values)), np.asarray(pc.list_value_length(values).fill_null(0)))
            for item, text in self._in_column(items, isinstance(items.type, pa.JsonType)):
                yield int(owners[item]), text


def _literal(phrase: str, is_text: bool) -> str:
    """The pattern for `phrase`. Arrow matches a column of bytes as if it were Latin-1."""
    return "".join(f"\\x{{{code:x}}}" for code in (map(ord, phrase) if is_text else phrase.encode()))


def _parsed(document: str | bytes | None) -> Any:
    """A member of a shard need not be the JSON that its name promises. It is then searched as it is."""
    try:
        return document and msgspec.json.decode(document)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return document.decode(errors="replace") if isinstance(document, bytes) else document


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)
