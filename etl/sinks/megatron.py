"""`write_megatron`."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import dask.dataframe as dd
import numpy as np

from etl.base import rows
from etl.base.errors import InputError
from etl.base.storage import Where
from etl.run.graph import Pipeline, empty_table
from etl.run.graph.plan import digits_for, numbered
from etl.run.output import Folder, Summary
from etl.run.output.controls import ControlOptions, Controls
from etl.run.output.records import DataFile, Receipt
from etl.run.schedule.execute import Call, Unit
from etl.run.write.budget import Budget
from etl.run.write.frames import about_of, counts_of
from etl.run.write.parts import StagedFormat
from etl.run.write.pieces import Piece, by_side, read_piece
from etl.run.write.route import write
from etl.sinks.megatron_files import token_type, write_index, write_tokens

# Megatron opens every pair on every rank, so pairs are few and large. Their index must still fit a worker's memory.
PAIR_TOKENS, PAIR_SEQUENCES = 1 << 31, 1 << 22


def write_megatron(
    frame: dd.DataFrame,
    out: Where,
    *,
    vocabulary_size: int | None = None,
    tokens: int | str | None = None,
    **controls: Unpack[ControlOptions],
) -> Summary:
    """Run `frame` and write its `input_ids` as the `.bin` and `.idx` pairs that Megatron-Core reads.

    Each row becomes one sequence, without its padding. Tokens take two bytes if the vocabulary of `etl.tokenize`, or
    else `vocabulary_size`, allows it, and four otherwise. The summary gives the data path to pass to Megatron.

    >>> ids = etl.tokenize(etl.read("clean/"), "openai-community/gpt2", layout="ragged", add_end_token=True)
    >>> etl.write_megatron(ids, "megatron/").about["data_path"]
    """
    pipeline = Pipeline.of(frame)
    rows.require_tokens(empty_table(frame).schema)
    size = vocabulary_size or about_of([pipeline]).get("vocabulary_size")
    format = MegatronPairs(token_type(size) if size else "int32")
    return write(frame, out, format, Budget.among({"tokens": tokens})[0], Controls(**controls))


@dataclass(frozen=True)
class MegatronPairs(StagedFormat):
    dtype: str

    suffixes = (".bin", ".idx")

    def options(self) -> dict[str, Any]:
        return {"format": "megatron", "token_type": self.dtype}

    def units(self, folder: Folder, pieces: Sequence[Piece], methods: Sequence[str], digits: int) -> list[Unit]:
        groups = [group for side in by_side(pieces) for group in _groups(side)]
        names = [numbered("part-", number, digits_for(len(groups), digits)) for number in range(len(groups))]
        return [
            Unit(name, partial(Call, self._write, (folder, name, group, methods)), weight=sum(p.bytes for p in group))
            for name, group in zip(names, groups, strict=True)
        ]

    def describe(self, folder: Folder, files: Sequence[DataFile]) -> tuple[list[str], dict[str, Any]]:
        stems = sorted(file.name.removesuffix(".bin") for file in files if file.name.endswith(".bin"))
        held_out = [str(folder.root / stem) for stem in stems if stem.startswith(f"{rows.VALIDATION}/")]
        train = [str(folder.root / stem) for stem in stems if not stem.startswith(f"{rows.VALIDATION}/")]
        flags = ["--train-data-path", *train, "--valid-data-path", *held_out] if held_out else ["--data-path", *train]
        about = {"token_type": self.dtype, "data_path": train, **({"valid_data_path": held_out} if held_out else {})}
        return [f"pass Megatron {shlex.join(flags)}"], about

    def _write(self, folder: Folder, unit: str, pieces: Sequence[Piece], methods: Sequence[str]) -> Receipt:
        stem = f"{pieces[0].side}/{unit}" if pieces[0].side else unit
        lengths, counts = [], Counter[str]()
        with folder.create(f"{stem}.bin") as data:
            for piece in pieces:
                table = read_piece(folder.staging / piece.name)
                tokens, sizes = rows.real_tokens(table)
                try:
                    write_tokens(data, tokens, self.dtype)
                except OverflowError as error:
                    raise InputError(f"The {error}. Pass the true vocabulary_size, with overwrite=True.") from None
                lengths.append(sizes)
                counts.update(counts_of(table))
        with folder.create(f"{stem}.idx") as index:
            write_index(index, np.concatenate(lengths), self.dtype)
        del counts["padding"]
        files = [data.record(sum(piece.rows for piece in pieces)), index.record(0)]
        return folder.commit(unit, files=files, counts=counts, methods=methods)


def _groups(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Runs of pieces of about equal size. A very small last pair could be too small for Megatron to split."""
    shares = np.cumsum([max(piece.tokens / PAIR_TOKENS, piece.rows / PAIR_SEQUENCES) for piece in pieces])
    count = int(np.ceil(shares[-1]))
    cuts = np.searchsorted(shares, shares[-1] * np.arange(1, count) / count, side="right")
    yield from ([pieces[n] for n in run] for run in np.split(np.arange(len(pieces)), cuts) if len(run))
