"""Keeping a mix apart from others: it leaves out each document whose hash is among theirs."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl.base.errors import OutputError
from etl.base.storage import Location
from etl.base.tars.sample_keys import KEY
from etl.base.token_columns import ORIGINS
from etl.run.corpus import Corpus, CorpusStage
from etl.run.graph import TO, Exchange, Result, Stage, auxiliary_frame, map_tables
from etl.run.output import Folder
from etl.text.dedup.signatures import hash_texts
from etl.text.stage import TextStage

REASON = "in_another_mix"
_HIGH, _LOW = "hash_high", "hash_low"
HASHES = pa.schema([(_HIGH, pa.uint64()), (_LOW, pa.uint64())])
_OWN = [f"_{name}" for name in HASHES.names]
"""The names of those columns while they lie beside the user's."""
_ROWS = pa.schema([*HASHES, ("partition", pa.int64()), ("place", pa.int64())])
_TO = pa.field(TO, pa.int64())
_FOUND = pa.schema([("place", pa.int64()), _TO])


def with_text_hashes(frame: dd.DataFrame) -> dd.DataFrame:
    return _HashText().lift(frame)


def with_key_hashes(frame: dd.DataFrame) -> dd.DataFrame:
    return _HashKey().lift(frame)


def only_hashes(frame: dd.DataFrame) -> dd.DataFrame:
    return _OnlyHashes().lift(without_columns(frame, [ORIGINS]))


def without_columns(frame: dd.DataFrame, names: Sequence[str]) -> dd.DataFrame:
    return _Drop(tuple(names)).lift(frame) if set(names).intersection(frame.columns) else frame


def without_those_in(frame: dd.DataFrame, mixes: Mapping[str, Location]) -> dd.DataFrame:
    """`frame` has its hashes, and `mixes` has the output with the hashes of each other mix."""
    folders = [Folder.at(place) for place in mixes.values()]
    # While a recipe is only checked, those outputs are not there.
    files = {
        each.root / file.name: file.sha256 for each in folders if each.has_manifest() for file in each.manifest().files
    }
    return without_columns(_NotIn(tuple(mixes), tuple(files.items())).lift(frame), _OWN)


def _hashes(texts: pa.ChunkedArray) -> Result:
    hashes = hash_texts(texts)
    return Result({name: pa.array(hashes[:, half], pa.uint64()) for half, name in enumerate(_OWN)})


@dataclass(frozen=True)
class _HashText(TextStage):
    name = "hash"
    takes_conversations = True

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return _hashes(kept[self.text_column])


@dataclass(frozen=True)
class _HashKey(Stage):
    name = "hash"
    reads = (KEY,)

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        # The repeats of a sample are that same sample.
        return _hashes(pc.replace_substring_regex(kept[KEY], r"_copy\d+$", ""))


@dataclass(frozen=True)
class _OnlyHashes(Stage):
    name = "hashes"
    reads = tuple(_OWN)

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result({name: kept[f"_{name}"] for name in HASHES.names}, select=HASHES.names)


@dataclass(frozen=True)
class _Drop(Stage):
    names: tuple[str, ...]

    name = "drop"
    reads = ()

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result(drop=self.names)


@dataclass(frozen=True)
class _NotIn(CorpusStage):
    """Both sides send their hashes to the same receivers, which send back the places of the rows that they share."""

    mixes: tuple[str, ...]
    files: tuple[tuple[Location, str], ...]
    """Each with its SHA-256."""

    name = "apart"
    moves_rows = False

    def options(self) -> dict[str, Any]:
        digest = hashlib.sha256("".join(sha256 for _, sha256 in self.files).encode()).hexdigest()
        return {"not_in": {"name": ", ".join(self.mixes), "sha256": digest}}

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return table.schema

    def build(self, frame: dd.DataFrame, corpus: Corpus) -> dd.DataFrame:
        frame, own = corpus.summarize(frame, "hashes", _placed, _ROWS)
        theirs = auxiliary_frame(_read, self.files, HASHES)
        count = max(len(own), len(self.files))

        def graph(exchange: Exchange) -> dd.DataFrame:
            sides = [
                exchange(
                    map_tables(partial(_addressed, count), each, schema=schema.append(_TO), label=self.name), count
                )
                for each, schema in ((own.frame(), _ROWS), (theirs, HASHES))
            ]
            return exchange(map_tables(_shared, *sides, schema=_FOUND, label=self.name), len(own))

        found = corpus.compute("shared", graph, len(own), _FOUND)
        return _RejectShared(" or ".join(self.mixes)).lift_beside(frame, found.frame())


def _placed(kept: pa.Table, partition: int) -> pa.Table:
    places = np.arange(kept.num_rows)
    return pa.table([*kept.select(_OWN).columns, np.full_like(places, partition), places], schema=_ROWS)


def _read(file: tuple[Location, str]) -> pa.Table:
    place, sha256 = file
    data = place.read()
    if hashlib.sha256(data).hexdigest() != sha256:
        raise OutputError(f"{place} is damaged. Run `etl verify --repair`, and then the recipe.")
    return pq.read_table(pa.BufferReader(data)).cast(HASHES)


def _addressed(count: int, table: pa.Table) -> pa.Table:
    return table.append_column(_TO, pa.array((np.asarray(table[_HIGH], np.uint64) % np.uint64(count)).astype(np.int64)))


def _shared(own: pa.Table, theirs: pa.Table) -> pa.Table:
    shared = own.join(theirs.select(HASHES.names), HASHES.names, join_type="left semi", use_threads=False)
    return pa.table([shared["place"], shared["partition"]], schema=_FOUND)


@dataclass(frozen=True)
class _RejectShared(Stage):
    mixes: str

    name = "apart"
    reads = ()
    only_marks = True

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, kept: pa.Table, beside: list[pa.Table]) -> Result:
        is_shared = np.isin(np.arange(kept.num_rows), np.asarray(beside[0]["place"], np.int64))
        return Result().reject(is_shared, REASON, f"it is in {self.mixes}")
