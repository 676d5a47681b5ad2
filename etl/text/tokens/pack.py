"""The stages that end each document with the end token and pack documents into rows of one length."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import counters, rows
from etl.base.arrays import joined_ranges
from etl.base.errors import UsageError
from etl.base.sizes import plural
from etl.base.token_columns import IDS, LABELS, LENGTHS, MASK, ORIGINS, PART_TOKENS, PROVENANCE
from etl.run.corpus import Corpus, CorpusStage
from etl.run.graph import Shorten, Stage, empty_table
from etl.text.characters import Indices
from etl.text.tokens import per_token
from etl.text.tokens.bins import best_fit, concatenate
from etl.text.tokens.layout import as_lists
from etl.text.tokens.provenance import record_sources

LAYOUTS = {"packed": concatenate, "best-fit": best_fit}
NO_TOKENS = "no_tokens"
_NARROW_IDS = 1 << 16


def pack(
    frame: dd.DataFrame,
    max_length: int,
    *,
    end_token_id: int,
    pad_token_id: int | None = None,
    layout: str = "packed",
    keep: Sequence[str] | None = None,
    provenance: bool = False,
) -> dd.DataFrame:
    """Pack documents that are tokenized already, one a row in `input_ids`, into rows of `max_length` tokens.

    `etl.tokenize(..., layout="packed")` does this with the tokenizer's own ids.

    Columns with a number for each token, such as `labels`, are packed alike, and the others are left behind. To tell
    which lists besides `labels` those are, the first partition is computed at once, unless `keep` names them.
    With `provenance`, a row records the input and the position of each of its documents.

    >>> ids = etl.read("corpus/").pipe(etl.tokenize, "openai-community/gpt2", layout="ragged")
    >>> packed = etl.pack(ids, 2048, end_token_id=50256, layout="best-fit")
    """
    if layout not in LAYOUTS:
        raise UsageError(f"pack takes the layout 'packed' or 'best-fit', not {layout!r}.")
    rows.require_tokens(empty_table(frame).schema)
    carried = per_token.chosen(frame, keep)
    if set(PROVENANCE) <= set(frame.columns):
        # What the rows record stays, unless they were packed before: each of those now becomes one document.
        provenance = LENGTHS in frame.columns
    documents = _EndDocuments(end_token_id, carried, narrows=True).lift(record_sources(frame) if provenance else frame)
    return fill_rows(documents, layout, max_length, end_token_id if pad_token_id is None else pad_token_id, carried)


def fill_rows(frame: dd.DataFrame, layout: str, width: int, pad: int, carried: tuple[str, ...]) -> dd.DataFrame:
    """Pack rows that have no padding as they are, with the `carried` columns and any record of their sources."""
    if not 1 <= width <= PART_TOKENS:
        raise UsageError(f"A packed row holds from 1 to {PART_TOKENS:,} tokens, not {width:,}.")
    schema = empty_table(frame).schema
    left = tuple(name for name in per_token.lists_of_numbers(schema) if name not in carried)
    return Pack(_PackRows(layout, width, pad, carried, schema.field(IDS).type.value_type), left).lift(frame)


def end_documents(frame: dd.DataFrame, end_token_id: int) -> dd.DataFrame:
    """End each row of `input_ids` with the end token, unless it ends with one already. Padding is taken off."""
    rows.require_tokens(empty_table(frame).schema)
    return _EndDocuments(end_token_id, ()).lift(frame)


@dataclass(frozen=True)
class _EndDocuments(Stage):
    end: int
    carried: tuple[str, ...]
    narrows: bool = False
    """True if ids that fit two bytes are given in that type, whichever is declared."""

    name = "end"
    ignores_order = is_quick = True

    def narrowing(self) -> Stage:
        return replace(self, narrows=True)

    def options(self) -> dict[str, Any]:
        return {"end_token": self.end}

    def transform(self, table: pa.Table, prepared: None) -> pa.Table:
        """It works on all rows, since taking out the rejected ones would copy the ids of the others twice more."""
        # Chunk by chunk, because an array for the whole partition is too large for the allocator to reuse.
        sizes = [len(chunk) for chunk in table[IDS].chunks] or [0]
        starts = np.cumsum(sizes) - sizes
        ended = [self._end(table.slice(start, size)) for start, size in zip(starts, sizes, strict=True)]
        return pa.concat_tables(ended, promote_options="permissive")

    def _end(self, table: pa.Table) -> pa.Table:
        for name in self.carried:
            table = rows.reject(table, ~per_token.fits(table, name), "uneven_columns", f"{name} and {IDS} differ")
        # The columns of a rejected row need not line up.
        used = rows.alive(table) if self.carried else np.ones(table.num_rows, bool)
        documents = table if used.all() else table.filter(used)
        tokens, counts = rows.real_tokens(documents)
        lengths = np.zeros(table.num_rows, np.int64)
        lengths[used] = counts
        table = rows.reject(table, lengths == 0, NO_TOKENS)
        ends = np.cumsum(lengths)
        lacks = lengths > 0
        lacks[lacks] = tokens[ends[lacks] - 1] != self.end
        offsets, places = np.append(0, ends + np.cumsum(lacks)), ends[lacks]
        for name in (IDS, *self.carried):
            values = tokens if name == IDS else per_token.real_values(documents, name)
            if name == IDS and self._can_narrow(tokens):
                values = values.astype(np.uint16, copy=False)
            elif name in (IDS, LABELS):
                values = values.astype(np.promote_types(values.dtype, np.int32), copy=False)
            added = per_token.for_end_token(name, values[places - 1], self.end)
            table = rows.with_column(table, name, as_lists(offsets, np.insert(values, places, added)))
        return table.select([name for name in table.column_names if name not in (MASK, rows.TOKENS)])

    def _can_narrow(self, tokens: per_token.Values) -> bool:
        if not self.narrows or not len(tokens) or not 0 <= self.end < _NARROW_IDS:
            return False
        return bool(tokens.min() >= 0 and tokens.max() < _NARROW_IDS)

    def shortener(self, columns: Collection[str]) -> Shorten | None:
        return None if rows.TOKENS in columns else self._shorten

    def _shorten(self, row: pa.Table, tokens: int) -> pa.Table:
        for name in (IDS, *self.carried):
            values = np.asarray(pc.list_flatten(row[name]))[:tokens].copy()
            values[-1:] = per_token.for_end_token(name, values[-2:][:1], self.end)
            row = rows.with_column(row, name, as_lists(np.array([0, tokens]), values))
        return rows.with_column(row, rows.CUT, pa.array([True])).select(row.column_names)


@dataclass(frozen=True)
class _PackRows(Stage):
    """Packs one partition on its own."""

    layout: str
    width: int
    pad: int
    carried: tuple[str, ...]
    id_type: pa.DataType
    """Of the packed ids. Those of the documents may be narrower."""

    name = "pack"
    merges_rows = True

    def options(self) -> dict[str, Any]:
        return {"layout": self.layout, "max_length": self.width, "pad_token": self.pad}

    def transform(self, table: pa.Table, prepared: None) -> pa.Table:
        subsets = rows.subsets(rows.kept(table)) or [(None, table.slice(0, 0))]
        return pa.concat_tables(self._pack(documents, subset) for subset, documents in subsets)

    def _pack(self, documents: pa.Table, subset: str | None) -> pa.Table:
        offsets = _offsets(documents)
        plan = LAYOUTS[self.layout](np.diff(offsets), self.width)
        used = np.diff(np.append(0, np.cumsum(plan.lengths))[plan.bounds])
        mask = np.arange(self.width, dtype=np.int32) < used.astype(np.int32)[:, None]
        starts = np.arange(len(used) + 1) * self.width
        counters.add(self.name, f"_{subset or rows.TRAIN}_rows", len(used))
        counters.add(self.name, "_tokens", offsets[-1])
        # A row is its segments, and then a range of the padding that follows the last document.
        firsts = np.insert(plan.starts, plan.bounds[1:], offsets[-1])
        sizes = np.insert(plan.lengths, plan.bounds[1:], self.width - used)

        def filled(name: str, pad: int) -> pa.ListArray:
            values = pc.list_flatten(documents[name])
            dtype = (self.id_type if name == IDS else values.type).to_pandas_dtype()
            # Narrow ids stay narrow until they are in their places, if the padding allows it.
            padding = np.full(self.width, pad, np.uint16 if name == IDS and 0 <= pad < _NARROW_IDS else dtype)
            joined = np.concatenate([*map(np.asarray, values.chunks), padding])
            return as_lists(starts, joined_ranges(joined, firsts, sizes).astype(dtype, copy=False))

        packed = {
            IDS: filled(IDS, self.pad),
            MASK: as_lists(starts, mask.ravel().view(np.int8)),
            **{name: filled(name, per_token.for_padding(name)) for name in self.carried},
            LENGTHS: as_lists(plan.bounds, plan.lengths.astype(np.int32)),
        }
        recorded = [*PROVENANCE] if set(PROVENANCE) <= set(documents.column_names) else []
        if recorded := recorded + [ORIGINS] * (ORIGINS in documents.column_names):
            owners = np.searchsorted(offsets, plan.starts, side="right") - 1
            for name in recorded:
                packed[name] = as_lists(plan.bounds, pc.list_element(documents[name], 0).take(owners).combine_chunks())
        if rows.SPLIT in documents.column_names:
            packed[rows.SPLIT] = pa.repeat(pa.scalar(subset, pa.string()), len(used))
        return rows.with_status(pa.table(packed))


@dataclass(frozen=True)
class Pack(CorpusStage):
    """Divides all tokens into even parts first, so that the input's partitions leave no mark on the rows."""

    packer: _PackRows
    left_behind: tuple[str, ...]

    name = "pack"
    merges_rows = True

    def options(self) -> dict[str, Any]:
        return self.packer.options()

    def notes(self) -> list[str]:
        return [f"packing left behind the lists in {', '.join(self.left_behind)}"] if self.left_behind else []

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        if counts.get("pack._tokens", 0) != counts.get("tokens"):
            return []  # a later step dropped rows, or an earlier release wrote some
        packed = {}
        for subset in (rows.TRAIN, rows.VALIDATION):
            if documents := counts.get(f"pack._{subset}_documents"):
                packed[subset] = f"{plural(documents, 'document')} into {plural(counts[f'pack._{subset}_rows'], 'row')}"
        if rows.VALIDATION in packed:
            return ["packed " + ", and ".join(f"{text} for {subset}" for subset, text in packed.items())]
        return [f"packed {text}" for text in packed.values()]

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return self.packer.transform(table, None).schema

    def build(self, frame: dd.DataFrame, corpus: Corpus) -> dd.DataFrame:
        packer = self.packer
        cut = partial(_cut_tokens, packer.carried) if packer.layout == "packed" else _cut_documents
        return packer.lift(
            corpus.divide(frame, partial(_what_is_packed, packer.carried), PART_TOKENS, packer.width, cut)
        )


def _offsets(table: pa.Table) -> Indices:
    return np.append(0, np.cumsum(pc.list_value_length(table[IDS]), dtype=np.int64))


def _what_is_packed(carried: Sequence[str], table: pa.Table, number: int) -> pa.Table:
    wanted = (IDS, *carried, *PROVENANCE, ORIGINS, rows.SPLIT)
    return table.select([name for name in wanted if name in table.column_names])


def _count_documents(block: pa.Table, count: int) -> None:
    is_held_out = rows.SPLIT in block.column_names and block[rows.SPLIT][0].as_py() == rows.VALIDATION
    counters.add(Pack.name, f"_{rows.VALIDATION if is_held_out else rows.TRAIN}_documents", count)


def _cut_documents(table: pa.Table, start: int, stop: int) -> pa.Table:
    """The documents that begin in this span of tokens."""
    first, last = np.searchsorted(_offsets(table), [start, stop])
    _count_documents(table, last - first)
    return table.slice(first, last - first)


def _cut_tokens(carried: Sequence[str], table: pa.Table, start: int, stop: int) -> pa.Table:
    """Exactly this span of tokens, so its first and last document may be incomplete."""
    offsets = _offsets(table)
    first, last = int(np.searchsorted(offsets, start, side="right")) - 1, int(np.searchsorted(offsets, stop))
    _count_documents(table, last - int(np.searchsorted(offsets, start)))

    def trimmed(row: int) -> pa.Table:
        document = table.slice(row, 1)
        bounds = np.clip(offsets[row : row + 2], start, stop) - offsets[row]
        for name in (IDS, *carried):
            values = as_lists(bounds, document[name][0].values).cast(document[name].type)
            document = rows.with_column(document, name, values)
        return document

    if last - first == 1:
        return trimmed(first)
    return pa.concat_tables([trimmed(first), table.slice(first + 1, last - first - 2), trimmed(last - 1)])
