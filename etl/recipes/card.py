"""The data card: a README.md whose header tells `datasets` and the Hub what to load. It has no path or date."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

from etl.base import rows
from etl.base.results import CLEAN, MIX, in_mix
from etl.base.secrets import printable
from etl.base.spelling import flag
from etl.recipes.mixing import CHOICES
from etl.recipes.record import Funnel, Record
from etl.run.output import DataFile, Summary
from etl.sources.provenance import GENERATED, SCORED

CARD = "README.md"
# An underscore inside a word has no meaning. A colon, a dot or an at sign makes a link of a bare address.
_PUNCTUATION = re.compile(r"[\\`*\[\]()!|~&$:@]|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", re.IGNORECASE)
_SIMPLE_NAME = re.compile(r"[\w ./-]+")


class _Markdown(str):
    """Text that is escaped already."""


def data_card(
    record: Record, summaries: Mapping[str, Summary], files: Mapping[str, Sequence[DataFile]], given: Mapping[str, Any]
) -> str:
    """The card's text. `files` is by step. `given` is the recipe's `card`: a `description` and header fields."""
    header = {name: value for name, value in given.items() if name != "description"}
    header.setdefault("configs", _configs(record, files))
    results = [
        [_code(f"{step}/"), _kind(files[step]), sum(file.rows for file in files[step]), summaries[step].tokens]
        for step in record.results
    ]
    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True)}---",
        "<!-- `etl run` writes this file anew. To add to it, use the recipe's `card`. -->",
        f"# {given.get('pretty_name') or 'Training data'}",
        given.get("description"),
        _table(["Folder", "Format", "Rows", "Tokens"], results),
        "## Sources",
        _sources(record.sources),
        *(part for name, funnels in record.mixes.items() for part in (f"## The mix {_code(name)}", _sources(funnels))),
        *_remarks(record, summaries),
        *_models(summaries),
        "## Recipe",
        "\n".join(f"    {printable(line)}".rstrip() for line in record.text.strip("\n").splitlines()),
        "## Versions",
        ", ".join(f"{name} {version}" for name, version in record.versions.items()),
    ]
    return "\n\n".join(str(part) for part in parts if part) + "\n"


def _configs(record: Record, files: Mapping[str, Sequence[DataFile]]) -> list[dict[str, Any]]:
    """One for each result in Parquet, and one for the text. `datasets` cannot read Megatron's files."""
    tokenized = [step for step in record.results if step not in record.texts]
    configs: list[dict[str, Any]] = []
    for step in tokenized:
        if _kind(files[step]) == "Parquet":
            configs.append(_config(step, [step], files))
    if record.has_images:
        return [{**_config(step, [step], files), "default": step == tokenized[0]} for step in tokenized]
    for mix in record.mixes:
        if in_mix(mix, MIX) in record.texts and in_mix(mix, "text") not in tokenized:
            configs.append(_config(in_mix(mix, "text"), [in_mix(mix, MIX)], files))
    only_points_to_text = record.texts == [CLEAN] and tokenized and not record.copies_text
    if not record.mixes and record.texts and "text" not in tokenized and not only_points_to_text:
        configs.append(_config("text", record.texts, files))
    # Without any, `datasets` would load every Parquet file in the folder. With Megatron's files it fails.
    first, *others = configs or [_config(step, [step], files) for step in tokenized]
    return [{**first, "default": True}, *others]


def _config(name: str, steps: Sequence[str], files: Mapping[str, Sequence[DataFile]]) -> dict[str, Any]:
    paths: dict[str, list[str]] = {}
    for step in steps:
        for subset in sorted({file.name.rpartition("/")[0] for file in files[step]}):
            folder = f"{step}/{subset}" if subset else step
            paths.setdefault(subset or rows.TRAIN, []).append(f"{folder}/{_pattern(files[step][0].name)}")
    return {
        "config_name": name.replace("/", "-"),
        "data_files": [{"split": subset, "path": path} for subset, path in paths.items()],
    }


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "*", name.rpartition("/")[2], count=1)


def _kind(files: Sequence[DataFile]) -> str:
    ending = files[0].name.replace(".tar.zst", ".tar").rpartition(".")[2]
    return {"parquet": "Parquet", "bin": "Megatron", "tar": "WebDataset"}.get(ending, ending)


def _sources(funnels: Sequence[Funnel]) -> str:
    columns = {
        "Source": "source",
        "Documents read": "read",
        "After its cleaning": "cleaned",
        "After cleaning across sources": "kept",
        "Selected, with repeats": "selected",
        "In the mix": "drawn",
        "For training": "trained",
        "Epochs begun": "readings",
        "Tokens": "tokens",
        "Share asked": "weight",
        "Share achieved": "share",
    }
    shown = {title: name for title, name in columns.items() if any(getattr(each, name) is not None for each in funnels)}
    return _table(shown, [[getattr(funnel, name) for name in shown.values()] for funnel in funnels])


def _remarks(record: Record, summaries: Mapping[str, Summary]) -> list[str]:
    remarks = [
        f"{_code(funnel.source)} ran out of data before it reached its share{f' of {_code(mix)}' if mix else ''}."
        for mix, funnels in record.funnels_by_mix.items()
        for funnel in funnels
        if funnel.ran_dry
    ]
    drawn = summaries.get(record.draw_step(next(iter(record.funnels_by_mix))) or "")
    if drawn and drawn.tokens and "mix" in drawn.about:
        is_written = record.mixes_documents and record.results != record.texts
        how = "as they are written, with special tokens" if is_written else "without special tokens"
        how = "with the chat template" if drawn.command == "tokenize" and not record.draws else how
        how = "estimated" if drawn.about.get("tokens_estimated") else f"counted {how}"
        remarks.append(f"The tokens of the mix are {how}.")
    with_losses = [step for step, done in summaries.items() if done.skipped]
    remarks += [f"Input was lost in {_code(step)}, as `{flag('skip')}` allows." for step in with_losses]
    own = {step: done for step, done in summaries.items() if not record.redraws(step)}
    counts = [(step, *item) for step, done in own.items() for item in done.rows.rejected.items()]
    for title, is_choice in (("## Rejected documents", False), ("## Documents that were not selected", True)):
        lines = [[_code(step), reason, count] for step, reason, count in counts if (reason in CHOICES) == is_choice]
        remarks += [title, _table(["Step", "Reason", "Documents"], lines)] if lines else []
    return remarks


def _models(summaries: Mapping[str, Summary]) -> list[str]:
    """Later steps pass on what earlier ones have recorded, so each model is listed for the first step that names it."""
    steps: dict[tuple[str, str, str], str] = {}
    for step, done in summaries.items():
        for kind, verb in ((GENERATED, "Written by"), (SCORED, "Scored by")):
            for column, models in done.about.get(kind, {}).items():
                for model in models.split(", "):
                    steps.setdefault((column, verb, model), step)
    listed = [[_code(step), _code(column), verb, _code(model)] for (column, verb, model), step in steps.items()]
    return ["## Models", _table(["Step", "Column", "Made", "Model"], listed)] if listed else []


def _table(titles: Iterable[str], body: Iterable[Sequence[Any]]) -> str:
    head = list(titles)
    lines = [head, ["---"] * len(head), *([_cell(value) for value in row] for row in body)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2%}"
    if isinstance(value, int):
        return f"{value:,}"
    return value if isinstance(value, _Markdown) else _plain(str(value or ""))


def _plain(text: str) -> str:
    """`text` on one line, with nothing that Markdown would make a link, an image, a tag or a style of."""
    escaped = _PUNCTUATION.sub(r"\\\g<0>", printable(" ".join(text.split())))
    return escaped.replace("<", "&lt;")


def _code(name: str) -> _Markdown:
    return _Markdown(f"`{name}`" if _SIMPLE_NAME.fullmatch(name) else _plain(name))
