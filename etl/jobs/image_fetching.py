"""What `etl images` adds where it fetches: converting while it waits, stopping early, and limits that may rise."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import pyarrow as pa

from etl.base.activity import counting_calls
from etl.base.errors import IncompleteError, StaleError
from etl.base.secrets import redact
from etl.base.spelling import spell
from etl.images import parts, reasons
from etl.images.convert import Jpeg
from etl.images.convert_stage import Convert
from etl.images.failed import RejectedRows
from etl.images.fetching.stage import Download, Fetch, ReadUnderPrefix
from etl.images.fetching.store import refuse_empty
from etl.images.layouts import MetadataRows
from etl.images.options import Conversion, Fetching
from etl.images.reasons import Rejection
from etl.images.samples import Sample
from etl.own.where import REASON as EXCLUDED
from etl.run.output import JOB, Controls, DataFile, Folder, Rows, Summary
from etl.run.write import Retry, Supervisor

LIMITS = {"max_bytes": "too_large", "max_pixels": "too_many_pixels"}
"""The options that a retry may raise, and the reason for which each rejects a row."""
_FAIR_SAMPLE = 20  # Fewer rows say nothing about a prefix or a network.
_WEB_TASKS_PER_THREAD = 12


@dataclass(frozen=True, kw_only=True)
class FetchAndConvert(Convert, Supervisor):
    """Gives what the two stages give in turn, but never holds a partition's originals, and computes while it waits."""

    layout: MetadataRows
    fetch: Fetch
    max_missing: float
    """The job stops if a larger share of its rows find no image."""

    name = "images"

    def options(self) -> dict[str, Any]:
        return {**self.fetch.options(), **super().options()}

    def samples_of(self, frame: dd.DataFrame, prepared: Any = None) -> dd.DataFrame:
        return super().samples_of(frame, self.fetch.prepared())

    def outcomes(self, table: pa.Table, samples: Sequence[Sample], prepared: Any) -> Sequence[Jpeg | Rejection]:
        return self.fetch.get(table, samples, counting_calls(self.to_jpeg), prepared) if samples else []

    @property
    def limits(self) -> dict[str, int]:
        return {"max_bytes": self.fetch.fetching.max_bytes, "max_pixels": self.conversion.max_pixels}

    def with_limits(self, limits: Mapping[str, int]) -> FetchAndConvert:
        fetch = replace(self.fetch, fetching=replace(self.fetch.fetching, max_bytes=limits["max_bytes"]))
        return replace(self, fetch=fetch, conversion=replace(self.conversion, max_pixels=limits["max_pixels"]))

    def for_rejects(self) -> FetchAndConvert:
        """For rows that have failed before. It is no sign of an outage if they all fail again."""
        fetch = replace(self.fetch, stop_on_outage=False) if isinstance(self.fetch, Download) else self.fetch
        layout = replace(self.layout, columns=replace(self.layout.columns, nested=True))
        return replace(self, fetch=fetch, layout=layout, max_missing=1)

    @property
    def tasks_per_thread(self) -> int:
        return _WEB_TASKS_PER_THREAD if isinstance(self.fetch, Download) else super().tasks_per_thread

    def begin(self) -> None:
        if isinstance(self.fetch, ReadUnderPrefix):
            self.fetch.indexes()  # A worker could list the prefixes too, but only the driver can show the progress.

    def check(self, total: Rows, latest: Rows, rejects: Iterable[dict[str, Any]]) -> None:
        if not any(map(reasons.is_missing, latest.rejected)):
            return
        if complaint := _too_many_missing(total, self.max_missing, rejects):
            if isinstance(self.fetch, ReadUnderPrefix):
                self.fetch.delete_indexes()  # The cure may be to put the images there.
            raise IncompleteError(complaint)


@dataclass(frozen=True)
class FetchJob:
    """The limits belong to the job. One may rise only in a retry, which adds the rows that it had rejected."""

    stage: FetchAndConvert
    folder: Folder
    write: Callable[[FetchAndConvert, Mapping[str, Any], Controls, Retry], Summary]
    """Writes the samples that a stage makes, and records these further options."""
    samples_of: Callable[[FetchAndConvert, dd.DataFrame], dd.DataFrame]
    """Gives these rows after a stage, and after those that follow it."""
    retry: Sequence[str] | None
    """The reasons to try again. Empty means the retryable ones."""
    can_retry: bool
    rows_per_task: int

    def run(self, controls: Controls) -> Summary:
        limits = self.stage.limits
        if controls.overwrite or not (self.folder.state / JOB).stat():
            if isinstance(self.stage.fetch, ReadUnderPrefix) and not controls.dry_run:
                for prefix in self.stage.fetch.prefixes().values():
                    refuse_empty(prefix)
            return self._write(limits, controls)
        stored = {name: value for name, value in self.folder.job().options.items() if name in LIMITS}
        if not stored:
            summary = self._write({}, controls)
            return replace(summary, notes=[*summary.notes, *_unrecorded_notes(limits, summary.rows)])
        try:
            return self._write(limits, controls)
        except StaleError:
            has_risen = limits != stored and all(limits[name] >= stored[name] for name in LIMITS)
            if not (has_risen and self.can_retry):
                raise
        return self._with_higher_limits(stored, controls)

    def _with_higher_limits(self, stored: Mapping[str, int], controls: Controls) -> Summary:
        limits = self.stage.limits
        raised = [name for name in LIMITS if limits[name] > stored[name]]
        needed = [LIMITS[name] for name in raised]
        as_begun = replace(self, stage=self.stage.with_limits(stored), retry=None)
        if not set(needed) <= set(self.retry or ()):
            as_begun._write(stored, replace(controls, dry_run=True))  # which refuses any other difference
            before = " and ".join(spell(name, stored[name]) for name in raised)
            raise StaleError(
                f"{self.folder} was written with {before}. To raise that and add the rows that it rejected, "
                f"pass {spell('retry_failed', ','.join(needed))}"
            )
        # The new limits are stored together with the retry, so that a kill cannot leave one without the other.
        summary = as_begun._write(stored, controls)
        return self._write(limits, controls, raised) if summary.complete else summary

    def _write(self, recorded: Mapping[str, int], controls: Controls, raised: Sequence[str] = ()) -> Summary:
        request = None if self.retry is None else list(self.retry)
        return self.write(self.stage, recorded, controls, Retry(self._tried_again, request, raised))

    def _tried_again(self, reject_files: list[DataFile], chosen: Sequence[str]) -> dd.DataFrame:
        rejects = RejectedRows(self.folder, reject_files, chosen, self.rows_per_task)
        return self.samples_of(self.stage.for_rejects(), rejects.frame())


def _unrecorded_notes(limits: Mapping[str, int], rows: Rows) -> list[str]:
    """For an output that does not record its limits, where they may matter."""
    defaults = {"max_bytes": Fetching.max_bytes, "max_pixels": Conversion.max_pixels}
    return [
        f"an earlier release began this job and did not record {spell(name)}, so a change of it cannot be seen; "
        f"{spell('retry_failed', reason)} applies a higher limit"
        for name, reason in LIMITS.items()
        if limits[name] != defaults[name] or reason in rows.rejected
    ]


def _too_many_missing(rows: Rows, most: float, rejects: Iterable[dict[str, Any]]) -> str | None:
    """Why the job should stop, if a larger share than `most` of the rows that were tried found no image."""
    missing = Counter({reason: count for reason, count in rows.rejected.items() if reasons.is_missing(reason)})
    tried = rows.read - sum(rows.rejected.get(reason, 0) for reason in (EXCLUDED, "duplicate_url"))
    if tried < _FAIR_SAMPLE or missing.total() <= most * tried:
        return None
    causes = ", ".join(f"{reason} {count:,}" for reason, count in missing.most_common(3))
    commonest = missing.most_common(1)[0][0]
    examples = (
        f"\nFor example, {line['source']} at {line['position']}: {redact(line['detail'] or commonest)}"
        for line in rejects
        if line["reason"] == commonest
    )
    return (
        f"Stopped early: {missing.total():,} of {tried:,} rows have no image ({causes}), which is more than "
        f"{spell('max_missing')} {most:g}. "
        f"{_cure(commonest)} To go on regardless, pass {spell('max_missing', 1)}.{next(examples, '')}"
    )


def _cure(reason: str) -> str:
    cures = {
        "not_found": f"Check {spell('images')} and {spell('id_column')}.",
        "ambiguous": (
            f"Put {parts.PART} in {spell('images')} so that rows look in one folder, or give whole file names as ids."
        ),
        "bad_path": f"Give {spell('images')} a folder that holds all of these paths.",
        "private_address": f"Pass {spell('allow_private_hosts', True)} if these hosts are yours.",
        "bad_url": f"Check {spell('url_column')}. If the rows name files that you have, pass {spell('images')}.",
    }
    return cures.get(reason, "Check the URLs and the network.")
