"""The options that every job takes, none of which decides what a row becomes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict


@dataclass(frozen=True)
class Controls:
    overwrite: bool = False
    """Delete what an earlier job wrote, and start again."""
    skip: bool = False
    """Accept the loss of units that keep failing."""
    dry_run: bool = False
    job_id: str | None = None
    """The user's word that their own code and data are the same as in the earlier run with this id."""
    digits: int | None = None
    """The least number of digits in the names of data files."""
    progress: bool = True
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)


class ControlOptions(TypedDict, total=False):
    """`Controls` as the keyword arguments of a sink."""

    overwrite: bool
    skip: bool
    dry_run: bool
    job_id: str | None
    digits: int | None
    progress: bool
    storage_options: Mapping[str, Any] | None
