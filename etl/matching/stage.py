"""The stage that rejects every copy of a row but the earliest."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import InputError
from etl.base.sizes import MIB
from etl.matching.copies import PARTITION_SHIFT, VERDICTS, find_copies, group_of, name_of, sign, signature_schema
from etl.matching.matcher import Matcher
from etl.run.graph import Stage, exchange, map_numbered
from etl.run.write import CorpusStage, Passes, piece_frame, row_ranges

# Limits on the documents that one task matches: on the bytes of their keys, and on their number.
GROUP_BYTES, GROUP_DOCUMENTS = 16 * MIB, 1 << 18


@dataclass(frozen=True)
class _Check(Stage):
    matcher: Matcher

    name = "check"
    only_marks = True

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        return self.matcher.check(table)


@dataclass(frozen=True)
class KeepEarliest(CorpusStage):
    """Rejects the rows that `matcher` finds to copy an earlier one. Each reject names the row that stays."""

    matcher: Matcher

    name = "dedup"
    moves_rows = False

    def options(self) -> dict[str, Any]:
        return self.matcher.options()

    def lazily(self, frame: dd.DataFrame) -> dd.DataFrame:
        frame = _Check(self.matcher).lift(frame)
        signer = partial(sign, self.matcher)
        signatures = map_numbered(signer, frame, schema=signature_schema(self.matcher), label="sign")
        firsts = np.arange(frame.npartitions) << PARTITION_SHIFT
        verdicts = find_copies(signatures, signatures, firsts, self.matcher, exchange)
        return _RejectCopies(self.matcher.reason).lift_beside(frame, signatures, verdicts)

    def run(self, frame: dd.DataFrame, passes: Passes) -> dd.DataFrame:
        staging, schema = passes.staging, signature_schema(self.matcher)
        signed = passes.summarize(_Check(self.matcher).lift(frame), "signatures", partial(sign, self.matcher))

        def columns(*names: str) -> pa.Schema:
            return pa.schema(map(schema.field, names))

        size = min(GROUP_DOCUMENTS, GROUP_BYTES // (self.matcher.keys * 8 * (3 + self.matcher.sketch_words)))
        groups = row_ranges(signed.pieces, [piece.rows for piece in signed.pieces], size)
        numbers = {piece: number for number, piece in enumerate(signed.pieces)}
        firsts = np.array([(numbers[group[0].piece] << PARTITION_SHIFT) + group[0].start for group in groups] or [0])
        firsts[0] = 0
        signatures = piece_frame(staging, groups, columns("document", "original", "keys", "sketch"))
        places = piece_frame(staging, groups, columns("document", rows.SOURCE, rows.POSITION))
        verdicts = passes.compute(partial(find_copies, signatures, places, firsts, self.matcher), len(firsts), "match")

        starts = np.arange(len(signed.pieces)) << PARTITION_SHIFT
        spans = zip(group_of(firsts, starts), group_of(firsts, starts + (1 << PARTITION_SHIFT) - 1), strict=True)
        theirs = [tuple(piece.span() for piece in verdicts[low : high + 1]) for low, high in spans]
        own = [(piece.span(),) for piece in signed.pieces]
        return _RejectCopies(self.matcher.reason).lift_beside(
            signed.frame,
            piece_frame(staging, own, columns("document", "original", rows.SOURCE, rows.POSITION)),
            piece_frame(staging, theirs, VERDICTS),
        )


@dataclass(frozen=True)
class _RejectCopies(Stage):
    reason: str

    name = "dedup"

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        signatures, verdicts = map(rows.to_table, shared)
        if not rows.kept(table.select(rows.LEDGER.names))[rows.POSITION].equals(signatures[rows.POSITION]):
            raise InputError(
                "Deduplication reads its input twice, and the rows were not the same the second time. "
                "Give any random step before it a seed, and pass overwrite=True."
            )
        documents, originals = np.asarray(signatures["document"]), np.asarray(signatures["original"])
        elsewhere = verdicts["name"].take(pc.index_in(signatures["original"], value_set=verdicts["copy"]))
        here = name_of(signatures, pa.array(np.searchsorted(documents, originals), mask=documents == originals))
        names = pc.coalesce(elsewhere, here)
        reasons = pc.if_else(names.is_valid(), self.reason, pa.scalar(None, pa.string()))
        return rows.reject_among_kept(table, reasons, pc.binary_join_element_wise("copy of", names, " "))
