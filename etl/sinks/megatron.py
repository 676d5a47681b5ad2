"""`write_megatron`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from etl.base import rows
from etl.base.errors import InputError
from etl.base.storage import Where
from etl.base.token_columns import IDS, LENGTHS, MASK, ORIGINS, POSITIONS, PROVENANCE, SOURCES, SOURCES_SUFFIX
from etl.run.output import DataFile, Folder, Outcome, Summary
from etl.run.write import Append, Create, CutRule, Evenly, Frames, Sink, pipelines_of
from etl.sinks.megatron_files import narrowed, token_type, write_index, write_tokens
from etl.sinks.parquet import ParquetParts
from etl.sinks.parts import write_parts
from etl.sinks.usage import megatron_usage

# Megatron opens every pair on every rank, so pairs are few and large. Their index must still fit a worker's memory.
PAIR_TOKENS, PAIR_SEQUENCES = 1 << 31, 1 << 22


def write_megatron(
    frame: Frames,
    out: Where,
    *,
    vocabulary_size: int | None = None,
    tokens: int | str | None = None,
    part_size: int | str | None = None,
    **options: Any,
) -> Summary:
    """Run `frame` and write its `input_ids` as the `.bin` and `.idx` pairs that Megatron-Core reads.

    Each row becomes one sequence, without its padding. Tokens take two bytes if the vocabulary of `etl.tokenize`, or
    else `vocabulary_size`, allows it, and four otherwise. The summary gives the data path to pass to Megatron.

    The other options are those of `write_parquet`.

    >>> ids = etl.tokenize(etl.read("corpus/"), "openai-community/gpt2", layout="ragged", add_end_token=True)
    >>> etl.write_megatron(ids, "megatron/").about["data_path"]
    ['.../megatron/part-00000']
    """
    pipelines = pipelines_of(frame)
    for pipeline in pipelines:
        rows.require_tokens(pipeline.schema)
    sizes = [vocabulary_size or pipeline.about().get("vocabulary_size", 0) for pipeline in pipelines]
    names = pipelines[0].schema.names
    sources = [name for name in (SOURCES, POSITIONS, LENGTHS) if name in names] if set(PROVENANCE) <= set(names) else []
    sink = MegatronPairs(token_type(max(sizes)) if all(sizes) else "int32", sources)
    frames = [pipeline.narrowing().frame for pipeline in pipelines]
    return write_parts(frames, out, sink, part_size=part_size, tokens=tokens, **options)


@dataclass(frozen=True)
class MegatronPairs(Sink):
    dtype: str
    source_columns: Sequence[str] = ()
    """They say where each sequence came from, and go to a Parquet file beside each pair."""

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (".bin", ".idx", *([SOURCES_SUFFIX] if self.source_columns else []))

    @property
    def cut(self) -> CutRule:
        return Evenly(self._prepare, self._fill)

    def options(self) -> dict[str, Any]:
        return {"format": "megatron", "token_type": self.dtype}

    @contextmanager
    def open(self, create: Create, schema: pa.Schema) -> Iterator[Append]:
        data, lengths, append_sources = create(".bin"), [], None
        with ExitStack() as stack:
            if self.source_columns:
                columns = pa.schema(map(schema.field, self.source_columns))
                append_sources = stack.enter_context(ParquetParts().open(lambda _: create(SOURCES_SUFFIX), columns))

            def append(table: pa.Table) -> None:
                for tokens, sizes in self._batches(table):
                    write_tokens(data, tokens)
                    lengths.append(sizes.astype(np.int32))
                if append_sources:
                    append_sources(table.select(self.source_columns))

            yield append
        write_index(create(".idx"), np.concatenate(lengths), self.dtype)

    def finish(self, folder: Folder, files: Sequence[DataFile], counts: Mapping[str, int]) -> Outcome:
        return Outcome(about={"token_type": self.dtype, **megatron_usage(folder, files, self.dtype).about})

    def _prepare(self, table: pa.Table) -> pa.Table:
        chunks = [
            pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), tokens)
            for tokens, lengths in self._batches(table)
        ]
        ids = pa.chunked_array(chunks, pa.large_list(pa.type_for_alias(self.dtype)))
        recorded = (ORIGINS, LENGTHS) if ORIGINS in table.column_names else ()
        marks = [name for name in (rows.CUT, rows.SPLIT, *recorded) if name in table.column_names]
        return pa.table({IDS: ids, **{name: table[name] for name in (*marks, *self.source_columns)}})

    def _fill(self, sequences: int, tokens: int, part_size: int | None) -> float:
        most = part_size / np.dtype(self.dtype).itemsize if part_size else PAIR_TOKENS
        return max(tokens / most, sequences / PAIR_SEQUENCES)

    def _batches(self, table: pa.Table) -> Iterator[tuple[NDArray[Any], NDArray[np.int64]]]:
        """Each chunk's tokens in their final type, and its rows' lengths. Joining the chunks would copy them."""
        for batch in table.select([name for name in (IDS, MASK) if name in table.column_names]).to_batches():
            tokens, lengths = rows.real_tokens(pa.Table.from_batches([batch]))
            try:
                tokens = narrowed(tokens, self.dtype)
            except OverflowError as error:
                raise InputError(f"The {error}. Pass the true vocabulary_size, with overwrite=True.") from None
            yield tokens, lengths
