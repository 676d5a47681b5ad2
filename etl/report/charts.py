"""The numbers behind the page's bar charts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from etl.base.sizes import format_count, format_seconds, format_size
from etl.run.output import DataFile, Receipt

_BARS = 40
# A gap this many times the usual one, and over a minute, means that no job was running.
_PAUSE = 20


@dataclass(frozen=True)
class Chart:
    bars: list[tuple[float, str]]
    """Each bar's share of the tallest, and its description."""
    left: str
    right: str
    caption: str

    @classmethod
    def of(cls, values: Sequence[float], labels: Sequence[str], left: str, right: str, caption: str) -> Chart | None:
        """None where there would be one bar, which shows nothing."""
        if sum(value > 0 for value in values) < 2:
            return None
        top = max(values) or 1
        return cls([(value / top, label) for value, label in zip(values, labels, strict=True)], left, right, caption)


def length_histogram(lengths: Sequence[int], unit: str) -> Chart | None:
    if not lengths:
        return None
    # One giant document would squeeze all others into the first bar.
    top = max(1, int(np.percentile(lengths, 99, method="higher")))
    edges = np.unique(np.linspace(0, top + 1, _BARS + 1).astype(int))
    counts = np.histogram(np.minimum(lengths, top), edges)[0].tolist()
    labels = [f"{low:,} to {high - 1:,}: {count:,}" for (low, high), count in zip(pairwise(edges), counts, strict=True)]
    figures = f"median {np.median(lengths):,.0f}, most {max(lengths):,}"
    caption = f"{unit.capitalize()}, in a sample of {len(lengths):,}: {figures}."
    return Chart.of(counts, labels, "0", f"{top:,}{'+' if top < max(lengths) else ''}", caption)


def file_sizes(shown: Sequence[DataFile], files: Sequence[DataFile]) -> Chart | None:
    if not files:
        return None
    sizes = [file.bytes for file in files]
    labels = [f"{file.name}: {format_size(file.bytes)}, {file.rows:,} rows" for file in shown]
    caption = (
        f"From {format_size(min(sizes))} to {format_size(max(sizes))}, median {format_size(float(np.median(sizes)))}."
    )
    return Chart.of([file.bytes for file in shown], labels, shown[0].name, shown[-1].name if shown[1:] else "", caption)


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
    return Chart.of(rates, [f"{format_count(rate)} rows/s" for rate in rates], "0", format_seconds(seconds), caption)
