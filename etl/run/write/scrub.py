"""Keeping what a job redacts out of its rejects and its stored messages, which may quote rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Protocol, runtime_checkable

import pyarrow as pa

from etl.base.inputs import InputFile
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.stage import WideStage

_MOST_FOLDERS = 16
_COPY = re.compile(r"copy of .*:\d+")
"""The whole detail of a duplicate. Its source may be an input of an earlier job."""


@runtime_checkable
class Scrubs(Protocol):
    """A stage that removes something from the rows which the job must not store elsewhere either."""

    def scrub(self, texts: pa.Array) -> pa.Array: ...


def stages_before_scrubbing(pipeline: Pipeline) -> bool:
    """Whether a pass may stage what a later stage removes."""
    from_first_pass = dropwhile(lambda stage: not isinstance(stage, WideStage), pipeline.stages)
    return any(isinstance(stage, Scrubs) for stage in from_first_pass)


@dataclass(frozen=True)
class Scrubber:
    """Applies such stages to any strings. The paths of the job's inputs stay as they are."""

    stages: Sequence[Scrubs]
    paths: re.Pattern[str]

    @classmethod
    def of(cls, pipelines: Sequence[Pipeline], inputs: Sequence[InputFile]) -> Scrubber | None:
        stages = [stage for pipeline in pipelines for stage in pipeline.stages if isinstance(stage, Scrubs)]
        if not stages:
            return None
        folders = sorted({file.name.rpartition("/")[0] for file in inputs}, reverse=True)
        while len(folders) > _MOST_FOLDERS:  # it travels with every task
            folders = sorted({folder.rpartition("/")[0] for folder in folders}, reverse=True)
        starts = "|".join(re.escape(folder) for folder in folders if folder) or "(?!)"
        return cls(stages, re.compile(rf"((?<![\w/])(?:{starts})/\S*)"))

    def __call__(self, texts: Sequence[str]) -> list[str]:
        # Splitting at a group leaves the paths at the odd places.
        splits = {text: self.paths.split(text) for text in set(texts) if not _COPY.fullmatch(text)}
        if not splits:
            return list(texts)
        prose = pa.array([part for parts in splits.values() for part in parts[::2]], pa.large_string())
        for stage in self.stages:
            prose = stage.scrub(prose)
        scrubbed = iter(prose.to_pylist())
        for parts in splits.values():
            parts[::2] = [next(scrubbed) for _ in parts[::2]]
        results = {text: "".join(parts) for text, parts in splits.items()}
        return [results.get(text, text) for text in texts]
