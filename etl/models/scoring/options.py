"""The flags that ask for scores. The command line reads them from here, so nothing heavy is imported."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etl.base.errors import UsageError
from etl.base.options import option
from etl.base.spelling import spell

SCORE = "score"
_NAMED = re.compile(r"(\w+)=(.+)", re.DOTALL)


def column_and_model(written: str, folder: Path = Path()) -> tuple[str | None, str]:
    """The two parts of COLUMN=MODEL. A path that exists in `folder` is all model, even if it has that form."""
    named = _NAMED.fullmatch(written)
    return (named[1], named[2]) if named and not (folder / written).exists() else (None, written)


@dataclass(frozen=True)
class Wish:
    """One score that the user wants."""

    model: Any
    column: str = SCORE
    label: str | None = None
    least: float | None = None

    def __post_init__(self) -> None:
        if self.least is not None and math.isnan(self.least):
            raise UsageError(f"{spell('min_score')} takes a number, not nan.")


@dataclass(frozen=True)
class Scoring:
    """With several models, each other flag is given once for each in their order, or else as COLUMN=VALUE."""

    score: Sequence[str] = option(
        help="Add the score of this model, a path or a Hub name. For several, repeat it as COLUMN=MODEL.",
        metavar="MODEL",
        multiple=True,
    )
    score_label: Sequence[str] = option(
        (),
        "The label whose probability is the score. Without it, a classifier gives its top label.",
        metavar="LABEL",
        multiple=True,
    )
    score_column: Sequence[str] = option(
        (), f"The name of the new column.  [default: {SCORE}]", metavar="NAME", multiple=True
    )
    min_score: Sequence[str] = option(
        (), "Reject a lower score. For one of several, write COLUMN=NUMBER.", metavar="NUMBER", multiple=True
    )
    trust_remote_code: bool = option(False, "Let a model run code of its own.", stored=False)

    def __post_init__(self) -> None:
        self.wishes()

    def wishes(self) -> list[Wish]:
        models, given = list(map(column_and_model, _several(self.score))), _several(self.score_column)
        if given and len(given) != sum(column is None for column, _ in models):
            raise UsageError(f"Give {spell('score_column')} once for each model, or write each as COLUMN=MODEL.")
        columns = [column or (given.pop(0) if given else SCORE) for column, _ in models]
        if repeated := [name for name, count in Counter(columns).items() if count > 1]:
            raise UsageError(
                f"Two models would write the column {repeated[0]!r}. Name each, as in {spell('score', 'edu=MODEL')}."
            )
        labels, limits = (_by_column(name, getattr(self, name), columns) for name in ("score_label", "min_score"))
        return [
            Wish(model, column, labels.get(column), _number(limits.get(column)))
            for (_, model), column in zip(models, columns, strict=True)
        ]


def _several(given: Any) -> list[str]:
    return [str(each) for each in (given if isinstance(given, list | tuple) else [given])]


def _by_column(name: str, given: Any, columns: Sequence[str]) -> dict[str, str]:
    values = _several(given)
    pairs = [(column, value) for column, _, value in (each.partition("=") for each in values) if value]
    if len(pairs) == len(values) == len(dict(pairs)) and set(dict(pairs)) <= set(columns):
        return dict(pairs)
    if len(values) == len(columns) and not any(column in columns for column, _ in pairs):
        return dict(zip(columns, values, strict=True))
    raise UsageError(
        f"Give {spell(name)} once for each model, or say which it is for, as in {spell(name, f'{columns[0]}=...')}. "
        f"The columns are: {', '.join(columns)}."
    )


def _number(written: str | None) -> float | None:
    try:
        return None if written is None else float(written)
    except ValueError:
        raise UsageError(
            f"{spell('min_score')} takes a number, or a score's column and one, not {written!r}."
        ) from None
