"""How many documents of each source are left after each step of a recipe, and how many rows they are with repeats."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base.errors import OutputError
from etl.base.origins import read_rows
from etl.base.results import CLEAN, SOURCES, VALIDATION
from etl.base.storage import Location
from etl.base.token_columns import ORIGINS
from etl.recipes.record import REPEATS, SELECTED, Funnel, Record
from etl.report.output_rows import parts_of
from etl.run.output import Folder, Summary

_MOST_ORIGINS = 20_000_000
"""To tell documents from repeats in a mix, its origins are read, unless it has more documents than this."""
_ROWS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Level:
    label: str
    step: str | None
    documents: int | None
    """None if they cannot be told from their repeats."""
    rows: int
    remark: str = ""


@dataclass(frozen=True)
class _Distinct:
    """The different documents of each source in one step."""

    everything: Counter[str]
    training: Counter[str]


def levels_of(
    record: Record, out: Location, steps: Mapping[str, Summary], problems: list[str]
) -> dict[str, list[Level]]:
    """For each source. `record` has the counts of the `steps`."""
    levels = {funnel.source: _cleaning(record, funnel, steps) for funnel in record.sources}
    for mix, funnels in record.funnels_by_mix.items():
        drawing, result, prefix = record.draw_step(mix) or "", record.results_of(mix)[0], f"{mix}: " if mix else ""
        counts, has_repeats = steps[drawing].counts if drawing in steps else {}, record.has_repeats(steps, mix)
        distinct = {step: _distinct(out, steps, step, problems) for step in {drawing, result} if has_repeats}
        for funnel in funnels:
            own, name = levels[funnel.source], funnel.source
            drawn, trained = funnel.drawn, funnel.trained
            if has_repeats:
                drawn = found.everything[name] if (found := distinct[drawing]) else None
                trained = found.training[name] if (found := distinct[result]) else None
            if funnel.selected is not None:
                repeats = counts.get(f"{SELECTED}.{REPEATS}.{name}", 0)
                selected = funnel.selected - repeats if _tells_repeats(counts) else None
                own.append(Level(f"{prefix}selected", drawing, selected, funnel.selected))
            if funnel.drawn is not None:
                own.append(Level(f"{prefix}in the mix", drawing, drawn, funnel.drawn, _tokens(funnel)))
            if funnel.trained is not None:
                own.append(Level(f"{prefix}for training", result, trained, funnel.trained))
    return levels


def _tells_repeats(counts: Mapping[str, int]) -> bool:
    """Whether a step's counts tell each source's repeats. An earlier release only counted all of them together."""
    return not counts.get("select.repeats") or any(name.startswith(f"{SELECTED}.{REPEATS}.") for name in counts)


def _cleaning(record: Record, funnel: Funnel, steps: Mapping[str, Summary]) -> list[Level]:
    step, levels = SOURCES + funnel.source, []
    if funnel.read is not None and funnel.cleaned is not None and (rows := record.cleaned(steps, funnel.source)):
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in Counter(rows.rejected).most_common())
        levels.append(Level("read", None, funnel.read, funnel.read))
        if step in steps or reasons:
            label = "after its cleaning" if step in steps else "readable"
            levels.append(Level(label, step, funnel.cleaned, funnel.cleaned, reasons and f"Rejected: {reasons}"))
    if funnel.kept is not None:
        levels.append(Level("after cleaning across", CLEAN, funnel.kept, funnel.kept))
    return levels


def _tokens(funnel: Funnel) -> str:
    epochs = f", in {funnel.readings} epochs" if (funnel.readings or 0) > 1 else ""
    return f"{funnel.tokens:,} tokens{epochs}" if funnel.tokens else ""


def _distinct(out: Location, steps: Mapping[str, Summary], step: str, problems: list[str]) -> _Distinct | None:
    if step not in steps or not steps[step].complete or steps[step].rows.kept > _MOST_ORIGINS:
        return None
    try:
        return _counted(Folder.at(out / step))
    except OutputError as error:
        problems.append(str(error))
        return None


def _counted(folder: Folder) -> _Distinct | None:
    """None if it records no origins."""
    positions: dict[tuple[bool, str, str], list[Any]] = defaultdict(list)
    for part in parts_of(folder):
        if part.sidecar is None:
            return None
        for start in range(0, part.file.rows, _ROWS_AT_ONCE):
            stored = read_rows(part.sidecar, start, min(part.file.rows, start + _ROWS_AT_ONCE))
            if ORIGINS not in stored.column_names:
                return None
            entries = pa.Table.from_struct_array(pc.list_flatten(stored[ORIGINS]))
            groups = entries.group_by(["source", "file"]).aggregate([("position", "distinct")])
            for source, file, own in zip(groups["source"], groups["file"], groups["position_distinct"], strict=True):
                is_held_out = part.file.name.startswith(f"{VALIDATION}/")
                positions[is_held_out, source.as_py(), file.as_py()].append(np.asarray(own.values))
    everything, training = Counter[str](), Counter[str]()
    for (is_held_out, source, _), arrays in positions.items():
        count = len(np.unique(np.concatenate(arrays)))
        everything[source] += count  # all copies of a document are in one subset
        training[source] += 0 if is_held_out else count
    return _Distinct(everything, training)
