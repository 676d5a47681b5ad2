"""Graphs of Arrow tables, and sending their rows to chosen partitions through Dask's shuffle."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from etl.base import rows
from etl.run.graph.expressions import GraphObject, each_partition
from etl.run.graph.source import auxiliary_frame

Exchange: TypeAlias = Callable[[dd.DataFrame, int], dd.DataFrame]
"""`exchange`, or what a sink runs in its place."""
TO = "_to"
"""The number of the partition that a row is sent to."""
# Dask's shuffle pays for each pair of partitions, so past this many pairs the rows go in two hops.
DIRECT_PAIRS = 1 << 14

_PARCELS = pa.schema([(TO, pa.int64()), ("parcel", pa.large_binary())])
_NUMBER = pa.schema([("number", pa.int64())])


def map_tables(function: Callable[..., pa.Table], *frames: dd.DataFrame, schema: pa.Schema, label: str) -> dd.DataFrame:
    """`function` on the same partition of each of `frames`, from Arrow tables to one with this `schema`."""
    return each_partition(_OnTables(function), *frames, meta=rows.to_frame(schema.empty_table()), label=label)


def map_numbered(
    function: Callable[[pa.Table, int], pa.Table], frame: dd.DataFrame, *, schema: pa.Schema, label: str
) -> dd.DataFrame:
    """`function(table, number)` on each partition. Dask's `partition_info` would renumber a selection."""
    numbers = auxiliary_frame(_number_table, range(frame.npartitions), _NUMBER)
    return map_tables(partial(_with_number, function), frame, numbers, schema=schema, label=label)


def exchange(frame: dd.DataFrame, count: int) -> dd.DataFrame:
    """`count` partitions, each with the rows whose `TO` names it, in no particular order."""
    if count == 1:
        return frame if frame.npartitions == 1 else frame.repartition(npartitions=1)
    if frame.npartitions * count > DIRECT_PAIRS:
        hop = partial(_pack_for_block, math.isqrt(count), count)
        frame = _deliver(map_numbered(hop, frame, schema=_PARCELS, label="send"), count, schema_of(frame))
    return _deliver(map_tables(_pack, frame, schema=_PARCELS, label="send"), count, schema_of(frame))


def schema_of(frame: dd.DataFrame) -> pa.Schema:
    return rows.to_table(frame._meta).schema


def _deliver(parcels: dd.DataFrame, count: int, schema: pa.Schema) -> dd.DataFrame:
    # Unlike `shuffle`, which hashes, `set_index` with divisions says which partition gets which value.
    delivered = parcels.set_index(TO, divisions=list(range(count + 1)))
    return map_tables(partial(_unpack, schema), delivered, schema=schema, label="receive")


def streams_by(table: pa.Table, slots: Any, count: int, compression: str | None = None) -> tuple[Any, pa.Buffer]:
    """The rows of each of `count` slots as an Arrow stream, end to end, and where each begins. Empty ones get none."""
    order = np.argsort(slots, kind="stable")
    starts = np.searchsorted(slots[order], np.arange(count + 1))
    table, sink, offsets = rows.reordered(table, order), pa.BufferOutputStream(), np.zeros(count + 1, np.int64)
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    for slot in np.flatnonzero(np.diff(starts)):
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table.slice(starts[slot], starts[slot + 1] - starts[slot]))
        offsets[slot + 1] = sink.tell()
    return np.maximum.accumulate(offsets), sink.getvalue()


def _pack(table: pa.Table, destinations: Any = None) -> pa.Table:
    """One row of bytes for each destination. Dask's shuffle then has few rows to sort, and no type to get wrong."""
    targets, slots = np.unique(np.asarray(table[TO]) if destinations is None else destinations, return_inverse=True)
    offsets, data = streams_by(table, slots, len(targets))
    # From the buffer itself, since `pa.array` never frees a memoryview that it is given.
    parcels = pa.Array.from_buffers(pa.large_binary(), len(targets), [None, pa.py_buffer(offsets), data])
    return pa.table([targets.astype(np.int64), parcels], schema=_PARCELS)


def _pack_for_block(block: int, count: int, table: pa.Table, number: int) -> pa.Table:
    """Address each row to one partition in the block of its destination. Senders take turns within a block."""
    first = np.asarray(table[TO]) // block * block
    return _pack(table, first + number % np.minimum(block, count - first))


def _unpack(schema: pa.Schema, parcels: pa.Table) -> pa.Table:
    tables = [pa.ipc.open_stream(parcel.as_buffer()).read_all() for parcel in parcels["parcel"]]
    return pa.concat_tables(tables or [schema.empty_table()], promote_options="permissive")


def _number_table(number: int) -> pa.Table:
    return pa.table([[number]], schema=_NUMBER)


def _with_number(function: Callable[[pa.Table, int], pa.Table], table: pa.Table, number: pa.Table) -> pa.Table:
    return function(table, number[0][0].as_py())


class _OnTables(GraphObject):
    def __init__(self, function: Callable[..., pa.Table]) -> None:
        super().__init__()
        self._function = function

    def __call__(self, *frames: pd.DataFrame) -> pd.DataFrame:
        return rows.to_frame(self._function(*map(rows.to_table, frames)))
