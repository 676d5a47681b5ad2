"""The way into the run layer for a sink of rows."""

from __future__ import annotations

from collections.abc import Sequence

import dask.dataframe as dd

from etl.base import rows
from etl.base.errors import UsageError
from etl.base.storage import Location, Where
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.stage import empty_table
from etl.run.output.controls import Controls
from etl.run.output.summary import Summary
from etl.run.write.budget import Budget
from etl.run.write.frames import PartFormat
from etl.run.write.ordered import write_in_order
from etl.run.write.parts import StagedFormat, write_parts

_FILE_ENDINGS = (".parquet", ".jsonl", ".json", ".zst", ".gz")


def write(
    frame: dd.DataFrame | Sequence[dd.DataFrame],
    out: Where,
    format: PartFormat | StagedFormat,
    budget: Budget,
    controls: Controls,
    *,
    name_by_input: bool = False,
    single: bool = False,
) -> Summary:
    """Write partitions in any order where each stands alone, and through the ordered window where they do not."""
    frames: list[dd.DataFrame] = list(frame) if isinstance(frame, list | tuple) else [frame]
    if not single and Location.of(out).name.lower().endswith(_FILE_ENDINGS):
        raise UsageError(
            f"{Location.of(out)} looks like a file, but this output is a folder of parts. Name a folder. "
            "Only JSON Lines output can be one file, which ends in .jsonl or .jsonl.zst."
        )
    if budget == Budget() and len(frames) == 1 and not single:
        return write_parts(frames[0], out, format, controls, name_by_input=name_by_input)
    if isinstance(format, StagedFormat) or any(Pipeline.of(f).needs_passes or rows.SPLIT in f.columns for f in frames):
        if single or len(frames) > 1 or budget != Budget(budget.tokens):
            raise UsageError(
                "Deduplication, shuffling, packing and a validation split write one dataframe to a folder, with no "
                "order or weights. Name a folder, and draw from it in a second job."
            )
        if budget.tokens and rows.token_counts(empty_table(frames[0])) is None:
            raise UsageError("A token budget needs tokens to count. Add etl.count_tokens or etl.tokenize.")
        return write_parts(frames[0], out, format, controls, name_by_input=name_by_input, tokens=budget.tokens)
    if name_by_input:
        raise UsageError("--name-by-input cannot go with a token budget, an order or a single file.")
    return write_in_order(frames, out, format, budget, controls, single=single)
