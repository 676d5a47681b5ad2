"""The stage that writes down where each document came from, so that it outlasts packing."""

from __future__ import annotations

from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pyarrow as pa

from etl.base import rows
from etl.base.token_columns import POSITIONS, SOURCES
from etl.run.graph import Result, Stage
from etl.text.tokens.layout import as_lists


def record_sources(frame: dd.DataFrame) -> dd.DataFrame:
    """Add `document_sources` and `document_positions` to rows that each hold one document."""
    return _RecordSources().lift(frame)


@dataclass(frozen=True)
class _RecordSources(Stage):
    provenance: bool = True

    name = "provenance"
    reads = ()
    ignores_order = is_quick = True

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        offsets = np.arange(kept.num_rows + 1)
        origins = {SOURCES: kept[rows.SOURCE], POSITIONS: kept[rows.POSITION]}
        return Result({name: as_lists(offsets, values.combine_chunks()) for name, values in origins.items()})
