"""The stage that rejects every copy of a row but the earliest."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import InputError, UsageError
from etl.base.sizes import MIB
from etl.base.storage import concurrently
from etl.matching.copies import PARTITION_SHIFT, VERDICTS, find_copies, group_of, name_of, sign, signature_schema
from etl.matching.earlier import KEPT_FILES, Earlier, keep, list_kept, signatures_of
from etl.matching.matcher import Matcher
from etl.run.graph import Stage, exchange, map_numbered, map_tables
from etl.run.write import CorpusStage, Passes, Piece, Span, piece_frame, row_ranges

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
    against: Sequence[Earlier] = field(default=(), kw_only=True)
    keeps_signatures: bool = field(default=False, kw_only=True)

    name = "dedup"
    moves_rows = False

    def options(self) -> dict[str, Any]:
        options = self.matcher.options()
        if self.against:
            digest = hashlib.sha256(" ".join(corpus.sha256 for corpus in self.against).encode())
            options |= {"against": {"name": ", ".join(self.places()), "sha256": digest.hexdigest()}}
        return options | ({"keep_signatures": True} if self.keeps_signatures else {})

    def places(self) -> list[str]:
        return [corpus.name for corpus in self.against]

    def notes(self) -> list[str]:
        return [note for corpus in self.against for note in corpus.notes]

    def lazily(self, frame: dd.DataFrame) -> dd.DataFrame:
        frame, before = _Check(self.matcher).lift(frame), self._earlier_partitions
        own = map_numbered(partial(sign, self.matcher), frame, schema=signature_schema(self.matcher), label="sign")
        signatures = dd.concat([signatures_of(self.against, self.matcher), own]) if before else own
        firsts = np.arange(-before, frame.npartitions) << PARTITION_SHIFT
        verdicts = find_copies(signatures, signatures, firsts, self.matcher, exchange)
        theirs = verdicts.partitions[before:] if before else verdicts
        return _RejectCopies(self.matcher.reason).lift_beside(frame, own, theirs)

    def run(self, frame: dd.DataFrame, passes: Passes) -> dd.DataFrame:
        matcher, staging = self.matcher, passes.staging
        if self.keeps_signatures and passes.job.options.get("tokens"):
            raise UsageError("--keep-signatures cannot go with a token budget, which leaves out rows that were signed.")
        before = self._stage_earlier(passes)
        signed = passes.summarize(_Check(matcher).lift(frame), "signatures", partial(sign, matcher), matcher.old_fault)

        pieces = [*before, *signed.pieces]
        size = min(GROUP_DOCUMENTS, GROUP_BYTES // (matcher.keys * 8 * (3 + matcher.sketch_words)))
        groups = row_ranges(pieces, [piece.rows for piece in pieces], size)
        numbers = {piece: number for number, piece in enumerate(pieces, -len(before))}
        firsts = np.array([(numbers[group[0].piece] << PARTITION_SHIFT) + group[0].start for group in groups] or [0])
        firsts[0] = -len(before) << PARTITION_SHIFT
        signatures = piece_frame(staging, groups, self._columns("document", "original", "keys", "sketch"))
        places = piece_frame(staging, groups, self._columns("document", rows.SOURCE, rows.POSITION))
        verdicts = passes.compute(partial(find_copies, signatures, places, firsts, matcher), len(firsts), "match")
        if self.keeps_signatures:
            self._keep(passes, groups, verdicts, GROUP_DOCUMENTS // size)

        starts = np.arange(len(signed.pieces)) << PARTITION_SHIFT
        spans = zip(group_of(firsts, starts), group_of(firsts, starts + (1 << PARTITION_SHIFT) - 1), strict=True)
        theirs = [tuple(piece.span() for piece in verdicts[low : high + 1]) for low, high in spans]
        own = [(piece.span(),) for piece in signed.pieces]
        return _RejectCopies(matcher.reason).lift_beside(
            signed.frame,
            piece_frame(staging, own, self._columns("document", "original", rows.SOURCE, rows.POSITION)),
            piece_frame(staging, theirs, VERDICTS),
        )

    @property
    def _earlier_partitions(self) -> int:
        return sum(len(corpus.parts) for corpus in self.against)

    def _stage_earlier(self, passes: Passes) -> list[Piece]:
        if not (count := self._earlier_partitions):
            return []
        return passes.compute(lambda _: signatures_of(self.against, self.matcher), count, "earlier")

    def _keep(self, passes: Passes, groups: Sequence[tuple[Span, ...]], verdicts: Sequence[Piece], step: int) -> None:
        """Store the signatures of the rows that stay, in a file for every `step` groups."""
        staging, batches = passes.staging, [slice(at, at + step) for at in range(0, len(verdicts), step)]
        signatures = piece_frame(staging, [sum(groups[some], ()) for some in batches], signature_schema(self.matcher))
        copies = piece_frame(staging, [tuple(piece.span() for piece in verdicts[some]) for some in batches], VERDICTS)
        files = map_tables(partial(keep, passes.folder), signatures, copies, schema=KEPT_FILES, label="keep")
        pieces = passes.compute(lambda _: files, len(batches), "keep")
        written = concurrently(lambda piece: piece.read(staging), pieces, local=staging.is_local)
        list_kept(passes.folder, self.matcher, written)

    def _columns(self, *names: str) -> pa.Schema:
        return pa.schema(map(signature_schema(self.matcher).field, names))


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
        # The verdicts are those of a whole group of partitions.
        copies = np.asarray(verdicts["copy"])
        verdicts = verdicts.filter((copies >= documents.min(initial=2**62)) & (copies <= documents.max(initial=-1)))
        elsewhere = verdicts["name"].take(pc.index_in(signatures["original"], value_set=verdicts["copy"]))
        here = name_of(signatures, pa.array(np.searchsorted(documents, originals), mask=documents == originals))
        names = pc.coalesce(elsewhere, here)
        reasons = pc.if_else(names.is_valid(), self.reason, pa.scalar(None, pa.string()))
        return rows.reject_among_kept(table, reasons, pc.binary_join_element_wise("copy of", names, " "))
