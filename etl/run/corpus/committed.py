"""The corpus operations as passes over staged files, for a sink."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa

from etl.base import counters, rows
from etl.base.errors import FrontTooShort
from etl.base.storage import concurrently
from etl.run.corpus import blocks, front, pass_writer
from etl.run.corpus.blocks import Slots, Span, block_frame
from etl.run.corpus.interface import Corpus, Cut, Prepare, Tables
from etl.run.corpus.join import JoinInputs
from etl.run.corpus.passes import Pass, Passes
from etl.run.corpus.scatter import Slotting, route, sorted_spans
from etl.run.corpus.staging import Staging
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.protocols import Shuffles
from etl.run.graph.result import Result
from etl.run.graph.stage import Stage, empty_table
from etl.run.graph.tables import TO, Exchange, schema_of
from etl.run.output import Receipt
from etl.run.output.overview import current_step
from etl.run.output.states import Block, blocks_of
from etl.run.output.upgrade import has_begun_plain_shuffle
from etl.run.partitions.budget import Share
from etl.run.partitions.draw import DrawInput

_KEY = "_key"
_MARKS = pa.schema(map(rows.STATUS.field, (rows.REASON, rows.DETAIL)))


@dataclass(frozen=True)
class _StagedTables(Tables):
    staging: Staging
    schema: pa.Schema
    tables: Sequence[tuple[Span, ...]]

    @classmethod
    def of(cls, staging: Staging, schema: pa.Schema, staged: Sequence[Block]) -> _StagedTables:
        return cls(staging, schema, [(Span.of(block),) for block in staged])

    def __len__(self) -> int:
        return len(self.tables)

    def frame(self, *columns: str) -> dd.DataFrame:
        schema = pa.schema(map(self.schema.field, columns)) if columns else self.schema
        return block_frame(self.staging, self.tables, schema)

    def joined(self, groups: Sequence[range]) -> Tables:
        return replace(self, tables=[tuple(span for n in group for span in self.tables[n]) for group in groups])

    def read(self) -> list[pa.Table]:
        read = partial(blocks.read_table, self.staging, self.schema, blocks.cut_rows)
        return concurrently(read, self.tables, local=self.staging.is_local)


class StagedCorpus(Corpus):
    """For the corpus stages of one input. The first that merges rows takes the input's `share` of the budget."""

    def __init__(self, passes: Passes, share: Share | None, has_budget: bool) -> None:
        self._passes, self._share, self._staging = passes, share, passes.staging
        self.output, self.has_budget = passes.run.folder, has_budget
        self._put_off: Shuffles | None = None
        self._front: int | None = None
        self._to_draw: tuple[Sequence[DrawInput], int | None] | None = None

    def resolve(self, pipeline: Pipeline, drawn: Share | None = None) -> Pipeline:
        """Run the corpus stages of `pipeline`. `drawn` is what a budget takes of its rows, before any are merged.

        Where all rows are shuffled and then packed, the stages between run first, and one staging serves both.
        Where a budget takes the front of a shuffle, only the keys that it is likely to need are staged.
        """
        passes, drawn = self._passes, drawn or Share()
        put_off = pipeline.shuffle_before_merging() if drawn.is_everything else None
        drawn_from = pipeline.shuffle_before_drawing() if drawn.seed is None else None

        def build(stage: Any, frame: dd.DataFrame) -> dd.DataFrame:
            current_step().begin_part(stage.name)
            is_free = not has_begun_plain_shuffle(passes.run.job, passes.run.receipts, passes.count + 1)
            if is_free and stage is put_off:
                self._put_off = stage
                return _NumberRows().lift(frame)
            self._front = passes.front_for(Pipeline(frame), drawn.amount) if is_free and stage is drawn_from else None
            return stage.build(frame, self)

        return pipeline.resolved(build)

    def resolve_joined(self, pipeline: Pipeline, inputs: Sequence[DrawInput], limit: int | None) -> Pipeline:
        """Draw from `inputs`, and run the stages that `pipeline` has after `JoinInputs` on the rows of all.

        Where those stages only shuffle and pack, the draw is put off, and stages its rows as the shuffle would.
        """
        passes = self._passes
        rest = pipeline.after(JoinInputs, passes.staged_rows([each.pipeline for each in inputs], []).frame())
        if len(rest.stages) == 2 and rest.shuffle_before_merging():
            self._to_draw = inputs, limit
            return self.resolve(rest)
        return self.resolve(pipeline.after(JoinInputs, passes.evenly(passes.gather(inputs, limit))))

    def summarize(
        self, frame: dd.DataFrame, name: str, summary: Prepare, schema: pa.Schema
    ) -> tuple[dd.DataFrame, Tables]:
        """The source is read twice if the stages so far are repeatable or only mark rows. Else the rows are staged."""
        pipeline = Pipeline(frame)
        unmarked = pipeline.unmarked()
        current = self._passes.begin([pipeline])
        repeats = unmarked is None and pipeline.is_repeatable
        stages_rows = unmarked is None and not repeats and self._passes.run.division.stages_rows_with_summaries
        if stages_rows:
            commit = partial(current.stager.summaries_and_rows, summary)
        else:
            commit = partial(current.stager.summaries, summary, unmarked is not None)
        receipts = current.stage(pipeline, name, commit)
        # Equal inputs may give other rows, as downloads do. What was decided from the earlier ones is then void.
        current.end(receipts, withdraws_output=current.differs_from_earlier_run(receipts))
        staged = blocks_of(*receipts)
        if unmarked is None and not stages_rows:
            again = _without_losses(pipeline, receipts) if repeats else pipeline
            return again.frame, _StagedTables.of(self._staging, schema, staged)
        summaries = _StagedTables.of(self._staging, schema, staged[::2])
        others = [(Span.of(block),) for block in staged[1::2]]
        if unmarked is None:
            return replace(self._passes.staged_rows([pipeline], staged), partitions=others).frame(), summaries
        marks = block_frame(self._staging, others, _MARKS)
        return _Replay().lift_beside(_without_losses(unmarked, receipts).frame, marks), summaries

    def regroup(self, sequences: Sequence[Tables], most_rows: int) -> tuple[Tables, list[tuple[int, int]]]:
        tables = [table for each in sequences if isinstance(each, _StagedTables) for table in each.tables]
        spans, starts = [], []
        for number, table in enumerate(tables):
            before = 0
            for span in table:
                spans.append(span)
                starts.append((number, before))
                before += span.stop - span.start
        stretches = blocks.divide([span.stop - span.start for span in spans], most_rows)
        groups = [tuple(spans[index].part(start, stop) for index, start, stop in stretch) for stretch in stretches]
        firsts = [(starts[index][0], starts[index][1] + start) for (index, start, _), *_ in stretches]
        return _StagedTables(self._staging, sequences[0].schema, groups or [()]), firsts or [(0, 0)]

    def compute(self, name: str, graph: Callable[[Exchange], dd.DataFrame], count: int, schema: pa.Schema) -> Tables:
        current = self._passes.begin([])
        receipts = current.committed(name)
        if len(blocks_of(*receipts)) < count:
            frame = graph(self._exchange_in(current, name))
            receipts = current.stage(Pipeline(frame), name, partial(current.stager.plain, list(frame.columns), None))
        current.keep_only(receipts)  # what the exchanges staged is of no further use
        current.end(receipts, withdraws_output=False)
        return _StagedTables.of(self._staging, schema, blocks_of(*receipts))

    def sort(self, frame: dd.DataFrame, key: str, add_key: Prepare) -> dd.DataFrame:
        passes, pipeline, slotting = self._passes, Pipeline(frame), Slotting.first(key, 1 << 64)
        if already_sorted := passes.adopt_sorted(pipeline):
            return passes.evenly(passes.staged_rows([pipeline], already_sorted))
        current = passes.begin([pipeline])
        name, bound = ("scatter", None) if self._front is None else (f"front{self._front}", front.bound_of(self._front))
        receipts = current.stage(pipeline, name, partial(current.stager.scattered, add_key, slotting, bound), "read")
        staged = passes.staged_rows([pipeline], blocks_of(*receipts))
        # The partitions of a front are the first of those that all rows would give, so it changes no output.
        shift = self._shift_for(staged.blocks)
        span = 1 << 64 if bound is None else bound >> shift << shift
        if not span:
            raise FrontTooShort(passes.count)
        schema = empty_table(frame).schema.append(pa.field(key, pa.uint64()))
        hop = partial(self._hop, current, "shuffle" if bound is None else name, schema)
        partitions = [(each,) for each in route(staged.blocks, slotting, span, shift, hop)]
        current.end(receipts, withdraws_output=True)
        return replace(staged, partitions=partitions, sort_by=key, front_of_pass=passes.count if bound else 0).frame()

    def divide(self, frame: dd.DataFrame, prepare: Prepare, most: int, multiple: int, cut: Cut) -> dd.DataFrame:
        pipeline, share, self._share = Pipeline(frame), self._share or Share(), None
        if shuffle := self._put_off:
            self._put_off = None
            return self._shuffle_and_divide(pipeline, partial(_with_keys, shuffle, prepare), most, multiple, cut)
        limit = None if share.amount == float("inf") else int(share.amount)
        shorten = None if self._passes.budget.keeps_rows_whole else pipeline.shorten
        staged = self._passes.gather([DrawInput(pipeline, share, shorten)], limit, prepare, are_final=True)
        partitions = [
            tuple(Span(subset[index], start, stop, stop - start) for index, start, stop in stretch)
            for subset in blocks.by_subset(staged.blocks)
            for stretch in blocks.divide([block.size for block in subset], most, multiple)
        ]
        return replace(staged, partitions=partitions, cut=cut).frame()

    def _shuffle_and_divide(
        self, pipeline: Pipeline, add_key: Prepare, most: int, multiple: int, cut: Cut
    ) -> dd.DataFrame:
        """The partitions that `sort` and then `divide` would give. The size of each slot tells where they begin."""
        slotting = Slotting.first(_KEY, 1 << 64)
        current, receipts = self._scatter(pipeline, add_key, slotting)
        staged = self._passes.staged_rows([pipeline], blocks_of(*receipts), are_final=True)
        schema = add_key(empty_table(pipeline.frame), 0).schema
        spans = []
        for number, subset in enumerate(blocks.by_subset(staged.blocks)):
            hop = partial(self._hop, current, f"shuffle{number}", schema)
            receivers = route(subset, slotting, 1 << 64, min(slotting.shift, self._shift_for(subset)), hop)
            spans += sorted_spans(receivers, _KEY, most, multiple)
        current.end(receipts, withdraws_output=True, rows_are_counted_again=False)
        without_places = pa.schema(field for field in staged.schema if field.name != rows.PLACE)
        return replace(staged, schema=without_places, partitions=[(span,) for span in spans], cut=cut).frame()

    def _scatter(self, pipeline: Pipeline, add_key: Prepare, slotting: Slotting) -> tuple[Pass, list[Receipt]]:
        passes = self._passes
        if self._to_draw:
            inputs, tasks_of_inputs = passes.ready_to_draw(self._to_draw[0])
            current = passes.begin([each.pipeline for each in inputs])
            commit = partial(current.stager.scattered_subsets, add_key, slotting)
            passes.drawn = current.draw(inputs, tasks_of_inputs, self._to_draw[1], commit)
            return current, passes.drawn
        current = passes.begin([pipeline])
        commit = partial(current.stager.scattered_subsets, add_key, slotting)
        # A later run may have another engine. The units keep their partitions, which their names tell.
        joins = bool(current.committed("joined")) or (pipeline.is_quick and not current.committed("tokenize"))
        return current, current.stage(pipeline, "joined" if joins else "tokenize", commit, "tokenize", joins=joins)

    def _shift_for(self, staged: Sequence[Block]) -> int:
        """How many of the lowest bits of a 64-bit key may differ within one partition of these rows."""
        return 64 - max(0, self._passes.count_partitions(staged) - 1).bit_length()

    def _exchange_in(self, current: Pass, name: str) -> Exchange:
        numbers = count()

        def exchange(frame: dd.DataFrame, receivers: int) -> dd.DataFrame:
            if receivers == frame.npartitions == 1:
                return frame
            step, schema, slotting = f"{name}{next(numbers)}", schema_of(frame), Slotting.first(TO, receivers)
            sent = current.stage(Pipeline(frame), step, partial(current.stager.plain, schema.names, slotting), name)
            slots = route(blocks_of(*sent), slotting, receivers, 0, partial(self._hop, current, step, schema))
            return block_frame(self._staging, [(each,) for each in slots], schema)

        return exchange

    def _hop(self, current: Pass, name: str, schema: pa.Schema, slots: list[Slots], slotting: Slotting) -> list[Block]:
        frame = block_frame(self._staging, [(each,) for each in slots], schema)
        commit = partial(current.stager.plain, schema.names, slotting)
        return blocks_of(*current.stage(Pipeline(frame), f"{name}.hop{slotting.shift}", commit, name))


def _without_losses(pipeline: Pipeline, receipts: Sequence[Receipt]) -> Pipeline:
    """For a second reading, which must leave out what the first one lost."""
    if not any(receipt.skipped for receipt in receipts):
        return pipeline
    assert pipeline.source and pipeline.splits
    return pipeline.reading(pipeline.source, pass_writer.without_losses(pipeline.splits, receipts))


@dataclass(frozen=True)
class _NumberRows(Stage):
    """Stands in for a shuffle that is put off. A row keeps its key if a later stage rejects one before it."""

    name = "number"
    reads = ()
    is_quick = True

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result({rows.PLACE: np.arange(kept.num_rows)})


def _with_keys(shuffle: Shuffles, prepare: Prepare, table: pa.Table, number: int) -> pa.Table:
    places = np.asarray(table[rows.PLACE], np.int64) if rows.PLACE in table.column_names else np.arange(len(table))
    keys = shuffle.keys(places, number)
    return prepare(table, number).append_column(_KEY, pa.array(keys))


@dataclass(frozen=True)
class _Replay(Stage):
    """Gives rows the marks that they got in an earlier pass, in place of the stages that made them."""

    name = "replay"
    only_marks = True
    needs_all_rows = True

    def transform(self, table: pa.Table, beside: list[pa.Table]) -> pa.Table:
        [marks] = beside
        counters.collect()  # the earlier pass has counted what the source counts
        reasons = marks[rows.REASON]
        return rows.reject(table, reasons.is_valid(), reasons, marks[rows.DETAIL])
