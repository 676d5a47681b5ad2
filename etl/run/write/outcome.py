"""What a job's summary says about its budget and its validation split."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from etl.base import rows
from etl.base.errors import ShortError
from etl.base.sizes import plural
from etl.base.spelling import spell
from etl.run.output import DataFile, Outcome, Receipt, Run
from etl.run.output.states import Drawn, blocks_of
from etl.run.partitions.budget import Budget
from etl.run.partitions.draw import CHECKSUM

_TOLERATED_SHORTFALL = 0.01
"""Of the whole budget, for each input."""


def of_budget(run: Run, budget: Budget, names: Sequence[str], drawn: Sequence[Receipt]) -> Outcome:
    """`names` are those of the inputs, and `drawn` the receipts of the draw."""
    if (limit := budget.limit) is None:
        return Outcome()
    unit, notes, mix = budget.measure.name, [], []
    total = run.totals.counts[unit]
    if short := max(0, limit - total):
        has_losses = any(receipt.skipped for receipt in run.receipts.values())
        cause = "with the skipped units lost, it is" if has_losses else "the source ran out"
        notes.append(f"{cause} {short:,} {unit} short of the budget of {limit:,} ({short / limit:.1%})")
    states = [(receipt, state) for receipt in drawn if (state := receipt.state_as(Drawn))]
    for number, (name, fraction) in enumerate(zip(names, budget.fractions(len(names)), strict=True)):
        own = [(receipt, state) for receipt, state in states if state.input == number]
        size, share = sum(receipt.counts.get(unit, 0) for receipt, _ in own), math.ceil(limit * fraction)
        ran_out = size < math.floor(limit * fraction) and not any(state.last for _, state in own)
        epochs = max((state.epoch for receipt, state in own if receipt.rows.kept), default=1)
        facts: dict[str, Any] = {"input": name, "share": share, unit: size, "ran_dry": ran_out}
        held_out = [block for receipt, _ in own for block in blocks_of(receipt) if block.subset == rows.VALIDATION]
        facts |= {"validation_rows": sum(block.rows for block in held_out)} if held_out else {}
        checksum = sum(receipt.counts.get(CHECKSUM, 0) for receipt, _ in own)
        facts |= {"checksum": checksum % 2**32} if checksum else {}
        mix.append({**facts, "rows": sum(receipt.rows.kept for receipt, _ in own), "readings": epochs})
        if len(names) > 1 or epochs > 1:
            note = f"{name} {'ran out of data at' if ran_out else 'gave'} {size:,} {unit}, for a share of {share:,}"
            if ran_out and len(names) > 1:
                note += f": {size / max(1, total):.1%} of the mix, not {float(fraction):.1%}"
            notes.append(note + (f", in {epochs} epochs" if epochs > 1 else ""))
    return Outcome(notes, {"budget": limit, "short_by": short, "mix": mix})


def refuse_short_inputs(run: Run, budget: Budget, names: Sequence[str], drawn: Sequence[Receipt]) -> None:
    """The other inputs do not make up for one that ran out, so the mix would not be the one that was asked for."""
    if budget.limit is None or budget.allow_short or len(names) < 2:
        return
    unit, parts = budget.measure.name, of_budget(run, budget, names, drawn).about["mix"]
    short = [part for part in parts if part["ran_dry"] and is_too_short(part[unit], part["share"], budget.limit)]
    if short:
        has_losses = any(receipt.skipped for receipt in run.receipts.values())
        verb = "gave, with the skipped units lost," if has_losses else "ran out of data at"
        raise short_error([(part["input"], part[unit], part["share"]) for part in short], unit, verb)


def is_too_short(size: int, share: int, limit: int) -> bool:
    return share - size > limit * _TOLERATED_SHORTFALL


def short_error(inputs: Sequence[tuple[str, int, int]], unit: str, verb: str) -> ShortError:
    """Each of `inputs` is a name, the size that it reached, and its share."""
    facts = [f"{name} {verb} {size:,} of its {share:,} {unit}" for name, size, share in inputs]
    error = ShortError(
        f"The mix misses its weights: {', and '.join(facts)}. Lower the weight or the budget, raise "
        f"{spell('max_repeats')}, or accept this mix with {spell('allow_short', True)}."
    )
    error.inputs = [name for name, _, _ in inputs]
    return error


def of_validation(run: Run, budget: Budget, files: Sequence[DataFile]) -> str:
    place, unit = run.folder.single_validation or f"{rows.VALIDATION}/", budget.measure.name
    count = sum(file.rows for file in files if file.name.startswith(place))
    if not count:
        return "no document fell to validation; a larger share would give it some"
    size = run.totals.counts[f"{rows.VALIDATION}_{unit}"]
    return f"{place} holds {plural(count, 'row')}" + (f" with {size:,} {unit}" if size else "")
