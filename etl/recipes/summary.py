"""What a recipe tells its user: which steps it plans, or what all of them made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from etl.base.results import CLEAN, SOURCES, steps_of_mix, token_steps
from etl.base.sizes import plural
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.recipes.card import CARD
from etl.recipes.estimate import Estimate, disk_of, in_words
from etl.recipes.mixing import CHOICES
from etl.recipes.record import Record
from etl.recipes.steps.step import Step
from etl.run.output import Rows, Summary
from etl.run.output.audit import STALE


def plan_summary(
    root: Location,
    steps: Sequence[Step],
    states: Mapping[str, Summary],
    estimates: Sequence[Estimate],
    notes: list[str],
) -> Summary:
    statuses = {step.name: states[step.name].status if states else "planned" for step in steps}
    reasons = {name: state.notes for name, state in states.items() if state.status == STALE}
    lines = [
        f"{name} is {status}" + "".join(f": {why}" for why in reasons.get(name, ()))
        for name, status in statuses.items()
    ]
    advice = [f"pass {spell('rebuild', True)} to discard and redo what is stale"] if reasons else []
    about: dict[str, Any] = {"steps": statuses, "stale": reasons}
    if estimates:
        about |= {"estimates": msgspec.to_builtins(estimates), "disk": disk_of(steps, estimates)}
    lines += in_words(steps, estimates)
    return Summary("run", str(root), STALE if reasons else "planned", about=about, notes=[*lines, *notes, *advice])


def result_summary(
    record: Record, root: Location, states: Mapping[str, Summary], notes: list[str], seconds: float | None
) -> Summary:
    """The summary of a finished recipe. Rows add up over all cleaning steps. Tokens and files are the result's."""
    # Of a source that was read in place and only in part, just the drawn rows are known.
    sources = [record.cleaned(states, each.source) or Rows.of(each.drawn or 0, {}) for each in record.sources]
    rejected = sum((Counter(rows.rejected) for rows in sources), Counter[str]())
    rejected.update(states[CLEAN].rows.rejected if CLEAN in states else {})
    kept = states[CLEAN].rows.kept if CLEAN in states else sum(rows.kept for rows in sources)
    in_place = [found for funnel in record.sources if (found := record.in_place(states, funnel.source))]
    left_out = {name: Counter(state.rows.rejected) for name, state in states.items() if not record.redraws(name)}
    for name, rows in in_place:
        left_out[name] -= Counter(rows.rejected)
    results = {name: states[name] for name in record.results}
    first = states[record.results[0]]
    said = [
        f"{name}: {note}"
        for name, state in states.items()
        for note in state.notes
        if (state is first or record.mixes or note not in first.notes) and not record.redraws(name)
    ]
    late = [
        f"{name}: {line}"
        for name, reasons in left_out.items()
        if name != CLEAN and not name.startswith(SOURCES)
        for line in _left_out(reasons)
    ]
    firsts = [states[(token_steps(own) or own)[0]] for own in (steps_of_mix(record.steps, mix) for mix in record.mixes)]
    texts = [step for step in record.texts if record.redraws(step)]
    as_text = [f"the same documents are in {', '.join(texts)} as text"] if texts else []
    about = {
        "steps": dict.fromkeys(states, "complete"),
        "results": [state.output for state in results.values()],
        "samples" if record.has_images else "documents": sum(record.documents(states).values()),
        "has_repeats": any(record.has_repeats(states, mix) for mix in record.funnels_by_mix),
        "sources": msgspec.to_builtins(record.sources),
        **({"mixes": msgspec.to_builtins(record.mixes)} if record.mixes else {}),
        "tokens_estimated": record.results == record.texts and bool(first.about.get("tokens_estimated")),
    }
    return Summary(
        "run",
        str(root),
        "already complete" if seconds is None else "complete",
        Rows.of(kept, rejected),
        first.tokens and sum(each.tokens or 0 for each in firsts or [first]),
        files=sum(state.files for state in results.values()),
        bytes=sum(state.bytes for state in results.values()),
        seconds=seconds,
        about=about,
        notes=[*said, *late, *notes, *as_text, f"the result is in {', '.join(results)}, and {CARD} describes it"],
        skipped=[f"{name}: {loss}" for name, state in states.items() for loss in state.skipped],
    )


def _left_out(reasons: Mapping[str, int]) -> list[str]:
    """What a mix or a tokenizing left out."""
    lines = [f"{plural(reasons[reason], 'row')} {words}" for reason, words in CHOICES.items() if reason in reasons]
    faults = {reason: count for reason, count in reasons.items() if reason not in CHOICES}
    return [*lines, *([f"{plural(sum(faults.values()), 'row')} rejected ({', '.join(faults)})"] if faults else [])]
