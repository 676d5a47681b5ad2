"""The stages that end each document with the end token and pack documents into rows of one length."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import UsageError
from etl.run.graph import Stage, empty_table
from etl.run.write import CorpusStage, Passes, Span, by_side, divide
from etl.text.characters import Indices
from etl.text.tokens.bins import best_fit, concatenate
from etl.text.tokens.layout import as_lists

LAYOUTS = {"packed": concatenate, "best-fit": best_fit}
PART_TOKENS = 1 << 23
IDS = "input_ids"


def pack(
    frame: dd.DataFrame, max_length: int, *, end_token_id: int, pad_token_id: int | None = None, layout: str = "packed"
) -> dd.DataFrame:
    """Pack documents that are tokenized already, one a row in `input_ids`, into rows of `max_length` tokens.

    `etl.tokenize(..., layout="packed")` does this with the tokenizer's own ids. Other columns are left behind.

    >>> ids = etl.read("corpus/").pipe(etl.tokenize, "openai-community/gpt2", layout="ragged")
    >>> packed = etl.pack(ids, 2048, end_token_id=50256, layout="best-fit")
    """
    if layout not in LAYOUTS:
        raise UsageError(f"pack takes the layout 'packed' or 'best-fit', not {layout!r}.")
    if not 1 <= max_length <= PART_TOKENS:
        raise UsageError(f"A packed row holds from 1 to {PART_TOKENS:,} tokens, not {max_length:,}.")
    pad_token_id = end_token_id if pad_token_id is None else pad_token_id
    return Pack(_PackRows(layout, max_length, pad_token_id)).lift(end_documents(frame, end_token_id))


def end_documents(frame: dd.DataFrame, end_token_id: int) -> dd.DataFrame:
    """End each row of `input_ids` with the end token, unless it ends with one already. Padding is taken off."""
    rows.require_tokens(empty_table(frame).schema)
    return _EndDocuments(end_token_id).lift(frame)


@dataclass(frozen=True)
class _EndDocuments(Stage):
    end: int

    name = "end"

    def options(self) -> dict[str, Any]:
        return {"end_token": self.end}

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return self.apply(table).schema

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        tokens, lengths = rows.real_tokens(table)
        table = rows.reject(table, lengths == 0, "no_tokens")
        ends = np.cumsum(lengths)
        lacks = lengths > 0
        lacks[lacks] = tokens[ends[lacks] - 1] != self.end
        tokens = tokens.astype(np.promote_types(tokens.dtype, np.int32), copy=False)
        offsets = pa.array(np.append(0, ends + np.cumsum(lacks)), pa.int32())
        ids = pa.ListArray.from_arrays(offsets, np.insert(tokens, ends[lacks], self.end))
        return rows.with_column(
            table.select([n for n in table.column_names if n not in ("attention_mask", rows.TOKENS)]), IDS, ids
        )

    def shorten(self, row: pa.Table, tokens: int) -> pa.Table:
        ids = pa.array([[*row[IDS][0].as_py()[: tokens - 1], self.end]], row[IDS].type)
        return rows.with_column(rows.with_column(row, IDS, ids), rows.CUT, pa.array([True])).select(row.column_names)


@dataclass(frozen=True)
class _PackRows(Stage):
    """Packs one partition on its own."""

    layout: str
    width: int
    pad: int

    name = "pack"
    merges_rows = True

    def options(self) -> dict[str, Any]:
        return {"layout": self.layout, "max_length": self.width, "pad_token": self.pad}

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return self.apply(table).schema

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        sides = rows.sides(rows.kept(table)) or [(None, table.slice(0, 0))]
        return pa.concat_tables(self._pack(documents, side) for side, documents in sides)

    def _pack(self, documents: pa.Table, side: str | None) -> pa.Table:
        tokens, lengths = rows.real_tokens(documents)
        plan = LAYOUTS[self.layout](lengths, self.width)
        pieces = pa.LargeListViewArray.from_arrays(plan.starts, plan.lengths, pa.array(tokens))
        used = np.diff(np.append(0, np.cumsum(plan.lengths))[plan.bounds])
        mask = np.arange(self.width) < used[:, None]
        ids = np.full(mask.shape, self.pad, tokens.dtype)
        ids[mask] = np.asarray(pieces.flatten())
        starts = np.arange(len(used) + 1) * self.width
        table = pa.table(
            {
                IDS: as_lists(starts, ids.ravel()),
                "attention_mask": as_lists(starts, mask.ravel().view(np.int8)),
                "document_lengths": as_lists(plan.bounds, plan.lengths.astype(np.int32)),
            }
        )
        if rows.SPLIT in documents.column_names:
            table = table.append_column(rows.SPLIT, pa.repeat(pa.scalar(side, pa.string()), len(used)))
        return rows.with_ledger(table)


@dataclass(frozen=True)
class Pack(CorpusStage):
    """Divides all tokens into even parts first, so that the input's partitions leave no mark on the rows."""

    packer: _PackRows

    name = "pack"
    merges_rows = True

    def options(self) -> dict[str, Any]:
        return self.packer.options()

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return self.packer.result_schema(table)

    def lazily(self, frame: dd.DataFrame) -> dd.DataFrame:
        return self.packer.lift(frame)

    def run(self, frame: dd.DataFrame, passes: Passes) -> dd.DataFrame:
        staged = passes.gather(frame, "tokenize")
        partitions = [
            tuple(Span(side[index], start, stop, stop - start) for index, start, stop in stretch)
            for side in by_side(staged.pieces)
            for stretch in divide([piece.tokens for piece in side], PART_TOKENS, self.packer.width)
        ]
        cut = _cut_tokens if self.packer.layout == "packed" else _cut_documents
        return self.packer.lift(replace(staged, partitions=partitions, cut=cut).frame())


def _offsets(table: pa.Table) -> Indices:
    return np.append(0, np.cumsum(pc.list_value_length(table[IDS]), dtype=np.int64))


def _cut_documents(table: pa.Table, start: int, stop: int) -> pa.Table:
    """The documents that begin in this span of tokens."""
    first, last = np.searchsorted(_offsets(table), [start, stop])
    return table.slice(first, last - first)


def _cut_tokens(table: pa.Table, start: int, stop: int) -> pa.Table:
    """Exactly this span of tokens, so its first and last document may be incomplete."""
    offsets = _offsets(table)
    first, last = np.searchsorted(offsets, start, side="right") - 1, np.searchsorted(offsets, stop)
    table = table.slice(first, last - first)
    bounds = np.clip(offsets[first : last + 1], start, stop) - offsets[first]
    return rows.with_column(table, IDS, as_lists(bounds, np.asarray(pc.list_flatten(table[IDS]))))
