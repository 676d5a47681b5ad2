"""Cutting rows into a few large parts of about equal size. Nothing here does I/O."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from etl.base.sizes import GIB, MIB
from etl.run.output.states import Block
from etl.run.write.sink import Evenly

LEAST_DIRECT_WEIGHT = 512 * MIB
"""A smaller source is staged, since it then fills one part and copying that takes under a second."""
_MOST_PART_WEIGHT = 8 * GIB


def count_direct_parts(weights: Sequence[int], least: float) -> int:
    """How many parts to write straight from partitions of these weights, or 0 to stage their rows.

    Each part is one task, so more parts keep more workers busy and lose less to a kill, and fewer suit the reader.
    Their number therefore doubles, and so does their size, whenever the source is four times as large.
    """
    total = sum(weights)
    if total < LEAST_DIRECT_WEIGHT:
        return 0
    balanced = 4 << round(math.log(total / LEAST_DIRECT_WEIGHT, 4))
    return max(balanced, math.ceil(total / _MOST_PART_WEIGHT), math.ceil(least))


def runs(weights: Sequence[int], count: int) -> list[range]:
    """Up to `count` runs of partitions. Each ends at the edge that is nearest to an even division."""
    ends = np.cumsum(weights)
    return _divided(ends - np.divide(weights, 2), ends[-1], count)


def groups(blocks: Sequence[Block], cut: Evenly, part_size: int | None) -> list[Sequence[Block]]:
    """The blocks of as few parts as will hold them."""
    ends = np.cumsum([cut.fill(block.rows, block.size, part_size) for block in blocks])
    return [blocks[run.start : run.stop] for run in _divided(ends, ends[-1], max(1, math.ceil(ends[-1])))]


def _divided(positions: NDArray[Any], total: float, count: int) -> list[range]:
    """The things in each of `count` equal stretches. A very small last part could be too small for its reader."""
    edges = np.searchsorted(positions, total * np.arange(1, count) / count, side="right").tolist()
    return [range(start, stop) for start, stop in pairwise([0, *edges, len(positions)]) if start < stop]
