"""Finding and pinning a transformer. The driver reads only its config.json, and never imports torch."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from etl.base.errors import InputError, UsageError
from etl.base.sizes import MIB
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.base.temporary import temporary_folder
from etl.models.scoring.model import Model, Predict
from etl.text.pinned import PinnedFile

Task = Literal["SequenceClassification", "ImageClassification"]
CONFIG = "config.json"
_TORCH_BYTES = 512 * MIB
_SMALL_FILES = (".json", ".txt", ".model", ".tiktoken", ".py", ".codes", ".spm")


@dataclass(frozen=True)
class Transformer(Model):
    task: Task
    files: tuple[PinnedFile, ...] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    problem_type: str | None
    trusts_code: bool
    repository: str | None = None
    commit: str | None = None
    follows_main: bool = False
    """True if the user named no revision."""

    is_heavy = True

    @classmethod
    def in_folder(cls, folder: Location, task: Task, trusts_code: bool) -> Transformer:
        config = _checked(_read_config(folder / CONFIG), str(folder), task, trusts_code)
        files = tuple(PinnedFile.of(folder / name, "score") for name in _needed(folder.listing(), str(folder)))
        return cls(task, files, _labels_in(config), config.get("problem_type"), trusts_code)

    @classmethod
    def on_hub(cls, repository: str, revision: str | None, task: Task, trusts_code: bool) -> Transformer | None:
        """Downloads it into the Hub's cache on this machine. None if the repository holds no transformer."""
        import huggingface_hub as hub

        with _explained(repository):
            try:
                path = Path(hub.hf_hub_download(repository, CONFIG, revision=revision))
            except hub.errors.EntryNotFoundError:
                if revision:
                    raise
                return None
        config, commit = _read_config(Location.of(path)), path.parent.name
        if not {"architectures", "architecture", "auto_map"}.intersection(config):
            return None
        _checked(config, repository, task, trusts_code)  # before gigabytes are fetched
        with _explained(repository):
            if not hub.constants.HF_HUB_OFFLINE:
                _download(repository, commit, _needed(hub.list_repo_files(repository, revision=commit), repository))
        found = cls.in_folder(Location.of(path.parent), task, trusts_code)
        return replace(found, repository=repository, commit=commit, follows_main=revision is None)

    @property
    def labels(self) -> Sequence[str]:
        return self.names

    @property
    def gives_probabilities(self) -> bool:
        """One output is a regressor's, as it is when transformers trains the model."""
        if self.problem_type == "multi_label_classification":
            return True
        return self.problem_type != "regression" and len(self.names) > 1

    @property
    def title(self) -> str:
        return f"{self.repository}@{self.commit}" if self.repository else self.files[0].location.parent.name

    @property
    def loaded_bytes(self) -> int:
        """Weights that are stored in 16 bits are loaded in 32."""
        return _TORCH_BYTES + 2 * sum(file.entry.size for file in self.files)

    def identity(self) -> dict[str, str]:
        contents = repr([(file.location.name, file.sha256) for file in self.files])
        return {"name": self.title, "sha256": hashlib.sha256(contents.encode()).hexdigest()}

    def as_planned(self, options: Mapping[str, Any]) -> Model:
        scorers = (value for name, value in options.items() if name.partition(" #")[0] == "score")
        used = [value["name"].rpartition("@") for value in scorers if isinstance(value, dict)]
        commits = [commit for repository, _, commit in used if repository == self.repository]
        if not (self.repository and self.follows_main and commits) or self.commit in commits:
            return self
        earlier = Transformer.on_hub(self.repository, commits[0], self.task, self.trusts_code)
        return earlier if earlier and earlier.names == self.names else self

    def load(self) -> Predict:
        from etl.models.scoring.network import load_network  # which imports torch

        with self._local_folder() as folder:
            return load_network(self, folder)

    @contextmanager
    def _local_folder(self) -> Iterator[str]:
        folder = self.files[0].location.parent
        if self.repository and self.commit and not all(file.location.stat() for file in self.files):
            with _explained(self.repository):  # This machine has a cache of its own.
                path = _download(self.repository, self.commit, [file.location.name for file in self.files])
            yield path
        elif folder.is_local:
            for file in () if self.repository else self.files:
                file.open().close()  # which refuses one that has changed
            yield folder.url
        else:
            with temporary_folder(str(folder)) as copy:
                for file in self.files:
                    with file.local_path() as path:
                        Path(path).rename(Path(copy, file.location.name))
                yield str(copy)


def _download(repository: str, commit: str, names: Sequence[str]) -> str:
    """The Hub's client locks each file, so the workers of one machine fetch it once."""
    import huggingface_hub as hub

    paths = [hub.hf_hub_download(repository, name, revision=commit) for name in names]
    return str(Path(paths[0]).parent)


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the Hub's client raises its own errors, and those of its HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{repository} is no file or folder, and the Hub gave no such model ({cause}). Check {spell('score')}."
        ) from error


def _needed(names: Iterable[str], where: str) -> list[str]:
    """The files that loading may read. A repository often has its weights in several formats."""
    top = sorted(name for name in names if "/" not in name)
    weights = [name for name in top if name.endswith(".safetensors")]
    weights = weights or [name for name in top if name.startswith("pytorch_model") and name.endswith(".bin")]
    if not weights:
        raise InputError(f"{where} has no weights for torch, such as model.safetensors. Check {spell('score')}.")
    return [*weights, *(name for name in top if name.endswith(_SMALL_FILES))]


def _read_config(file: Location) -> dict[str, Any]:
    try:
        config = json.loads(file.read())
    except ValueError as error:
        raise InputError(f"{file} is damaged: {error}.") from None
    return config if isinstance(config, dict) else {}


def _checked(config: dict[str, Any], where: str, task: Task, trusts_code: bool) -> dict[str, Any]:
    has_own_class = f"AutoModelFor{task}" in config.get("auto_map", {})
    classes = config.get("architectures") or []
    if classes and not has_own_class and not any(task in name for name in classes):
        kind = "texts" if task == "SequenceClassification" else "images"
        raise UsageError(f"{where} is a {classes[0]}, which does not classify {kind}. Check {spell('score')}.")
    if has_own_class and not trusts_code:
        raise UsageError(
            f"{where} comes with code of its own, which would run on your machines. "
            f"If you trust it, pass {spell('trust_remote_code', True)}."
        )
    if find_spec("torch") is None:
        raise UsageError(f"The model {where} needs torch. Install it with `pip install 'pretrain-etl[models]'`.")
    return config


def _labels_in(config: Mapping[str, Any]) -> tuple[str, ...]:
    """As transformers reads them. The other keys are timm's."""
    if named := config.get("id2label"):
        return tuple(str(named[number]) for number in sorted(named, key=int))
    count = config.get("num_labels") or config.get("num_classes") or 2
    return tuple(config.get("label_names") or (f"LABEL_{number}" for number in range(count)))
