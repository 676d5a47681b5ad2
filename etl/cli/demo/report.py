"""The demo's last step: a look at what it made."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

ORDER = 100


def steps(folder: Path) -> Iterator[tuple[str, list[str]]]:
    yield "Write a page to open in a browser", ["report", "tokens", "-o", "report.html"]
