"""A dataframe's graph, read and rewritten as our sources and stages and whatever lies between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeVar

import dask.dataframe as dd
import pyarrow as pa

from etl.base import rows
from etl.run.graph import expressions, protocols
from etl.run.graph.expressions import Node
from etl.run.graph.pool import is_pooling, remarks_on_reuse
from etl.run.graph.source import Read, ReadBeside, Source
from etl.run.graph.stage import Apply, Expand, Stage, WideStage, empty_table, meta_after, with_rejected_rows

T = TypeVar("T")


@dataclass(frozen=True)
class Pipeline:
    frame: dd.DataFrame

    @classmethod
    def of(cls, frame: Any) -> Pipeline:
        return cls(with_rejected_rows(frame))

    @property
    def sources(self) -> list[Source]:
        return [step for step in map(step_of, self._nodes()) if isinstance(step, Source)]

    @property
    def stages(self) -> list[Stage]:
        return [step for step in map(step_of, self._nodes()) if isinstance(step, Stage)]

    def stages_that(self, protocol: Callable[..., T]) -> list[T]:
        """The stages that have one of the optional protocols."""
        return [stage for stage in self.stages if isinstance(stage, protocol)]  # type: ignore[arg-type, misc]

    @property
    def wide_stages(self) -> list[WideStage]:
        return [stage for stage in self.stages if isinstance(stage, WideStage)]

    @property
    def moves_rows(self) -> bool:
        return any(stage.moves_rows for stage in self.wide_stages)

    @property
    def has_own_code(self) -> bool:
        return not all(map(_is_ours, self._nodes()))

    @property
    def is_quick(self) -> bool:
        """Whether it reads one source, and each of its stages is known to be quick."""
        return all(map(_is_quick, self.stages)) and self.source is not None and not self.has_own_code

    @property
    def is_cheap_to_read_again(self) -> bool:
        are_cheap = all(stage.is_repeatable or _is_quick(stage) for stage in self.stages)
        return are_cheap and self.source is not None and not self.has_own_code

    @property
    def source(self) -> Source | None:
        """The one source, if the graph would work as well on another division of it."""
        nodes = [node for node in self._nodes() if not _is_beside(node)]
        leaves = [node for node in nodes if not node.dependencies()]
        if len(leaves) == 1 and all(map(expressions.keeps_partitions, nodes)):
            return step if isinstance(step := step_of(leaves[0]), Source) else None
        return None

    @property
    def sliceable_read(self) -> str | None:
        """The token of the source's `Read`, if the stages work as well on only some of a partition's rows."""
        functions = list(map(expressions.function_of, self._nodes()))
        # A table beside a partition may describe all of its rows.
        reads_beside = any(isinstance(function, ReadBeside) for function in functions)
        if self.source is None or reads_beside or any(stage.needs_all_rows for stage in self.stages):
            return None
        return next(function.__dask_tokenize__() for function in functions if isinstance(function, Read))

    @property
    def splits(self) -> Sequence[Any] | None:
        """What each partition reads of the one source."""
        reads = (node for node in self._nodes() if isinstance(step_of(node), Source))
        return expressions.items_of(next(reads)) if self.source else None

    @property
    def schema(self) -> pa.Schema:
        """Of the columns that a sink writes."""
        return rows.data_of(empty_table(self.frame)).schema

    def added_beside(self, column: str) -> list[str]:
        """The columns that stages have added to rows which had `column` already."""
        added = set()
        for node in self._nodes():
            if isinstance(step_of(node), Stage) and column in node.frame.columns:
                added |= set(node.columns) - set(node.frame.columns)
        return [name for name in self.schema.names if name in added]

    @property
    def is_staged(self) -> bool:
        """Whether it reads what an earlier pass has left: rows, or only tables about them."""
        leaves = [expressions.function_of(node) for node in self._nodes() if not node.dependencies()]
        return any(source.is_staged for source in self.sources) or all(isinstance(each, ReadBeside) for each in leaves)

    @property
    def is_repeatable(self) -> bool:
        """Whether running it again costs less than staging its rows."""
        return bool(self.source) and not self.has_own_code and all(stage.is_repeatable for stage in self.stages)

    @property
    def has_input_rows(self) -> bool:
        return all(source.are_input_rows for source in self.sources) and not any(s.merges_rows for s in self.stages)

    @property
    def row_bytes(self) -> int:
        return max((stage.row_bytes() for stage in self.stages_that(protocols.PadsRows)), default=0)

    def partition_rows(self, *, after_moving: bool = False) -> int | None:
        """The rows in a partition that the stages ask for: those before the first that moves rows, or those after."""
        stages, total = self.stages, sum(source.estimated_rows for source in self.sources)
        moves = (place for place, stage in enumerate(stages) if isinstance(stage, WideStage) and stage.moves_rows)
        first_move = next(moves, len(stages))
        asking = stages[first_move:] if after_moving else stages[:first_move]
        wishes = [stage.partition_rows(total) for stage in asking if isinstance(stage, protocols.WantsSmallPartitions)]
        return min(filter(None, wishes), default=None) if total else None

    @property
    def worker_bytes(self) -> int:
        return sum(stage.worker_bytes for stage in self.stages_that(protocols.NeedsMemory))

    @property
    def resources(self) -> dict[str, float]:
        needs = [stage.resources for stage in self.stages_that(protocols.NeedsResources)]
        return {name: max(need.get(name, 0) for need in needs) for each in needs for name in each}

    @property
    def shorten(self) -> protocols.Shorten | None:
        """What cuts a last row to the budget, if the budget measures what one of the stages made."""
        found = (stage.shortener(list(self.frame.columns)) for stage in reversed(self.stages_that(protocols.Shortens)))
        return next(filter(None, found), None)

    def options(self) -> dict[str, Any]:
        steps = (step.options() for step in map(step_of, self._nodes()) if step)
        held_out = {"held_out_inputs": True} if any(source.held_out for source in self.sources) else {}
        return {**merged_options(steps), **held_out, "stages": [stage.name for stage in self.stages]}

    def engines(self) -> list[str]:
        return [stage.engine for stage in self.stages_that(protocols.UsesEngine)]

    def places(self) -> list[str]:
        return [place for stage in self.stages_that(protocols.ReadsPlaces) for place in stage.places()]

    def notes(self) -> list[str]:
        steps: list[protocols.HasNotes] = [*self.stages_that(protocols.HasNotes), *self.sources]
        return [note for step in steps for note in step.notes()]

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        own = [note for stage in self.stages_that(protocols.HasRemarks) for note in stage.remarks(counts)]
        return [*own, *remarks_on_reuse(counts)]

    def about(self) -> dict[str, Any]:
        """The facts of all steps. Where two give a mapping under one name, those are joined."""
        facts: dict[str, Any] = {}
        steps: list[protocols.HasFacts] = [*self.sources, *self.stages_that(protocols.HasFacts)]
        for step in steps:
            for name, value in step.about().items():
                are_mappings = isinstance(value, dict) and isinstance(facts.get(name), dict)
                facts[name] = facts[name] | value if are_mappings else value
        return facts

    def resolved(self, run: Callable[[Any, dd.DataFrame], dd.DataFrame]) -> Pipeline:
        """With `run(stage, frame)` in place of each wide stage, first to last."""

        def resolve(node: Node) -> Node:
            stage = step_of(node)
            if isinstance(stage, WideStage):
                return run(stage, expressions.frame_of(node.frame)).expr
            return _passing_on_places(node)

        return self._rewrite(resolve)

    def before(self, kind: type[Stage]) -> Pipeline:
        """The steps before the first stage of this kind, or all if it has none."""
        found = next((node for node in self._nodes() if isinstance(step_of(node), kind)), None)
        return self if found is None else Pipeline(expressions.frame_of(found.frame))

    def after(self, kind: type[Stage], frame: dd.DataFrame) -> Pipeline:
        """The steps after the stage of this kind, on the rows of `frame`."""
        return self._rewrite(lambda node: frame.expr if isinstance(step_of(node), kind) else node)

    def with_unmerged(self, change: Callable[[dd.DataFrame], dd.DataFrame]) -> Pipeline:
        """With `change` applied to the rows just before a stage merges them, or at the end if none does."""
        if not any(stage.merges_rows for stage in self.wide_stages):
            return Pipeline(change(self.frame))

        def insert(node: Node) -> Node:
            stage = step_of(node)
            if isinstance(stage, WideStage) and stage.merges_rows:
                return stage.lift(change(expressions.frame_of(node.frame))).expr
            return node

        return self._rewrite(insert)

    def shuffle_before_merging(self) -> protocols.Shuffles | None:
        """The shuffle that could as well run just before the first stage that merges rows, if there is one."""
        merging = [
            node for node in self._nodes() if isinstance(stage := step_of(node), WideStage) and stage.merges_rows
        ]
        if not merging or self.has_own_code:
            return None
        node = merging[0].frame
        while expressions.is_projection(node) or _ignores_order(step_of(node)):
            node = node.frame
        return stage if isinstance(stage := step_of(node), protocols.Shuffles) else None

    def shuffle_before_drawing(self) -> protocols.Shuffles | None:
        """The shuffle whose order a budget follows: the last wide stage before any that merges rows, if it is one."""
        unmerged = list(takewhile(lambda stage: not stage.merges_rows, self.wide_stages))
        last = unmerged[-1] if unmerged and not self.has_own_code else None
        return last if isinstance(last, protocols.Shuffles) else None

    def narrowing(self) -> Pipeline:
        """For a sink that takes `input_ids` of any type: the last stage may give narrower ones than it declares."""
        last = step_of(self.frame.expr)
        if not isinstance(last, protocols.NarrowsIds):
            return self
        function = expressions.function_of(self.frame.expr).with_stage(last.narrowing())
        return Pipeline(expressions.frame_of(expressions.with_function(self.frame.expr, function)))

    def unmarked(self) -> Pipeline | None:
        """The source's rows without the stages, if all that those do is mark rows."""
        if self.source is None or self.has_own_code or not all(stage.only_marks for stage in self.stages):
            return None
        return self._rewrite(lambda node: node.frame if isinstance(step_of(node), Stage) else node)

    def reading(self, source: Source, plan: Sequence[Any] | None = None) -> Pipeline:
        """The same steps on other partitions."""
        return self._rewrite(lambda node: source.frame(plan).expr if isinstance(step_of(node), Source) else node)

    def reading_other_columns(self, source: Source) -> Pipeline:
        """The same stages on a source with another schema. Own code has a `meta` that cannot follow."""

        def follow(node: Node) -> Node:
            function = expressions.function_of(node)
            if not isinstance(function, Apply | Expand):
                return node
            return expressions.with_meta(node, meta_after(function, expressions.frame_of(node.frame)))

        return self.reading(source)._rewrite(follow)

    def with_row_bytes(self, size: int) -> Pipeline:
        """In partitions that stay small when each row grows to `size` bytes, where the source decides them."""
        source = None if self.moves_rows else self.source
        return self.reading(source.with_row_bytes(size)) if source and size else self

    def avoiding(self, engines: Collection[str]) -> Pipeline:
        return self._swapping(
            lambda stage: stage.avoiding(engines) if isinstance(stage, protocols.UsesEngine) else stage
        )

    def pooled(self) -> Pipeline:
        """In a block of `pooling_in`, its slow stages store their results and reuse those of earlier jobs."""

        def with_pool(node: Node) -> Node:
            function = expressions.function_of(node)
            is_slow = isinstance(function, Apply) and function.stage.is_slow
            return expressions.with_function(node, function.with_pool()) if is_slow else node

        return self._rewrite(with_pool) if is_pooling() else self

    def as_planned(self, options: Mapping[str, Any]) -> Pipeline:
        def pinned(stage: Stage) -> Stage:
            return stage.as_planned(options) if isinstance(stage, protocols.FollowsStoredJob) else stage

        return self._swapping(pinned)

    def _swapping(self, change: Callable[[Stage], Stage]) -> Pipeline:
        """With `change(stage)` in place of each stage. Its result must have the same schema."""
        changed = {id(stage): new for stage in self.stages if (new := change(stage)) is not stage}

        def swap(node: Node) -> Node:
            stage = changed.get(id(step_of(node)))
            if stage is None:
                return node
            function = (
                Expand(stage) if isinstance(stage, WideStage) else expressions.function_of(node).with_stage(stage)
            )
            return expressions.with_function(node, function)

        return self._rewrite(swap) if changed else self

    def _nodes(self) -> list[Node]:
        return expressions.in_order(self.frame.expr)

    def _rewrite(self, change: Callable[[Node], Node]) -> Pipeline:
        return Pipeline(expressions.frame_of(expressions.rewritten(self.frame.expr, lambda node, _: change(node))))


def merged_options(steps: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """All options in one mapping. One that a later step sets differently is listed again with that step's number."""
    merged: dict[str, Any] = {}
    for number, options in enumerate(steps, 1):
        for name, value in options.items():
            if name == "commits":
                merged[name] = {**merged.get(name, {}), **value}
            else:
                merged[name if merged.get(name, value) == value else f"{name} #{number}"] = value
    return merged


def step_of(node: Node) -> Source | Stage | None:
    function = expressions.function_of(node)
    if isinstance(function, Read):
        return function.source
    return function.stage if isinstance(function, Apply | Expand) else None


def _is_quick(stage: Stage) -> bool:
    return isinstance(stage, protocols.MayBeQuick) and stage.is_quick


def _ignores_order(step: Source | Stage | None) -> bool:
    return isinstance(step, protocols.IgnoresOrder) and step.ignores_order


def _passing_on_places(node: Node) -> Node:
    """`node`, with the column that a shuffle which was put off has added before it."""
    is_projection = expressions.is_projection(node)
    if not (is_projection or _ignores_order(step_of(node))) or rows.PLACE not in node.frame.columns:
        return node
    before = expressions.frame_of(node.frame)
    if is_projection:
        return before[[*node.columns, rows.PLACE]].expr
    places = empty_table(before)[rows.PLACE]
    after = rows.with_column(empty_table(expressions.frame_of(node)), rows.PLACE, places)
    return expressions.with_meta(node, rows.to_frame(after))


def _is_beside(node: Node) -> bool:
    return expressions.is_shared_value(node) or isinstance(expressions.function_of(node), ReadBeside)


def _is_ours(node: Node) -> bool:
    if expressions.is_projection(node):
        # Choosing columns is recorded in the job's schema, as long as the status columns come along.
        return set(rows.STATUS.names) <= set(node.columns)
    return _is_beside(node) or step_of(node) is not None
