"""An `Overview` as the plain values that the page shows. No row's text and no error's message is among them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from etl.base.secrets import printable, redact
from etl.base.sizes import format_count, format_seconds, format_size
from etl.run.output.overview import COMPLETE, RUNNING, Overview, StepProgress
from etl.run.output.progress import Progress

_REASONS_SHOWN = 12
_LONGEST_REASON, _MOST_WORDS = 40, 4
"""A step may take its reasons from the rows. What is longer than a name could be a document's text."""
_LONGEST_NAME = 200


def view_of(overview: Overview) -> dict[str, Any]:
    steps = list(overview.steps.values())
    return {
        "command": overview.command,
        "output": _shown(overview.output),
        "state": overview.state,
        "is_recipe": overview.is_recipe,
        "elapsed": format_seconds(time.monotonic() - overview.began),
        "steps": list(map(_step, steps)),
    }


def _step(step: StepProgress) -> dict[str, Any]:
    summary, totals = step.summary, step.totals
    rejected = summary.rows.rejected if summary else dict(totals.rejected)
    tokens = summary.tokens if summary else totals.counts["tokens"]
    # Until the last pass, a row that is kept so far may still be rejected.
    kept = summary.rows.kept if summary else None
    size = summary.bytes if summary else totals.bytes
    is_earlier = step.state == COMPLETE and not step.passes
    return {
        "name": _shown(step.name),
        "state": "already complete" if is_earlier else step.state,
        "elapsed": format_seconds((step.ended or time.monotonic()) - step.began) if step.began else "",
        "kept": "" if kept is None else format_count(kept),
        "rejected": format_count(sum(rejected.values())) if step.began or summary else "",
        "tokens": format_count(tokens) if tokens else "",
        "written": format_size(size) if size else "",
        "passes": [_pass(part, progress) for part, progress in list(step.passes)],
        "ahead": [] if step.state == COMPLETE else list(map(_shown, step.parts_ahead)),
        "reasons": _reasons(rejected),
        "mix": _mix(step),
        "measure": step.measure,
    }


def _pass(part: str, progress: Progress) -> dict[str, Any]:
    figures = progress.figures()
    state = RUNNING if not progress.final else "unfinished" if progress.was_cut_short else COMPLETE
    return {
        "name": _shown(progress.label if part in ("", "write", progress.label) else f"{part}: {progress.label}"),
        "state": state,
        "share": 1.0 if state == COMPLETE else figures.share,
        "units": f"{progress.units_done:,} of {progress.units:,}" if progress.units else "",
        "failed": progress.units_failed,
        "amounts": figures.amounts,
        "rates": figures.rates,
        "elapsed": format_seconds(figures.seconds),
        "left": "" if figures.seconds_left is None else format_seconds(figures.seconds_left),
        "working": [_shown(str(each)) for each in figures.working],
        "status": _shown(progress.status) if state == RUNNING else "",
    }


def _reasons(rejected: Mapping[str, int]) -> list[dict[str, Any]]:
    names = Counter({reason: count for reason, count in rejected.items() if count > 0 and _is_name(reason)})
    counts = [(_shown(reason), count) for reason, count in names.most_common(_REASONS_SHOWN)]
    total = sum(rejected.values())
    if others := total - sum(count for _, count in counts):
        counts.append(("other reasons", others))
    return [{"name": name, "count": f"{count:,}", "share": count / total} for name, count in counts]


def _is_name(reason: str) -> bool:
    return len(reason) <= _LONGEST_REASON and len(reason.split()) <= _MOST_WORDS


def _mix(step: StepProgress) -> list[dict[str, Any]]:
    if len(step.mix) < 2:
        return []
    drawn, asked = sum(each.drawn for each in step.mix), sum(each.share for each in step.mix)
    return [
        {
            "name": _shown(each.name),
            "amount": f"{format_count(each.drawn)} of {format_count(each.share)}",
            "done": min(1.0, each.drawn / max(1, each.share)),
            "share": each.drawn / max(1, drawn),
            "asked": each.share / max(1, asked),
        }
        for each in step.mix
    ]


def _shown(name: str) -> str:
    text = printable(redact(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..."
