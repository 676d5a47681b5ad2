"""`etl images`."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask.dataframe as dd
import pyarrow as pa

from etl.base.errors import InputError, UsageError
from etl.base.held_out import refuse_held_out
from etl.base.inputs import Inputs, as_locations, find_files
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.base.tars.sample_fields import JSON, fields_of
from etl.images import parts, reasons
from etl.images.convert_stage import Convert
from etl.images.copies import without_repeated_urls
from etl.images.fetching.stage import Fetch, ReadUnderPrefix, fetch_stage
from etl.images.layouts import MetadataRows, TarBytes
from etl.images.metadata import USUAL_CAPTIONS, Columns, json_type, named_like, no_column
from etl.images.options import MAX_MISSING, ROWS_PER_TASK, Conversion, Curation, Fetching
from etl.images.pictures.files import Album
from etl.images.pictures.source import CAPTION, Load, Pictures
from etl.images.samples import Layout
from etl.images.stages import in_small_partitions, layout_of, sources_of, with_columns
from etl.jobs import image_inputs
from etl.jobs.image_fetching import FetchAndConvert, FetchJob
from etl.jobs.reshard_shuffled import write_whole
from etl.models.scoring.images import SampleScorers, ScoreImages
from etl.own.fields import require_fields
from etl.own.where import FilterRows
from etl.run.graph import Pipeline, digits_for
from etl.run.output import Controls, Folder, Summary
from etl.run.partitions import Budget
from etl.run.write import Retry, Sharding, ShardSink
from etl.sinks.shards.file import ShardFormat
from etl.sinks.webdataset import tar_samples, write_samples
from etl.sources.archives import Archives, search_archives
from etl.sources.read import KINDS, Files, format_of, read
from etl.sources.samples import ArchiveSamples
from etl.text.shuffle import shuffle

log = logging.getLogger("etl")


@dataclass(frozen=True)
class ImageJob:
    out: Location
    images: Location | None = None
    naming: Mapping[str, str | None] = field(default_factory=dict)
    """The user's `id_column`, `url_column` and `caption_column`."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of `read`, for the metadata."""
    image_column: str | None = None
    curation: Curation = field(default_factory=Curation)
    scorers: SampleScorers | None = None
    shuffle: bool = False
    seed: int = 0
    fetching: Fetching = field(default_factory=Fetching)
    conversion: Conversion = field(default_factory=Conversion)
    shards: ShardFormat = field(default_factory=ShardFormat)
    selection: parts.ChosenParts | None = None
    staging: Location | None = None
    one_pass: bool = False
    rows_per_task: int = ROWS_PER_TASK
    max_missing: float = MAX_MISSING
    retry: Sequence[str] | None = None
    """The reasons to try again. Empty means the retryable ones."""

    def __post_init__(self) -> None:
        if unknown := [reason for reason in self.retry or () if not reasons.is_known(reason)]:
            raise UsageError(
                f"{spell('retry_failed')} cannot retry {unknown[0]!r}. Name reasons such as timeout,http_503."
            )
        if (self.curation.dedup or self.shuffle) and self.one_pass:
            raise UsageError(
                f"{spell('dedup')} and {spell('shuffle')} must stage every image, "
                f"so they cannot go with {spell('one_pass')}."
            )
        if (self.curation.dedup or self.shuffle) and self.retry is not None:
            raise UsageError(
                f"{spell('retry_failed')} appends shards, "
                f"which {spell('dedup')} and {spell('shuffle')} would miss. Download and retry without "
                "them, and then give the shards to `etl images` with them."
            )
        if self.rows_per_task < 1:
            raise UsageError(f"{spell('rows_per_task')} must be at least 1, not {self.rows_per_task}.")
        if self.image_column and (self.images or self.naming.get("url_column")):
            raise UsageError(
                f"{spell('image_column')} says that the input holds the images. "
                f"Leave out {spell('images')} and {spell('url_column')}."
            )
        if self.images and Folder.at(self.images).holds(str(self.out)):
            raise UsageError(f"The output {self.out} lies among the images in {self.images}. Choose another output.")

    def run(self, inputs: Inputs, controls: Controls) -> Iterator[tuple[str | None, Summary]]:
        """Write one job, or with `{part}` in the output one for each part. Yields each part's number and summary."""
        places = as_locations(inputs)
        kind, albums = ("tables", []) if self._fetches else image_inputs.kind_of(places)
        if kind != "tables":
            if parts.PART in self.out.url or self.selection:
                raise UsageError(
                    f"{parts.PART} and {spell('parts')} apply to numbered metadata files, and not to {kind}."
                )
            yield None, self._of_pictures(albums, controls) if albums else self._of_shards(places, controls)
            return
        for part, files in self._divide(places).items():
            job = self
            if part is not None:
                job = replace(
                    self,
                    out=parts.with_part(self.out, part),
                    images=self.images and parts.with_part(self.images, part),
                    shards=replace(self.shards, prefix=f"shard_{part}_"),
                )
            # A plain list of URLs has no header, so its one column gets its name here.
            yield part, job._of_tables(read(files, text_column="url", **self.reading), controls)

    def _divide(self, places: list[Location]) -> dict[str | None, list[Location]]:
        if parts.PART not in self.out.url and self.selection is None:
            return {None: places}
        files = find_files(places, lambda name: format_of(name) is not None, KINDS)
        numbered = sorted(((parts.part_of(file.name), file) for file in files), key=lambda pair: int(pair[0]))
        jobs: dict[str | None, list[Location]] = {}
        for part, file in numbered:
            if self.selection is None or part in self.selection:
                jobs.setdefault(part if parts.PART in self.out.url else None, []).append(file.location)
        if not jobs:
            raise InputError(
                f"{spell('parts')} selects no file. The parts run from {numbered[0][0]} to {numbered[-1][0]}."
            )
        if self.selection and (absent := self.selection.absent({int(part) for part, _ in numbered})):
            log.warning(f"No metadata file has these numbers of {spell('parts')}: %s", absent)
        return jobs

    @property
    def _fetches(self) -> bool:
        """Whether the user has said that the images lie apart from the input."""
        return bool(self.images or self.naming.get("url_column"))

    def _of_pictures(self, albums: Sequence[Album], controls: Controls) -> Summary:
        source = Pictures(albums, image_inputs.table_lines, self._task_rows)
        columns = self._columns_of_pictures(source)
        frame = self._filtered(source.frame(), by_fields=True)
        frame = Load(columns=columns, fetching=self.fetching).lift(frame, source.files)
        layout = MetadataRows(columns, "path")
        return self._write(self._converted(frame, layout), layout, self._held(source.count), controls)

    def _columns_of_pictures(self, source: Pictures) -> Columns:
        present = list({name: None for fields in fields_of(source.survey()) for name in fields})
        if named := self.naming.get("caption_column"):
            if not named_like([named], present):
                require_fields(source.frame(), [named], "caption_column")
                present.append(named)
            captions = Columns.find(present, source.label, caption_column=named).caption
            return Columns((), (), captions, nested=True)
        captions = (CAPTION, *Columns.find(present, source.label).caption, *USUAL_CAPTIONS)
        return Columns((), (), tuple(dict.fromkeys(captions)), nested=True, late_caption=USUAL_CAPTIONS)

    def _of_shards(self, places: Sequence[Location], controls: Controls) -> Summary:
        if self.one_pass:
            raise UsageError(
                f"{spell('one_pass')} does not apply to shards, whose samples cannot be counted beforehand."
            )
        found = search_archives(places)
        refuse_held_out(found.files)
        source = ArchiveSamples.of(Archives(dict(enumerate(found.files)), skip=controls.skip, notes=found.notes()))
        layout = TarBytes(self.image_column)
        layout.require(source.first, source.label)
        samples = self._converted(self._filtered(source.frame(), by_fields=True), layout)
        sharding = self._held(source.estimated_rows)
        return write_whole(samples, source, self.out, self.shards, controls, sharding, layout.renamed)

    def _of_tables(self, metadata: dd.DataFrame, controls: Controls) -> Summary:
        frame, columns = with_columns(metadata, **self.naming)
        source = Pipeline.of(frame).source
        assert isinstance(source, Files)
        refuse_held_out(source.files)
        frame = self._filtered(in_small_partitions(frame, self._task_rows), by_fields=columns.nested)
        image = self.image_column
        if not image and not self._fetches:
            image = image_inputs.image_column_in(source.schema, bool(columns.url))
        if image is None:
            return self._fetched(frame, source, columns, controls)
        if image not in source.schema.names:
            raise no_column(source.label, image, source.schema.names, f"Check {spell('image_column')}.")
        layout = layout_of(frame, columns, image)
        return self._write(self._converted(frame, layout), layout, self._held(source.estimated_rows), controls)

    def _fetched(self, frame: dd.DataFrame, source: Files, columns: Columns, controls: Controls) -> Summary:
        sources, folder = sources_of(frame), Folder.at(self.out)
        fetch = fetch_stage(columns, sources, self.images, self.fetching, stop_on_outage=self.max_missing < 1)
        if isinstance(fetch, ReadUnderPrefix):
            fetch = replace(fetch, index_folder=folder.staging)
        stage = FetchAndConvert(
            fetch=replace(fetch, records_limit=False),
            layout=MetadataRows(columns, parts.labels_for(sources)),
            conversion=self.conversion,
            dedup=self.curation.dedup,
            records_limit=False,
            max_missing=self.max_missing,
        )
        if self.curation.dedup and not self.images:
            frame = without_repeated_urls(frame, columns)

        def write(stage: FetchAndConvert, options: Mapping[str, Any], controls: Controls, retry: Retry) -> Summary:
            sharding = self._sharding(source.estimated_rows)
            sharding = replace(sharding, options={**sharding.options, **options}, digits_suffice=True)
            return self._write(self._ordered(self._samples(stage, frame)), stage.layout, sharding, controls, retry)

        can_retry = not (self.curation.dedup or self.shuffle)
        summary = FetchJob(stage, folder, write, self._samples, self.retry, can_retry, self.rows_per_task).run(controls)
        return replace(summary, notes=[*summary.notes, *_listed(source, fetch)]) if controls.dry_run else summary

    def _filtered(self, frame: dd.DataFrame, by_fields: bool) -> dd.DataFrame:
        """With `by_fields`, a name means a sample's field even if it is a column too, as `hash` is in rejects."""
        if not (where := self.curation.where):
            return frame
        stage = FilterRows(where)
        return stage.with_fields(sample_fields=tuple(stage.reads) if by_fields else ()).add_to(frame)

    def _converted(self, frame: dd.DataFrame, layout: Layout) -> dd.DataFrame:
        stage = Convert(layout=layout, conversion=self.conversion, dedup=self.curation.dedup)
        return self._ordered(self._samples(stage, frame))

    def _samples(self, stage: Convert, frame: dd.DataFrame) -> dd.DataFrame:
        samples = stage.samples_of(frame)
        return self.scorers.scored(samples, stage.layout) if self.scorers else samples

    def _ordered(self, samples: dd.DataFrame) -> dd.DataFrame:
        return shuffle(samples, seed=self.seed) if self.shuffle else samples

    def _write(
        self, samples: dd.DataFrame, layout: Layout, sharding: Sharding, controls: Controls, retry: Retry | None = None
    ) -> Summary:
        def sink_of(pipeline: Pipeline) -> ShardSink:
            return tar_samples(pipeline, self.shards, types=_json_types(pipeline, layout))

        return write_samples(samples, self.out, sink_of, Budget(), controls, sharding, retry)

    @property
    def _tasks_per_shard(self) -> int:
        return -(-self._per_shard // self.rows_per_task)

    @property
    def _per_shard(self) -> int:
        return self.shards.samples_per_shard or self.rows_per_task

    @property
    def _task_rows(self) -> int:
        return self._per_shard // self._tasks_per_shard if self.one_pass else self.rows_per_task

    def _sharding(self, rows: int) -> Sharding:
        return Sharding(
            command="images",
            noun="images",
            options={"rows_per_task": self.rows_per_task},
            staging=self.staging,
            one_pass=self._tasks_per_shard if self.one_pass else 0,
            digits=digits_for(rows // self._per_shard, self.shards.digits),
        )

    def _held(self, rows: int) -> Sharding:
        """For an input that holds its images."""
        if self.retry is not None:
            raise UsageError(
                f"{spell('retry_failed')} applies to images that are fetched, and this input holds its own."
            )
        return self._sharding(rows)


def _json_types(pipeline: Pipeline, layout: Layout) -> dict[str, pa.DataType]:
    """The type of KEY.json, where that is made of a table's columns."""
    if not isinstance(layout, MetadataRows) or layout.columns.nested or pipeline.source is None:
        return {}
    fields = json_type(layout.metadata_of(pipeline.source.schema.empty_table()).schema)
    scores = [(stage.score_column, stage.column_type) for stage in pipeline.stages_that(ScoreImages)]
    return {JSON: pa.struct([*fields, *scores])}


def _listed(source: Files, fetch: Fetch) -> Iterator[str]:
    for file in source.files:
        survey, number = source.surveys[file.name], parts.number_in(file.name)
        count = f"{'' if survey.is_certain and survey.blocks else 'about '}{round(survey.rows):,} rows"
        origin = fetch.prefix_for(file.name) if isinstance(fetch, ReadUnderPrefix) else "their URLs"
        yield f"{f'part {number}' if number else file.location.name}: {count}, images from {origin}"
