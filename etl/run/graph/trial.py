"""Finding out by trial whether a stage's result for a row depends on the other rows that it is given."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from etl.base import rows
from etl.run.graph.result import Result, with_result

ROWS_OF_A_KIND = 3
"""A process tries this many rows that a stage has kept, and as many that it has rejected."""
# A model in half precision gives slightly different numbers in another batch.
_RELATIVE_NOISE, _ABSOLUTE_NOISE = 0.02, 0.002

log = logging.getLogger("etl")


@dataclass
class Trial:
    """What this process has seen of one stage."""

    has_failed: bool = False
    left: dict[bool, int] = field(default_factory=lambda: dict.fromkeys((False, True), ROWS_OF_A_KIND))
    """How many rejected and kept rows are still to be tried."""

    def passes(self, apply: Callable[[pa.Table], Result], given: pa.Table, result: Result, title: str) -> bool:
        """Whether a few of the `given` rows get the same `result` when they have only a copy of themselves beside them.

        Being alone changes a rank, a share or a comparison with the median. The copy shows a search for duplicates.
        """
        if self.has_failed or given.num_rows < 2 or not any(self.left.values()):
            return not self.has_failed
        together = with_result(given, result, title)
        is_kept = rows.alive(together)
        for kind, count in self.left.items():
            places = np.flatnonzero(is_kept == kind)
            # The last rows are the ones that `head` or a running total treats differently.
            for row in places[::-1][:: len(places) // ROWS_OF_A_KIND or 1][:count].tolist():
                self.left[kind] -= 1
                if not _gives(apply, given.take([row, row]), together.take([row, row]), title):
                    self.has_failed = True
                    return False
        return True


@functools.lru_cache(maxsize=256)
def trial_of(identity: bytes) -> Trial:
    return Trial()


def _gives(apply: Callable[[pa.Table], Result], pair: pa.Table, expected: pa.Table, title: str) -> bool:
    try:
        found = with_result(pair, apply(pair), title)
    except Exception as error:  # noqa: BLE001 (it took this row among others, so it needs those)
        log.debug("%s fails with %s on a row and its copy.", title, type(error).__name__)
        return False
    return found.column_names == expected.column_names and all(
        ours.equals(theirs) or _are_close(ours.to_pylist(), theirs.to_pylist())
        for ours, theirs in zip(found.columns, expected.columns, strict=True)
    )


def _are_close(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, float) and isinstance(theirs, float):
        is_close = math.isclose(ours, theirs, rel_tol=_RELATIVE_NOISE, abs_tol=_ABSOLUTE_NOISE)
        return is_close or (math.isnan(ours) and math.isnan(theirs))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return _are_close(list(ours.items()), list(theirs.items()))
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(_are_close, ours, theirs))
    return bool(ours == theirs)
