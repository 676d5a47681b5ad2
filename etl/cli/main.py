"""The `etl` command: finding subcommands, and turning errors into messages and exit statuses."""

from __future__ import annotations

import logging
import os
import pkgutil
import signal
import sys
from importlib import import_module
from typing import Any

import click

from etl.base.errors import EtlError, UsageError
from etl.base.secrets import printable, redact
from etl.base.version import __version__
from etl.cli import commands
from etl.run.cluster import collect_garbage_less, remove_temporary_files

FAILED, WRONG_USAGE, INTERRUPTED = 1, 2, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = cmd_name in self.list_commands(ctx)
        return import_module(f"{commands.__name__}.{cmd_name}").command if known else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            message, status = "Interrupted. Finished work is kept: run the same command to resume.", INTERRUPTED
        except EtlError as error:
            message, status = f"Error: {redact(str(error))}", WRONG_USAGE if isinstance(error, UsageError) else FAILED
        logging.getLogger("etl").info("%s", message)
        click.echo(printable(message), err=True)
        raise SystemExit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="etl")
def cli() -> None:
    """Turn raw corpora into training data: fast, exact and safe to kill.

    Run a job again to resume it. Start with `etl demo`.
    """


def main() -> None:
    def interrupt(number: int, frame: object) -> None:
        # A second signal must not cut short the clean-up that the first one started.
        for kind in (signal.SIGINT, signal.SIGTERM):
            signal.signal(kind, signal.SIG_IGN)
        raise KeyboardInterrupt

    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, interrupt)
    collect_garbage_less()
    try:
        cli(prog_name="etl")
    except SystemExit as done:
        # All is written and closed. Tearing down Dask, pandas and Arrow object by object would add a second.
        logging.shutdown()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        if "distributed" in sys.modules:
            remove_temporary_files()
            os._exit(done.code if isinstance(done.code, int) else FAILED)
        raise
