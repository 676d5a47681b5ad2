"""Running an engine on a worker: in batches, with a bounded cache, and checked against the reference."""

from __future__ import annotations

import logging
import threading
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import zstandard

from etl.base.errors import UnsoundError
from etl.base.sizes import KIB, MIB
from etl.text.tokens import prefixes
from etl.text.tokens.engines import ENGINES, FAST, Engine, Ragged, outline

CHECKED_SHARE = 0.0002
"""The reference is up to 100 times slower than a fast engine, so this costs about 2%."""
_SURELY_CHECKED_BELOW = 8 * KIB
_BATCH = 2 * MIB
_CACHE_LIMIT = 128 * MIB
# Text with spaces repeats its words, so it fills a cache this many times slower.
_SPACED_TEXT_DISCOUNT = 32
_FIRST_BYTES_PER_ID = 5.0

log = logging.getLogger("etl")


@dataclass(frozen=True)
class Definition:
    """All that a worker needs to build an engine, so that it never asks the Hub."""

    sha256: str
    reference: str
    """The engine that defines the right result: `tokenizers`, or `transformers` where that is not enough."""
    packed: bytes = field(repr=False)

    def build(self, engine: str) -> Engine:
        return ENGINES[engine](zstandard.decompress(self.packed))


class Encoder:
    def __init__(self, definition: Definition, engine: str) -> None:
        self.definition, self.name = definition, engine
        self._engine: Engine | None = definition.build(engine)
        self._is_fast = isinstance(self._engine, FAST)
        self._cached = 0.0
        self._bytes_per_id = _FIRST_BYTES_PER_ID

    @cached_property
    def _allows_cuts(self) -> bool:
        reference, packed = self.definition.reference, self.definition.packed
        return reference == "tokenizers" and prefixes.allows_cuts(outline(zstandard.decompress(packed)))

    @cached_property
    def reference(self) -> Engine:
        return self.definition.build(self.definition.reference)

    def batches(self, texts: pa.ChunkedArray | pa.Array, enough: int | None = None) -> Iterator[Ragged]:
        """The ids of `texts`, which holds no nulls, a few megabytes at a time. A seeded share is checked.

        Ids after the first `enough` of a text may be left out.
        """
        sizes = np.asarray(pc.binary_length(texts), np.int64)
        checked = _rows_to_check(sizes) if self._is_fast else np.empty(0, np.intp)
        edges = np.flatnonzero(np.diff(np.cumsum(sizes) // _BATCH)) + 1
        for start, stop in pairwise([0, *edges.tolist(), len(sizes)] if len(sizes) else []):
            batch = texts.slice(start, stop - start)
            batch = batch.combine_chunks() if isinstance(batch, pa.ChunkedArray) else batch
            result = self.encode(batch) if enough is None else self.encode_starts(batch, enough)
            for row in checked[(start <= checked) & (checked < stop)] - start:
                expected = self.reference.encode(batch.slice(row, 1)).ids
                if not np.array_equal(result.row(row)[:enough], expected[:enough]):
                    raise UnsoundError(
                        f"{self.name} and transformers disagree on the text {batch[row].as_py()[:60]!r}.", self.name
                    )
            yield result

    def encode_starts(self, texts: pa.Array, enough: int) -> Ragged:
        """At least the first `enough` ids of each text. A wrong guess of the bytes that those take costs only time."""
        if not self._allows_cuts:
            return self.encode(texts)
        starts = prefixes.shorten(texts, int(enough * self._bytes_per_id))
        result, sizes = self.encode(starts), np.asarray(pc.binary_length(starts))
        was_cut = sizes < np.asarray(pc.binary_length(texts))
        if (telling := was_cut | (result.lengths >= enough)).any():
            self._bytes_per_id = float(np.quantile(sizes[telling] / np.maximum(1, result.lengths[telling]), 0.97))
        if len(short := np.flatnonzero(was_cut & (result.lengths < enough))):
            return _replace_rows(result, short, self.encode(texts.take(short)))
        return result

    def encode(self, texts: pa.Array) -> Ragged:
        if self._engine is None or self._cached > _CACHE_LIMIT:
            self._engine, self._cached = None, 0.0  # the old one goes first, so that the two never add up
            self._engine = self.definition.build(self.name)
        try:
            result = self._engine.encode(texts)
        except (ValueError, RuntimeError) as error:
            if not self._is_fast:
                raise
            log.info("%s left a batch to the reference: %s", self.name, error)
            return self.reference.encode(texts)
        self._cached += self._engine.cache_growth * _cache_load(texts)
        if len(doubtful := self._engine.doubtful(texts, result)):
            return _replace_rows(result, doubtful, self.reference.encode(texts.take(doubtful)))
        return result


_local = threading.local()


def encoder_for(definition: Definition, engine: str) -> Encoder:
    """This thread's encoder, kept from task to task since a warm cache is what makes an engine fast."""
    encoder: Encoder | None = getattr(_local, "encoder", None)
    if encoder is None or (encoder.definition.sha256, encoder.name) != (definition.sha256, engine):
        encoder = _local.encoder = Encoder(definition, engine)
    return encoder


def _cache_load(texts: pa.Array) -> float:
    """About how many bytes of these texts are new to a cache. A few rows tell the script well enough."""
    some = texts.slice(0, len(texts) // 8 + 1)
    size, seen, characters = (
        pc.sum(n).as_py() or 0 for n in (pc.binary_length(texts), pc.binary_length(some), pc.utf8_length(some))
    )
    return float(size * (1.5 * (1 - characters / max(1, seen)) + 1 / _SPACED_TEXT_DISCOUNT))


def _rows_to_check(sizes: npt.NDArray[np.int64]) -> npt.NDArray[np.intp]:
    """A share of all rows and one short row for sure, seeded by the partition so that a rerun checks the same."""
    draws = np.random.default_rng(zlib.crc32(sizes.tobytes())).random(len(sizes))
    chosen = draws < CHECKED_SHARE
    if len(short := np.flatnonzero(sizes < _SURELY_CHECKED_BELOW)):
        chosen[short[draws[short].argmin()]] = True
    return np.flatnonzero(chosen)


def _replace_rows(result: Ragged, rows: npt.NDArray[np.intp], replacements: Ragged) -> Ragged:
    pieces, lengths, position = [], result.lengths, 0
    for index, row in enumerate(rows):
        pieces += [result.ids[position : result.offsets[row]], replacements.row(index)]
        position = result.offsets[row + 1]
    lengths[rows] = replacements.lengths
    return Ragged(np.concatenate([*pieces, result.ids[position:]]), np.concatenate([[0], np.cumsum(lengths)]))
