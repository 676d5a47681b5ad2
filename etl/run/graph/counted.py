"""Noticing that a stage changes a text whose tokens are counted already."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import UsageError


def refuse_stale_counts(title: str, counted: Sequence[str], before: pa.Table, after: pa.Table) -> None:
    """Raise if the stage changed one of the `counted` columns in a kept row, and passed `_tokens` on as it was."""
    if rows.TOKENS not in after.column_names or rows.TOKENS not in before.column_names:
        return
    # With other places, the rows cannot be compared. With other counts, the stage has seen to them itself.
    if not all(before[name].equals(after[name]) for name in (rows.POSITION, rows.TOKENS)):
        return
    is_kept = rows.alive(after)
    for name in set(counted).intersection(before.column_names, after.column_names):
        if not before[name].equals(after[name]) and _differ(before[name].filter(is_kept), after[name].filter(is_kept)):
            raise UsageError(
                f"{title} changed {name!r} after its tokens were counted, so a budget and the summary would count the "
                f"old text. Call etl.count_tokens after {title}."
            )


def _differ(old: Any, new: Any) -> bool:
    if rows.is_text(old.type) and rows.is_text(new.type):
        return bool(pc.any(pc.not_equal(old.fill_null(""), new.fill_null(""))).as_py())
    return bool(old.to_pylist() != new.to_pylist())
