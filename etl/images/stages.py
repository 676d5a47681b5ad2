"""`etl.fetch_images` and `etl.convert_images`, and the stage that does both at once."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, TypeVar

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from etl.base import rows
from etl.base.errors import UsageError
from etl.base.sizes import MIB
from etl.base.storage import Location, Where
from etl.images import parts
from etl.images.convert import Jpeg, convert
from etl.images.metadata import METADATA, Columns, Record, is_ledger, no_column
from etl.images.options import ROWS_PER_TASK, Conversion, Fetching
from etl.images.reasons import Rejection, RowError
from etl.images.store import Listed
from etl.images.traffic import traffic
from etl.run.graph import Pipeline, Stage, empty_table

T = TypeVar("T")
Indexes = Mapping[str, Listed]
"""By part number, or under "" where all rows share one prefix."""

IMAGE = "image_bytes"
_SAMPLE = pa.schema(
    [("__key__", pa.string()), ("jpg", pa.large_binary()), ("txt", pa.large_string()), ("json", pa.large_string())]
)
_NAMING = ("id_column", "url_column", "caption_column")


def fetch_images(
    frame: dd.DataFrame,
    images: Where | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    rows_per_task: int = ROWS_PER_TASK,
    stop_on_outage: bool = True,
    **options: Any,
) -> dd.DataFrame:
    """Add each row's image as the column `image_bytes`, from the prefix `images` or else from its URL.

    `options` are `id_column`, `url_column`, `caption_column`, `concurrency`, `connections_per_host`, `timeout`,
    `retries`, `max_redirects`, `max_bytes` and `allow_private_hosts`, as `etl images` has them. When no host answers
    any more, the job stops and blames no row. Without `stop_on_outage`, those rows are rejected instead.

    >>> rows = etl.read("meta/").pipe(etl.fetch_images, "s3://raw/laion/{part}/")
    >>> etl.write_shards(rows.pipe(etl.convert_images, resize=256), "shards/")
    """
    frame, columns = _prepared(frame, options, Fetching)
    prefix = None if images is None else Location.of(images, storage_options)
    stage = Fetch(columns, prefix, Fetching(**options), stop_on_outage)
    stage.require(frame)
    indexes = dask.delayed(_list_all)(stage.prefixes(sources_of(frame)))
    return stage.lift(in_small_partitions(frame, rows_per_task), indexes)


def convert_images(frame: dd.DataFrame, *, image_column: str = IMAGE, **options: Any) -> dd.DataFrame:
    """Turn rows with the bytes of an image into samples for `etl.write_shards`: `__key__`, `jpg`, `txt` and `json`.

    `options` are `id_column`, `url_column`, `caption_column`, `resize`, `crop`, `quality`, `min_size`, `max_aspect`
    and `max_pixels`, as `etl images` has them.

    >>> samples = etl.read("photos.parquet").pipe(etl.convert_images, image_column="data", resize=256, crop=True)
    """
    frame, columns = _prepared(frame, options, Conversion)
    schema = rows.data_of(empty_table(frame)).schema
    if image_column not in schema.names:
        raise no_column("The dataframe", image_column, schema.names, "Call etl.fetch_images, or pass image_column=.")
    if (kind := schema.field(image_column).type) not in (pa.binary(), pa.large_binary(), pa.null()):
        raise UsageError(f"Column {image_column!r} holds {kind}, not bytes. Give it pd.ArrowDtype(pa.binary()).")
    return Convert(columns, Conversion(**options), parts.labels_for(sources_of(frame)), image_column).lift(frame)


def find_columns(frame: dd.DataFrame, **naming: str | None) -> Columns:
    schema = rows.data_of(empty_table(frame)).schema
    names = schema.names
    nested = is_ledger(names)
    if nested:
        first = rows.to_table(frame.partitions[0].compute(scheduler="sync"))
        names = list({name: None for row in Columns((), (), (), True).rows_of(first) for name in row.fields})
    columns = Columns.find(names, _where(frame), nested=nested, **naming)
    kinds = [] if nested else [schema.field(name).type for name in columns.caption]
    return replace(columns, has_caption_lists=any(pa.types.is_nested(kind) or kind == pa.json_() for kind in kinds))


def sources_of(frame: dd.DataFrame) -> list[str]:
    return [file.name for source in Pipeline.of(frame).sources for file in source.files]


def in_small_partitions(frame: dd.DataFrame, count: int) -> dd.DataFrame:
    """Plan the source again, if it is `etl.read`, so that about `count` images share a partition."""
    if count < 1:
        raise UsageError(f"--rows-per-task must be at least 1, not {count}.")
    pipeline = Pipeline.of(frame)
    if source := pipeline.source:
        room = 4 * source.options().get("split_size", 16 * MIB)
        return pipeline.with_row_bytes(-(-room // count)).frame
    return frame


@dataclass(frozen=True)
class Fetch(Stage):
    name = "fetch"
    columns: Columns
    images: Location | None
    fetching: Fetching
    stop_on_outage: bool

    def options(self) -> dict[str, Any]:
        # Limits are left out, so that a retry may raise them.
        images = self.images and str(self.images)
        return {"images": images, "id_column": self.columns.id, "url_column": self.columns.url}

    def require(self, frame: dd.DataFrame) -> None:
        present = rows.data_of(empty_table(frame)).column_names
        present = [f"{METADATA}.*"] if self.columns.nested else present
        if self.images is None and not self.columns.url:
            raise no_column(_where(frame), "URL", present, "Pass --url-column, or --images to find them by id.")
        if not self.columns.id and not self.columns.url:
            raise no_column(_where(frame), "SAMPLE_ID", present, "Pass --id-column, or --url-column for the hash.")
        if self._is_by_part and (self.columns.nested or not sources_of(frame)):
            raise UsageError(f"{parts.PART} needs rows straight from numbered metadata files. Write the prefix out.")

    def prefixes(self, sources: Sequence[str]) -> dict[str, Location]:
        if self.images is None:
            return {}
        return {part: parts.with_part(self.images, part) for part in map(self._part, sources or [""])}

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return self._with_images(table, [], {}).schema

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        described = self.columns.rows_of(table)
        return self._with_images(table, described, self.fetch(table, described, bytes, *shared))

    def fetch(
        self, table: pa.Table, described: Sequence[Record], then: Callable[[bytes], T], indexes: Indexes
    ) -> dict[int, T | Rejection]:
        """`then` of the image of each row that is still in, by its place in `table`."""
        wanted = np.flatnonzero(rows.alive(table)).tolist()
        if self.images is None:
            results = traffic().download([described[i] for i in wanted], then, self.fetching, self.stop_on_outage)
        else:
            sources = table[rows.SOURCE].to_pylist()
            listed = {source: indexes[self._part(source)] for source in {sources[i] for i in wanted}}
            results = traffic().read([(described[i], listed[sources[i]]) for i in wanted], then, self.fetching)
        return dict(zip(wanted, results, strict=True))

    @property
    def _is_by_part(self) -> bool:
        return self.images is not None and parts.PART in self.images.url

    def _part(self, source: str) -> str:
        return parts.part_of(source) if self._is_by_part else ""

    def _with_images(self, table: pa.Table, described: Sequence[Record], results: Mapping[int, Any]) -> pa.Table:
        images = [found if isinstance(found := results.get(i), bytes) else None for i in range(table.num_rows)]
        return rows.with_column(_marked(table, described, results), IMAGE, pa.array(images, pa.large_binary()))


@dataclass(frozen=True)
class Convert(Stage):
    name = "convert"
    columns: Columns
    conversion: Conversion
    labels: parts.Labels
    image_column: str = IMAGE

    def options(self) -> dict[str, Any]:
        options = {name: value for name, value in vars(self.conversion).items() if name != "max_pixels"}
        if self.columns.has_caption_lists:
            options["caption_list"] = "first"  # Format 1 wrote the whole list, and a resume must not mix the two.
        return {**options, "caption_column": self.columns.caption, "image_column": self.image_column}

    def notes(self) -> list[str]:
        return [] if self.columns.caption else ["captions are empty: there is no TEXT column, see --caption-column"]

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return self.samples(table, [], {}).schema

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        results: dict[int, Jpeg | Rejection] = {}
        with _quiet_decoders():
            for index in np.flatnonzero(rows.alive(table)).tolist():
                try:
                    results[index] = convert(table[self.image_column][index].as_py() or b"", self.conversion)
                except RowError as error:
                    results[index] = error.rejection
        return self.samples(table, self.columns.rows_of(table.drop_columns(self.image_column)), results)

    def samples(
        self, table: pa.Table, described: Sequence[Record], results: Mapping[int, Jpeg | Rejection]
    ) -> pa.Table:
        sources, positions = table[rows.SOURCE].to_pylist(), table[rows.POSITION].to_pylist()
        labels = {source: parts.label_of(source, self.labels) for source in set(sources)}
        cells: list[tuple[Any, ...]] = [(None,) * len(_SAMPLE)] * table.num_rows
        for index, jpeg in results.items():
            if isinstance(jpeg, Jpeg):
                row, key = described[index], f"{labels[sources[index]]}_{positions[index]:012d}"
                cells[index] = (key, jpeg.data, row.caption, row.json(jpeg.width, jpeg.height, jpeg.sha256))
        columns = {item.name: pa.array([cell[n] for cell in cells], item.type) for n, item in enumerate(_SAMPLE)}
        marked = _marked(table, described, results)
        return pa.table({**columns, **{name: marked[name] for name in (*rows.LEDGER.names, rows.ABOUT)}})


@dataclass(frozen=True)
class FetchAndConvert(Stage):
    """Gives what the two stages give in turn, but never holds a partition's originals, and computes while it waits."""

    name = "images"
    first: Fetch
    second: Convert

    def options(self) -> dict[str, Any]:
        return {**self.first.options(), **self.second.options()}

    def notes(self) -> list[str]:
        return self.second.notes()

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return self.second.result_schema(table)

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        described = self.first.columns.rows_of(table)
        with _quiet_decoders():
            results = self.first.fetch(table, described, partial(convert, options=self.second.conversion), *shared)
        return self.second.samples(table, described, results)


def _marked(table: pa.Table, described: Sequence[Record], results: Mapping[int, Any]) -> pa.Table:
    """Reject the rows that failed, and give every rejected row its metadata for the ledger."""
    failed = [found if isinstance(found := results.get(i), Rejection) else None for i in range(table.num_rows)]
    reasons = pa.array([each and each.reason for each in failed], pa.string())
    details = [each and each.detail.encode(errors="replace")[:1000].decode(errors="ignore") for each in failed]
    table = rows.reject(table, reasons.is_valid(), reasons, pa.array(details, pa.string()))
    about = [None if alive else row.about() for alive, row in zip(rows.alive(table), described, strict=True)]
    return rows.with_column(table, rows.ABOUT, pa.array(about, pa.large_string()))


@contextmanager
def _quiet_decoders() -> Iterator[None]:
    """Pillow warns about each odd file, and a crawl has millions."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _prepared(frame: dd.DataFrame, options: dict[str, Any], kind: type) -> tuple[dd.DataFrame, Columns]:
    """Take the column names out of `options`, and see that rows can be told apart."""
    known = [*_NAMING, *(item.name for item in fields(kind))]
    if unknown := [name for name in options if name not in known]:
        raise UsageError(f"There is no option {unknown[0]!r} here (there are: {', '.join(known)}).")
    if not {rows.SOURCE, rows.POSITION} <= set(Pipeline.of(frame).frame.columns):
        frame = frame.map_partitions(_numbered, meta=rows.to_frame(empty_table(frame)), enforce_metadata=False)
    return frame, find_columns(frame, **{name: options.pop(name, None) for name in _NAMING})


def _numbered(frame: pd.DataFrame, partition_info: Mapping[str, Any]) -> pd.DataFrame:
    table = rows.to_table(frame.drop(columns=[rows.SOURCE, rows.POSITION], errors="ignore"))
    return rows.to_frame(rows.with_ledger(table, f"partition {partition_info['number']}"))


def _list_all(prefixes: Mapping[str, Location]) -> Indexes:
    return {part: Listed.in_memory(prefix) for part, prefix in prefixes.items()}


def _where(frame: dd.DataFrame) -> str:
    return next(iter(sources_of(frame)), "The dataframe")
