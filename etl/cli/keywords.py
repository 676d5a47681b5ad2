"""Messages are written with the command's flags. For a caller in Python, this turns each flag into its keyword."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from etl.base.errors import EtlError

# Text in backquotes is a command to type, and stays one.
_FLAG = re.compile(
    r"`[^`]*`|(?P<verb>[Pp]ass )?(?<![^\s(])(?P<flag>--[a-z][a-z-]*[a-z])(?P<rest> (?P<value>[\w-]+([.,]\w+)*))?"
)
_OTHERWISE = {
    "--dedup": "method",
    "--endpoint-url": "endpoint_url in storage_options",
    "--log-file": "the logger 'etl'",
    "--memory-limit": "etl.cluster's memory_limit",
}


def with_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with keywords in its errors and in the notes of its summary."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with _translated_errors():
            result = function(*arguments, **keywords)
        if isinstance(result, AbstractContextManager):
            return _entered(result)
        if dataclasses.is_dataclass(result) and not isinstance(result, type) and hasattr(result, "notes"):
            return dataclasses.replace(result, notes=list(map(in_python, result.notes)))
        return result

    return call


def in_python(message: str) -> str:
    return _FLAG.sub(_as_keyword, message) if "--" in message else message


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except EtlError as error:
        error.args = (in_python(error.args[0]), *error.args[1:])
        raise


@contextmanager
def _entered(manager: AbstractContextManager[Any]) -> Iterator[Any]:
    with _translated_errors(), manager as value:
        yield value


def _as_keyword(match: re.Match[str]) -> str:
    if (option := _options().get(match["flag"])) is None:
        return match[0]
    verb, value, rest = match["verb"] or "", match["value"] or "", match["rest"] or ""
    keyword = _OTHERWISE.get(match["flag"], match["flag"][2:].replace("-", "_"))
    if option.is_flag:
        return f"{verb}{keyword}=True{rest}"
    if value.replace(".", "", 1).isdigit():
        return f"{verb}{keyword}={value}"
    if value in getattr(option.type, "choices", ()) or (
        verb and value and match.string[match.end() :][:1] in ("", ".")
    ):
        return f"{verb}{keyword}={value!r}"
    return f"{verb}{keyword}{rest}"


@functools.cache
def _options() -> dict[str, Any]:
    import click

    from etl.cli.main import cli

    context = click.Context(cli)
    commands = (cli.get_command(context, name) for name in cli.list_commands(context))
    return {flag: option for command in commands if command for option in command.params for flag in option.opts}
