"""Showing how far a job is: a bar on a terminal or in a notebook, and plain lines elsewhere."""

from __future__ import annotations

import html
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from etl.base.secrets import printable
from etl.base.sizes import format_count, format_seconds, format_size
from etl.run.output.records import Totals

LINE_EVERY = 10.0
Show = Callable[[float | None, str], None]

log = logging.getLogger("etl")


class Progress:
    """Follows one pass of a job. `total` is in any measure that `advance` uses, or None where it is unknown."""

    def __init__(self, label: str, totals: Totals, total: float | None, done: float = 0, visible: bool = True) -> None:
        self.label, self.totals, self.total, self.done, self.visible = label, totals, total, done, visible
        self.status = ""
        """What the job waits for, when that is not its own work."""
        self.budget: int | None = None
        self.noun = "rows"
        self.show_bytes = False
        self._began, self._done_before = time.monotonic(), done
        self._rows_before, self._tokens_before = totals.rows.read, totals.counts["tokens"]
        self._bytes_before = totals.bytes
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="etl-progress", daemon=True)

    def __enter__(self) -> Progress:
        self._thread.start()
        return self

    def __exit__(self, *details: object) -> None:
        self._stop.set()
        self._thread.join()

    def advance(self, amount: float) -> None:
        self.done += amount

    def describe(self) -> tuple[float | None, str]:
        seconds = max(time.monotonic() - self._began, 1e-3)
        rejected, tokens = dict(self.totals.rejected), self.totals.counts["tokens"]
        rows = self.totals.kept + sum(rejected.values())
        counts_rows = rows != self._rows_before  # some passes count none
        parts = [f"{format_count(rows)} {self.noun}" if counts_rows else format_seconds(seconds)]
        if tokens or self.budget:
            parts.append(format_count(tokens) + (f" of {format_count(self.budget)}" if self.budget else "") + " tokens")
            parts.append(f"{format_count((tokens - self._tokens_before) / seconds)} tokens/s")
        elif counts_rows:
            parts.append(f"{format_count((rows - self._rows_before) / seconds)} {self.noun}/s")
        if self.show_bytes:
            parts.append(f"{format_size((self.totals.bytes - self._bytes_before) / seconds)}/s")
        if self.total and self._done_before < self.done < self.total and not self._stop.is_set():
            parts.append(f"{format_seconds(seconds * (self.total - self.done) / (self.done - self._done_before))} left")
        if rejected:
            commonest = sorted(rejected, key=lambda reason: -rejected[reason])
            named = ", ".join(f"{reason} {format_count(rejected[reason])}" for reason in commonest[:3])
            parts.append(f"rejected: {named}{', ...' if commonest[3:] else ''}")
        share = min(1.0, self.done / self.total) if self.total else None
        return share, printable(" | ".join([self.status, *parts] if self.status else parts))

    def _follow(self) -> None:
        live = _in_notebook() or sys.stderr.isatty()
        display = (_notebook if _in_notebook() else _bar) if self.visible and live else _nothing
        next_line, last_status = time.monotonic() + LINE_EVERY, ""
        with display(self.label) as show:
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


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


@contextmanager
def _nothing(label: str) -> Iterator[Show]:
    yield lambda share, text: None


@contextmanager
def _bar(label: str) -> Iterator[Show]:
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    columns = (
        progress.TextColumn(label, markup=False),
        progress.BarColumn(16),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False)),
    )
    with progress.Progress(*columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)

        def show(share: float | None, text: str) -> None:
            bar.update(task, total=None if share is None else 1, completed=share, description=text, refresh=True)

        yield show


@contextmanager
def _notebook(label: str) -> Iterator[Show]:
    handle = sys.modules["IPython"].display.display({"text/plain": label}, raw=True, display_id=True)

    def show(share: float | None, text: str) -> None:
        value = "" if share is None else f' value="{share:.3f}"'
        page = f"{html.escape(label)} <progress{value}></progress> {html.escape(text)}"
        handle.update({"text/html": page, "text/plain": f"{label}: {text}"}, raw=True)

    yield show
