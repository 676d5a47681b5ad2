"""What a job tells its user at the end."""

from __future__ import annotations

import html
from dataclasses import dataclass, field
from typing import Any

import msgspec

from etl.base.counters import is_counter
from etl.base.secrets import printable
from etl.base.sizes import format_count, format_seconds, format_size, plural
from etl.base.token_columns import describe_tokens
from etl.run.output.records import Manifest, Rows, Totals


@dataclass(frozen=True, repr=False)
class Summary:
    """The state of a job. It prints as a few lines, and as a table in a notebook."""

    command: str
    output: str
    status: str
    """One of `complete`, `already complete`, `planned`, `running`, `unfinished` and `stale`."""
    rows: Rows = field(default_factory=Rows)
    tokens: int | None = None
    counts: dict[str, int] = field(default_factory=dict)
    files: int = 0
    bytes: int = 0
    seconds: float | None = None
    about: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return self.status in ("complete", "already complete")

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain JSON values, as `--json` prints it."""
        return {**msgspec.to_builtins(self), "complete": self.complete}

    def __repr__(self) -> str:
        head = f"{self.command} {self.status}: {self.output}"
        return printable("\n".join([head, *(f"  {label:<9}{text}" for label, text in lines_of(self))]))

    def _repr_html_(self) -> str:
        left = 'style="text-align:left"'
        rows = [(self.command, self.status), ("output", self.output), *lines_of(self)]
        cells = (f"<tr><th {left}>{html.escape(a)}</th><td {left}>{html.escape(b)}</td></tr>" for a, b in rows)
        return f"<table>{''.join(cells)}</table>"


def summary_of_manifest(manifest: Manifest, output: str, status: str) -> Summary:
    return Summary(
        manifest.command,
        output,
        status,
        manifest.rows,
        manifest.tokens,
        manifest.counts,
        len(manifest.files),
        sum(file.bytes for file in manifest.files),
        manifest.seconds,
        {**manifest.about, "resumed": manifest.resumed},
        manifest.notes,
        manifest.skipped,
    )


def summary_of_totals(totals: Totals, command: str, output: str, status: str, notes: list[str]) -> Summary:
    counts = dict(totals.counts)
    tokens = counts.pop("tokens", None)
    return Summary(command, output, status, totals.rows, tokens, counts, totals.files, totals.bytes, notes=notes)


def lines_of(summary: Summary) -> list[tuple[str, str]]:
    """The summary as labelled lines."""
    rows, rejected = summary.rows, summary.rows.read - summary.rows.kept
    lines = []
    if rows.read or summary.complete:
        lines.append(("rows", f"{rows.read:,} read, {rows.kept:,} kept, {rejected:,} rejected"))
    if rejected:
        reasons = sorted(rows.rejected.items(), key=lambda item: -item[1])
        lines.append(("rejected", ", ".join(f"{reason} {count:,}" for reason, count in reasons)))
    if "has_repeats" in summary.about:  # of a recipe
        kind = "document" if "documents" in summary.about else "sample"
        repeats = ", counting each repeat" if summary.about["has_repeats"] else ""
        lines.append(("result", plural(summary.about[f"{kind}s"], kind) + repeats))
    if summary.tokens is not None:
        lines.append(("tokens", describe_tokens(summary.tokens, summary.counts, summary.about)))
    # A counter such as `tokenize._lost` is only material for its stage's note.
    shown = sorted(name for name in summary.counts if is_counter(name) and "._" not in name)
    if counters := [f"{name} {summary.counts[name]:,}" for name in shown]:
        lines.append(("counted", ", ".join(counters)))
    if summary.files:
        lines.append(("files", f"{summary.files:,} ({format_size(summary.bytes)})"))
    if summary.seconds and summary.status == "complete":
        amount, noun = (summary.tokens, "tokens") if summary.tokens else (rows.read, "rows")
        rate = f"{format_count(amount / summary.seconds)} {noun}/s"
        pace = "after resuming" if summary.about.get("resumed") else rate
        lines.append(("time", f"{format_seconds(summary.seconds)}, {pace}"))
    return lines + [("skipped", text) for text in summary.skipped] + [("note", text) for text in summary.notes]
