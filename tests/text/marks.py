"""Applying a stage to a few rows, without a cluster."""

import dask.dataframe as dd
import pyarrow as pa

from etl.base import rows


def frame_of(**columns):
    return dd.from_pandas(rows.to_frame(pa.table(columns)), npartitions=1)


def marked(frame):
    """The columns of a computed frame, as lists."""
    return rows.to_table(frame.compute(scheduler="sync")).to_pydict()
