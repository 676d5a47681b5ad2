"""How much of a shuffled order to stage, where a budget takes only its front. Nothing here does I/O."""

from __future__ import annotations

import math

STEPS = 1 << 20
"""The range of 64-bit keys is divided into this many."""
_LARGEST_SHARE = 0.5
_SPARE_PARTITIONS = 2


def steps_to_stage(wanted_bytes: float, source_bytes: int, partition_bytes: int) -> int | None:
    """How many steps of the range of keys hold these bytes, or None where all rows may as well be staged.

    Only whole partitions of the sorted order are used, so there is room for some more.
    """
    share = (wanted_bytes + _SPARE_PARTITIONS * partition_bytes) / max(1, source_bytes)
    return math.ceil(share * STEPS) if share <= _LARGEST_SHARE else None


def bound_of(steps: int) -> int:
    """The least key that is not staged."""
    return steps * ((1 << 64) // STEPS)
