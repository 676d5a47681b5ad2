"""The stage that rejects every copy of a document but the earliest."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import InputError, UsageError
from etl.base.sizes import MIB
from etl.run.graph import Stage, exchange, map_numbered
from etl.run.write import CorpusStage, Passes, piece_frame, row_ranges
from etl.text.columns import text_column_of
from etl.text.dedup.copies import PARTITION_SHIFT, VERDICTS, find_copies, group_of, name_of, sign, signature_schema
from etl.text.dedup.signatures import LOWEST_THRESHOLD, Exact, Method, Near, checked_seed

THRESHOLD = 0.8
# Limits on the documents that one task matches: on the bytes of their keys, and on their number.
GROUP_BYTES, GROUP_DOCUMENTS = 16 * MIB, 1 << 18


def deduplicate(
    frame: dd.DataFrame,
    method: str = "exact",
    *,
    threshold: float | None = None,
    seed: int = 0,
    text_column: str | None = None,
) -> dd.DataFrame:
    """Reject the documents that copy an earlier one, anywhere in `frame`. Each reject names the one that stays.

    `method` is "exact", or "near" for a Jaccard similarity of `threshold` (0.8) or more.

    >>> docs = etl.read("corpus/").pipe(etl.deduplicate, "near", threshold=0.9)
    """
    if method not in ("exact", "near"):
        raise UsageError(f"Deduplication is 'exact' or 'near', not {method!r}.")
    if method == "exact" and threshold is not None:
        raise UsageError("A threshold applies only to near deduplication. Pass --dedup near.")
    threshold = THRESHOLD if threshold is None else threshold
    if not LOWEST_THRESHOLD <= threshold <= 1:
        raise UsageError(f"The threshold is a Jaccard similarity from {LOWEST_THRESHOLD} to 1, not {threshold:g}.")
    matcher = Exact() if method == "exact" else Near(float(threshold), checked_seed(seed))
    return Deduplicate(_RejectBlank(text_column_of(frame, text_column)), matcher).lift(frame)


@dataclass(frozen=True)
class _RejectBlank(Stage):
    column: str

    name = "check"
    only_marks = True

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        return rows.reject_without_text(table, self.column)


@dataclass(frozen=True)
class Deduplicate(CorpusStage):
    check: _RejectBlank
    matcher: Method

    name = "dedup"
    moves_rows = False

    def options(self) -> dict[str, Any]:
        kind = "exact" if isinstance(self.matcher, Exact) else "near"
        return {"dedup": kind, "text_column": self.check.column, **vars(self.matcher)}

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return self.check.result_schema(table)

    def lazily(self, frame: dd.DataFrame) -> dd.DataFrame:
        frame = self.check.lift(frame)
        signer = partial(sign, self.matcher, self.check.column)
        signatures = map_numbered(signer, frame, schema=signature_schema(self.matcher), label="sign")
        firsts = np.arange(frame.npartitions) << PARTITION_SHIFT
        verdicts = find_copies(signatures, signatures, firsts, self.matcher, exchange)
        return _RejectCopies(self.matcher.reason).lift_beside(frame, signatures, verdicts)

    def run(self, frame: dd.DataFrame, passes: Passes) -> dd.DataFrame:
        staging, schema = passes.staging, signature_schema(self.matcher)
        signed = passes.summarize(self.check.lift(frame), "signatures", partial(sign, self.matcher, self.check.column))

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
