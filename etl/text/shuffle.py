"""The stage that puts all rows in a seeded random order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa

from etl.base import rows
from etl.run.graph import TO, empty_table, exchange, map_numbered, map_tables
from etl.run.write import CorpusStage, Passes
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

    def lazily(self, frame: dd.DataFrame) -> dd.DataFrame:
        schema = empty_table(frame).schema
        return _sorted(map_numbered(self._with_keys, frame, schema=schema.append(_KEY), label="draw"), schema)

    def run(self, frame: dd.DataFrame, passes: Passes) -> dd.DataFrame:
        return passes.sort(frame, _KEY.name, self._with_keys)

    def _with_keys(self, table: pa.Table, number: int) -> pa.Table:
        table = rows.with_ledger(table)
        # Live rows are numbered first, so that their keys are the same whether rejected rows come along or not.
        places = np.argsort(np.argsort(~rows.alive(table), kind="stable")).astype(np.uint64)
        # Every step is one to one, so no two rows draw the same key.
        keys = mix(mix(places + np.uint64(number << 32)) + mix(np.array([self.seed + 1], np.uint64)))
        return table.append_column(_KEY, pa.array(keys))


def _sorted(keyed: dd.DataFrame, schema: pa.Schema) -> dd.DataFrame:
    count, addressed = keyed.npartitions, schema.append(_KEY).append(pa.field(TO, pa.int64()))
    sent = exchange(map_tables(partial(_address, count), keyed, schema=addressed, label="address"), count)
    return map_tables(partial(_sort, schema.names), sent, schema=schema, label="sort")


def _address(count: int, table: pa.Table) -> pa.Table:
    to = (np.asarray(table[_KEY.name]) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)
    return table.append_column(TO, pa.array(to.astype(np.int64)))


def _sort(columns: list[str], table: pa.Table) -> pa.Table:
    return table.select(columns).take(np.argsort(np.asarray(table[_KEY.name])))
