"""The stage that rejects every copy of a row but the earliest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.arrays import Indices
from etl.base.errors import UsageError
from etl.base.sizes import MIB
from etl.base.spelling import spell
from etl.matching.copies import PARTITION_SHIFT, VERDICTS, find_copies, group_of, name_of, sign, signature_schema
from etl.matching.earlier import KEPT_FILES, Earlier, keep, list_kept, options_of_corpora, signatures_of
from etl.matching.matcher import Matcher
from etl.run.corpus import Corpus, CorpusStage, Tables, require_same_rows
from etl.run.graph import Result, Stage, map_tables
from etl.run.output import Folder

# Limits on the documents that one task matches: on the bytes of their keys, and on their number.
GROUP_BYTES, GROUP_DOCUMENTS = 16 * MIB, 1 << 18


@dataclass(frozen=True)
class _Check(Stage):
    matcher: Matcher

    name = "check"
    only_marks = True

    def options(self) -> dict[str, Any]:
        return {}

    def transform(self, table: pa.Table, prepared: None) -> pa.Table:
        return self.matcher.check(table)


@dataclass(frozen=True)
class Signed:
    frame: dd.DataFrame
    own: Tables
    """The signatures of each partition of `frame`."""
    groups: Tables
    """Those of the earlier corpora and then these, in the groups that are matched."""
    firsts: Indices
    """The least document number in each group."""

    @property
    def signatures(self) -> dd.DataFrame:
        return self.groups.frame("document", "original", "keys", "sketch")

    def for_partitions(self, verdicts: Tables) -> Tables:
        """Each partition gets the verdicts of the groups that hold its documents."""
        lowest = np.arange(len(self.own)) << PARTITION_SHIFT
        highest = lowest + (1 << PARTITION_SHIFT) - 1
        bounds = zip(group_of(self.firsts, lowest), group_of(self.firsts, highest), strict=True)
        return verdicts.joined([range(low, high + 1) for low, high in bounds])


@dataclass(frozen=True)
class KeepEarliest(CorpusStage):
    """Rejects the rows that `matcher` finds to copy an earlier one. Each reject names the row that stays."""

    matcher: Matcher
    against: Sequence[Earlier] = field(default=(), kw_only=True)
    keeps_signatures: bool = field(default=False, kw_only=True)

    name = "dedup"
    only_marks = True
    moves_rows = False
    depends_on_later_rows = False

    def options(self) -> dict[str, Any]:
        options = self.matcher.options() | options_of_corpora(self.against)
        return options | ({"keep_signatures": True} if self.keeps_signatures else {})

    def places(self) -> list[str]:
        return [corpus.name for corpus in self.against]

    def notes(self) -> list[str]:
        return [note for corpus in self.against for note in corpus.notes]

    def build(self, frame: dd.DataFrame, corpus: Corpus) -> dd.DataFrame:
        signed = self.signed(frame, corpus, partial(sign, self.matcher), signature_schema(self.matcher))
        places = signed.groups.frame("document", rows.SOURCE, rows.POSITION)
        find = partial(find_copies, signed.signatures, places, signed.firsts, self.matcher)
        verdicts = corpus.compute("match", find, len(signed.groups), VERDICTS)
        if self.keeps_signatures and corpus.output:
            self._keep(corpus, corpus.output, signed.groups, verdicts, GROUP_DOCUMENTS // self._group_size)
        named = signed.own.frame("document", "original", rows.SOURCE, rows.POSITION)
        return _RejectCopies(self.matcher.reason).lift_beside(
            signed.frame, named, signed.for_partitions(verdicts).frame()
        )

    def signed(
        self, frame: dd.DataFrame, corpus: Corpus, summary: Callable[[pa.Table, int], pa.Table], schema: pa.Schema
    ) -> Signed:
        """Run the passes that sign the earlier corpora and `frame`. `schema` starts with that of signatures."""
        if self.keeps_signatures and corpus.has_budget:
            raise UsageError(
                f"{spell('keep_signatures')} cannot go with a token budget, which leaves out rows that were signed."
            )
        # The partitions of earlier corpora have the numbers below zero.
        before = sum(len(each.parts) for each in self.against)
        earlier = []
        if before:
            earlier.append(corpus.compute("earlier", lambda _: signatures_of(self.against, schema), before, schema))
        frame, own = corpus.summarize(_Check(self.matcher).lift(frame), "signatures", summary, schema)
        groups, starts = corpus.regroup([*earlier, own], self._group_size)
        firsts = np.array([((table - before) << PARTITION_SHIFT) + row for table, row in starts])
        firsts[0] = -before << PARTITION_SHIFT
        return Signed(frame, own, groups, firsts)

    @property
    def _group_size(self) -> int:
        return min(GROUP_DOCUMENTS, GROUP_BYTES // (self.matcher.keys * 8 * (3 + self.matcher.sketch_words)))

    def _keep(self, corpus: Corpus, output: Folder, groups: Tables, verdicts: Tables, step: int) -> None:
        """Store the signatures of the rows that stay, in a file for every `step` groups."""
        batches = [range(start, min(len(groups), start + step)) for start in range(0, len(groups), step)]
        signatures, copies = groups.joined(batches).frame(), verdicts.joined(batches).frame()
        files = map_tables(partial(keep, output), signatures, copies, schema=KEPT_FILES, label="keep")
        list_kept(output, self.matcher, corpus.compute("keep", lambda _: files, len(batches), KEPT_FILES).read())


@dataclass(frozen=True)
class _RejectCopies(Stage):
    reason: str

    name = "dedup"
    reads = ()

    def result_schema(self, table: pa.Table) -> pa.Schema:
        """It does not set `only_marks`, because that would change what the stored jobs of earlier releases staged."""
        return table.schema

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, kept: pa.Table, beside: list[pa.Table]) -> Result:
        signatures, verdicts = beside
        require_same_rows(kept, signatures, "Deduplication")
        documents, originals = np.asarray(signatures["document"]), np.asarray(signatures["original"])
        # The verdicts are those of a whole group of partitions.
        copies = np.asarray(verdicts["copy"])
        verdicts = verdicts.filter((copies >= documents.min(initial=2**62)) & (copies <= documents.max(initial=-1)))
        elsewhere = verdicts["name"].take(pc.index_in(signatures["original"], value_set=verdicts["copy"]))
        here = name_of(signatures, pa.array(np.searchsorted(documents, originals), mask=documents == originals))
        names = pc.coalesce(elsewhere, here)
        return Result().reject(names.is_valid(), self.reason, pc.binary_join_element_wise("copy of", names, " "))
