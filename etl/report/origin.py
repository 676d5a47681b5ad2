"""Where the documents of a row came from, as far as an output can tell."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from etl.base.tars.sample_keys import KEY
from etl.base.token_columns import IDS, LENGTHS, ORIGINS, POSITIONS, SOURCES

NAMING_COLUMNS = ("source", "url", "id")


class Origin(NamedTuple):
    source: str | None = None
    """The name of a recipe's source."""
    file: str | None = None
    position: int | None = None
    url: str | None = None
    id: str | None = None

    def __str__(self) -> str:
        place = self.file and f"{self.file} at position {self.position}"
        names = [place, self.url and f"url {self.url}", self.id and f"id {self.id}"]
        return ": ".join(filter(None, [self.source, ", ".join(filter(None, names))]))


def origins_of(row: Mapping[str, Any]) -> list[Origin]:
    """One for each document of a row, or none. Without a recipe's record, the row's own columns may still name it."""
    if recorded := row.get(ORIGINS):
        return [Origin(**entry) for entry in recorded]
    is_packed = IDS in row and LENGTHS in row
    named = Origin() if is_packed else _named_by(row)
    if row.get(SOURCES):
        places = zip(row[SOURCES], row[POSITIONS], strict=True)
        return [named._replace(file=file, position=position) for file, position in places]
    return [named] if any(named) else []


def _named_by(row: Mapping[str, Any]) -> Origin:
    fields = {"id": row[KEY], **_fields_of(row.get("json"))} if KEY in row else row
    values = {name.lower(): value for name, value in fields.items() if isinstance(value, str | int)}
    source, url, id = (str(values[name]) if name in values else None for name in NAMING_COLUMNS)
    return Origin(source, url=url, id=id)


def _fields_of(member: bytes | None) -> Mapping[str, Any]:
    """A sample's `KEY.json` may hold anything, also text that is no JSON."""
    try:
        return msgspec.json.decode(member or b"{}", type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}
