"""How far one pass of a job is. The bar, the lines of the log and the dashboard all show the same `Figures`."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

from etl.base.activity import Report
from etl.base.secrets import printable
from etl.base.sizes import format_count, format_seconds, format_size, plural
from etl.run.output import displays
from etl.run.output.records import Totals

LINE_EVERY = 10.0
_MOST_UNCOMMITTED = 0.99
"""Work that has not committed never makes a pass look complete."""

log = logging.getLogger("etl")


@dataclass(frozen=True)
class Working:
    """The tasks that are in one stage just now."""

    stage: str
    tasks: int
    done: int
    rows: int

    def __str__(self) -> str:
        if self.done:
            return f"{self.stage}: {format_count(self.done)} of {format_count(self.rows)} rows"
        return f"{self.stage}: {plural(self.rows, 'row') if self.rows else plural(self.tasks, 'task')}"


@dataclass(frozen=True)
class Figures:
    """A pass at one moment."""

    share: float | None
    seconds: float
    rows: int | None
    """None for a pass that counts none."""
    amounts: list[str]
    rates: list[str]
    seconds_left: float | None
    working: list[Working]
    """The stage with the most tasks comes first."""


class Progress:
    """Follows one pass of a job. `total` is in any measure that `advance` uses, or None where it is unknown."""

    def __init__(self, label: str, totals: Totals, total: float | None, done: float = 0, visible: bool = True) -> None:
        self.label, self.totals, self.total, self.done, self.visible = label, totals, total, done, visible
        self.status = ""
        """What the job waits for, when that is not its own work."""
        self.budget: int | None = None
        self.budget_unit = "tokens"
        self.noun = "rows"
        self.show_bytes = False
        self.units: int | None = None
        """How many the pass has, if each call of `advance` stands for one."""
        self.units_done = self.units_failed = 0
        self.link: str | None = None
        """To the dashboard."""
        self.final: Figures | None = None
        """Set once the pass has ended."""
        self.was_cut_short = False
        self._began, self._done_before = time.monotonic(), done
        self._rows_before, self._tokens_before = totals.rows.read, totals.counts["tokens"]
        self._bytes_before = totals.bytes
        self._weights: dict[str, float] = {}
        self._reports: dict[str, Report] = {}
        self._working: list[Working] = []
        self._most_done, self._most_rows = 0.0, 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="etl-progress", daemon=True)

    def __enter__(self) -> Progress:
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.was_cut_short = kind is not None or self.units_failed > 0
        self.final = self._figures(self.done, self._committed_rows(), has_ended=True)
        self._stop.set()
        self._thread.join()

    def advance(self, amount: float) -> None:
        self.done += amount
        self.units_done += 1

    def restart_clock(self) -> None:
        """A wait for the first worker is no part of the rates, and so of the time left."""
        self._began = time.monotonic()

    def task_began(self, key: str, weight: float) -> None:
        """`weight` is what `advance` will get for the task with this Dask `key`."""
        self._weights[key] = weight

    def task_ended(self, key: str) -> None:
        self._weights.pop(key, None)

    def hear(self, reports: Iterable[Report]) -> None:
        """Take the workers' latest reports. A task that has handed a stage to another worker has two."""
        weights = self._weights.copy()
        latest = {each.task: each for each in sorted(reports, key=lambda each: (each.share, each.stage_done))}
        latest = {key: report for key, report in latest.items() if key in weights}
        self._reports = {key: report for key, report in self._reports.items() if key in weights} | latest
        stages: dict[str, list[Report]] = {}
        for report in latest.values():
            stages.setdefault(report.stage, []).append(report)
        working = [
            Working(name, len(tasks), sum(each.stage_done for each in tasks), sum(each.stage_rows for each in tasks))
            for name, tasks in stages.items()
        ]
        self._working = sorted(working, key=lambda each: (-each.tasks, -each.done, each.stage))

    def figures(self) -> Figures:
        if self.final:
            return self.final
        # What has committed is read first, so that a task which commits meanwhile is not counted twice.
        done, rows = self.done, self._committed_rows()
        weights = self._weights.copy()
        running = [report for key, report in self._reports.items() if key in weights]
        under_way = sum(weights[report.task] * report.share for report in running)
        # A task ends a moment before its unit commits, and the figures do not fall back in between.
        self._most_done = max(self._most_done, min(done + under_way, _MOST_UNCOMMITTED * (self.total or 0)), done)
        self._most_rows = max(self._most_rows, rows + sum(report.rows for report in running))
        return self._figures(self._most_done, self._most_rows, has_ended=False)

    def describe(self) -> tuple[float | None, str]:
        figures = self.figures()
        parts = [self.status] if self.status else []
        parts += map(str, figures.working[:1])
        parts += [format_seconds(figures.seconds)] if figures.rows is None else []
        parts += [*figures.amounts, *figures.rates]
        if figures.seconds_left is not None:
            parts.append(f"{format_seconds(figures.seconds_left)} left")
        if self.units_failed:
            parts.append(f"{plural(self.units_failed, 'unit')} failed")
        if rejected := dict(self.totals.rejected):
            commonest = sorted(rejected, key=lambda reason: -rejected[reason])
            named = ", ".join(f"{reason} {format_count(rejected[reason])}" for reason in commonest[:3])
            parts.append(f"rejected: {named}{', ...' if commonest[3:] else ''}")
        return figures.share, printable(" | ".join(parts))

    def _committed_rows(self) -> int:
        return self.totals.kept + sum(dict(self.totals.rejected).values())

    def _figures(self, done: float, rows: int, has_ended: bool) -> Figures:
        seconds, tokens = max(time.monotonic() - self._began, 1e-3), self.totals.counts["tokens"]
        counts_rows = rows != self._rows_before  # some passes count none
        amounts = [f"{format_count(rows)} {self.noun}"] if counts_rows else []
        rates = []
        budget_of_tokens = self.budget if self.budget_unit == "tokens" else None
        if self.budget and not budget_of_tokens:
            drawn = self.totals.counts[self.budget_unit]
            amounts.append(f"{format_count(drawn)} of {format_count(self.budget)} {self.budget_unit}")
        if tokens or budget_of_tokens:
            of_budget = f" of {format_count(budget_of_tokens)}" if budget_of_tokens else ""
            amounts.append(f"{format_count(tokens)}{of_budget} tokens")
            rates.append(f"{format_count((tokens - self._tokens_before) / seconds)} tokens/s")
        if counts_rows and not tokens:
            rates.append(f"{_format_rate((rows - self._rows_before) / seconds)} {self.noun}/s")
        if self.show_bytes:
            rates.append(f"{format_size((self.totals.bytes - self._bytes_before) / seconds)}/s")
        left = None
        if self.total and self._done_before < done < self.total and not has_ended:
            left = seconds * (self.total - done) / (done - self._done_before)
        share = min(1.0, done / self.total) if self.total else None
        working = [] if has_ended else self._working
        return Figures(share, seconds, rows if counts_rows else None, amounts, rates, left, working)

    def _follow(self) -> None:
        live = displays.is_live()
        next_line, last_status = time.monotonic() + LINE_EVERY, ""
        with displays.live_bar(self.label, self.link) if self.visible and live else displays.no_bar() as show:
            while True:
                last = self._stop.wait(0.25)
                share, text = self.describe()
                show(share, text)
                if last or time.monotonic() >= next_line or bool(self.status) != bool(last_status):
                    next_line, last_status = time.monotonic() + LINE_EVERY, self.status
                    line = f"{self.label}{'' if share is None else f' {share:.0%}'}: {text}"
                    log.info("%s", line)
                    if self.visible and not live:
                        print(line, file=sys.stderr, flush=True)
                if last:
                    return


def _format_rate(rate: float) -> str:
    """A model on a CPU may take seconds for a row."""
    return f"{rate:.2f}" if 0 < rate < 10 else format_count(rate)
