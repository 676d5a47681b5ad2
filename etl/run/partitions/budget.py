"""Deciding what a budget takes of each input, and where it stops. Nothing here does I/O."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from etl.base.errors import UsageError
from etl.base.sizes import parse_count, plural
from etl.base.spelling import spell

ORDERS = ("shuffled", "source")
MOST_REPEATS = 100


class Measure:
    """What a budget is counted in. A sink gives the measure, and this one finds nothing to count."""

    name = "size"
    """The keyword for the budget, and the name under which receipts add up their rows' sizes."""
    shows_mix = True
    """False where the shares are not the user's, so that the dashboard does not call them asked for."""
    advice = ""
    """How to give rows a size."""
    most_bytes = math.inf
    """A generous guess of how many bytes of a source give a size of 1."""

    def sizes(self, table: pa.Table) -> npt.NDArray[np.int64] | None:
        """The size of each row, or None where the table does not tell."""
        return None

    def figures(self, table: pa.Table) -> dict[str, int]:
        """What a receipt counts of these rows."""
        return {}

    def checksum(self, table: pa.Table) -> int | None:
        """A number for the rows that a draw takes. The summary gives each input's sum, for comparing draws."""
        return None


@dataclass(frozen=True)
class Share:
    """What is drawn from one input."""

    fraction: Fraction = Fraction(1)
    amount: float = math.inf
    seed: int | None = None
    """Of the order in which its partitions are read. None for the source's order."""
    repeats: int = 1
    """How often it may be read to reach the amount."""
    draws_rows: bool = False
    """True if the seed also chooses among the rows of a partition."""
    input: int | None = field(default=None, compare=False)
    """Its number in the job's mix. None where what is drawn has been counted towards the mix before."""

    @property
    def is_everything(self) -> bool:
        return self.amount == math.inf and self.seed is None


@dataclass(frozen=True)
class Budget:
    limit: int | None = None
    order: str = "source"
    weights: tuple[float, ...] | None = None
    seed: int = 0
    max_repeats: tuple[float, ...] = (1,)
    """How often each input may be read to reach its share. One number holds for all."""
    measure: Measure = field(default_factory=Measure)
    joins_inputs: bool = False
    """True if several inputs without weights are written whole, one after another."""
    allow_short: bool = False
    """Accepts a mix in which an input ran out of data long before its share."""
    fills_columns: bool = False
    """True if the inputs may have different columns. A column is then null in the rows of an input that lacks it."""
    keeps_rows_whole: bool = False
    """True if the last row is not cut to meet the limit exactly."""
    draws_whole_partitions: bool = False
    """True for a shuffled draw that an earlier release began."""

    def __post_init__(self) -> None:
        if self.order not in ORDERS:
            raise UsageError(f"There is no order {self.order!r}. Choose from {', '.join(ORDERS)}.")
        if self.weights and not all(0 < weight < math.inf for weight in self.weights):
            raise UsageError(f"Every weight must be a number above 0, as in {spell('weights', '0.7,0.3')}.")
        if self.weights and self.limit is None:
            raise UsageError(f"Weights are shares of a budget. Give the budget with {self.measure.name}=.")
        if not all(times in range(1, MOST_REPEATS + 1) for times in self.max_repeats):
            raise UsageError(
                f"{spell('max_repeats')} is how often an input may be read: a whole number from 1 to {MOST_REPEATS}."
            )
        if self.has_repeats and self.limit is None:
            raise UsageError(f"An input is repeated to reach a budget. Give the budget with {self.measure.name}=.")

    @classmethod
    def take(cls, options: dict[str, Any], measure: Measure) -> Budget:
        """Move the budget out of a sink's keyword arguments."""
        limit, weights = options.pop(measure.name, None), options.pop("weights", None)
        order, seed = options.pop("order", cls.order), options.pop("seed", cls.seed)
        count = None if limit is None else parse_count(limit)
        repeats = tuple(np.atleast_1d(options.pop("max_repeats", 1)).tolist())
        weights = None if weights is None else tuple(map(float, weights))
        return cls(count, order, weights, seed, repeats, measure, allow_short=bool(options.pop("allow_short", False)))

    @property
    def has_repeats(self) -> bool:
        return any(times > 1 for times in self.max_repeats)

    def repeats(self, inputs: int) -> list[int]:
        """How often each input may be read."""
        given = self.max_repeats * inputs if len(self.max_repeats) == 1 else self.max_repeats
        if len(given) != inputs:
            raise UsageError(
                f"{spell('max_repeats')} has {len(given)} numbers for {plural(inputs, 'weighted input')}. "
                f"Give one for all, or one for each of {spell('weights')}."
            )
        return [int(times) for times in given]

    def fractions(self, inputs: int) -> list[Fraction]:
        """Each input's part of the budget. Fractions keep 0.7 of 1,000 at exactly 700."""
        weights = self.weights or (1.0,) * (inputs if self.joins_inputs else 1)
        if len(weights) != inputs:
            given = len(self.weights or ())
            raise UsageError(f"There are {inputs} inputs and {given} weights. Give one weight for each input.")
        exact = [Fraction(str(weight)) for weight in weights]
        return [weight / sum(exact) for weight in exact]


def last_rows(
    budget: int, total: int, crossing: Mapping[int, tuple[int, npt.NDArray[np.int64]]]
) -> list[tuple[int, int]]:
    """How many rows to take from each input's last partition, as (input, rows) in the order to write them.

    `total` is taken already. `crossing` gives for each input what it lacks to its share, and the size of each row in
    the partition that would reach it. Every input takes the rows that stay below its share. Then one after another
    adds the row that reaches it, until the budget is reached. So each ends within one row of its share, and without
    the very last row the budget is not met.
    """
    below = {key: int(np.searchsorted(np.cumsum(counts), lacking)) for key, (lacking, counts) in crossing.items()}
    total += sum(int(crossing[key][1][:rows].sum()) for key, rows in below.items())
    reached = []
    for key, rows in sorted(below.items()):
        if total < budget:
            total += int(crossing[key][1][rows])
            reached.append((key, rows + 1))
    return [*sorted((key, rows) for key, rows in below.items() if key not in dict(reached)), *reached]
