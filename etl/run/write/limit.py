"""Stopping a pass at a token budget. Its units are staged, not final, so one too many costs only its time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from etl.base import rows
from etl.run.graph.ledger import Settled
from etl.run.output.protocol import Run
from etl.run.output.records import Receipt
from etl.run.schedule.execute import Unit

# Text has fewer tokens than this in a byte, so the first round does not read past the budget.
_MOST_TOKENS_IN_A_BYTE = 1.0


def fill_budget(
    run: Run, units: Sequence[Unit], budget: int, execute: Callable[[Sequence[Unit]], None]
) -> tuple[int, int | None]:
    """`execute` units from the front until they hold `budget` tokens, and withdraw those beyond.

    Gives the number of units that stay and, if the last has too many tokens, how many it may have.
    """
    count = tokens = 0
    weight = 0.0
    while count < len(units) and tokens < budget:
        if units[count].name not in run.receipts:
            density = tokens / weight if tokens else _MOST_TOKENS_IN_A_BYTE
            expected = np.cumsum([unit.weight for unit in units[count:]]) * density
            execute(units[: count + 1 + int(np.searchsorted(expected, budget - tokens))])
        tokens += run.receipts[units[count].name].counts.get("tokens", 0)
        weight += units[count].weight
        count += 1
    run.withdraw(unit.name for unit in units[count:])
    if tokens <= budget:
        return count, None
    return count, run.receipts[units[count - 1].name].counts["tokens"] - (tokens - budget)


def commit_head(
    commit: Callable[[str, Settled], Receipt],
    tokens: int,
    shorten: Callable[[pa.Table, int], pa.Table] | None,
    unit: str,
    settled: Settled,
) -> Receipt:
    """Commit the rows that reach `tokens`. With `shorten`, the last is cut so that they hold exactly that many."""
    return commit(unit, head_of(settled, tokens, shorten))


def head_of(settled: Settled, tokens: int, shorten: Callable[[pa.Table, int], pa.Table] | None) -> Settled:
    if not tokens:
        return settled.head(0)
    counts = rows.token_counts(settled.kept)
    assert counts is not None
    last = int(np.searchsorted(np.cumsum(counts), tokens))
    head, room = settled.head(last + 1), tokens - int(counts[:last].sum())
    if shorten and room < counts[last]:
        row = shorten(head.kept.slice(last), room).cast(head.kept.schema)
        head = replace(head, kept=pa.concat_tables([head.kept.slice(0, last), row]))
    return head


def shortfall(run: Run, budget: int | None) -> list[str]:
    """A note for the summary, if the job has fewer tokens than its budget."""
    if budget is None or (short := budget - run.totals.counts["tokens"]) <= 0:
        return []
    cause = (
        "with the skipped units lost, it is" if any(r.skipped for r in run.receipts.values()) else "the source ran out"
    )
    return [f"{cause} {short:,} tokens short of the budget of {budget:,} ({short / budget:.1%})"]
