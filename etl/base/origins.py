"""Where each document of a recipe came from, and the sidecar files that record it.

Origins travel in the column `_origins`, which has a list for each row with an entry for each of its documents. No sink
writes that column. It goes to a Parquet file in the output's state, with a row for each row of the part.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl.base.errors import OutputError
from etl.base.storage import Location
from etl.base.token_columns import LENGTHS, ORIGINS

ORIGIN = pa.struct(
    [
        ("source", pa.string()),
        ("file", pa.string()),
        ("position", pa.int64()),
        ("url", pa.string()),
        ("id", pa.string()),
    ]
)
"""The recipe's source, the input file and the position in it as `etl rejects` gives them, and the document's names."""
_GROUP_ROWS = 16384
_PLACE, _NAMES = "_origin_place", ("_origin_url", "_origin_id")


def flattened(table: pa.Table) -> pa.Table:
    """With each row's one origin as plain strings. A shuffle's many small tables are much quicker to read that way."""
    if ORIGINS not in table.column_names or (np.asarray(pc.list_value_length(table[ORIGINS])) != 1).any():
        return table
    source, file, position, *names = pc.list_flatten(table[ORIGINS]).flatten()
    place = pc.binary_join_element_wise(source, position.cast(pa.string()), file, "\0")
    if place.null_count:
        return table
    table = table.drop_columns(ORIGINS).append_column(_PLACE, place)
    for name, values in zip(_NAMES, names, strict=True):
        table = table.append_column(name, values) if values.null_count < len(values) else table
    return table


def unflattened(tables: Sequence[pa.Table]) -> list[pa.Table]:
    """The same rows, but not in their order, with their origins as they were before `flattened`."""
    flat = [table for table in tables if _PLACE in table.column_names]
    if not flat:
        return list(tables)
    table = pa.concat_tables(flat, promote_options="permissive")
    parts = pc.split_pattern(table[_PLACE], "\0", max_splits=2).combine_chunks()
    source, position, file = (pc.list_element(parts, index) for index in range(3))
    present = [name for name in _NAMES if name in table.column_names]
    names = [table[name].combine_chunks() if name in present else pa.nulls(len(table), pa.string()) for name in _NAMES]
    entries = pa.StructArray.from_arrays([source, file, position.cast(pa.int64()), *names], fields=list(ORIGIN))
    lists = pa.ListArray.from_arrays(pa.array(np.arange(len(table) + 1, dtype=np.int32)), entries)
    others = [each for each in tables if _PLACE not in each.column_names]
    return [table.drop_columns([_PLACE, *present]).append_column(ORIGINS, lists), *others]


def sidecar_of(part: str) -> str:
    """Its name in the output's state. Some readers take every `.parquet` file below a folder, even a hidden one."""
    return f"origins/{part}.origins"


@contextmanager
def writing(file: Any, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Gives the function that appends the origins of a table. Packed rows also store the lengths of their documents."""
    stored = pa.schema([(ORIGINS, pa.list_(ORIGIN)), *([(LENGTHS, pa.list_(pa.int32()))] * (LENGTHS in schema.names))])
    repeated = [f"{ORIGINS}.list.element.{name}" for name in ("source", "file")]
    options = {"compression": "zstd", "compression_level": 1, "use_dictionary": repeated, "write_statistics": False}
    with pq.ParquetWriter(file, stored, **options) as writer:

        def append(table: pa.Table) -> None:
            # Pages end where chunks do, so equal rows give equal bytes only as one chunk.
            writer.write_table(table.select(stored.names).cast(stored).combine_chunks(), _GROUP_ROWS)

        yield append


def read_rows(file: Location, start: int, stop: int) -> pa.Table:
    """These rows of a sidecar."""
    advice = "Run `etl verify --repair` on its output, and then the job."
    if (entry := file.stat()) is None:
        raise OutputError(f"{file} is missing. {advice}")
    try:
        with file.open(entry.size) as raw:
            parquet = pq.ParquetFile(raw)
            edges = group_edges(parquet)
            groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
            table = parquet.read_row_groups(groups, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise OutputError(f"{file} is damaged: {error}. {advice}") from None
    if edges[-1] < stop:
        raise OutputError(f"{file} has fewer rows than its part. {advice}")
    return table.slice(start - edges[groups[0]], stop - start)


def group_edges(parquet: pq.ParquetFile) -> Any:
    """The first row of each row group, and then the number of rows."""
    return np.cumsum([0, *(parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups))])
