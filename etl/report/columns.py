"""The figures of columns, as lines for the terminal and as sections of a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from etl.base.sizes import plural
from etl.report.charts import Axis, Chart, as_percent
from etl.report.numbers import aligned, percent
from etl.stats.column_figures import ColumnFigures, Label, Threshold
from etl.stats.distribution import Distribution

_QUANTILES = ("min", "p10", "median", "p90", "max")
_LABELS_IN_A_LINE = 6
_WIDEST_LABEL = 16


@dataclass(frozen=True)
class Table:
    titles: list[str]
    rows: list[list[str]]
    shares: list[float]
    """Of all rows, for each row of the table."""


@dataclass(frozen=True)
class Section:
    name: str
    summary: str
    chart: Chart | None
    tables: list[Table]


@dataclass(frozen=True)
class Sections:
    sections: list[Section]
    constants: list[Section]
    """The columns with one value, which need only a line."""
    others: list[str]
    """The columns that hold texts or ids."""
    sampled_rows: int | None


def column_lines(columns: Mapping[str, ColumnFigures], size: str) -> list[str]:
    """`size` names what the rows' sizes measure."""
    lines = []
    for name, column in columns.items():
        if column.kind != "other":
            lines += ["", f"  {name}: {_summary(column)}"]
        for table in _tables(column, size):
            shown = table.rows[:_LABELS_IN_A_LINE] if table.titles[0] == "value" else table.rows
            cells = [[_shortened(row[0]) if table.titles[0] == "value" else row[0], *row[1:]] for row in shown]
            lines += [f"  {line}" for line in aligned(list(zip(table.titles, *cells, strict=True)))]
    others = _others(columns)
    return [*lines, "", f"  texts, ids or empty: {', '.join(others)}"] if others else lines


def column_sections(columns: Mapping[str, ColumnFigures], size: str, sampled_rows: int | None = None) -> Sections:
    sections = [
        Section(name, _summary(column), _chart(name, column), _tables(column, size))
        for name, column in columns.items()
        if column.kind != "other"
    ]
    # Sections of like height stand next to each other.
    sections.sort(key=lambda section: section.chart is None)
    constants = [section for section in sections if not section.tables]
    return Sections([section for section in sections if section.tables], constants, _others(columns), sampled_rows)


def _others(columns: Mapping[str, ColumnFigures]) -> list[str]:
    return [name for name, column in columns.items() if column.kind == "other"]


def _summary(column: ColumnFigures) -> str:
    if column.distinct == 1:
        text = f"always {column.commonest[0].value if column.commonest else _quantile(column.distribution, 'min')}"
    elif column.distribution:
        text = ", ".join(f"{name} {_quantile(column.distribution, name)}" for name in _QUANTILES)
    else:
        text = "many values" if column.distinct is None else plural(column.distinct, "value")
    return f"{text}; missing in {percent(column.missing)}" if column.missing else text


def _quantile(distribution: Distribution | None, name: str) -> str:
    assert distribution
    return _rounded(distribution.quantiles[name])


def _tables(column: ColumnFigures, size: str) -> list[Table]:
    if column.distinct == 1:
        return []
    tables = []
    if column.thresholds:
        names = [repr(each.at_least).removesuffix(".0") for each in column.thresholds]
        tables.append(_table(["at least", "keeps rows", f"keeps {size}"], names, column.thresholds))
    if column.commonest:
        tables.append(_table(["value", "rows", size], [each.value for each in column.commonest], column.commonest))
    return tables


def _table(titles: list[str], names: Sequence[str], figures: Sequence[Threshold | Label]) -> Table:
    rows = [
        [name, percent(each.rows), *([] if each.size is None else [percent(each.size)])]
        for name, each in zip(names, figures, strict=True)
    ]
    return Table(titles[: len(rows[0])], rows, [each.rows for each in figures])


def _chart(name: str, column: ColumnFigures) -> Chart | None:
    if (found := column.distribution) is None or column.commonest:
        return None
    edges = list(map(_rounded, found.edges))
    labels = [f"{a} to {b}: {percent(share)}" for (a, b), share in zip(pairwise(edges), found.shares, strict=True)]
    has_more = found.quantiles["min"] < found.edges[0] or found.quantiles["max"] > found.edges[-1]
    across = Axis.over(name, found.edges[0], found.edges[-1], has_more=has_more, spell=_rounded)
    return Chart.of(found.shares, labels, across, "share of rows", f"The distribution of {name}", as_percent)


def _rounded(value: float) -> str:
    """Without commas, since a column may hold years or ids."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _shortened(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= _WIDEST_LABEL else f"{label[: _WIDEST_LABEL - 1]}…"
