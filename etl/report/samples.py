"""Reading a little of an output, and of the inputs that its rejects point to."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from etl.base import rows
from etl.base.errors import EtlError
from etl.base.inputs import InputFile, Split
from etl.base.origins import read_rows
from etl.base.sizes import MIB
from etl.base.storage import Entry
from etl.base.tars.archive import Archive
from etl.base.tars.sample_keys import split_name
from etl.base.tars.tar import TarReader, text
from etl.base.token_columns import IDS
from etl.report.origin import Origin, origins_of
from etl.report.output_rows import parts_of
from etl.report.passages import Document, documents_of
from etl.run.output import DataFile, Folder
from etl.sinks.megatron_files import read_first_lengths
from etl.sources import lines
from etl.sources.formats.text_pointers import has_pointers, with_text
from etl.stats.columns import ColumnTally, Sizes

FILES = 8
ROWS_IN_A_FILE = 1000
BYTES_OF_A_FILE = 16 * MIB
PICTURES = 48
SHOWN_ROWS = 4
_THUMBNAIL = (200, 200)
_MOST_PIXELS = 50_000_000
_PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP")
_PICTURE_ENDINGS = (b"jpg", b"jpeg", b"png", b"webp", b"gif", b"avif", b"bmp")
Beside = Sequence[Mapping[str, Any]]
"""For each of a file's first rows that is shown, what its sidecar records."""


@dataclass
class Picture:
    key: str
    caption: str = ""
    jpeg: str = ""
    """A thumbnail in base64, or nothing for a sample without a picture."""
    facts: list[str] = field(default_factory=list)


@dataclass
class Sample:
    unit: str = ""
    """What `lengths` count."""
    lengths: list[int] = field(default_factory=list)
    token_rows: list[list[Document]] = field(default_factory=list)
    texts: list[tuple[str, Origin | None]] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    columns: ColumnTally = field(default_factory=ColumnTally)

    def add(self, file: InputFile, beside: Beside, text_column: str, pictures: int) -> None:
        if file.name.endswith(".parquet"):
            self._add_table(_first_rows(file), beside, text_column)
        elif file.name.endswith(".bin"):
            self._add_megatron(file, beside)
        elif file.name.endswith((".tar", ".tar.zst")):
            self._add_shard(file, pictures)
        elif file.name.endswith((".jsonl", ".jsonl.zst")):
            stop = min(file.size, MIB)
            found = lines.read(Split(file, 0, stop, 0)).split()[0][:ROWS_IN_A_FILE]
            records = list(map(msgspec.json.decode, found))
            texts = [record.pop(text_column if text_column in record else "text", None) for record in records]
            self._add_texts(texts, beside)
            self.columns.count(pa.table({}), _sizes_of(texts), records)

    def _add_table(self, table: pa.Table, beside: Beside, text_column: str) -> None:
        if "input_ids" in table.column_names and (counts := rows.token_counts(table)) is not None:
            self.unit = "tokens in a row"
            self.lengths += counts.tolist()
            first = table.slice(0, len(beside)).to_pylist()
            self.token_rows += [documents_of({**row, **more}) for row, more in zip(first, beside, strict=False)]
            self.columns.count(table, counts)
        elif name := next((name for name in (text_column, "text") if name in table.column_names), None):
            self._add_texts(texts := table[name].to_pylist(), beside)
            self.columns.count(table.drop_columns(name), _sizes_of(texts))
        else:
            self.columns.count(table, np.zeros(table.num_rows, np.int64))

    def _add_megatron(self, file: InputFile, beside: Beside) -> None:
        index = file.location.parent / f"{file.location.name.removesuffix('.bin')}.idx"
        if entry := index.stat():
            with index.open(entry.size) as raw:
                lengths, dtype = read_first_lengths(raw, ROWS_IN_A_FILE)
            with file.location.open(file.size) as raw:
                for length, more in zip(lengths, beside, strict=False):
                    ids = np.frombuffer(raw.read(length * np.dtype(dtype).itemsize), dtype)
                    self.token_rows.append(documents_of({IDS: ids.tolist(), **more}))
            self.unit = "tokens in a sequence"
            self.lengths += lengths

    def _add_texts(self, values: Sequence[Any], beside: Beside) -> None:
        texts = [value for value in values if isinstance(value, str)]
        self.unit = "characters in a document"
        self.lengths += map(len, texts)
        first = [(value, more) for value, more in zip(values, beside, strict=False) if isinstance(value, str)]
        self.texts += [(text, next(iter(origins_of(more)), None)) for text, more in first]

    def _add_shard(self, file: InputFile, wanted: int) -> None:
        self.unit = "bytes in a sample"
        found: dict[bytes, Picture] = {}
        sizes: dict[bytes, int] = {}
        fields: dict[bytes, bytes] = {}
        for member in TarReader(Archive.open(file)):
            key, extension = split_name(member.name)
            sizes[key] = sizes.get(key, 0) + member.size
            is_small = member.kind == "file" and member.size < BYTES_OF_A_FILE
            if is_small and extension.lower() == b"json":
                fields[key] = member.content()
            if key in found or len(found) < wanted:
                picture = found.setdefault(key, Picture(text(key)))
                if is_small and extension.lower().endswith(_PICTURE_ENDINGS) and not picture.jpeg:
                    picture.jpeg, fact = _thumbnail(member.content())
                    picture.facts.append(fact)
                elif is_small and extension.lower() == b"txt":
                    picture.caption = member.content()[:2000].decode(errors="replace")
                else:
                    picture.facts.append(text(extension))
            if member.offset + member.size > BYTES_OF_A_FILE or len(sizes) > ROWS_IN_A_FILE:
                if len(sizes) > 1:
                    del sizes[key]  # it may have more members
                break
        self.lengths += sizes.values()
        self.pictures += found.values()
        self.columns.count(pa.table({}), np.zeros(len(sizes), np.int64), list(map(fields.get, sizes)))


def spread(items: Sequence[Any], count: int) -> list[Any]:
    """Up to `count` items from the first to the last."""
    if len(items) <= count:
        return list(items)
    return [items[index * (len(items) - 1) // (count - 1)] for index in range(count)]


def _sizes_of(texts: Sequence[Any]) -> Sizes:
    return np.array([len(each.encode()) if isinstance(each, str) else 0 for each in texts], np.int64)


def _first_rows(file: InputFile) -> pa.Table:
    with file.location.open(file.size) as raw:
        batches = []
        for batch in _bounded(
            pq.ParquetFile(raw, pre_buffer=False, buffer_size=MIB).iter_batches(ROWS_IN_A_FILE // 10)
        ):
            batches.append(batch)
            if len(batches) == 10:
                break
    table = pa.Table.from_batches(batches)
    return with_text(table, file.location) if has_pointers(table.schema) else table


def _bounded(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    read = 0
    while read < BYTES_OF_A_FILE and (batch := next(batches, None)) is not None:
        read += batch.nbytes
        yield batch


def _thumbnail(data: bytes) -> tuple[str, str]:
    """A new small JPEG, so that the page holds none of the file's own bytes, and a description of the original."""
    try:
        with Image.open(io.BytesIO(data), formats=_PICTURE_FORMATS) as image:
            fact = f"{image.width} x {image.height}"
            if image.width * image.height > _MOST_PIXELS:
                return "", f"{fact}, too large to show"
            image.thumbnail(_THUMBNAIL)
            small = io.BytesIO()
            image.convert("RGB").save(small, "JPEG", quality=80)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return "", "not a readable picture"
    return base64.b64encode(small.getvalue()).decode(), fact


def sample_of(
    folder: Folder, files: Sequence[DataFile], listing: Mapping[str, Entry], problems: list[str]
) -> tuple[list[InputFile], Sample]:
    """A few of an output's `files`, and their first rows. One that cannot be read is added to `problems`."""
    text_column, sample = folder.job().options.get("text_column", "text"), Sample()
    readable = [file for file in files if file.rows]
    chosen = [InputFile(folder.root / file.name, *listing[file.name]) for file in spread(readable, FILES)]
    parts = {str(part.place): part for part in parts_of(folder)}
    for file in chosen:
        try:
            part = parts[file.name]
            count = min(part.file.rows, -(-SHOWN_ROWS // len(chosen)))
            beside = read_rows(part.sidecar, 0, count).to_pylist() if part.sidecar else [{}] * count
            sample.add(file, beside, text_column, -(-PICTURES // len(chosen)))
        except (EtlError, pa.ArrowException, ValueError) as error:
            problems.append(f"{file.name} could not be read: {error}")
    return chosen, sample
