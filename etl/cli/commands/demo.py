"""`etl demo`."""

from __future__ import annotations

import pkgutil
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click

from etl.base.errors import EtlError, OutputError
from etl.cli import demo

_MARKER = ".etl-demo"


@click.command("demo")
@click.argument("folder", default="etl-demo", type=click.Path(file_okay=False, path_type=Path), metavar="[DIR]")
def command(folder: Path) -> None:
    """Run each job on small data that it makes in DIR.

    It needs no network. DIR is ./etl-demo by default.
    """
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise OutputError(f"{folder} holds other files. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    modules = [import_module(f"{demo.__name__}.{module.name}") for module in pkgutil.iter_modules(demo.__path__)]
    click.echo(f"Working in {folder.resolve()}")
    for module in sorted(modules, key=lambda module: module.ORDER):
        for title, arguments in module.steps(folder.resolve()):
            click.secho(f"\n# {title}\n$ etl {shlex.join(arguments)}", bold=True)
            if subprocess.run([sys.executable, "-P", "-m", "etl", *arguments], cwd=folder, check=False).returncode:
                raise EtlError(f"The demo stopped at `etl {arguments[0]}`. Delete {folder} to start afresh.")
    click.echo(f"\nEverything is in {folder}. `etl COMMAND --help` lists each command's options.")
