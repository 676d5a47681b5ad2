"""An option that takes several names."""

from __future__ import annotations

from collections.abc import Iterable


def names_in(given: str | Iterable[str]) -> tuple[str, ...]:
    """The names in a list, or in one text with commas between them."""
    names = given.split(",") if isinstance(given, str) else given
    return tuple(name.strip() for name in names if name.strip())
