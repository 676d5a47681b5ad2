"""`etl.rejected`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import dask.dataframe as dd
import msgspec
import pyarrow as pa

from etl.base import rows
from etl.base.errors import UsageError
from etl.base.storage import Location, Where
from etl.recipes.record import outputs_with_rejects_at
from etl.report.rejected import with_texts
from etl.run.graph import rejected_before, rejected_from
from etl.run.output import DataFile, Folder, audit

OUTPUT = "_output"
_STORED = dict(zip(("source", "position", "reason", "detail"), rows.STATUS.names, strict=True))
"""The fields of a stored reject that are status columns."""


def rejected(
    frame: dd.DataFrame | Where, *, text: bool = False, storage_options: Mapping[str, Any] | None = None
) -> dd.DataFrame:
    """The rows that were rejected on the way to a dataframe, or by the job or recipe that wrote a folder.

    Each has its `_source`, `_position`, `_reason` and `_detail`. A dataframe's rows are as they were when they were
    rejected, so no later `redact` has changed them.

    A folder gives what `etl rejects` prints. `_output` names the job or step, and `_about` holds any further fields as
    JSON. With `text`, each document is read from the job's inputs, and redacted if the job redacts.

    >>> docs = etl.read("corpus/").pipe(etl.filter_text, min_chars=200)
    >>> etl.rejected(docs)["_reason"].unique().compute().tolist()
    ['too_short']
    >>> _ = etl.write_parquet(docs, "long/")
    >>> etl.rejected("long/", text=True)["text"].str.len().max().compute() < 200
    np.True_
    """
    if not isinstance(frame, str | os.PathLike | Location):
        if text or storage_options:
            raise UsageError("text and storage_options go with a folder. A dataframe's rejected rows have their text.")
        return rejected_before(frame)
    files = [
        (folder, file)
        for folder in outputs_with_rejects_at(Location.of(frame, storage_options))
        for file in audit.recorded_files(folder, folder.state.listing()).rejects
    ]
    strings = [rows.ABOUT, OUTPUT, *(["text"] if text else [])]
    schema = pa.schema([*rows.STATUS, *(pa.field(name, pa.string()) for name in strings)])
    # Dask needs a partition even where nothing was rejected.
    return rejected_from(partial(_read, schema), [_File(*pair) for pair in files] or [None], schema)


class _File:
    """Dask would look into a tuple for its own keys."""

    def __init__(self, folder: Folder, record: DataFile) -> None:
        self.folder, self.record = folder, record


def _read(schema: pa.Schema, file: _File | None) -> pa.Table:
    if file is None:
        return schema.empty_table()
    lines = file.folder.rejects(file.record)
    has_text, records = "text" in schema.names, []
    for line in with_texts(file.folder, lines) if has_text else lines:
        record = {column: line.pop(name) for name, column in _STORED.items()}
        record |= {"text": line.pop("text")} if has_text else {}
        records.append({**record, rows.ABOUT: msgspec.json.encode(line) if line else None, OUTPUT: str(file.folder)})
    return pa.Table.from_pylist(records, schema)
