"""The stage that gets each row's image, from the web or from the files under a prefix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import dask
import pyarrow as pa

from etl.base import rows
from etl.base.activity import counting_calls
from etl.base.errors import UsageError
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.base.tars.sample_fields import METADATA
from etl.images import parts
from etl.images.fetching.store import Listed
from etl.images.fetching.traffic import traffic
from etl.images.metadata import IMAGE, Columns, no_column
from etl.images.options import Fetching
from etl.images.reasons import Rejection
from etl.images.samples import Sample, with_rejections, with_rejects_described
from etl.run.graph import Result, Stage

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Fetch(Stage, ABC):
    """Adds each row's image as a column. A subclass says where images come from."""

    columns: Columns
    fetching: Fetching
    records_limit: bool = True
    """False if `max_bytes` is not among its options, because the job records it or an earlier run left it out."""

    name = "fetch"
    tracks_rows = True

    @abstractmethod
    def get(
        self, table: pa.Table, samples: Sequence[Sample], then: Callable[[bytes], T], prepared: Any
    ) -> Sequence[T | Rejection]:
        """`then` of the image of each row."""

    def prepared(self) -> Any:
        """What `get` needs besides the rows. It is made once for all workers."""
        return None

    def options(self) -> dict[str, Any]:
        return {"max_bytes": self.fetching.max_bytes} if self.records_limit else {}

    def as_planned(self, options: Mapping[str, Any]) -> Stage:
        return replace(self, records_limit=False) if self.records_limit and "max_bytes" not in options else self

    def screen(self, table: pa.Table) -> pa.Table:
        return with_rejects_described(table, self.columns.samples)

    def apply(self, table: pa.Table, prepared: Any) -> Result:
        samples = self.columns.samples(table)
        outcomes = self.get(table, samples, counting_calls(bytes), prepared) if samples else []
        images = pa.array([each if isinstance(each, bytes) else None for each in outcomes], pa.large_binary())
        return with_rejections(Result({IMAGE: images}), samples, outcomes)


@dataclass(frozen=True, kw_only=True)
class Download(Fetch):
    stop_on_outage: bool

    def options(self) -> dict[str, Any]:
        return {"images": None, "id_column": self.columns.id, "url_column": self.columns.url, **super().options()}

    def get(
        self, table: pa.Table, samples: Sequence[Sample], then: Callable[[bytes], T], prepared: Any
    ) -> Sequence[T | Rejection]:
        return traffic().download(samples, then, self.fetching, self.stop_on_outage)


@dataclass(frozen=True, kw_only=True)
class ReadUnderPrefix(Fetch):
    images: Location
    numbers: Sequence[str]
    """The part numbers that stand for `{part}` in the prefix. Without it, there is only the empty one."""
    index_folder: Location | None = None
    """Where the index of each prefix is kept. If None, it is held in memory."""

    def options(self) -> dict[str, Any]:
        naming = {"id_column": self.columns.id, "url_column": self.columns.url}
        return {"images": str(self.images), **naming, **super().options()}

    def prefixes(self) -> dict[str, Location]:
        return {number: parts.with_part(self.images, number) for number in self.numbers}

    def prefix_for(self, source: str) -> Location:
        return parts.with_part(self.images, _number_of(source, self.images))

    def indexes(self) -> dict[str, Listed]:
        """By part number. A prefix is listed unless its index is stored already."""
        prefixes = self.prefixes().items()
        if self.index_folder is None:
            return {number: Listed.in_memory(prefix) for number, prefix in prefixes}
        return {number: Listed.kept_at(prefix, self.index_folder / f"index{number}") for number, prefix in prefixes}

    def delete_indexes(self) -> None:
        if self.index_folder:
            for number in self.numbers:
                (self.index_folder / f"index{number}").delete()

    def prepared(self) -> Any:
        return dask.delayed(self.indexes)()

    def get(
        self, table: pa.Table, samples: Sequence[Sample], then: Callable[[bytes], T], prepared: Any
    ) -> Sequence[T | Rejection]:
        indexes, sources = prepared, table[rows.SOURCE].to_pylist()
        listed = {source: indexes[_number_of(source, self.images)] for source in set(sources)}
        wanted = [(sample, listed[source]) for sample, source in zip(samples, sources, strict=True)]
        return traffic().read(wanted, then, self.fetching)


def fetch_stage(
    columns: Columns, sources: Sequence[str], images: Location | None, fetching: Fetching, stop_on_outage: bool
) -> Fetch:
    """The stage for rows from these files. It refuses rows whose images cannot be found."""
    where = next(iter(sources), "The dataframe")
    present = [f"{METADATA}.*"] if columns.nested else columns.present
    if images is None:
        if not columns.url:
            advice = f"Pass {spell('url_column')}, or {spell('images')} to find them by id."
            raise no_column(where, "URL", present, advice)
        return Download(columns=columns, fetching=fetching, stop_on_outage=stop_on_outage)
    if not columns.id and not columns.url:
        advice = f"Pass {spell('id_column')}, or {spell('url_column')} for the hash."
        raise no_column(where, "SAMPLE_ID", present, advice)
    if parts.PART in images.url and (columns.nested or not sources):
        raise UsageError(f"{parts.PART} needs rows straight from numbered metadata files. Write the prefix out.")
    numbers = dict.fromkeys(_number_of(source, images) for source in sources or [""])
    return ReadUnderPrefix(columns=columns, fetching=fetching, images=images, numbers=list(numbers))


def _number_of(source: str, images: Location) -> str:
    return parts.part_of(source) if parts.PART in images.url else ""
