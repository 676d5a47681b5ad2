"""A document in which the phrase was found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from etl.report.origin import Origin

_CONTEXT = 60
"""The characters that are shown on each side of the phrase."""


class Excerpt(NamedTuple):
    before: str
    found: str
    after: str

    @classmethod
    def of(cls, text: str, start: int, length: int) -> Excerpt:
        stop = start + length
        return cls(text[max(0, start - _CONTEXT) : start], text[start:stop], text[stop : stop + _CONTEXT])


@dataclass(frozen=True)
class Match:
    rows: list[int]
    """The row in which the phrase begins, and any into which it runs on, numbered as `etl show` numbers them."""
    file: str
    excerpt: Excerpt
    origin: Origin | None
    column: str
    document: int | None = None
    """Which document of a packed row it is, from 1."""
    is_certain: bool = True
    """False if the phrase runs on into another row, and the output does not record that both hold one document."""
