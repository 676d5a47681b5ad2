"""What the sinks that write parts share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from etl.base.errors import UsageError
from etl.base.options import only
from etl.base.sizes import parse_size
from etl.base.storage import Location, Where
from etl.run.graph import Pipeline
from etl.run.output import Controls, Folder, Summary
from etl.run.partitions import Budget
from etl.run.write import Frames, PartsJob, Sink, pipelines_of
from etl.sinks.measure import Tokens
from etl.sinks.usage import with_present_path
from etl.sources.wanted import run_widening

_FILE_ENDINGS = (".parquet", ".jsonl", ".json", ".zst", ".gz")


def write_parts(
    frames: Frames,
    out: Where,
    sink: Sink,
    single: bool = False,
    recorded: Mapping[str, Any] | None = None,
    /,
    *,
    part_size: int | str | None = None,
    name_by_input: bool = False,
    **options: Any,
) -> Summary:
    """`recorded` is what a later run must compare besides the sink's options."""
    asked = Budget.take(options, Tokens())
    budget, controls = options.pop("budget", asked), only(Controls, options)
    place, pipelines = Location.of(out, controls.storage_options), pipelines_of(frames)
    if single and not place.is_local:
        raise UsageError(f"One file can be grown only on a local disk. For {place.parent}, name a folder.")
    if not single and place.name.lower().endswith(_FILE_ENDINGS):
        raise UsageError(
            f"{place} looks like a file, but this output is a folder of parts. Name a folder. "
            "Only JSON Lines output can be one file, which ends in .jsonl or .jsonl.zst."
        )
    folder = Folder.for_file(place) if single else Folder.at(place)
    command = _command([stage.name for stage in pipelines[0].stages], budget)
    size = None if part_size is None else parse_size(part_size)

    def job_of(pipelines: Sequence[Pipeline], controls: Controls) -> PartsJob:
        return PartsJob(
            command,
            pipelines,
            folder,
            sink,
            budget,
            controls,
            name_by_input=name_by_input,
            part_size=size,
            recorded=recorded,
        )

    return with_present_path(run_widening(job_of, pipelines, controls), folder)


def _command(stages: list[str], budget: Budget) -> str:
    """The command that does the same, so that either can resume what the other began."""
    if "tokenize" in stages:
        return "tokenize"
    if budget.limit:
        return "sample"
    if "generate" in stages:
        return "generate"
    if {"filter", "quality", "code", "dedup", "passages"}.intersection(stages):
        return "clean"
    return "select" if "select" in stages else "write"
