"""Recording where each of a recipe's documents came from, and passing that on from step to step.

Each step stores the origins of its own rows, so none of them needs an earlier step once it is complete.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import origins, rows
from etl.base.results import SOURCES
from etl.base.storage import Location
from etl.base.token_columns import ORIGINS
from etl.recipes.carried import as_strings
from etl.recipes.record import SOURCE
from etl.run.graph import Result, Stage
from etl.run.output import Folder
from etl.text.tokens.layout import as_lists

_NAMES = ("url", "id")


def recorded(docs: dd.DataFrame) -> dd.DataFrame:
    """For the rows of a source, once they are cleaned. So a url or an id is recorded as it is after redaction."""
    return _Record(tuple(name for name in (SOURCE, *_NAMES) if name in docs.columns)).lift(docs)


def looked_up(docs: dd.DataFrame, steps: Sequence[Location], *, renamed: bool = False) -> dd.DataFrame:
    """For rows that are read from these earlier `steps`, before anything shuffles or packs them.

    With `renamed`, the url and the id are taken from the rows as they are now, since a stage may have changed them.
    Steps that an earlier release began have no origins, and then `docs` gets none.
    """
    folders = [folder for folder in map(Folder.at, steps) if folder.has_manifest()]
    sidecars = [file for folder in folders for file in folder.manifest().origins]
    if not sidecars:
        return docs
    digest = hashlib.sha256("".join(file.sha256 for file in sidecars).encode()).hexdigest()
    reads = tuple(name for name in _NAMES if renamed and name in docs.columns)
    within = SOURCES if len(folders) > 1 else ""
    return _LookUp(reads, renamed, {within + folder.root.name: folder.state for folder in folders}, digest).lift(docs)


@dataclass(frozen=True)
class _Record(Stage):
    reads: tuple[str, ...]

    name = "origins"
    is_repeatable = True

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result({ORIGINS: _origins(kept[SOURCE], kept[rows.SOURCE], kept[rows.POSITION], kept)})


@dataclass(frozen=True)
class _LookUp(Stage):
    reads: tuple[str, ...]
    renamed: bool
    states: Mapping[str, Location] = field(repr=False)
    """The state folder of each step, by the end of the step's path. Rows staged before a move have another start."""
    digest: str

    name = "origins"
    is_repeatable = True

    def options(self) -> dict[str, Any]:
        # A step can be rebuilt to the same rows from other places, and what was made of it is then stale.
        return {"origins": {"name": "of its inputs", "sha256": self.digest}}

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        found = pa.chunked_array([], pa.list_(origins.ORIGIN))
        files, positions = kept[rows.SOURCE].combine_chunks().dictionary_encode(), np.asarray(kept[rows.POSITION])
        places = np.zeros(kept.num_rows, np.int64)
        for number, part in enumerate(files.dictionary.to_pylist()):
            chosen = np.asarray(files.indices) == number
            start, stop = int(positions[chosen].min()), int(positions[chosen].max()) + 1
            places[chosen] = len(found) + positions[chosen] - start
            stored = origins.read_rows(self._sidecar_of(part), start, stop)[ORIGINS].cast(found.type)
            found = pa.chunked_array([*found.chunks, *stored.chunks], found.type)
        found = found.take(places)
        if not self.renamed:
            return Result({ORIGINS: found})
        entries = pc.list_flatten(found)
        source, file, position = (pc.struct_field(entries, name) for name in ("source", "file", "position"))
        return Result({ORIGINS: _origins(source, file, position, kept)})

    def _sidecar_of(self, part: str) -> Location:
        steps = "|".join(map(re.escape, self.states))
        found = re.search(rf"/({steps})/((?:{rows.TRAIN}/|{rows.VALIDATION}/)?[^/]+)$", part)
        assert found, part
        return self.states[found[1]] / origins.sidecar_of(found[2])


def _origins(sources: Any, files: Any, positions: Any, documents: pa.Table) -> pa.ListArray:
    count = documents.num_rows
    names = [as_strings(documents[n]) if n in documents.column_names else pa.nulls(count, pa.string()) for n in _NAMES]
    entries = pa.table([sources, files, positions, *names], names=origins.ORIGIN.names).cast(pa.schema(origins.ORIGIN))
    columns = [column.combine_chunks() for column in entries.columns]
    return as_lists(np.arange(count + 1), pa.StructArray.from_arrays(columns, fields=list(origins.ORIGIN)))
