"""The way into the run layer for a sink of rows."""

from __future__ import annotations

from collections.abc import Sequence

import dask.dataframe as dd

from etl.base.errors import UsageError
from etl.base.storage import Location, Where
from etl.run.budget import Budget
from etl.run.controls import Controls
from etl.run.frames import PartFormat, write_parts
from etl.run.ordered import write_in_order
from etl.run.summary import Summary

_FILE_ENDINGS = (".parquet", ".jsonl", ".json", ".zst", ".gz")


def write(
    frame: dd.DataFrame | Sequence[dd.DataFrame],
    out: Where,
    format: PartFormat,
    budget: Budget,
    controls: Controls,
    *,
    name_by_input: bool = False,
    single: bool = False,
) -> Summary:
    """Write partitions in any order where each stands alone, and through the ordered window where they do not."""
    frames = list(frame) if isinstance(frame, list | tuple) else [frame]
    if not single and Location.of(out).name.lower().endswith(_FILE_ENDINGS):
        raise UsageError(f"{Location.of(out)} looks like a file, but this output is a folder of parts. Name a folder.")
    if budget == Budget() and len(frames) == 1 and not single:
        return write_parts(frames[0], out, format, controls, name_by_input=name_by_input)
    if name_by_input:
        raise UsageError("--name-by-input cannot go with a token budget, an order or a single file.")
    return write_in_order(frames, out, format, budget, controls, single=single)
