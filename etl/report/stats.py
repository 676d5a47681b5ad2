"""The figures of `etl stats` as a table for the terminal, and as a page."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

from etl.base.secrets import printable
from etl.base.sizes import format_size, plural
from etl.report.charts import Axis, Chart, as_percent
from etl.report.columns import column_lines, column_sections
from etl.report.numbers import aligned, number, percent
from etl.report.templates import fill
from etl.stats.distribution import QUANTILES, Distribution
from etl.stats.figures import RuleFigures, Stats

_OF_A_RULE = ("p1", "p10", "median", "p90", "p99")
_IN_A_LINE = 5


def as_table(stats: Stats) -> str:
    lines = [f"{stats.inputs}: {_basis(stats)}", *(f"  {label:<13}{text}" for label, text in _totals(stats))]
    for label, shares in (("languages", stats.languages), ("domains", stats.domains), ("sources", stats.sources)):
        if shares:
            listed = list(shares.items())[:_IN_A_LINE]
            lines.append(f"  {label:<13}" + ", ".join(f"{name[:40]} {percent(share)}" for name, share in listed))
    lengths = [[name, *map(number, found.quantiles.values())] for name, found in stats.lengths.items()]
    lines += ["", *aligned([["length", *QUANTILES], *lengths])] if lengths else []
    lines += column_lines(stats.columns, _size_of(stats))
    rules = [["rule", "limit", "rejects", *_OF_A_RULE]]
    for name, group in _by_set(stats).items():
        rules.append([name, "", percent(stats.rule_sets[name]) if name in stats.rule_sets else ""])
        rules += [[f"  {rule.rule}", *_cells(rule)] for rule in group]
    lines += ["", *aligned(rules)] if stats.rules else []
    lines += ["", *(f"  note: {note}" for note in stats.notes)] if stats.notes else []
    return printable("\n".join(lines))


def as_page(stats: Stats, is_embedded: bool = False) -> str:
    """If it `is_embedded`, as in a notebook, it is only the style and the content."""
    shares = {"Languages": stats.languages, "Top domains": stats.domains, "Sources": stats.sources}
    return fill(
        "stats.html",
        is_embedded=is_embedded,
        stats=stats,
        basis=_basis(stats),
        totals=_totals(stats),
        lengths={name: _chart(found, name, _caption(found)) for name, found in stats.lengths.items()},
        shares={title: found for title, found in shares.items() if found},
        columns=column_sections(stats.columns, _size_of(stats)),
        titles=["limit", "rejects", *_OF_A_RULE],
        rules={
            name: [
                (rule, _cells(rule), rule.measure and _chart(rule.measure, rule.rule, rule.rule), _lost(rule))
                for rule in group
            ]
            for name, group in _by_set(stats).items()
        },
        share=percent,
    )


def _size_of(stats: Stats) -> str:
    """What the sizes of rows are measured in."""
    return "tokens" if stats.text_bytes is None else "text"


def _basis(stats: Stats) -> str:
    files = f"{plural(stats.files, 'file')} of {format_size(stats.file_bytes)}"
    if stats.exact:
        return f"{files}, read in full"
    return f"{files}. All other figures are estimates from a sample of {plural(stats.sampled_documents, 'document')}"


def _totals(stats: Stats) -> list[tuple[str, str]]:
    def amount(count: int) -> str:
        return f"{count:,}" if stats.exact else f"about {float(f'{count:.3g}'):,.0f}"

    totals = [("documents" if stats.text_bytes or not stats.tokens else "rows", amount(stats.documents))]
    if stats.text_bytes is not None:
        totals.append(("text", ("" if stats.exact else "about ") + format_size(stats.text_bytes)))
    if stats.tokens is not None:
        totals.append(("tokens", amount(stats.tokens)))
    if stats.exact_copies is not None:
        within = "" if stats.exact else " within the sample, so likely more in all"
        totals.append(("exact copies", percent(stats.exact_copies) + within))
    if stats.unreadable:
        totals.append(("unreadable", ", ".join(f"{why} {amount(count)}" for why, count in stats.unreadable.items())))
    return totals


def _by_set(stats: Stats) -> Mapping[str, list[RuleFigures]]:
    sets: dict[str, list[RuleFigures]] = {}
    for rule in stats.rules:
        sets.setdefault(rule.set, []).append(rule)
    return sets


def _cells(rule: RuleFigures) -> list[str]:
    limit = "off" if rule.limit is None else number(rule.limit) if rule.rule.startswith(("min_", "max_")) else "on"
    effect = "" if rule.rejects is None else percent(rule.rejects)
    effect = effect if rule.lines_removed is None else plural(rule.lines_removed, "line")
    return [limit, effect, *(number(rule.measure.quantiles[name]) if rule.measure else "" for name in _OF_A_RULE)]


def _lost(rule: RuleFigures) -> list[bool]:
    """For each bar, whether its middle is past the limit."""
    middles = [(low + high) / 2 for low, high in pairwise(rule.measure.edges if rule.measure else ())]
    if (limit := rule.limit) is None:
        return [False] * len(middles)
    return [middle < limit if rule.rule.startswith("min_") else middle > limit for middle in middles]


def _chart(found: Distribution, unit: str, caption: str) -> Chart | None:
    ranges = (f"{number(low)} to {number(high)}" for low, high in pairwise(found.edges))
    labels = [f"{span}: {percent(share)}" for span, share in zip(ranges, found.shares, strict=True)]
    across = Axis.over(unit, found.edges[0], found.edges[-1], has_more=found.quantiles["max"] > found.edges[-1])
    return Chart.of(found.shares, labels, across, "share of documents", caption, as_percent)


def _caption(found: Distribution) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in found.quantiles.items())
