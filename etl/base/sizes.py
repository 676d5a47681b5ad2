"""Sizes and counts as people type and read them."""

from __future__ import annotations

import re
from decimal import Decimal

import humanfriendly

from etl.base.errors import UsageError

KIB, MIB, GIB = 2**10, 2**20, 2**30

_COUNT = re.compile(r"(\d+(?:_\d+)*|\d{1,3}(?:,\d{3})+)(\.\d+)?(e\+?\d{1,2})? ?([kmbgt]?)")
_SCALE = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


def parse_size(value: int | str) -> int:
    """Bytes in a size such as `2GB` or `3.2GiB`."""
    try:
        size = value if isinstance(value, int) else int(humanfriendly.parse_size(value))
    except humanfriendly.InvalidSize:
        size = 0
    if size <= 0:
        raise UsageError(f"{value!r} is not a size. Write it like 500MB or 3.2GiB.")
    return size


def parse_count(value: float | str) -> int:
    """The whole number in a count such as `25B`, `1.5M`, `1e9` or `10_000_000`."""
    if match := _COUNT.fullmatch(str(value).strip().lower()):
        count = Decimal("".join(match.groups("")[:3]).replace(",", "")) * _SCALE[match[4]]
        if count > 0 and count == int(count):
            return int(count)
    raise UsageError(f"{value!r} is not a positive whole count. Write it like 25B, 500M or 10_000_000.")


def format_size(size: float) -> str:
    return str(humanfriendly.format_size(int(size)))


def format_count(count: float) -> str:
    """A count short enough for a progress line, such as `1.25B`."""
    for suffix in "TBM":
        if count >= _SCALE[suffix.lower()]:
            return f"{count / _SCALE[suffix.lower()]:.2f}{suffix}"
    return f"{count:,.0f}"


def format_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
