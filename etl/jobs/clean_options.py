"""The flags of `etl clean` that choose its stages. This module is light, since `etl clean --help` imports it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etl.base.errors import UsageError
from etl.base.options import option

_NEEDS = {
    **dict.fromkeys(("language_model", "min_language_score"), "language"),
    **dict.fromkeys(("score_label", "score_column", "min_score"), "score"),
}
_SWITCHES = {"on": True, "off": None, "none": None}


@dataclass(frozen=True)
class CleanOptions:
    where: str | None = option(None, 'Keep the rows where this holds, as in "year >= 2020".', metavar="EXPR")
    language: str | Sequence[str] | None = option(
        None,
        "Keep these languages, and add the columns language and language_score. `any` only adds them.",
        "names",
        metavar="en,de|any",
    )
    language_model: str | None = option(None, "A fastText model for --language, by path or Hub name.", metavar="MODEL")
    min_language_score: float | None = option(None, "Reject texts whose language is less sure.", float)
    quality: bool = option(False, "Apply the quality rules of the Gopher paper.")
    rules: str | Sequence[str] | None = option(
        None, "Apply these sets of quality rules.", "names", metavar="gopher,c4,fineweb"
    )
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
    score: str | None = option(
        None, "Add the score of this fastText classifier, a path or a Hub name.", metavar="MODEL"
    )
    score_label: str | None = option(None, "The label whose probability is the score.  [default: hq]", metavar="LABEL")
    score_column: str | None = option(None, "The name of the new column.  [default: score]", metavar="NAME")
    min_score: float | None = option(None, "Reject texts with a lower score.", float)
    dedup: str | None = option(None, "Keep only the earliest of all copies.", ("exact", "near"))
    threshold: float | None = option(None, "The Jaccard similarity of a near copy.  [default: 0.8]", float)
    # Other commands have these flags too, so etl.cli.options declares them.
    min_chars: int = 0
    max_chars: int | None = None
    max_repeated: float | None = 1
    seed: int = 0

    def check(self) -> None:
        """Refuse a flag that would have no effect."""
        if (self.limits() or self.stop_words is not None) and not (self.quality or self.rules):
            raise UsageError("--rule and --stop-words set the quality rules. Pass --quality too, or --rules.")
        for name, needed in _NEEDS.items():
            if getattr(self, name) is not None and not getattr(self, needed):
                raise UsageError(f"{_flag(name)} has no effect without {_flag(needed)}.")
        if self.threshold is not None and self.dedup != "near":
            raise UsageError("--threshold applies only to near deduplication. Pass --dedup near.")

    def limits(self) -> dict[str, float | None]:
        """What `rule` gives each rule that it names."""
        return dict(self.rule) if isinstance(self.rule, Mapping) else dict(map(_limit, self.rule))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _limit(text: str) -> tuple[str, float | None]:
    try:
        name, value = (part.strip().lower() for part in text.split("="))
        return name.replace("-", "_"), _SWITCHES[value] if value in _SWITCHES else float(value)
    except ValueError:
        raise UsageError(f"--rule takes NAME=LIMIT, as in min_words=20, not {text!r}.") from None
