"""`etl.write_shards`: a dataframe as WebDataset shards."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Unpack

import dask.dataframe as dd
import msgspec
import pyarrow as pa

from etl.base import rows
from etl.base.errors import OutputError, UsageError
from etl.base.sample_keys import KEY
from etl.base.sizes import parse_size, plural
from etl.base.storage import Location, Where
from etl.run.cluster.connect import one_cluster
from etl.run.graph import Pipeline
from etl.run.graph.plan import Plan, describe, digits_for
from etl.run.output import Folder, Summary
from etl.run.output.controls import ControlOptions, Controls
from etl.run.output.protocol import Run, open_run
from etl.run.output.records import DataFile, Job, Rows
from etl.run.output.rerun import START_AGAIN
from etl.run.schedule.execute import TASKS_PER_THREAD
from etl.run.write import frames
from etl.sinks.shards.file import ShardFormat
from etl.sinks.shards.folder import file_names, finish_shards, shard_folder
from etl.sinks.shards.members import extensions_of, holds_bytes, is_json
from etl.sinks.shards.pieces import PieceWriter
from etl.sinks.shards.window import Pass, Step, run_pass

_EARLIER = "earlier-passes"
"""The unit that holds the rows kept before the current pass."""


def write_shards(
    frame: dd.DataFrame,
    out: Where,
    *,
    key: str | None = None,
    samples_per_shard: int = 10_000,
    max_size: int | str | None = None,
    compression: str = "zstd",
    level: int = 3,
    staging: Where | None = None,
    one_pass: bool = False,
    **controls: Unpack[ControlOptions],
) -> Summary:
    """Run `frame` and write each row as a sample: a member KEY.COLUMN for each cell that is not null.

    The key column is `__key__` or `key` unless it is named. Bytes and text are written as they are, a list under
    `npy` as an array, and anything else as JSON. Rows keep their order, and each shard but the last has exactly
    `samples_per_shard`. With `one_pass` nothing is staged, and each partition becomes one shard.

    >>> docs = etl.read("corpus/", columns=["id", "text"]).rename(columns={"text": "txt"})
    >>> etl.write_shards(docs, "shards/", key="id", job_id="corpus-1")
    """
    columns = list(Pipeline.of(frame).frame.columns)
    cap = None if max_size is None else parse_size(max_size)
    fmt = ShardFormat(samples_per_shard, cap, compression, level, digits=digits_for(frame.npartitions, 4))
    sharding = Sharding(
        key=key or ("key" if "key" in columns and KEY not in columns else KEY),
        staging=None if staging is None else Location.of(staging, controls.get("storage_options")),
        one_pass=int(one_pass),
    )
    return write_samples(frame, out, fmt, Controls(**controls), sharding)


@dataclass(frozen=True)
class Retry:
    """A further pass over the ledger of a complete job. Its shards are appended, and its ledger replaces the old."""

    frame: Callable[[Run, list[DataFile], Any], dd.DataFrame]
    """From the run, the ledger's files and the request to a row for each line, in the same partitions every time."""
    request: Any = None
    """Any JSON value but None starts a pass. One that was begun goes on with the request that began it."""


@dataclass(frozen=True)
class Sharding:
    """What a job adds to the plain `write_shards`."""

    command: str = "write_shards"
    noun: str = "samples"
    key: str = KEY
    options: Mapping[str, Any] = field(default_factory=dict)
    staging: Location | None = None
    one_pass: int = 0
    """If above zero, nothing is staged, and this many partitions make a shard."""
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    """The type of the JSON in a column that holds it as text."""
    check: Callable[[Rows, Sequence[pa.Table]], None] | None = None
    """Sees the pass's counts and the latest partition's rejects before that is committed, and may raise to stop it."""
    tasks_per_thread: int = TASKS_PER_THREAD
    """Partitions in flight for each worker thread. More suit tasks that give up their thread while they wait."""
    bind: Callable[[Run], dd.DataFrame] | None = None
    """Gives the frame that is really run, on the same source. It is called only if a partition must be computed."""
    retry: Retry | None = None


class _RetryPass(msgspec.Struct):
    number: int
    request: Any
    ledger: list[DataFile]
    kept: int
    shards: int
    first_shard: int


class _Plan(msgspec.Struct):
    digits: int
    partitions: int
    parts: Any = None
    """Which splits each partition reads."""
    breaks: list[int] = []
    """The partitions at which inputs were added."""
    retry: _RetryPass | None = None


def write_samples(frame: dd.DataFrame, out: Where, fmt: ShardFormat, controls: Controls, sharding: Sharding) -> Summary:
    if sharding.one_pass and (fmt.max_size or sharding.staging):
        raise UsageError("One pass cannot go with a size cap or a staging folder.")
    folder = shard_folder(out, controls)
    pipeline = frames.as_planned(Pipeline.of(frame), folder, controls)
    with one_cluster():
        job = _ShardJob(pipeline, folder, fmt, controls, sharding)
        summary = job.run()
        wants_retry = sharding.retry is not None and sharding.retry.request is not None
        if not wants_retry or job.ran_a_retry or not summary.complete or summary.rows.kept == summary.rows.read:
            return summary
        return _ShardJob(pipeline, folder, fmt, replace(controls, overwrite=False), sharding).run(retry=True)


class _ShardJob:
    def __init__(
        self, pipeline: Pipeline, folder: Folder, fmt: ShardFormat, controls: Controls, sharding: Sharding
    ) -> None:
        self._pipeline, self._folder, self._controls, self._sharding = pipeline, folder, controls, sharding
        self._fmt = replace(fmt, digits=max(fmt.digits, controls.digits or 0))
        self._schema = rows.to_table(pipeline.frame._meta).schema
        self._extensions = extensions_of(self._schema, sharding.key)
        self._parts: Plan | None = None
        self.ran_a_retry = False

    def run(self, retry: bool = False) -> Summary:
        with open_run(self._folder, self._describe(), frames.inputs_of([self._pipeline]), self._controls) as run:
            plan, redo_from = self._plan(run)
            if retry:
                plan = self._plan_retry(run, plan)
            self._fmt = replace(self._fmt, digits=plan.digits)
            steps = self._steps(plan)
            valid = {step.unit for step in steps if step.partitions.stop <= redo_from}
            stale = [unit for unit in run.receipts if unit.startswith(_prefix(plan)) and unit not in valid]
            notes = frames.notes_of([self._pipeline])
            if summary := run.start(plan=plan, stale=[*stale, _EARLIER] if retry else stale, notes=notes):
                return summary
            self._close_earlier_passes(run, plan)
            self.ran_a_retry = plan.retry is not None
            _, used = frames.soundly(run, [self._pipeline], lambda each: self._write(run, plan, steps, each[0]))
            frames.count_rows_lost_between_tasks(run)
            known = {item.name: item.type for item in self._schema if _is_typed_json(item)}
            types = {**known, **self._sharding.types}
            notes = frames.notes_of(used)
            if plan.retry:
                notes.append(f"retry {plan.retry.number} recovered {plural(run.totals.kept - plan.retry.kept, 'row')}")
            return finish_shards(run, self._fmt, self._extensions, types, notes, frames.about_of(used))

    def _describe(self) -> Job:
        pipeline, sharding = self._pipeline, self._sharding
        own = {"key": sharding.key, "extensions": self._extensions, "one_pass": sharding.one_pass}
        return Job(
            command=sharding.command,
            options={**sharding.options, **self._fmt.options(), **pipeline.options(), **own},
            names=file_names(self._fmt),
            own_code=pipeline.has_own_code,
        )

    def _plan(self, run: Run) -> tuple[_Plan, int]:
        """The plan, and the first partition whose earlier result no longer stands."""
        new, changed = run.changed_inputs()
        plan = msgspec.convert(run.previous.plan, _Plan) if run.previous else _Plan(self._fmt.digits, 0)
        if plan.retry:
            if new or changed:
                raise OutputError(f"{self._folder} cannot take other inputs once rows were retried. {START_AGAIN}")
            return plan, plan.partitions
        self._parts, redone = frames.plan_for(run, self._pipeline, self._pipeline.source, plan.parts)
        before, stale = list(plan.parts["units"]) if plan.parts else [], set(redone)
        first = next((index for index, name in enumerate(before) if name in stale), len(before))
        breaks = [index for index in plan.breaks if index <= first] + (
            [first] if before and new and not changed else []
        )
        return _Plan(plan.digits, len(self._parts.units), self._parts.stored(), breaks), first

    def _plan_retry(self, run: Run, plan: _Plan) -> _Plan:
        receipts = [run.receipts[unit] for unit in sorted(run.receipts)]
        names = [file.name for receipt in receipts for file in receipt.files]
        retry = _RetryPass(
            number=plan.retry.number + 1 if plan.retry else 1,
            request=self._retry.request,
            ledger=[receipt.rejects for receipt in receipts if receipt.rejects],
            kept=run.totals.kept,
            shards=len(names),
            first_shard=self._fmt.number(max(names)) + 1,
        )
        return _Plan(plan.digits, self._retry.frame(run, retry.ledger, retry.request).npartitions, retry=retry)

    @property
    def _retry(self) -> Retry:
        if self._sharding.retry is None:
            raise OutputError(f"{self._folder} holds a retry pass, which this job cannot go on with. {START_AGAIN}")
        return self._sharding.retry

    def _steps(self, plan: _Plan) -> list[Step]:
        splits = list(self._parts.units.values()) if self._parts and not plan.retry else None
        steps: list[Step] = []
        for start, stop in pairwise([0, *plan.breaks, plan.partitions]):
            for first in range(start, stop, self._sharding.one_pass or 1):
                span = range(first, min(stop, first + (self._sharding.one_pass or 1)))
                covers = (describe(splits[first]) if splits else "") or f"partition {first}"
                steps.append(Step(f"{_prefix(plan)}{first:09d}-{len(span)}", span, covers, span.stop == stop))
        return steps

    def _close_earlier_passes(self, run: Run, plan: _Plan) -> None:
        """Keep the shards and the count of earlier passes, and let go of their rejects. It is safe to repeat."""
        if plan.retry:
            numbers = [self._fmt.number(file.name) for receipt in run.receipts.values() for file in receipt.files]
            if sum(number < plan.retry.first_shard for number in numbers) < plan.retry.shards:
                raise OutputError(
                    f"{self._folder} has lost a shard that cannot be made again, because failed rows have been "
                    f"retried since it was written. {START_AGAIN}"
                )
        old = [
            r for unit, r in run.receipts.items() if unit.startswith("piece-") and not unit.startswith(_prefix(plan))
        ]
        for receipt in old:
            if receipt.files and receipt.rows.read:
                run.record(run.folder.commit(receipt.unit, files=receipt.files))
            elif not receipt.files:
                # Its ledger is this pass's input, so only the receipt goes now. Finishing clears the rest.
                run.receipts[receipt.unit] = msgspec.structs.replace(receipt, rejects=None)
        run.withdraw(receipt.unit for receipt in old if not receipt.files)
        if _EARLIER not in run.receipts or plan.retry:
            run.record(run.folder.commit(_EARLIER, kept=plan.retry.kept if plan.retry else 0))

    def _write(self, run: Run, plan: _Plan, steps: Sequence[Step], pipeline: Pipeline) -> None:
        sharding = self._sharding

        def feed() -> frames.Feed:
            if plan.retry:
                again = self._retry.frame(run, plan.retry.ledger, plan.retry.request)
                return frames.Feed(Pipeline.of(again), self._folder)
            bound = Pipeline.of(sharding.bind(run)) if sharding.bind else pipeline
            if self._parts and bound.source:
                bound = bound.reading(bound.source, list(self._parts.units.values()))
            return frames.Feed(bound, self._folder)

        # Jobs can share a staging folder, so each has a place of its own in it.
        own = f"etl-{hashlib.sha256(str(self._folder).encode()).hexdigest()[:16]}"
        staging = sharding.staging / own if sharding.staging else self._folder.staging / "pieces"
        writer = PieceWriter(self._folder, staging, self._fmt, sharding.key, self._extensions, pipeline.methods())
        first_shard = plan.retry.first_shard if plan.retry else 0
        pace = sharding.noun, sharding.check, sharding.tasks_per_thread
        run_pass(run, Pass(steps, first_shard, bool(sharding.one_pass), writer, feed, *pace))
        if staging.is_local:
            with suppress(FileNotFoundError):
                Path(staging.url).rmdir()


def _prefix(plan: _Plan) -> str:
    return f"piece-{plan.retry.number if plan.retry else 0:03d}-"


def _is_typed_json(column: pa.Field) -> bool:
    """Whether the column is encoded as JSON, under an extension that loaders decode as such."""
    is_typed = not holds_bytes(column.type) and not pa.types.is_null(column.type)
    return is_typed and is_json(column.name)
