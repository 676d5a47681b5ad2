"""The stage that makes each sample's image a JPEG."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import pyarrow as pa

from etl.base.activity import track
from etl.images.convert import RESIZE_RULES, Jpeg, convert
from etl.images.copies import FINGERPRINT, fingerprints, without_copies
from etl.images.options import Conversion
from etl.images.reasons import Rejection, RowError
from etl.images.samples import Layout, Sample, with_rejections, with_rejects_described
from etl.run.graph import Result, Stage


@dataclass(frozen=True, kw_only=True)
class Convert(Stage):
    layout: Layout
    conversion: Conversion
    dedup: str | None = None
    """The kind of copies to reject."""
    records_limit: bool = True
    """False if `max_pixels` is not among its options, because the job records it or an earlier run left it out."""
    resize_rules: int = RESIZE_RULES

    name = "convert"
    tracks_rows = True

    def options(self) -> dict[str, Any]:
        options = {**vars(self.conversion), **self.layout.options()}
        if not self.records_limit:
            del options["max_pixels"]
        if self.conversion.resize and self.resize_rules > 1:
            options["resize_rules"] = self.resize_rules
        return options

    def as_planned(self, options: Mapping[str, Any]) -> Stage:
        stage = replace(self, records_limit=False) if self.records_limit and "max_pixels" not in options else self
        return replace(stage, resize_rules=1) if self.conversion.resize and "resize_rules" not in options else stage

    def notes(self) -> list[str]:
        return self.layout.notes()

    def field_names(self) -> list[str]:
        return self.layout.field_names()

    def samples_of(self, frame: dd.DataFrame, prepared: Any = None) -> dd.DataFrame:
        """The rows of `frame` after this stage, with the copies rejected."""
        return without_copies(self.lift(frame, prepared), self.dedup, self.layout)

    def screen(self, table: pa.Table) -> pa.Table:
        return with_rejects_described(table, self.layout.samples)

    def apply(self, table: pa.Table, prepared: Any) -> Result:
        samples = self.layout.samples(table)
        with warnings.catch_warnings():
            # Pillow warns about each odd file, and a crawl has millions.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            outcomes = self.outcomes(table, samples, prepared)
        jpegs = [outcome if isinstance(outcome, Jpeg) else None for outcome in outcomes]
        result = with_rejections(self.layout.with_jpegs(table, samples, jpegs), samples, outcomes)
        if self.dedup is None:
            return result
        columns = {**result.columns, FINGERPRINT: fingerprints(jpegs, self.dedup)}
        return replace(result, columns=columns, select=[*(result.select or ()), FINGERPRINT])

    def outcomes(self, table: pa.Table, samples: Sequence[Sample], prepared: Any) -> Sequence[Jpeg | Rejection]:
        outcomes: list[Jpeg | Rejection] = []
        for sample in track(samples):
            try:
                outcomes.append(self.to_jpeg(sample.image()))
            except RowError as error:
                outcomes.append(error.rejection)
        return outcomes

    def to_jpeg(self, image: bytes) -> Jpeg:
        return convert(image, self.conversion, with_thumbnail=self.dedup == "near", rules=self.resize_rules)
