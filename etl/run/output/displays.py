"""Where a live progress bar is drawn: on a terminal, or in a notebook."""

from __future__ import annotations

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Show = Callable[[float | None, str], None]
"""Takes the share that is done, if that is known, and the figures as text."""


def is_live() -> bool:
    return in_notebook() or sys.stderr.isatty()


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def live_bar(label: str, link: str | None) -> AbstractContextManager[Show]:
    return _notebook(label, link) if in_notebook() else _bar(label)


@contextmanager
def no_bar() -> Iterator[Show]:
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
def _notebook(label: str, link: str | None) -> Iterator[Show]:
    handle = sys.modules["IPython"].display.display({"text/plain": label}, raw=True, display_id=True)
    anchor = f' <a href="{html.escape(link)}" target="_blank">Dashboard</a>' if link else ""

    def show(share: float | None, text: str) -> None:
        value = "" if share is None else f' value="{share:.3f}"'
        page = f"{html.escape(label)} <progress{value}></progress> {html.escape(text)}{anchor}"
        handle.update({"text/html": page, "text/plain": f"{label}: {text}"}, raw=True)

    yield show
