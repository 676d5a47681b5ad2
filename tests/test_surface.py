"""The public surface is a promise. A line of `surface.txt` may be added, and never changed or removed.

`python -m tests.test_surface` prints the lines that it lacks.
"""

import dataclasses
import inspect
from pathlib import Path

import click

import etl
from etl import extend
from etl.base.options import options_of
from etl.cli.main import cli
from etl.images.options import Conversion, Fetching
from etl.models.generating.options import Generation
from etl.run.output.controls import Controls
from etl.run.partitions import Budget
from etl.text.quality.gopher import RULES

PROMISED = Path(__file__).with_name("surface.txt").read_text().splitlines()
NAMING = dict.fromkeys(("id_column", "url_column", "caption_column"))
BUDGET = {"tokens": Budget().limit} | {
    name: getattr(Budget, name) for name in ("order", "weights", "seed", "max_repeats", "allow_short")
}
KEYWORDS = {
    "fetch_images": {**NAMING, **vars(Fetching())},
    "convert_images": {**NAMING, **vars(Conversion())},
    "generate": {each.name: each.default for each in options_of(Generation) if not each.is_required},
    "filter_quality": {rule.name: rule.default for rule in RULES},
    **dict.fromkeys(("write_parquet", "write_jsonl", "write_megatron", "write_shards"), vars(Controls()) | BUDGET),
    "reshard": vars(Controls()),
    "run_recipe": vars(Controls()),
    "step": {},
    "describe": {},
}


def parameters(function):
    """Each parameter with its default, and its place if it can be passed by position."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from (f"{name}={default!r}" for name, default in KEYWORDS[function.__name__].items())
        else:
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield ("" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}: ") + parameter.name + default


def python_surface():
    for name in etl.__all__:
        value = getattr(etl, name)
        if inspect.isfunction(value):
            yield from (f"etl.{name}({parameter})" for parameter in parameters(inspect.unwrap(value)))
        elif dataclasses.is_dataclass(value):
            members = {*dir(value), *(field.name for field in dataclasses.fields(value))}
            yield from (f"etl.{name}.{member}" for member in sorted(members) if not member.startswith("_"))
        elif inspect.isclass(value):
            yield from (f"etl.{name} is a {base.__name__}" for base in value.__bases__)
        else:
            yield f"etl.{name}"


def extension_surface():
    yield from (f"etl.extend.{name}" for name in extend.__all__)


def command_surface():
    for name in cli.list_commands(None):
        for parameter in cli.get_command(None, name).params:
            facts = parameter.to_info_dict()
            if isinstance(parameter, click.Argument):
                yield f"etl {name} {parameter.name.upper()}{'...' if parameter.nargs < 0 else ''}"
                continue
            default = f" [{facts['default']}]" if facts["default"] not in (None, ()) and not facts["is_flag"] else ""
            yield from (f"etl {name} {flag}{default}{' (required)' * parameter.required}" for flag in parameter.opts)
            yield from (f"etl {name} {parameter.opts[-1]} {choice}" for choice in facts["type"].get("choices", ()))


def surface():
    return list(dict.fromkeys([*python_surface(), *extension_surface(), *command_surface()]))


def test_all_that_was_promised_is_there_and_nothing_is_public_by_accident():
    assert set(surface()) == set(PROMISED)


if __name__ == "__main__":
    for line in surface():
        if line not in PROMISED:
            print(line)
