"""The flags of `etl clean` that choose its stages. This module is light, since `etl clean --help` imports it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etl.base.errors import UsageError
from etl.base.options import option


@dataclass(frozen=True)
class CleanOptions:
    where: str | None = option(None, 'Keep the rows where this holds, as in "year >= 2020".', metavar="EXPR")
    quality: bool = option(False, "Apply the quality rules of the Gopher paper.")
    rule: Sequence[str] | Mapping[str, float | None] = option(
        (),
        "Move a quality rule's limit, as in min_words=20, or switch it off with NAME=off. May be repeated.",
        str,
        multiple=True,
        metavar="NAME=LIMIT",
    )
    stop_words: Sequence[str] | None = option(
        None, "Use these in place of the English ones.", "names", metavar="WORD,..."
    )
    dedup: str | None = option(None, "Keep only the earliest of all copies.", ("exact", "near"))
    threshold: float | None = option(None, "The Jaccard similarity of a near copy.  [default: 0.8]", float)
    # Other commands have these flags too, so etl.cli.options declares them.
    min_chars: int = 0
    max_chars: int | None = None
    max_repeated: float | None = 1
    seed: int = 0

    def check(self) -> None:
        """Refuse a flag that would have no effect."""
        if (self.limits() or self.stop_words is not None) and not self.quality:
            raise UsageError("--rule and --stop-words set the quality rules. Pass --quality too.")
        if self.threshold is not None and self.dedup != "near":
            raise UsageError("--threshold applies only to near deduplication. Pass --dedup near.")

    def limits(self) -> dict[str, float | None]:
        """What `rule` gives each rule that it names."""
        return dict(self.rule) if isinstance(self.rule, Mapping) else dict(map(_limit, self.rule))


def _limit(text: str) -> tuple[str, float | None]:
    try:
        name, value = (part.strip().lower() for part in text.split("="))
        return name.replace("-", "_"), None if value in ("off", "none") else float(value)
    except ValueError:
        raise UsageError(f"--rule takes NAME=LIMIT, as in min_words=20, not {text!r}.") from None
