"""`write_jsonl`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import zstandard

from etl.base.errors import UsageError
from etl.base.storage import Location, Where
from etl.run.output import Summary
from etl.run.write import Frames
from etl.sinks.parts import write_parts

SUFFIXES = {"none": ".jsonl", "zstd": ".jsonl.zst"}
_BATCH_ROWS = 512


@dataclass(frozen=True)
class JsonLinesParts:
    suffix: str

    @contextmanager
    def open(self, file: BinaryIO, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
        packer = zstandard.ZstdCompressor(write_checksum=True).compressobj() if self.suffix.endswith(".zst") else None
        encoder, names = msgspec.json.Encoder(enc_hook=str, decimal_format="number"), schema.names

        def append(table: pa.Table) -> None:
            for start in range(0, table.num_rows, _BATCH_ROWS):
                values = zip(*map(_values, table.slice(start, _BATCH_ROWS).columns), strict=True)
                lines = encoder.encode_lines([dict(zip(names, row, strict=True)) for row in values])
                file.write(packer.compress(lines) if packer else lines)

        yield append
        if packer:
            file.write(packer.flush())


def write_jsonl(
    frame: Frames,
    out: Where,
    *,
    compression: str | None = None,
    name_by_input: bool = False,
    part_size: int | str | None = None,
    **options: Any,
) -> Summary:
    """Run `frame` and write an object a line, in unescaped UTF-8, as `part-00000.jsonl` onward.

    An `out` that ends in `.jsonl` or `.jsonl.zst` is one local file instead. `compression` is `none` or `zstd`.
    The other options are those of `write_parquet`.

    >>> docs = etl.read("corpus/").pipe(etl.filter_text).pipe(etl.count_tokens, "openai-community/gpt2")
    >>> etl.write_jsonl(docs, "sample.jsonl", tokens="5k", order="shuffled").complete
    True
    """
    if compression not in (None, *SUFFIXES):
        raise UsageError(f"There is no compression {compression!r}. Choose from {', '.join(SUFFIXES)}.")
    single = single_file_compression(out)
    if single and compression not in (None, single):
        raise UsageError(f"With compression {compression}, the file's name must end in {SUFFIXES[compression or '']}.")
    parts = JsonLinesParts(SUFFIXES[single or compression or "none"])
    return write_parts(
        frame, out, parts, name_by_input=name_by_input, part_size=part_size, single=bool(single), **options
    )


def single_file_compression(out: Where) -> str | None:
    """The compression of the one file that `out` names, or None where it names a folder."""
    name = Location.of(out).name.lower()
    return next((kind for kind, suffix in SUFFIXES.items() if name.endswith(suffix)), None)


def _values(column: pa.ChunkedArray) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if isinstance(column.type, pa.JsonType):
        # Outside a string a line break is only white space, and inside one it is escaped.
        return [None if value is None else msgspec.Raw(value.replace("\n", " ").replace("\r", " ")) for value in values]
    return values
