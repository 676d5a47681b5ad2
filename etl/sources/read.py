"""`etl.read`: files of rows as a Dask dataframe."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask.dataframe as dd
import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError, UsageError
from etl.base.inputs import InputFile, Inputs, Split, as_locations, distinct, find_files
from etl.base.sizes import MIB, parse_size, plural
from etl.base.storage import Location, concurrently
from etl.run.graph import Reader, Source, Splits
from etl.sources import columns as typing
from etl.sources import hub, lines
from etl.sources.format import Estimate, Format
from etl.sources.formats.delimited import Delimited
from etl.sources.formats.jsonl import JsonLines
from etl.sources.formats.parquet import Parquet
from etl.sources.formats.plain import PlainText

FORMATS: tuple[Format, ...] = (
    Parquet(),
    JsonLines(),
    Delimited(),
    PlainText(),
)
KINDS = "Parquet, JSON Lines, CSV, TSV or .txt"
SPLIT_SIZE = 16 * MIB
# What a row costs in memory beyond its data, so that short rows also bound a partition.
_ROW_BYTES = 512
# A partition may grow to this many times the split size once its rows have their final size.
_GROWTH = 4
_FILES_IN_A_PARTITION = 256
# How many files of a kind are looked into. The others are taken to be like them.
_LOOKED_INTO, _LOOKED_INTO_ON_THE_HUB = 512, 8


def read(
    inputs: Inputs,
    *,
    columns: Sequence[str] | None = None,
    text_column: str = "text",
    split_size: int | str = SPLIT_SIZE,
    split: str | None = None,
    config: str | None = None,
    revision: str | None = None,
    skip: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> dd.DataFrame:
    """A lazy dataframe over Parquet, JSON Lines and plain text: files, folders or globs, local or at any fsspec URL.

    Beside its data, each row has `_source`, `_position`, and `_reason` and `_detail` if it is rejected. Sinks write
    rejected rows to the ledger, and none of these columns. `split`, `config` and `revision` select from a Hub data
    set. With `skip`, a damaged file fails its own partition rather than this call.

    >>> docs = etl.read("corpus/*.jsonl.zst", columns=["text", "url"])
    >>> docs.head()
    """
    asked = ReadOptions(
        as_locations(inputs, storage_options),
        None if columns is None else list(dict.fromkeys([columns] if isinstance(columns, str) else columns)),
        text_column,
        parse_size(split_size),
        hub.Subset(split, config, revision),
        skip,
    )
    return Files.find(asked).frame()


def format_of(name: str) -> Format | None:
    return next((format for format in FORMATS if name.lower().endswith(format.suffixes)), None)


@dataclass(frozen=True)
class ReadOptions:
    places: Sequence[Location]
    columns: Sequence[str] | None
    text_column: str
    split_size: int
    subset: hub.Subset
    skip: bool


@dataclass(frozen=True)
class Files(Source):
    asked: ReadOptions
    label: str
    files: Sequence[InputFile]
    schema: pa.Schema
    estimates: Mapping[str, Estimate] = field(repr=False)
    """One for each file. A file that was not looked into has an estimate without columns."""
    commits: Mapping[str, str]
    text_column: str | None = None
    row_bytes: int = _ROW_BYTES
    grouped: bool = True

    @classmethod
    def find(cls, asked: ReadOptions, pins: Mapping[str, str] | None = None) -> Files:
        files, commits = _list(asked, pins or {})
        estimates = _estimate(files, asked)
        source = cls(
            asked,
            ", ".join(map(str, asked.places)),
            files,
            _schema(files, estimates, asked),
            estimates,
            commits,
            asked.text_column,
        )
        if asked.columns is None:
            return source
        for column in asked.columns:
            source.require(column, "--text-column" if column == asked.text_column else "--keep")
        return replace(source, schema=pa.schema(source.schema.field(name) for name in asked.columns))

    @property
    def surveys(self) -> Mapping[str, Estimate]:
        return self.estimates

    def options(self) -> dict[str, Any]:
        subset = {**vars(self.asked.subset), "commits": dict(self.commits)} if self.commits else {}
        return {"text_column": self.text_column, "split_size": self.asked.split_size, **subset}

    def notes(self) -> list[str]:
        others = {file.folder for file in self.files if not isinstance(_format(file), PlainText)} - {""}
        stray = [file.name for file in self.files if file.folder in others and isinstance(_format(file), PlainText)]
        if not stray:
            return []
        return [
            f"each line of {plural(len(stray), '.txt file')} among other formats is a row, such as those of "
            f"{stray[0]}; to leave such files out, name the inputs with a glob"
        ]

    def as_planned(self, options: Mapping[str, Any]) -> Source:
        pins = {place: commit for place, commit in options.get("commits", {}).items() if place in self.commits}
        if options.get("revision") != self.asked.subset.revision or all(self.commits[p] == pins[p] for p in pins):
            return self
        return replace(Files.find(self.asked, pins), row_bytes=self.row_bytes, grouped=self.grouped)

    def require(self, column: str, option: str) -> None:
        for file in self.files:
            estimate = self.estimates[file.name]
            # Other columns may be in some files only, but a file without text is a mistake.
            lacks = estimate.is_certain and estimate.rows and column not in estimate.schema.names
            if lacks and option == "--text-column" and not (self.asked.skip and column in self.schema.names):
                error = rows.no_such_column(file.name, column, estimate.schema.names, option)
                if other := next((f for f in self.files if column in self.estimates[f.name].schema.names), None):
                    error = InputError(f"{error} Give it a job of its own, since {other.name} does have {column!r}.")
                raise error
        if not self.schema.names:
            raise InputError(f"{self.files[0].name} holds no rows that can be read. Check the input.")
        super().require(column, option)

    def with_row_bytes(self, size: int) -> Source:
        return replace(self, row_bytes=max(self.row_bytes, size))

    def for_names_by_input(self) -> Source:
        return replace(self, grouped=False)

    def plan(self, only: Collection[str] | None = None) -> list[Splits]:
        partitions: list[list[Split]] = []
        room = 0.0
        for file in self.files:
            if only is not None and file.name not in only:
                continue
            estimate = self.estimates[file.name]
            load = max(estimate.bytes, estimate.rows * self.row_bytes / _GROWTH) / self.asked.split_size
            splits = _format(file).cut(file, estimate, max(1, math.ceil(load)))
            if load > 1 or not self.grouped:
                partitions += ([split] for split in splits)
                room = 0
            elif splits:
                if load >= room or len(partitions[-1]) >= _FILES_IN_A_PARTITION:
                    partitions.append([])
                    room = 1
                partitions[-1] += splits
                room -= load
        return [tuple(splits) for splits in partitions]

    def reader(self) -> Reader:
        return _ReadFiles(self.schema, self.asked.text_column)


@dataclass(frozen=True)
class _ReadFiles:
    schema: pa.Schema
    text_column: str

    def __call__(self, splits: Splits, columns: list[str]) -> pa.Table:
        schema = pa.schema(self.schema.field(name) for name in columns)
        order = [*columns, *rows.LEDGER.names]

        def one(split: Split) -> pa.Table:
            return _format(split.file).read(split, schema, self.text_column).select(order)

        tables = concurrently(one, splits, local=all(split.file.location.is_local for split in splits))
        return pa.concat_tables(tables or [rows.with_ledger(schema.empty_table())])


def _format(file: InputFile) -> Format:
    if format := format_of(file.name):
        return format
    raise InputError(
        f"Cannot tell the format of {file.name} from its name. It must end in .parquet, or in .jsonl, .ndjson, "
        ".json, .csv, .tsv or .txt with .gz, .zst or nothing after that."
    )


def _list(asked: ReadOptions, pins: Mapping[str, str]) -> tuple[list[InputFile], dict[str, str]]:
    def wanted(name: str) -> bool:
        return format_of(name) is not None

    if asked.subset != hub.Subset() and not any(map(hub.is_hub, asked.places)):
        raise UsageError("--split, --config and --revision apply only to an input such as hf://datasets/OWNER/NAME.")
    files: list[InputFile] = []
    commits = {}
    for place in asked.places:
        if hub.is_hub(place):
            found, commits[str(place)] = hub.find_files(place, asked.subset, wanted, pins.get(str(place)))
            if not found:
                raise InputError(f"Found no {KINDS} files at {place}. Check the path, --config and --split.")
        else:
            found = find_files(place, wanted, KINDS)
        files += found
    return distinct(files), commits


def _estimate(files: Sequence[InputFile], asked: ReadOptions) -> dict[str, Estimate]:
    def look(file: InputFile) -> Estimate | None:
        try:
            return _format(file).estimate(file, asked.columns, asked.text_column)
        except InputError:
            if not asked.skip:
                raise
            return None

    kinds: dict[tuple[Format, str], list[InputFile]] = {}
    for file in files:
        kinds.setdefault((_format(file), lines.compression_of(file.name)), []).append(file)
    estimates: dict[str, Estimate] = {}
    for (format, _), alike in kinds.items():
        local = all(file.location.is_local for file in alike)
        limit = _LOOKED_INTO_ON_THE_HUB if hub.is_hub(alike[0].location) else _LOOKED_INTO
        chosen = alike if local and format.is_cheap_to_estimate else alike[:: math.ceil(len(alike) / limit)]
        looked = zip(chosen, concurrently(look, chosen, local=local), strict=True)
        seen = {file: estimate for file, estimate in looked if estimate}
        stored = max(1, sum(file.size for file in seen))
        size, count = sum(s.bytes for s in seen.values()) / stored, sum(s.rows for s in seen.values()) / stored
        blocks = sum(estimate.blocks or 0 for estimate in seen.values()) / stored
        for file in alike:
            guess = Estimate(
                pa.schema([]), size * file.size, max(1, count * file.size), False, round(blocks * file.size)
            )
            estimates[file.name] = seen.get(file, guess)
    return estimates


def _schema(files: Iterable[InputFile], estimates: Mapping[str, Estimate], asked: ReadOptions) -> pa.Schema:
    kinds: dict[str, dict[pa.DataType, InputFile]] = {}
    for file in files:
        for column in estimates[file.name].schema:
            if column.name not in rows.BOOKKEEPING:
                kinds.setdefault(column.name, {}).setdefault(column.type, file)
            elif asked.columns is None or column.name in asked.columns:
                raise InputError(
                    f"{file.name} has a column {column.name}, a name that etl uses for its own records. "
                    "Rename it, or leave it out with etl.read's columns."
                )
    fields = []
    for name, found in kinds.items():
        kind = typing.unify(found)
        if kind is None and all(isinstance(_format(file), JsonLines) for file in found.values()):
            kind = typing.JSON
        if kind is None and (asked.columns is None or name in asked.columns):
            clash = ", and ".join(f"{kind} in {file.name}" for kind, file in list(found.items())[:3])
            raise InputError(f"Column {name!r} is {clash}. Read these files apart, or leave the column out.")
        fields.append((name, kind or pa.null()))
    return pa.schema(fields)
