"""Finding the files of a Hugging Face Hub repository, at one commit."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from fsspec.utils import glob_translate

from etl.base.errors import InputError
from etl.base.inputs import InputFile, is_hidden
from etl.base.retry import retried
from etl.base.storage import Location

_URL = re.compile(
    r"hf://(?!buckets/)(?:(?P<kind>datasets|spaces)/)?(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/convert/\w+|refs/pr/\d+|[^/]+))?(?:/(?P<path>.*))?"
)
# The words by which the Hub assigns a file to a split when the card does not.
_SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SHARD_NAME = re.compile(r"data/(\w+)-\d{5}-of-\d{5}.*")


@dataclass(frozen=True)
class Selection:
    split: str | None = None
    config: str | None = None
    revision: str | None = None


def is_hub(location: Location) -> bool:
    return bool(_URL.fullmatch(location.url))


def find_files(
    location: Location, selection: Selection, wanted: Callable[[str], bool], commit: str | None = None
) -> tuple[list[InputFile], str]:
    """The selected files at `commit`, or else at the revision's present commit, and that commit."""
    from huggingface_hub import HfApi, RepoFile, errors

    url = _URL.fullmatch(location.url)
    assert url
    repo, kind, path = url["repo"], url["kind"], url["path"] or ""
    revision = commit or selection.revision or (url["revision"] and unquote(url["revision"]))
    api = HfApi(endpoint=location.options.get("endpoint"), token=location.options.get("token"))

    def listing() -> tuple[Any, list[RepoFile]]:
        try:
            info = api.repo_info(repo, revision=revision, repo_type=kind and kind[:-1])
            tree = api.list_repo_tree(repo, recursive=True, revision=info.sha, repo_type=kind and kind[:-1])
            return info, [entry for entry in tree if isinstance(entry, RepoFile)]
        except errors.GatedRepoError:
            raise
        except errors.RevisionNotFoundError:
            raise InputError(f"{location} has no revision {revision!r}. Check --revision.") from None
        except errors.RepositoryNotFoundError:
            hint = "" if kind else f" A data set's URL is hf://datasets/{repo}."
            raise InputError(
                f"The Hub has no {location}. Check the name, or set HF_TOKEN if it is private.{hint}"
            ) from None

    info, entries = retried(listing, f"list {location}", location.options)
    files = {entry.path: entry for entry in entries}
    if path in files:
        names = [path]
    else:
        names = sorted(name for name in files if wanted(name) and not is_hidden(name))
        names = [name for name in names if not name.endswith(("dataset_infos.json", "dataset_info.json"))]
        names = _matching(names, [path, f"{path}/**"]) if path else names
        if not path or selection.split or selection.config:
            card = info.card_data.to_dict() if info.card_data else {}
            names = select(names, card.get("configs") or [], selection, str(location))
    root = f"hf://{kind + '/' if kind else ''}{repo}@{info.sha}"
    found = [InputFile(Location(f"{root}/{n}", location.options), files[n].size, files[n].blob_id) for n in names]
    return found, info.sha


def select(names: Sequence[str], configs: Sequence[Mapping[str, Any]], selection: Selection, where: str) -> list[str]:
    """The files of one configuration and split, by the card's `configs` and else by the files' names."""
    by_name = {config.get("config_name", "default"): config for config in configs} or {"default": {}}
    marked = [
        name for name, config in by_name.items() if config.get("default") or name == "default" or len(by_name) == 1
    ]
    name = selection.config or next(iter(marked), None)
    if name not in by_name:
        problem = f"has no configuration {name!r}" if name else "has several configurations"
        raise InputError(f"{where} {problem} (it has: {', '.join(list(by_name)[:20])}). Choose one with --config.")
    folder = f"{by_name[name]['data_dir'].strip('/')}/" if by_name[name].get("data_dir") else ""
    inside = [file.removeprefix(folder) for file in names if file.startswith(folder)]
    declared = by_name[name].get("data_files")
    if not declared:
        splits = _splits_by_name(inside)
    elif isinstance(declared, str) or isinstance(declared[0], str):
        splits = {"train": _matching(inside, declared)}
    else:
        splits = {entry["split"]: _matching(inside, entry["path"]) for entry in declared}
    split = selection.split or "train"
    if split not in splits:
        raise InputError(f"{where} has no split {split!r} (it has: {', '.join(splits)}). Choose one with --split.")
    return [folder + file for file in splits[split]]


def _splits_by_name(names: Sequence[str]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for name in names:
        if shard := _SHARD_NAME.fullmatch(name):
            splits.setdefault(shard[1], []).append(name)
    for part in (0, 2):  # folders decide before file names do
        if splits:
            break
        for name in names:
            words = set(re.split(r"[-._ 0-9/]", name.rpartition("/")[part]))
            for split in (split for split, known in _SPLIT_WORDS.items() if words.intersection(known)):
                splits.setdefault(split, []).append(name)
    return splits or {"train": list(names)}


def _matching(names: Sequence[str], patterns: str | Sequence[str]) -> list[str]:
    listed = [patterns] if isinstance(patterns, str) else patterns
    expressions = [re.compile(glob_translate(pattern.removeprefix("./"))) for pattern in listed]
    return [name for name in names if any(expression.match(name) for expression in expressions)]
