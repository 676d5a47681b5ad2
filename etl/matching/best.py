"""The stage that keeps the best row of each cluster of copies, and counts the cluster.

The clusters are those of `KeepEarliest`. Within a partition, the earliest row of a cluster is its *leader*, and carries
the *standing* of them all: how many they are, and which is best. So each partition still sends one row for a cluster.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.arrays import Indices, run_starts
from etl.base.errors import InputError
from etl.base.spelling import spell
from etl.matching.copies import LINKS, find_links, group_of, name_of, sign, signature_schema
from etl.matching.earlier import KEPT_FILES, keep_rows, list_kept
from etl.matching.stage import KeepEarliest
from etl.matching.values import mixed_dates_error, mixes_dates, sort_keys
from etl.run.corpus import Corpus, require_same_rows
from etl.run.graph import TO, Exchange, Result, Stage, empty_table, map_tables
from etl.run.output import Folder

COPIES = "copies"
_OUTCOME = pa.schema([("best", pa.int64()), ("best_name", pa.string()), (COPIES, pa.int64())])
"""The document that stays of a cluster, where it was read, and the size of the cluster."""
_VERDICTS = pa.schema([("document", pa.int64()), *_OUTCOME, (TO, pa.int64())])
"""For the leaders whose cluster reaches into other partitions."""
_STANDING = [*_OUTCOME.names, "number", "value"]


@dataclass(frozen=True)
class KeepBest(KeepEarliest):
    """Of equals the earliest stays, and a row without a value loses to any that has one."""

    by: tuple[str, ...] = field(default=(), kw_only=True)
    """The column whose greatest value wins, and then the fields within it. Without one, all rows are equal."""
    counts_copies: bool = field(default=False, kw_only=True)
    adds_up_copies: bool = field(default=False, kw_only=True)
    """Whether the rows have `copies` already, so that each stands for that many."""

    only_marks = False
    depends_on_later_rows = True

    def options(self) -> dict[str, Any]:
        own = {"dedup_keep": ".".join(self.by), "count_copies": self.counts_copies}
        return super().options() | {name: value for name, value in own.items() if value}

    def notes(self) -> list[str]:
        added_up = [f"the input has a column {COPIES!r}, so each row was counted that many times"]
        return super().notes() + (added_up if self.adds_up_copies else [])

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        lacking = counts.get(f"{self.name}._without_value")
        return [f"{lacking:,} of the rows had no value in {'.'.join(self.by)!r} to be chosen by"] if lacking else []

    def build(self, frame: dd.DataFrame, corpus: Corpus) -> dd.DataFrame:
        standing = self._standings(empty_table(frame), np.zeros(0, np.int64)).schema
        schema = pa.schema([*signature_schema(self.matcher), *standing, ("has_value", pa.bool_())])
        signed = self.signed(frame, corpus, self._sign, schema)
        firsts, count = signed.firsts, len(signed.groups)
        standings = signed.groups.frame("document", rows.SOURCE, rows.POSITION, *_STANDING)
        members = pa.schema([("document", pa.int64()), *standing, ("cluster", pa.int64()), (TO, pa.int64())])

        def decide(exchange: Exchange) -> dd.DataFrame:
            links = find_links(signed.signatures, firsts, self.matcher, exchange)
            at_copies = exchange(map_tables(partial(_to_copies, firsts), links, schema=LINKS, label="ask"), count)
            sent = map_tables(partial(_members, firsts), at_copies, standings, schema=members, label="members")
            at_originals = exchange(sent, count)
            verdicts = map_tables(partial(_decide, firsts), at_originals, standings, schema=_VERDICTS, label="choose")
            return exchange(verdicts, count)

        verdicts = signed.for_partitions(corpus.compute("match", decide, count, _VERDICTS)).frame()
        if self.keeps_signatures and (output := corpus.output):
            files = map_tables(partial(_keep, output), signed.own.frame(), verdicts, schema=KEPT_FILES, label="keep")
            list_kept(output, self.matcher, corpus.compute("keep", lambda _: files, len(signed.own), KEPT_FILES).read())
        own = signed.own.frame("document", "original", rows.POSITION, "has_value", *_OUTCOME.names)
        return _ApplyOutcomes(self.matcher.reason, self.counts_copies).lift_beside(signed.frame, own, verdicts)

    def _sign(self, table: pa.Table, number: int) -> pa.Table:
        signatures = sign(self.matcher, table, number)
        documents, originals = np.asarray(signatures["document"]), np.asarray(signatures["original"])
        table = rows.with_column(table, rows.SOURCE, signatures[rows.SOURCE])
        standings = self._standings(table, documents)
        combined = _combined(standings, originals)
        for name in _STANDING:
            signatures = signatures.append_column(name, rows.spread(combined[name], documents == originals))
        has_value = pc.or_(pc.or_(standings["number"].is_valid(), standings["value"].is_valid()), not self.by)
        return signatures.append_column("has_value", has_value)

    def _standings(self, table: pa.Table, documents: Indices) -> pa.Table:
        """Of each row on its own."""
        numbers, values = sort_keys(table, self.by) if self.by else [pa.nulls(table.num_rows, pa.float64())] * 2
        copies = _counts(table[COPIES]) if self.adds_up_copies else np.ones(table.num_rows, np.int64)
        return pa.table([documents, name_of(table, np.arange(table.num_rows)), copies, numbers, values], _STANDING)


def _counts(copies: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_integer(copies.type) or pa.types.is_null(copies.type)):
        raise InputError(
            f"The input has a column {COPIES!r} of {copies.type}, which {spell('count_copies')} would replace. "
            "Rename it, or leave it out."
        )
    return copies.cast(pa.int64()).fill_null(1)


def _combined(standings: pa.Table, clusters: Indices) -> pa.Table:
    """One standing for each cluster, in the order of the clusters. A document of an earlier corpus always wins."""
    if mixes_dates(standings["number"], standings["value"]):
        raise mixed_dates_error(f"The column of {spell('dedup_keep')}")
    keys = standings.select(["number", "value", "best"]).append_column("cluster", pa.array(clusters))
    keys = keys.append_column("is_own", pc.greater_equal(standings["best"], 0))
    descending = ("number", "value")
    names = ("cluster", "is_own", *descending, "best")
    order = np.asarray(pc.sort_indices(keys, [(n, "descending" if n in descending else "ascending") for n in names]))
    firsts = np.flatnonzero(run_starts(clusters[order]))
    copies = np.add.reduceat(np.asarray(standings[COPIES], np.int64)[order], firsts)
    return rows.with_column(standings.select(_STANDING).take(order[firsts]), COPIES, pa.array(copies))


def _standings_of(group: pa.Table, leaders: Indices) -> pa.Table:
    """A row of an earlier corpus has no standing, and stands for itself."""
    places = np.searchsorted(np.asarray(group["document"]), leaders)
    found = group.select(["document", *_STANDING]).take(places)
    for name, own in (("best", found["document"]), ("best_name", name_of(group, places)), (COPIES, 0)):
        found = rows.with_column(found, name, pc.coalesce(found[name], own))
    return found


def _to_copies(firsts: Indices, links: pa.Table) -> pa.Table:
    return rows.with_column(links, TO, pa.array(group_of(firsts, links["copy"])))


def _members(firsts: Indices, links: pa.Table, group: pa.Table) -> pa.Table:
    """Send each leader's standing to the earliest document of its cluster."""
    members = _standings_of(group, np.asarray(links["copy"])).append_column("cluster", links["original"])
    return members.append_column(TO, pa.array(group_of(firsts, links["original"])))


def _decide(firsts: Indices, members: pa.Table, group: pa.Table) -> pa.Table:
    earliest = np.unique(np.asarray(members["cluster"]))
    leaders = pa.concat_tables([members.select(["document", *_STANDING]), _standings_of(group, earliest)])
    clusters = np.concatenate([np.asarray(members["cluster"]), earliest])
    outcomes = _combined(leaders, clusters).select(_OUTCOME.names).take(np.searchsorted(earliest, clusters))
    documents = leaders["document"]
    return pa.table([documents, *outcomes.columns, group_of(firsts, documents)], schema=_VERDICTS)


def _outcomes(signatures: pa.Table, verdicts: pa.Table) -> dict[str, pa.ChunkedArray]:
    """The `_OUTCOME` of each row's cluster: the verdict on its leader, or else the leader's own standing."""
    leaders = np.searchsorted(np.asarray(signatures["document"]), np.asarray(signatures["original"]))
    judged = pc.index_in(signatures["original"], value_set=verdicts["document"])
    return {name: pc.coalesce(verdicts[name].take(judged), signatures[name].take(leaders)) for name in _OUTCOME.names}


def _keep(output: Folder, signatures: pa.Table, verdicts: pa.Table) -> pa.Table:
    best = np.asarray(_outcomes(signatures, verdicts)["best"])
    return keep_rows(output, signatures, best == np.asarray(signatures["document"]))


@dataclass(frozen=True)
class _ApplyOutcomes(Stage):
    reason: str
    counts_copies: bool

    name = "dedup"
    reads = ()

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, kept: pa.Table, beside: list[pa.Table]) -> Result:
        signatures, verdicts = beside
        require_same_rows(kept, signatures, "Deduplication")
        outcomes = _outcomes(signatures, verdicts)
        lacking = int((~np.asarray(signatures["has_value"], bool)).sum())
        columns = {COPIES: outcomes[COPIES]} if self.counts_copies else {}
        result = Result(columns, counts={"_without_value": lacking} if lacking else {})
        detail = pc.binary_join_element_wise("copy of", outcomes["best_name"], " ")
        return result.reject(pc.not_equal(outcomes["best"], signatures["document"]), self.reason, detail)
