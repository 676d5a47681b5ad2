"""The numbers behind the page's bar charts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from etl.base.sizes import format_count, format_size
from etl.run.output import DataFile, Receipt

Spell = Callable[[float], str]
_BARS, _MOST_TICKS = 40, 6
# A gap this many times the usual one, and over a minute, means that no job was running.
_PAUSE = 20


def as_number(value: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:.4g}{letter}"
    return f"{value:,.6g}"


def as_percent(share: float) -> str:
    return f"{100 * share:.3g}%"


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[tuple[float, str]]
    """Each one's place from 0 to 1, and its label."""

    @classmethod
    def over(
        cls, title: str, low: float, high: float, *, has_more: bool = False, spell: Spell = as_number, least: float = 0
    ) -> Axis:
        """With ticks at round numbers, at `least` so far apart. It `has_more` if the outer bars also hold outliers."""
        title += " (outliers are in the end bars)" if has_more else ""
        if not (high > low and math.isfinite(high - low)):
            return cls(title, [])
        step = max(least, _round_step((high - low) / _MOST_TICKS))
        values = [step * count for count in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
        ticks = {spell(value): (value - low) / (high - low) for value in values}
        return cls(title, [(place, label) for label, place in ticks.items()])


@dataclass(frozen=True)
class Chart:
    bars: list[tuple[float, str]]
    """Each bar's share of the chart's height, and its description."""
    across: Axis
    up: Axis
    caption: str

    @classmethod
    def of(
        cls,
        values: Sequence[float],
        labels: Sequence[str],
        across: Axis,
        unit: str,
        caption: str,
        spell: Spell = as_number,
    ) -> Chart | None:
        """`unit` and `spell` are for the values. None where there would be one bar, which shows nothing."""
        if sum(value > 0 for value in values) < 2:
            return None
        step = max(_round_step(max(values) / 4), all(isinstance(value, int) for value in values))
        top = step * math.ceil(max(values) / step - 1e-9)
        bars = [(value / top, label) for value, label in zip(values, labels, strict=True)]
        return cls(bars, across, Axis.over(unit, 0, top, spell=spell, least=step), caption)


def _round_step(least: float) -> float:
    """The next number that is 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)


def length_histogram(lengths: Sequence[int], unit: str) -> Chart | None:
    if not lengths:
        return None
    # One giant document would squeeze all others into the first bar.
    top = max(1, int(np.percentile(lengths, 99, method="higher")))
    edges = np.unique(np.linspace(0, top + 1, _BARS + 1).astype(int))
    counts = np.histogram(np.minimum(lengths, top), edges)[0].tolist()
    labels = [f"{low:,} to {high - 1:,}: {count:,}" for (low, high), count in zip(pairwise(edges), counts, strict=True)]
    figures = f"median {np.median(lengths):,.0f}, most {max(lengths):,}"
    across = Axis.over(unit, 0, top + 1, has_more=top < max(lengths), least=1)
    return Chart.of(counts, labels, across, f"{unit.split()[-1]}s", f"In a sample of {len(lengths):,}: {figures}.")


def file_sizes(shown: Sequence[DataFile], files: Sequence[DataFile]) -> Chart | None:
    if not files:
        return None
    sizes = [file.bytes for file in files]
    labels = [f"{file.name}: {format_size(file.bytes)}, {file.rows:,} rows" for file in shown]
    caption = (
        f"From {format_size(min(sizes))} to {format_size(max(sizes))}, median {format_size(float(np.median(sizes)))}."
    )
    across = Axis("files, in the order of their names", [])
    return Chart.of([file.bytes for file in shown], labels, across, "bytes", caption)


def throughput(receipts: Sequence[Receipt]) -> Chart | None:
    """Rows a second from the first commit to the last, leaving out the pauses between runs."""
    commits = sorted((receipt.time, receipt.rows.read) for receipt in receipts if receipt.rows.read > 0)
    if len(commits) < 3 or commits[0][0] == commits[-1][0]:
        return None
    times, counts = np.array(commits).T
    gaps = np.diff(times)
    gaps[gaps > max(60, _PAUSE * np.median(gaps))] = np.median(gaps)
    seconds = max(float(gaps.sum()), 1e-3)
    bins = min(_BARS, max(1, len(gaps) // 3))
    rates = (
        np.histogram(np.cumsum(gaps), bins, (0, seconds * 1.000001), weights=counts[1:])[0] * bins / seconds
    ).tolist()
    caption = f"{format_count(counts[1:].sum() / seconds)} rows a second on average, from the first commit to the last."
    unit, size = ("hours", 3600) if seconds > 10_000 else ("minutes", 60) if seconds > 200 else ("seconds", 1)
    labels = [f"{format_count(rate)} rows/s" for rate in rates]
    return Chart.of(rates, labels, Axis.over(unit, 0, seconds / size), "rows a second", caption)
