"""Telling the reader which columns a stage looks at, so that each holds every value that the input has for it.

Columns and their types may be inferred from a sample, so a later value may not fit. If no stage looks at its column,
the value is kept in `_late_fields`. Otherwise the reader raises `MisfitError`, and the job widens the column.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

import dask.dataframe as dd

from etl.base import rows
from etl.base.errors import MisfitError
from etl.run.graph import Pipeline
from etl.run.output import Controls, Restart, Summary
from etl.sources.files import Files
from etl.sources.revisions import Revision

T = TypeVar("T")

log = logging.getLogger("etl")


class _Job(Protocol):
    pipelines: list[Pipeline]

    def run(self) -> Summary: ...


def wanting(frame: dd.DataFrame, names: Collection[str]) -> dd.DataFrame:
    """`frame` with a column for each of `names` that some row has or may have. It reads nothing.

    A name that the sample did not show gets a column, which may stay empty, unless the sample was all of the input.
    """
    return _with_source(frame, lambda source: source.naming(_of_source(names, frame, source), search=False))


def needing(frame: dd.DataFrame, names: Collection[str]) -> dd.DataFrame:
    """`frame` with a column for each of `names` that some row has. The input is searched for one that it lacks."""
    return _with_source(frame, lambda source: source.naming(_of_source(names, frame, source), search=True))


def needing_all(frame: dd.DataFrame) -> dd.DataFrame:
    """`frame` for a stage that may look at any of its columns."""
    return needing(frame, [name for name in frame.columns if name != rows.LATE_FIELDS])


def awaiting(frame: dd.DataFrame, names: Collection[str]) -> dd.DataFrame:
    """`frame` for a stage that would have used these columns. A table that turns out to have one fails the job."""
    return _with_source(frame, lambda source: replace(source, awaited=source.awaited | set(names)))


def revised(frame: dd.DataFrame, revision: Revision) -> dd.DataFrame:
    """`frame` for a job that continues one from before `revision` only if none of its rows is affected."""
    return _with_source(frame, lambda source: replace(source, revision=source.revision or revision))


def run_widening(
    job_of: Callable[[Sequence[Pipeline], Controls], _Job], pipelines: Sequence[Pipeline], controls: Controls
) -> Summary:
    """Run a job. If a value turns up that its column cannot hold, begin again with a type that can.

    All parts share one schema, so all are rewritten. A column widens at most three times, since JSON holds any value.
    """
    pipelines = [_changed(each, lambda source: replace(source, is_passed_on=True)) for each in pipelines]
    while True:
        job = job_of(pipelines, controls)
        try:
            return job.run()
        except MisfitError as error:
            widen = partial(Files.with_types, types=error.types)
            pipelines = [_changed(each, widen) for each in job.pipelines]
            if all(new is old for new, old in zip(pipelines, job.pipelines, strict=True)):
                raise
            log.warning("Later rows need another type for %s, so the job begins again.", ", ".join(error.types))
            controls = Restart(**{**vars(controls), "overwrite": True})


def computed_widening(compute: Callable[[dd.DataFrame], T], frame: dd.DataFrame) -> T:
    """`compute(frame)`, again with wider columns as long as a value does not fit."""
    while True:
        try:
            return compute(frame)
        except MisfitError as error:
            pipeline = Pipeline.of(frame)
            if (wider := _changed(pipeline, partial(Files.with_types, types=error.types))) is pipeline:
                raise
            frame = wider.frame


def _of_source(names: Collection[str], frame: dd.DataFrame, source: Files) -> list[str]:
    """The `names` that the source must supply, which are those that no stage has added."""
    added = {*frame.columns, *rows.BOOKKEEPING} - set(source.schema.names)
    return [name for name in names if name not in added and name not in (rows.LATE_FIELDS, source.text_column)]


def _with_source(frame: dd.DataFrame, change: Callable[[Files], Files]) -> dd.DataFrame:
    return _changed(Pipeline.of(frame), change).frame


def _changed(pipeline: Pipeline, change: Callable[[Files], Files]) -> Pipeline:
    source = pipeline.source
    # Where the user's own Dask code is in the graph, no column counts as unseen.
    if not isinstance(source, Files) or pipeline.has_own_code or (changed := change(source)) == source:
        return pipeline
    return pipeline.reading(changed) if changed.schema == source.schema else pipeline.reading_other_columns(changed)
