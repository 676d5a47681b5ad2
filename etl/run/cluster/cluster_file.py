"""Reading a cluster file: `type`, `jobs` and `resources` are ours, and every other key is dask-jobqueue's."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from etl.base.errors import UsageError

CLASSES = {"slurm": "SLURMCluster", "pbs": "PBSCluster", "lsf": "LSFCluster", "sge": "SGECluster"}


@dataclass(frozen=True)
class ClusterFile:
    name: str
    type: str
    min_jobs: int
    max_jobs: int
    resources: dict[str, float]
    arguments: dict[str, Any]

    @classmethod
    def load(cls, source: str | os.PathLike[str] | Mapping[str, Any]) -> ClusterFile:
        name = "The cluster's settings" if isinstance(source, Mapping) else os.fspath(source)
        try:
            found = source if isinstance(source, Mapping) else yaml.load(Path(source).read_bytes(), _Loader)
        except (OSError, yaml.YAMLError) as error:
            raise UsageError(f"Cannot read the cluster file {name}: {' '.join(str(error).split())}") from None
        if not isinstance(found, Mapping):
            raise UsageError(f"{name} must hold keys and values, starting with `type: slurm`.")
        arguments = {str(key).replace("-", "_"): value for key, value in found.items()}
        kind, jobs = str(arguments.pop("type", "")).lower(), arguments.pop("jobs", 1)
        if kind not in CLASSES:
            raise UsageError(f"{name} needs `type:` with one of {', '.join(CLASSES)}.")
        text = "-".join(map(str, jobs)) if isinstance(jobs, list | tuple) else str(jobs)
        counts = re.fullmatch(r"(\d+)(?: *(?:-|:|\.\.) *(\d+))?", text)
        if not counts or not int(counts[1]) <= int(counts[2] or counts[1]) > 0:
            raise UsageError(f"{name} has `jobs: {jobs}`. Give a number such as 8, or a range such as [2, 20].")
        resources = checked_resources(arguments.pop("resources", None))
        return cls(name, kind, int(counts[1]), int(counts[2] or counts[1]), resources, arguments)


def checked_resources(given: Any) -> dict[str, float]:
    def is_valid(name: Any, amount: Any) -> bool:
        return bool(re.fullmatch(r"[\w.-]+", str(name))) and isinstance(amount, int | float) and amount > 0

    if given and not (isinstance(given, Mapping) and all(is_valid(*item) for item in given.items())):
        raise UsageError(f'`resources` must map names to what each worker has, as in {{"GPU": 1}}. It is {given!r}.')
    return {str(name): float(amount) for name, amount in (given or {}).items()}


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """YAML 1.1 reads `walltime: 12:00:00` as the number 43200, which Slurm would take for minutes."""

    def construct_yaml_int(self, node: Any) -> Any:
        return node.value if ":" in node.value else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)
