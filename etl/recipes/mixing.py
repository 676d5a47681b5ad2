"""What a recipe's mix counts of each document, and what it says when a source falls short."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.arrays import mix
from etl.base.results import CLEAN, SOURCES
from etl.recipes import apart
from etl.recipes.record import ALL_ROWS, KEPT, SELECTED, UNREAD
from etl.run.graph import Result, Stage
from etl.run.output import Summary
from etl.run.partitions import Measure
from etl.selecting.stage import NOT_SELECTED

CHOICES = {NOT_SELECTED: "not selected", apart.REASON: "left out, since another mix has them"}
"""The reasons for which a mix leaves out a row that is not at fault, with their words in a summary."""


class WithChecksum(Measure):
    """Tells which rows were drawn, by the names of their files and their positions in those."""

    def checksum(self, table: pa.Table) -> int:
        files = table[rows.SOURCE].combine_chunks().dictionary_encode(null_encoding="encode")
        names = [zlib.crc32((path or "").rpartition("/")[2].encode()) for path in files.dictionary.to_pylist()]
        positions = np.asarray(table[rows.POSITION].fill_null(0), np.uint64)
        return int(mix(mix(np.array(names, np.uint64))[np.asarray(files.indices)] + positions).sum()) % 2**32


def counting_as_written(frame: dd.DataFrame, room: int | None, special: int) -> dd.DataFrame:
    """`frame`, whose `_tokens` are cut to the `room` in a row, and include each text's `special` tokens."""
    return _CountAsWritten(room, special).lift(frame) if room is not None or special else frame


@dataclass(frozen=True)
class _CountAsWritten(Stage):
    tokens_per_row: int | None
    special_tokens: int

    name = "cut"
    reads = (rows.TOKENS,)

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        counts = kept[rows.TOKENS]
        if self.tokens_per_row is not None:
            counts = pc.min_element_wise(counts, self.tokens_per_row, skip_nulls=False)
        return Result({rows.TOKENS: pc.add(counts, self.special_tokens)})


def where_rows_went(sources: Sequence[str], done: Mapping[str, Summary], drawn: Summary | None = None) -> str:
    """A line for each source that fell short. `done` has the steps before the mix, and `drawn` is the mix so far."""
    lines = []
    for name in sources:
        if step := done.get(SOURCES + name):
            reasons = ", ".join(f"{reason} {count:,}" for reason, count in step.rows.rejected.items())
            line = f"  {name}: {step.rows.read:,} read, {step.rows.kept:,} left after its own cleaning"
            line += f" ({reasons})" if reasons else ""
        elif drawn and (read := drawn.counts.get(f"{UNREAD}._{name}.{ALL_ROWS}")):
            line = f"  {name}: {read:,} read"
        else:
            continue
        if CLEAN in done:
            kept = done[CLEAN].counts.get(f"{KEPT}.{name}", 0)
            line += f", {kept:,} left after the cleaning across sources"
            line += f" (`etl rejects {done[CLEAN].output}` shows why)" if step and kept < step.rows.kept else ""
        if drawn and drawn.rows.rejected:
            selected = drawn.counts.get(f"{SELECTED}.{name}")
            line += "" if selected is None else f", {selected:,} left to draw from"
            line += f" (the mix left out rows as {', '.join(drawn.rows.rejected)})"
        lines.append(line)
    return "\n".join(lines)
