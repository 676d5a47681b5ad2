"""Stages: the steps of a graph that change and reject rows, and whose options a job can record and compare."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any, ClassVar, Self

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from etl.base import activity, counters, rows
from etl.base.errors import InputError, UsageError
from etl.base.options import stored_options
from etl.base.spelling import for_python
from etl.run.graph import expressions
from etl.run.graph.counted import refuse_stale_counts
from etl.run.graph.expressions import GraphObject, StageNode, each_partition
from etl.run.graph.pool import Pool, Reuse
from etl.run.graph.protocols import (
    CountsTokens,
    DeclaresSchema,
    Judges,
    LimitsReuse,
    NeedsResources,
    PrefersGpu,
    ReadsColumns,
    RenamesCounters,
    Screens,
)
from etl.run.graph.resources import hands_over, with_resources
from etl.run.graph.result import Result, kept_rows_of, with_result
from etl.run.graph.running import running_job
from etl.run.graph.setups import made_once


class Stage:
    """A step that works on each partition. A subclass is a frozen dataclass with a `name` and an `apply`.

    What only some stages need is in `protocols.py`.
    """

    name: ClassVar[str]
    only_marks: ClassVar[bool] = False
    """True if it only rejects rows and changes no column, so that its marks can stand in for it in a later pass."""
    merges_rows: ClassVar[bool] = False
    """True if it makes new rows out of the input's, which then cannot be accounted for one by one."""
    needs_all_rows: ClassVar[bool] = False
    """True if it finds rows by their place in the partition, so that rejected ones must not be taken out before."""
    is_repeatable: ClassVar[bool] = False
    """True if it is so quick and certain that a later pass runs it again, and does not read a staged copy."""
    is_slow: ClassVar[bool] = False
    """True if a recipe should store what `apply` gives for each row. That must not depend on the other rows."""
    tracks_rows: ClassVar[bool] = False
    """True if `apply` takes long and loops with `etl.track`, so that the job's progress should move with it."""
    clean_order: ClassVar[float | None] = None
    """Makes it a stage of `etl clean`, where lower numbers run first. Its options become flags and recipe keys."""

    def setup(self) -> Any:
        """Make what `apply` needs, such as a model. It runs once in each worker, whose threads share the result."""
        return None

    def apply(self, rows: pa.Table, prepared: Any, /) -> Result:
        """Judge or change the kept `rows` of a partition. There may be none, which is how its schema is found."""
        raise NotImplementedError(f"{type(self).__name__} has no apply.")

    def options(self) -> dict[str, Any]:
        """What decides its result, for a later run to compare. By default that is all of its fields."""
        return stored_options(self)

    def transform(self, table: pa.Table, prepared: Any, /) -> pa.Table:
        """The whole partition after `apply`. A stage that must move rejected rows too overrides this instead."""
        return applied(self, table, lambda kept: self.apply(kept, prepared))

    def add_to(self, frame: dd.DataFrame) -> dd.DataFrame:
        """`frame` after this stage. Override it to check the columns first, or to put other stages in its place."""
        return self.lift(frame)

    def __call__(self, frame: dd.DataFrame) -> dd.DataFrame:
        """For `frame.pipe(stage)`. As with the public functions, the result shows no rejected row."""
        # Both modules import this one, so they are found on first use.
        add_stage = import_module("etl.jobs.stages").add_stage
        on_kept_rows = import_module("etl.run.graph.kept_rows").on_kept_rows
        return for_python(on_kept_rows(add_stage))(frame, self)

    def lift(self, frame: dd.DataFrame, prepared: Any = None) -> dd.DataFrame:
        """`frame` with this stage on each partition.

        A `prepared` value that the driver has made stands in for `setup`. It is sent to each worker once.
        """
        if prepared is None:
            return Apply(self).on(frame)
        once = dask.delayed(prepared, name=f"{self.name}-setup-{uuid.uuid4().hex}", traverse=False)
        return Apply(self, prepared).on(frame, once)

    def lift_beside(self, frame: dd.DataFrame, *others: dd.DataFrame) -> dd.DataFrame:
        """As `lift`, but `prepared` is a list with the same partition of each of `others`, as Arrow tables."""
        if _has_setup(self):
            raise UsageError(f"The stage {self.name} has a setup, so it cannot be given other tables in its place.")
        return Apply(self, [rows.to_table(other._meta) for other in others], has_tables=True).on(frame, *others)

    def with_fields(self, **changes: Any) -> Self:
        """A copy with other values. All copies of one stage that have the same values share one `setup`."""
        changed: Self = replace(self, **changes)  # type: ignore[type-var]
        vars(changed)["_setup_key"] = f"{self._setup_key} {changes!r}"
        return changed

    @cached_property
    def _setup_key(self) -> str:
        """Names this very object, also on a worker. An equal one may be made after a file has changed."""
        return uuid.uuid4().hex


class WideStage(Stage, ABC):
    """A stage whose result for one partition depends on others."""

    moves_rows: ClassVar[bool] = True
    """False if every row stays in its partition."""
    depends_on_later_rows: ClassVar[bool] = True
    """False if no later row can change an earlier one's fate, so that written parts survive an added input."""

    @abstractmethod
    def lazily(self, frame: dd.DataFrame) -> dd.DataFrame:
        """The result as one graph with as many partitions, for `compute` and the like."""

    def lift(self, frame: dd.DataFrame, prepared: Any = None) -> dd.DataFrame:
        frame = with_rejected_rows(frame)
        return expressions.all_partitions(Expand(self), frame, meta_after(Expand(self), frame))


def applied(stage: Stage, table: pa.Table, apply: Callable[[pa.Table], Result]) -> pa.Table:
    """`table` after `apply` has been given the kept rows, with the columns that `stage` reads."""
    if isinstance(stage, Screens):
        table = stage.screen(table)
    wanted = {*stage.reads, *rows.STATUS.names, rows.SPLIT} if isinstance(stage, ReadsColumns) else table.column_names
    kept = kept_rows_of(table.select([name for name in table.column_names if name in wanted]))
    activity.current().stage_rows = kept.num_rows
    result = apply(kept)
    if isinstance(stage, Judges):
        result = stage.judge(kept, result)
    if not isinstance(result, Result):
        raise UsageError(f"The stage {stage.name} must give a Result from apply, not {type(result).__name__}.")
    if stage.only_marks and (result.columns or result.drop or result.select is not None):
        raise UsageError(f"The stage {stage.name} changes columns, so its only_marks cannot be True.")
    for name, count in result.counts.items():
        counters.add(title_of(stage), name, count)
    return with_result(table, result, stage.name)


class Apply(GraphObject):
    """The function of a stage's tasks."""

    def __init__(
        self,
        stage: Stage,
        example: Any = None,
        has_tables: bool = False,
        pool: Pool | None = None,
        counted: Sequence[str] = (),
    ) -> None:
        """`example` is what `apply` gets in place of the result of `setup`, while the schema is being found."""
        super().__init__()
        self.stage, self._example, self._has_tables, self._pool = stage, example, has_tables, pool
        self._setup_key = stage._setup_key
        self.counted = counted
        """The columns that `_tokens` counts, which the stage must leave as they are."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_example": None}

    def with_stage(self, stage: Stage) -> Apply:
        return Apply(stage, self._example, self._has_tables, self._pool, self.counted)

    def free_to_change(self) -> Apply:
        return Apply(self.stage, self._example, self._has_tables, self._pool)

    def with_pool(self) -> Apply:
        """The same function, with the results that earlier jobs have stored for this stage."""
        stage = self.stage
        thresholds = stage.thresholds if isinstance(stage, Judges) else ()
        options = {name: value for name, value in stage.options().items() if name not in thresholds}
        pool = Pool.open(title_of(stage), options, stage.reuse if isinstance(stage, LimitsReuse) else Reuse())
        return Apply(stage, self._example, self._has_tables, pool, self.counted)

    def on(self, frame: dd.DataFrame, *others: Any) -> dd.DataFrame:
        frame = with_rejected_rows(frame)
        if rows.TOKENS in frame.columns and _counted_by(self.stage):
            frame = _before_recounting(frame)
        elif rows.TOKENS in frame.columns and not self.stage.only_marks:
            self.counted = _counted_in(frame)
        meta = meta_after(self, frame)
        return each_partition(self, frame, *others, meta=meta, label=self.stage.name, kind=StageNode)

    def __call__(self, frame: pd.DataFrame, *others: Any) -> pd.DataFrame:
        table = rows.with_status(rows.to_table(frame))
        doing = activity.current()
        doing.enter(title_of(self.stage), is_slow=takes_long(self.stage))
        doing.partition_rows = doing.partition_rows or table.num_rows
        given = list(map(rows.to_table, others)) if self._has_tables else next(iter(others), None)
        transformed = self._transformed(table, given)
        if self.counted:
            refuse_stale_counts(title_of(self.stage), self.counted, table, transformed)
        result = rows.to_frame(transformed)
        if not self.stage.merges_rows and len(result) == len(frame) and pd.api.types.is_integer_dtype(frame.index):
            # pandas aligns by the index when a column from before the stage is assigned after it.
            result.index = frame.index.rename(None)
        return result

    def _transformed(self, table: pa.Table, given: Any) -> pa.Table:
        stage, resources = self.stage, _held_by(self.stage) if hands_over() else {}
        if not resources and not self._pool:
            return stage.transform(table, self._prepared(given))
        apply: Callable[[pa.Table], Result] = partial(self._apply, given)
        if resources:
            apply = partial(with_resources, resources, stage.name, apply)
        return applied(stage, table, partial(self._pool.recall, apply) if self._pool else apply)

    def _apply(self, given: Any, kept: pa.Table) -> Result:
        activity.current().stage_rows = kept.num_rows  # the pool may have had the others
        return self.stage.apply(kept, self._prepared(given))

    def schema_without_rows(self, table: pa.Table) -> pa.Schema:
        # In a context of its own, so that what the stage counts here reaches no job.
        schema = copy_context().run(self._without_counting, table).schema
        for column in schema:
            if pa.types.is_null(column.type) and column not in list(table.schema):
                raise UsageError(
                    f"The stage {self.stage.name} gives the column {column.name!r} no type when there are no rows. "
                    "Name its type, as in pa.array(values, pa.int64())."
                )
        return schema

    def _without_counting(self, table: pa.Table) -> pa.Table:
        counters.collect()
        return self.stage.transform(table, self._prepared(self._example))

    def _prepared(self, given: Any) -> Any:
        return made_once(self._setup_key, self.stage.setup) if given is None and _has_setup(self.stage) else given


class Expand(GraphObject):
    """Builds the lazy graph of a wide stage. Dask asks more than once, and must get the same keys each time."""

    def __init__(self, stage: WideStage) -> None:
        super().__init__()
        self.stage = stage
        self._built: dict[str, dd.DataFrame] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_built": {}}

    def __call__(self, frame: dd.DataFrame) -> dd.DataFrame:
        name = expressions.name_of(frame.expr)
        if name not in self._built:
            self._built[name] = self.stage.lazily(frame)
        return self._built[name]

    def schema_without_rows(self, table: pa.Table) -> pa.Schema:
        no_rows = expressions.from_items(rows.to_frame, [table], rows.to_frame(table), "empty")
        return empty_table(self.stage.lazily(no_rows)).schema


def _counted_by(stage: Stage) -> str | None:
    return stage.counted_column if isinstance(stage, CountsTokens) else None


def _counted_in(frame: dd.DataFrame) -> Sequence[str]:
    """The column that the last count read. For one that is gone, such as a chat's text, those that it was made of."""
    counted, made_of = None, dict[str, Sequence[str]]()
    for node in expressions.in_order(frame.expr):
        if isinstance(function := expressions.function_of(node), Apply):
            counted = _counted_by(function.stage) or counted
            if isinstance(function.stage, ReadsColumns):
                made_of |= dict.fromkeys(set(node.columns) - set(node.frame.columns), function.stage.reads)
    if counted is None:
        return ()
    return (counted,) if counted in frame.columns else made_of.get(counted, ())


def _before_recounting(frame: dd.DataFrame) -> dd.DataFrame:
    """`frame`, whose last stages may change the text. Those before a wide stage may not, since it can use the count."""
    freed = set[Apply]()
    for node in expressions.in_order(frame.expr):
        function = expressions.function_of(node)
        if isinstance(function, Expand):
            freed.clear()
        elif isinstance(function, Apply) and function.counted:
            freed.add(function)

    def free(node: expressions.Node, _: expressions.Node) -> expressions.Node:
        function = expressions.function_of(node)
        is_freed = isinstance(function, Apply) and function in freed
        return expressions.with_function(node, function.free_to_change()) if is_freed else node

    return expressions.frame_of(expressions.rewritten(frame.expr, free)) if freed else frame


def meta_after(function: Apply | Expand, frame: dd.DataFrame) -> pd.DataFrame:
    """What Dask must be told of the result of a stage on `frame`."""
    stage, table = function.stage, empty_table(frame)
    _check_resources(stage)
    for name in stage.reads if isinstance(stage, ReadsColumns) else ():
        if name not in table.column_names:
            present = ", ".join(rows.data_of(table).column_names) or "none"
            raise InputError(f"The stage {stage.name} reads the column {name!r}, and the rows have: {present}.")
    if isinstance(stage, DeclaresSchema):
        schema = stage.result_schema(table)
    else:
        schema = table.schema if stage.only_marks else function.schema_without_rows(table)
    return rows.to_frame(schema.empty_table())


def title_of(stage: Stage) -> str:
    """Its name for the user. A step has that of its function."""
    return stage.counter_prefix if isinstance(stage, RenamesCounters) else stage.name


def takes_long(stage: Stage) -> bool:
    return stage.is_slow or stage.tracks_rows


def resources_of(stage: Stage) -> Mapping[str, float]:
    return stage.resources if isinstance(stage, NeedsResources) else {}


def _held_by(stage: Stage) -> Mapping[str, float]:
    """The resources of a stage in the job that this worker is running."""
    job = running_job()
    if job and job.gpu_resource and isinstance(stage, PrefersGpu) and stage.prefers_gpu:
        return {job.gpu_resource: 1}
    return resources_of(stage)


def _check_resources(stage: Stage) -> None:
    if not resources_of(stage):
        return
    if isinstance(stage, WideStage) or type(stage).transform is not Stage.transform:
        raise UsageError(f"Only `apply` can hold resources. Move those of {stage.name} to a stage that has one.")
    if _has_setup(stage) and not (stage.only_marks or isinstance(stage, DeclaresSchema)):
        raise UsageError(
            f"The stage {stage.name} needs resources, so its setup cannot run here to find its columns. "
            "Give it a result_schema, or set only_marks."
        )


def _has_setup(stage: Stage) -> bool:
    return type(stage).setup is not Stage.setup


def empty_table(frame: dd.DataFrame) -> pa.Table:
    return rows.with_status(rows.to_table(with_rejected_rows(frame)._meta))


def with_rejected_rows(frame: Any) -> dd.DataFrame:
    """`frame` as stages and sinks work on it: with the hidden rejected rows, and with the status columns.

    Choosing columns leaves the status columns out, and a merge gives them suffixes. Both are undone.
    """
    if not isinstance(frame, dd.DataFrame):
        raise UsageError(
            f"Expected a Dask dataframe, not {type(frame).__name__}. Use etl.read, or dask.dataframe.from_pandas."
        )
    if expressions.is_kept_rows(frame.expr):
        return expressions.frame_of(frame.expr.frame)
    if expressions.is_projection(frame.expr):
        return _chosen_with_rejected_rows(frame)
    columns = list(frame.columns)
    suffixed = [f"{name}".removeprefix(rows.REASON) for name in columns if f"{name}".startswith(rows.REASON)]
    suffixes = [end for end in suffixed if all(name + end in columns for name in rows.STATUS.names)]
    if not any(suffixes):
        return frame
    others = [name + end for end in suffixes[1:] for name in rows.BOOKKEEPING if name + end in columns]
    first = {name + suffixes[0]: name for name in rows.BOOKKEEPING if name + suffixes[0] in columns}
    return frame.drop(columns=others).rename(columns=first)


def _chosen_with_rejected_rows(frame: dd.DataFrame) -> dd.DataFrame:
    before = with_rejected_rows(expressions.frame_of(frame.expr.frame))
    if not {*frame.columns, *rows.STATUS.names} <= set(before.columns):
        return frame
    # Without their subset, held-out rows would be written among those for training.
    split = [rows.SPLIT] if rows.SPLIT in before.columns else []
    return before[list(dict.fromkeys([*frame.columns, *rows.STATUS.names, *split]))]
