"""The stage that puts all rows in a seeded random order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa

from etl.base.arrays import Hashes, Indices
from etl.run.corpus import Corpus, CorpusStage
from etl.text.characters import mix
from etl.text.dedup.signatures import checked_seed

_KEY = pa.field("_key", pa.uint64())


def shuffle(frame: dd.DataFrame, *, seed: int = 0) -> dd.DataFrame:
    """Put the rows of all partitions in one random order, which `seed` decides and the workers do not.

    >>> docs = etl.read("corpus/").pipe(etl.shuffle, seed=7)
    """
    return Shuffle(checked_seed(seed)).lift(frame)


@dataclass(frozen=True)
class Shuffle(CorpusStage):
    """Each row draws a key, and the rows are sorted by it. The order is the same however the keys are partitioned."""

    seed: int

    name = "shuffle"

    def options(self) -> dict[str, Any]:
        return {"shuffle": True, "seed": self.seed}

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return table.schema

    def build(self, frame: dd.DataFrame, corpus: Corpus) -> dd.DataFrame:
        return corpus.sort(frame, _KEY.name, self._with_keys)

    def keys(self, places: Indices, partition: int) -> Hashes:
        return _keys_at(places, partition, self.seed)

    def _with_keys(self, table: pa.Table, number: int) -> pa.Table:
        return table.append_column(_KEY, pa.array(keys_of(table.num_rows, number, self.seed)))


def keys_of(count: int, partition: int, seed: int) -> Hashes:
    """The keys of a partition's rows."""
    return _keys_at(np.arange(count), partition, seed)


def _keys_at(places: Indices, partition: int, seed: int) -> Hashes:
    """Every step is one to one, so no two rows draw the same key."""
    return mix(mix(places.astype(np.uint64) + np.uint64(partition << 32)) + mix(np.array([seed + 1], np.uint64)))
