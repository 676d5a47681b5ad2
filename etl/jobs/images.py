"""`etl images`."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import dask.dataframe as dd
import pyarrow as pa

from etl.base.errors import IncompleteError, InputError, UsageError
from etl.base.inputs import Inputs, as_locations, find_files
from etl.base.secrets import redact
from etl.base.storage import Location
from etl.images import parts, reasons
from etl.images.failed import LedgerRows
from etl.images.metadata import json_type
from etl.images.options import MAX_MISSING, ROWS_PER_TASK, Conversion, Fetching
from etl.images.stages import (
    Convert,
    Fetch,
    FetchAndConvert,
    find_columns,
    in_small_partitions,
    sources_of,
)
from etl.images.store import Listed, refuse_empty
from etl.run.graph import Pipeline, digits_for, reject_lines
from etl.run.output import JOB, Controls, DataFile, Folder, Rows, Summary
from etl.run.schedule import TASKS_PER_THREAD
from etl.run.write import Budget, Retry, Sharding
from etl.sinks.shards.file import ShardFormat
from etl.sinks.webdataset import write_tars
from etl.sources.read import KINDS, Files, format_of, read

_FAIR_SAMPLE = 20  # Fewer rows say nothing about a prefix or a network.
_WEB_TASKS_PER_THREAD = 12
_CURES = {
    "not_found": "Check --images and --id-column.",
    "ambiguous": f"Put {parts.PART} in --images so that rows look in one folder, or give whole file names as ids.",
    "bad_path": "Give --images a folder that holds all of these paths.",
    "private_address": "Pass --allow-private-hosts if these hosts are yours.",
    "bad_url": "Check --url-column. For image files that you have, list them in the metadata and pass --images.",
}

log = logging.getLogger("etl")


@dataclass(frozen=True)
class ImageJob:
    out: Location
    images: Location | None = None
    naming: Mapping[str, str | None] = field(default_factory=dict)
    """The user's `id_column`, `url_column` and `caption_column`."""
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
            raise UsageError(f"--retry-failed cannot retry {unknown[0]!r}. Name reasons such as timeout,http_503.")
        if self.images and Folder.at(self.images).holds(str(self.out)):
            raise UsageError(f"The output {self.out} lies among the images in {self.images}. Choose another output.")

    def run(self, metadata: Inputs, controls: Controls) -> Iterator[tuple[str | None, Summary]]:
        """Write one job, or with `{part}` in the output one for each part. Yields each part's number and summary."""
        for part, files in self._divide(as_locations(metadata)).items():
            job = self
            if part is not None:
                job = replace(
                    self,
                    out=parts.with_part(self.out, part),
                    images=self.images and parts.with_part(self.images, part),
                    shards=replace(self.shards, prefix=f"shard_{part}_"),
                )
            # A plain list of URLs has no header, so its one column gets its name here.
            yield part, job._write(read(files, text_column="url"), controls)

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
            raise InputError(f"--parts selects no file. The parts run from {numbered[0][0]} to {numbered[-1][0]}.")
        if self.selection and (absent := self.selection.absent({int(part) for part, _ in numbered})):
            log.warning("No metadata file has these numbers of --parts: %s", absent)
        return jobs

    def _write(self, metadata: dd.DataFrame, controls: Controls) -> Summary:
        columns, sources = find_columns(metadata, **self.naming), sources_of(metadata)
        fetch = Fetch(columns, self.images, self.fetching, stop_on_outage=self.max_missing < 1)
        fetch.require(metadata)
        convert = Convert(columns, self.conversion, parts.labels_for(sources))
        prefixes, folder = fetch.prefixes(sources), Folder.at(self.out)
        if not controls.dry_run and (controls.overwrite or not (folder.state / JOB).stat()):
            for prefix in prefixes.values():
                refuse_empty(prefix)
        places = {part: folder.staging / f"index{part}" for part in prefixes}
        per_shard = self.shards.samples_per_shard or self.rows_per_task
        tasks_per_shard = -(-per_shard // self.rows_per_task)
        small = in_small_partitions(metadata, per_shard // tasks_per_shard if self.one_pass else self.rows_per_task)
        retrying = False

        def indexes() -> dict[str, Listed]:
            if controls.dry_run:
                return {}
            return {part: Listed.kept_at(prefix, places[part]) for part, prefix in prefixes.items()}

        def failed(ledger: list[DataFile], chosen: Sequence[str]) -> dd.DataFrame:
            nonlocal retrying
            retrying = True  # These rows have failed before, so it is no sign of an outage if they all fail again.
            nested = replace(columns, nested=True)
            stage = FetchAndConvert(replace(fetch, columns=nested, stop_on_outage=False), convert)
            return stage.lift(LedgerRows(folder, ledger, chosen, self.rows_per_task).frame(), indexes())

        def check(rows: Rows, latest: Sequence[pa.Table]) -> None:
            if not retrying and (complaint := too_many_missing(rows, self.max_missing, latest)):
                for place in places.values():
                    place.delete()  # The cure may be to put the images there.
                raise IncompleteError(complaint)

        source = Pipeline.of(metadata).source
        assert isinstance(source, Files)
        count = sum(survey.rows for survey in source.surveys.values())
        sharding = Sharding(
            command="images",
            noun="images",
            options={"rows_per_task": self.rows_per_task},
            staging=self.staging,
            one_pass=tasks_per_shard if self.one_pass else 0,
            digits=digits_for(int(count) // per_shard, self.shards.digits),
            check=check,
            bind=lambda: FetchAndConvert(fetch, convert).lift(small, indexes()),
            retry=Retry(failed, None if self.retry is None else list(self.retry)),
            tasks_per_thread=TASKS_PER_THREAD if self.images else _WEB_TASKS_PER_THREAD,
        )
        samples = FetchAndConvert(fetch, convert).lift(small, {})
        types = {} if columns.nested else {"json": json_type(source.schema)}
        summary = write_tars(samples, self.out, self.shards, Budget(), controls, sharding, types=types)
        if controls.dry_run:
            return replace(summary, notes=[*summary.notes, *_listed(source, fetch)])
        return summary


def too_many_missing(rows: Rows, most: float, rejected: Sequence[pa.Table]) -> str | None:
    """Why the job should stop, if a larger share than `most` of these rows found no image. `rejected` holds some."""
    missing = Counter({reason: count for reason, count in rows.rejected.items() if reasons.is_missing(reason)})
    if rows.read < _FAIR_SAMPLE or missing.total() <= most * rows.read:
        return None
    causes = ", ".join(f"{reason} {count:,}" for reason, count in missing.most_common(3))
    commonest = missing.most_common(1)[0][0]
    cure = _CURES.get(commonest, "Check the URLs and the network.")
    examples = (
        f"\nFor example, {line['source']} at {line['position']}: {redact(line['detail'] or commonest)}"
        for table in rejected
        for line in reject_lines(table)
        if line["reason"] == commonest
    )
    return (
        f"Stopped early: {missing.total():,} of {rows.read:,} rows have no image ({causes}), which is more than "
        f"--max-missing {most:g}. {cure} To go on regardless, pass --max-missing 1.{next(examples, '')}"
    )


def _listed(source: Files, fetch: Fetch) -> Iterator[str]:
    for file in source.files:
        survey, number = source.surveys[file.name], parts.number_in(file.name)
        count = f"{'' if survey.is_certain and survey.blocks else 'about '}{round(survey.rows):,} rows"
        origin = next(iter(fetch.prefixes([file.name]).values()), "their URLs")
        yield f"{f'part {number}' if number else file.location.name}: {count}, images from {origin}"
