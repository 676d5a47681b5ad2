"""A recipe's keys, made from a command's flags. So a new flag is a key, with the same type, default and checks."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from etl.base.errors import UsageError
from etl.base.sizes import parse_count
from etl.models.scoring.options import column_and_model
from etl.recipes.document import Value

# What a flag's placeholder in the help says of its value.
_PATH = re.compile(r"FILE|PREFIX|DIR|FOLDER|PATH|INPUT|OUT|MODEL")
_MAY_BE_A_NAME = re.compile(r"NAME|MODEL")


@dataclass(frozen=True)
class Keys:
    options: Mapping[str, click.Option]

    @classmethod
    def of(cls, command: click.Command) -> Keys:
        options = (param for param in command.params if isinstance(param, click.Option))
        return cls({max(option.opts, key=len).lstrip("-").replace("-", "_"): option for option in options})

    @classmethod
    def added_by(cls, decorator: Any) -> Keys:
        return cls.of(click.command("flags")(decorator(lambda: None)))

    @property
    def names(self) -> list[str]:
        return list(self.options)

    def only(self, names: Collection[str]) -> Keys:
        return Keys({name: option for name, option in self.options.items() if name in names})

    def without(self, names: Collection[str]) -> Keys:
        return self.only(self.options.keys() - set(names))

    def flags(self, given: Mapping[str, Value], folder: Path, parent: Value) -> dict[str, Any]:
        """The keyword arguments that the command would get. Other keys among `given` are passed over."""
        own = {name: value for name, value in given.items() if name in self.options}
        arguments = [word for name, value in own.items() for word in _arguments(self.options[name], value, folder)]
        try:
            return click.Command("recipe", params=list(self.options.values())).make_context("recipe", arguments).params
        except click.BadParameter as error:
            name = next(name for name, option in self.options.items() if option is error.param)
            if name not in own:
                raise parent.error(f"the key {name} is missing.") from None
            raise own[name].error(error.message) from None


def beside(folder: Path, path: str) -> str:
    """A path of the recipe, which is relative to the recipe's `folder`."""
    if "://" in path or not path:
        return path
    is_pattern = glob.has_magic(path) and not (folder / path).exists()
    return os.path.normpath(Path(glob.escape(str(folder)) if is_pattern else folder) / Path(path).expanduser())


def _arguments(option: click.Option, value: Value, folder: Path) -> list[str]:
    flag = max(option.opts, key=len)
    if option.is_flag:
        try:
            return [flag] if click.BOOL.convert(value.text(), None, None) else option.secondary_opts[:1]
        except click.BadParameter:
            raise value.error(f"expected true or false, not {value.text()!r}.") from None
    if option.multiple and value.is_mapping:
        return [f"{flag}={name}={_as_typed(option, item.text(), folder)}" for name, item in value.entries().items()]
    if option.metavar == "JSON" and value.is_mapping:
        return [f"{flag}={json.dumps(value.plain())}"]
    if option.multiple:
        texts = [item.text() for item in value.items()]
    elif ",..." in f"{option.metavar} {option.type.name}":
        texts = [",".join(item.text() for item in value.items())]
    else:
        texts = [value.text()]
    return [f"{flag}={_as_typed(option, text, folder)}" for text in texts]


def _as_typed(option: click.Option, text: str, folder: Path) -> str:
    if isinstance(option.type, click.types.IntParamType):
        with suppress(UsageError):  # then click says what is wrong with it
            return str(parse_count(text))
    placeholder = option.metavar or ""
    column, model = column_and_model(text, folder) if placeholder == "MODEL" else (None, text)
    if column:
        return f"{column}={_as_typed(option, model, folder)}"
    if isinstance(option.type, click.Path) or _PATH.search(placeholder):
        is_name = _MAY_BE_A_NAME.search(placeholder) and not text.startswith((".", "~"))
        return text if is_name and not (folder / text).exists() else beside(folder, text)
    return text
