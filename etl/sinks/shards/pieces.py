"""The work of a worker: a partition into a staged piece, pieces into a shard, or partitions straight into a shard.

A piece holds the tar bytes of its samples, and then the offset of each, so that any run of them is one byte range.
"""

from __future__ import annotations

import struct
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby, islice
from typing import Any

import msgspec
import pyarrow as pa

from etl.base import rows
from etl.base.archive import Archive, stored_blocks
from etl.base.errors import OutputError
from etl.base.inputs import InputFile
from etl.base.sample_keys import split_name
from etl.base.storage import Location
from etl.base.tar import Bytes, TarReader
from etl.run.graph.ledger import reject_lines, settle
from etl.run.output.folder import FileWriter, Folder
from etl.run.output.records import DataFile, Receipt, Rows
from etl.sinks.shards.file import Batches, ShardFormat, ShardWriter, shard_unit
from etl.sinks.shards.members import check_samples, encode

_OFFSET = struct.Struct("<q")


class Piece(msgspec.Struct, omit_defaults=True):
    """What a partition's receipt says of its samples."""

    samples: int = 0
    name: str = ""
    """Unique to the attempt, because a fetch can give other rows the second time."""
    bytes: int = 0
    digest: str = ""
    first_key: str = ""
    last_key: str = ""
    sizes: list[int] = []
    """The bytes of each sample, where shards have a cap."""

    @classmethod
    def of(cls, receipt: Receipt) -> Piece:
        return msgspec.convert(receipt.state, cls)


@dataclass
class Written:
    """What became of some partitions. The driver commits it, so a task that Dask runs twice counts once."""

    piece: Piece = field(default_factory=Piece)
    files: list[DataFile] = field(default_factory=list)
    kept: int = 0
    dropped: int = 0
    rejected: list[pa.Table] = field(default_factory=list)

    @property
    def rows(self) -> Rows:
        reasons = Counter(reason for table in self.rejected for reason in table[rows.REASON].to_pylist())
        return Rows.of(self.kept, reasons + Counter({rows.DROPPED_BY_USER: self.dropped}))

    def commit(self, folder: Folder, unit: str, methods: Sequence[str]) -> Receipt:
        return folder.commit(
            unit,
            kept=self.kept,
            files=self.files,
            rejects=chain.from_iterable(map(reject_lines, self.rejected)),
            unlisted={rows.DROPPED_BY_USER: self.dropped},
            methods=methods,
            state=msgspec.to_builtins(self.piece),
        )


@dataclass(frozen=True)
class PieceWriter:
    """`counts` and `arguments` are the arguments of `settle` for each partition, end to end, where Dask sees them."""

    folder: Folder
    staging: Location
    fmt: ShardFormat
    key: str
    extensions: Sequence[str]
    methods: Sequence[str]

    def stage(self, unit: str, counts: Sequence[int], *arguments: Any) -> Written:
        written = Written()
        piece = written.piece
        if (samples := _unless_empty(self._samples(written, counts, arguments))) is None:
            return written
        piece.name = f"{unit}-{uuid.uuid4().hex}"
        sizes = []
        with (self.staging / piece.name).publish() as write:
            file = FileWriter(piece.name, write)
            batches = Batches(file.write)
            for parts in samples:
                sizes.append(batches.write(parts))
            batches.write(map(_OFFSET.pack, accumulate(sizes, initial=0)))
            batches.drain()
        piece.bytes, piece.digest = file.tell(), file.record(0).sha256[:24]
        piece.sizes = [] if self.fmt.max_size is None else sizes
        return written

    def direct(self, number: int, counts: Sequence[int], *arguments: Any) -> Written:
        written = Written()
        if (samples := _unless_empty(self._samples(written, counts, arguments))) is not None:
            file = self._shard(number, chain.from_iterable(samples))
            written.files.append(file.record(written.piece.samples))
        return written

    def assemble(self, number: int, reused: int, runs: Sequence[tuple[Piece, int, int]], state: Any) -> Receipt:
        """Commit a shard: the first `reused` samples of the one that it replaces, and then these runs.

        Their rows were counted when their pieces were.
        """
        head = self._head(self.folder.root / self.fmt.name(number), reused) if reused else ()
        file = self._shard(number, chain(head, chain.from_iterable(self._read(*run) for run in runs)))
        files = [file.record(reused + sum(stop - start for _, start, stop in runs))]
        return self.folder.commit(shard_unit(number), files=files, methods=self.methods, state=state)

    def _head(self, shard: Location, samples: int) -> Iterator[Bytes]:
        if (entry := shard.stat()) is None:
            raise OutputError(f"{shard} was deleted while the job ran.")
        members = TarReader(Archive.open(InputFile(shard, *entry)))
        # It is read to its end, so that its checksum vouches for what is copied.
        for index, (_, sample) in enumerate(groupby(members, lambda member: split_name(member.name)[0])):
            for member in sample if index < samples else ():
                yield member.header
                yield from member.body

    def _shard(self, number: int, chunks: Iterable[Bytes]) -> FileWriter:
        with self.folder.create(self.fmt.name(number)) as file, ShardWriter(file.write, self.fmt) as shard:
            shard.write(chunks)
        return file

    def _read(self, piece: Piece, start: int, stop: int) -> Iterator[bytes]:
        location = self.staging / piece.name
        table = piece.bytes - _OFFSET.size * (piece.samples + 1)

        def offset(sample: int) -> int:
            if sample in (0, piece.samples):
                return table if sample else 0
            with location.open(piece.bytes) as file:
                file.seek(table + _OFFSET.size * sample)
                return int(_OFFSET.unpack(file.read(_OFFSET.size))[0])

        return stored_blocks(location, piece.bytes, offset(start), offset(stop))

    def _samples(self, written: Written, counts: Sequence[int], arguments: Sequence[Any]) -> Iterator[list[Bytes]]:
        """Compute one partition at a time, noting the fate of its rows in `written`."""
        remaining, piece = iter(arguments), written.piece
        for count in counts:
            settled = settle(*islice(remaining, count))
            checked = check_samples(settled.kept, self.key, self.extensions, piece.last_key)
            good, bad = rows.kept(checked), rows.rejected(checked.select(rows.LEDGER.names))
            tally = settled.tally()
            written.kept += max(0, tally["kept"] - bad.num_rows)
            written.dropped += tally["unlisted"][rows.DROPPED_BY_USER]
            written.rejected += (rows.rejected(settled.ledger), bad)
            if good.num_rows:
                piece.samples += good.num_rows
                piece.first_key = piece.first_key or good[self.key][0].as_py()
                piece.last_key = good[self.key][-1].as_py()
                yield from encode(good, self.key, self.extensions)
            del settled, checked, good, tally  # before the next partition is computed


def _unless_empty(samples: Iterator[list[Bytes]]) -> Iterator[list[Bytes]] | None:
    first = next(samples, None)
    return None if first is None else chain([[b"".join(first)]], samples)
