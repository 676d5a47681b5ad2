"""The planner: from what a job is made of to the phases that run it. Nothing here does I/O or knows Dask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import TypeAlias

from etl.run.partitions.budget import Budget, Share
from etl.run.write.sink import ByPartition, BySamples, CutRule, Evenly, OneFile


@dataclass(frozen=True)
class Chain:
    """What the planner needs to know of one input's source and stages."""

    has_corpus_stages: bool = False
    moves_rows: bool = False
    """True if a stage moves rows between partitions, as a shuffle does."""
    merges_rows: bool = False
    """True if a stage makes new rows out of several, as packing does."""
    has_validation: bool = False
    depends_on_later_rows: bool = False
    """True if a stage judges each row against all others, as selection does."""
    is_joined: bool = False
    """True if it has a `JoinInputs`."""


@dataclass(frozen=True)
class RunCorpusStages:
    """Run the passes of one input's corpus stages."""

    input: int
    share: Share | None
    """What a stage that merges rows draws from the input before it does so."""


@dataclass(frozen=True)
class Gather:
    """Stage the kept rows of all inputs, or those that their `shares` draw."""

    shares: Sequence[Share]
    limit: int | None


@dataclass(frozen=True)
class RunJoinedStages:
    """Draw the `shares` of all inputs, and run the stages after `JoinInputs` on those rows, as on one input."""

    shares: Sequence[Share]
    limit: int | None


@dataclass(frozen=True)
class DrawIntoParts:
    """Draw partitions in order, and write each as a part or append it to the one file."""

    shares: Sequence[Share]
    limit: int | None


@dataclass(frozen=True)
class Write:
    """Cut all rows into files by the sink's rule: the gathered rows, or else those of the one input."""


Phase: TypeAlias = RunCorpusStages | Gather | RunJoinedStages | DrawIntoParts | Write


@dataclass(frozen=True)
class Outline:
    chains: Sequence[Chain]
    budget: Budget
    cut: CutRule

    @property
    def has_validation(self) -> bool:
        return any(chain.has_validation for chain in self.chains)

    @property
    def has_corpus_stages(self) -> bool:
        return any(chain.has_corpus_stages for chain in self.chains)

    @property
    def is_drawn(self) -> bool:
        return len(self.chains) > 1 or self.budget.limit is not None or self.budget.order != "source"

    @property
    def depends_on_all_inputs(self) -> bool:
        """Whether a row's place in the output depends on all inputs, so that none of them may change."""
        if self.is_drawn or any(chain.moves_rows or chain.depends_on_later_rows for chain in self.chains):
            return True
        return self.has_validation if isinstance(self.cut, BySamples) else not isinstance(self.cut, ByPartition)

    @property
    def can_draw_into_parts(self) -> bool:
        """Whether nothing needs staging. A later run may then raise the budget."""
        return isinstance(self.cut, ByPartition | OneFile) and not self.has_corpus_stages and not self.has_validation

    @property
    def can_write_even_parts_directly(self) -> bool:
        """Whether the sizes of the input's partitions tell well enough how to cut even parts."""
        is_plain = not self.is_drawn and not self.has_corpus_stages and not self.has_validation
        return is_plain and isinstance(self.cut, Evenly)

    @property
    def takes_new_inputs(self) -> bool:
        appends = len(self.chains) == 1 and self.budget.order == "source" and self.can_draw_into_parts
        return appends or not self.depends_on_all_inputs

    def phases(self, *, joins_drawn_partitions: bool = False, is_planned_in_draw_order: bool = False) -> list[Phase]:
        """`joins_drawn_partitions` asks for parts that are larger than one partition."""
        phases: list[Phase] = []
        shares = [replace(share, input=number) for number, share in enumerate(self._shares(is_planned_in_draw_order))]
        limit = self.budget.limit
        is_joined = any(chain.is_joined for chain in self.chains)
        for number, (chain, amount) in enumerate(zip(self.chains, self._exact_amounts(), strict=True)):
            if chain.merges_rows and not is_joined:
                # Merged rows no longer tell the input's rows apart, so its share is drawn before they are made.
                own = replace(shares[number], amount=amount) if self.budget.limit else shares[number]
                phases.append(RunCorpusStages(number, own))
                shares[number], limit = Share(shares[number].fraction), limit and limit - amount
            elif chain.has_corpus_stages:
                phases.append(RunCorpusStages(number, None))
        if is_joined:
            phases.append(RunJoinedStages(shares, limit))
            shares, limit = [Share()], None
        draws_directly = self.is_drawn and self.can_draw_into_parts and not joins_drawn_partitions
        if isinstance(self.cut, OneFile) or draws_directly:
            return [*phases, DrawIntoParts(shares, limit or None)]
        cuts_staged_rows = isinstance(self.cut, Evenly) or (isinstance(self.cut, BySamples) and self.has_validation)
        if cuts_staged_rows or len(shares) > 1 or not shares[0].is_everything:
            phases.append(Gather(shares, limit or None))
        return [*phases, Write()]

    def _shares(self, is_planned_in_draw_order: bool) -> list[Share]:
        budget, count = self.budget, len(self.chains)
        seed = budget.seed if budget.order == "shuffled" and not is_planned_in_draw_order else None
        draws_rows = seed is not None and bool(budget.limit) and not budget.draws_whole_partitions
        return [
            Share(fraction, math.ceil(budget.limit * fraction) if budget.limit else math.inf, seed, repeats, draws_rows)
            for fraction, repeats in zip(budget.fractions(count), budget.repeats(count), strict=True)
        ]

    def _exact_amounts(self) -> list[int]:
        """Each input's part of the budget, rounded so that all add up to it."""
        fractions = accumulate(self.budget.fractions(len(self.chains)), initial=Fraction(0))
        return [stop - start for start, stop in pairwise(math.ceil((self.budget.limit or 0) * f) for f in fractions)]


def first_share(input: int, phases: Sequence[Phase]) -> Share | None:
    """What the first of these phases that draws rows takes of an input."""
    draws = (phase for phase in phases if isinstance(phase, Gather | RunJoinedStages | DrawIntoParts))
    return next((phase.shares[input] for phase in draws), None)
