"""The passes that come before a job's output, for stages that must see the whole corpus.

A pass is a set of units like any other. Each commits pieces to staging, so a killed job keeps them. A finished pass
commits one more receipt, which takes back the rows and tokens that it counted: the next pass counts them again.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import dask.dataframe as dd
import msgspec
import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError
from etl.base.sizes import MIB
from etl.run.cluster.connect import active_cluster
from etl.run.graph.exchange import map_numbered
from etl.run.graph.ledger import TAP_UNIT, Settled
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.stage import Splits, Stage, empty_table, side_frame
from etl.run.output.folder import Folder
from etl.run.output.protocol import Run
from etl.run.output.records import Receipt, Totals
from etl.run.schedule.execute import Call, Failure, Unit, attempt, futures_of, refuse_failures, settle_failures
from etl.run.write.frames import Feed, counts_of
from etl.run.write.limit import commit_head, fill_budget
from etl.run.write.pieces import Piece, StagedRows, by_side, read_piece, row_ranges, write_piece, write_sides

PASS_UNIT = "pass."
# Dask's shuffle holds several copies of a partition, and so does a tokenizer.
PARTITION_BYTES = 16 * MIB
_GROWTH = 4  # rows that a later stage pads may fill this many times as much

Prepare: TypeAlias = Callable[[pa.Table, int], pa.Table]
"""From a partition's kept rows and its number to the table that is staged."""

_MARKS = pa.schema(map(rows.LEDGER.field, (rows.REASON, rows.DETAIL)))
_RECEIPT = pa.schema([("receipt", pa.binary())])


@dataclass(frozen=True)
class Gathered:
    pieces: list[Piece]
    source: StagedRows
    """What reads the pieces as rows, once it is given partitions."""


@dataclass(frozen=True)
class Survey:
    """What a pass noted about each partition of a dataframe that is then read again."""

    frame: dd.DataFrame
    """The same rows with the same marks."""
    pieces: dict[int, Piece]
    """By partition number. One whose loss was accepted has none."""
    _plan: list[Splits | str]

    def beside(self, schema: pa.Schema) -> dd.DataFrame:
        """These columns of the pieces, in the partitions of `frame`."""
        return side_frame(partial(_read_or_fail, schema), self._plan, schema)


class Passes:
    """Runs the passes that the stages of one pipeline ask for.

    `before_skipping` hears of the partitions, by number, that are about to be given up, and may raise.
    """

    def __init__(
        self, run: Run, row_bytes: int, budget: int | None, before_skipping: Callable[[Mapping[int, Failure]], None]
    ) -> None:
        self.run, self.folder, self._row_bytes, self._before_skipping = run, run.folder, row_bytes, before_skipping
        self.budget = budget
        """The tokens to stop at, until a pass has done so."""
        self.count = 0
        self.has_gathered = False
        self.methods: list[str] = []
        """The fast methods that have had a hand in the pieces so far."""

    def survey(self, frame: dd.DataFrame, name: str, prepare: Prepare) -> Survey:
        """Stage `prepare` of each partition. No row is settled: a later pass reads `frame` again."""
        pipeline = Pipeline(frame)
        unmarked = pipeline.unmarked()

        feed, names, earlier = self._begin_reading(pipeline, name)
        commit = partial(_commit_survey, self.folder, self.methods, prepare, unmarked is not None)
        failures = self._attempt(feed, feed.units(names, partial(partial, commit)), name)
        for failure in failures:  # the pass that reads them again reports the loss
            cause = str(failure).removeprefix(failure.unit).lstrip(": ")
            self.run.record(self.folder.commit(failure.unit, state={"failure": cause}))
        receipts = self._end(names, earlier, decides_parts=False)
        pieces = {number: _pieces(receipt)[0] for number, receipt in enumerate(receipts) if _pieces(receipt)}

        def plan(which: int) -> list[Splits | str]:
            return [r.state.get("failure") or (_pieces(r)[which].split(self.folder),) for r in receipts]

        if unmarked is not None:
            frame = _Replay().lift_beside(unmarked.frame, side_frame(partial(_read_or_fail, _MARKS), plan(1), _MARKS))
        return Survey(frame, pieces, plan(0))

    def gather(
        self,
        frame: dd.DataFrame,
        name: str,
        prepare: Prepare | None = None,
        *,
        last: bool = False,
        spends_budget: bool = False,
    ) -> Gathered:
        """Commit the rejects of `frame` and stage its kept rows.

        `last` says that they will not be rows again, so they count as kept now, and the budget applies to them.
        """
        pipeline = Pipeline(frame)
        feed, names, earlier = self._begin_reading(pipeline, name)
        is_entry = not self.has_gathered and not feed.taps_commit
        commit = partial(_commit_rows, self.folder, self.methods, prepare, is_entry)
        units = feed.units(names, partial(partial, commit))

        def run(some: Sequence[Unit]) -> None:
            settle_failures(self.run, self._attempt(feed, some, name))

        if self.budget is not None and (last or spends_budget):
            count, room = fill_budget(self.run, units, self.budget, run)
            if room is not None:
                shorten = next((stage.shorten for stage in reversed(pipeline.stages) if stage.shorten), None)
                self.run.withdraw([names[count - 1]])
                run([feed.units(names, lambda n: partial(commit_head, partial(commit, n), room, shorten))[count - 1]])
            names, self.budget = names[:count], None
        else:
            run(units)
        receipts = self._end(names, earlier, decides_parts=True, last=last)
        self.has_gathered = True
        schema = empty_table(frame).drop_columns(rows.LEDGER.names).schema
        source = StagedRows(self.count, schema, [], pipeline.has_input_rows and not last)
        return Gathered([piece for receipt in receipts for piece in _pieces(receipt)], source)

    def compute(self, frame: dd.DataFrame, name: str) -> list[Piece]:
        """Stage each partition of a graph that holds no rows of the job, as one piece."""
        return self._store(frame, name, _write_small)

    def rearrange(self, gathered: Gathered, frame: dd.DataFrame, name: str) -> dd.DataFrame:
        """Stage `frame`, which holds the `gathered` rows in another order, and read them from there."""
        pieces = self._store(frame, name, write_sides)
        return self.rows_of(Gathered(pieces, replace(gathered.source, number=self.count)))

    def rows_of(self, gathered: Gathered) -> dd.DataFrame:
        partitions = [splits for side in by_side(gathered.pieces) for splits in self.partitions(side, self._row_bytes)]
        return replace(gathered.source, partitions=partitions).frame()

    def partitions(self, pieces: Sequence[Piece], row_bytes: int = 0) -> list[Splits]:
        """Partitions of even size, also when each row grows to `row_bytes`."""
        weights = [max(piece.bytes, piece.rows * row_bytes // _GROWTH) for piece in pieces]
        return row_ranges(self.folder, pieces, weights, PARTITION_BYTES)

    def _begin_reading(self, pipeline: Pipeline, name: str) -> tuple[Feed, list[str], str | None]:
        self.methods = [*self.methods, *pipeline.methods()]
        feed = Feed(pipeline, self.folder)
        return feed, *self._begin(name, len(feed.partitions))

    def _attempt(self, feed: Feed, units: Sequence[Unit], name: str) -> list[Failure]:
        """Run `units`, and give the failures whose loss the user accepts."""
        feed.prepare([_number(unit.name) for unit in units if unit.name not in self.run.receipts])
        failures = attempt(self.run, units, label=name, task=feed.task_name, at_once=feed.is_shared)
        # Once rows are staged, a lost unit would take with it rows that were read and can no longer be named.
        skippable = not self.has_gathered and all(failure.may_be_skipped for failure in failures)
        if not (skippable and self.run.controls.skip):
            refuse_failures(self.run, failures, skippable)
        if self.count == 1:
            self._before_skipping({_number(failure.unit): failure for failure in failures})
        return failures

    def _store(
        self, frame: dd.DataFrame, name: str, write: Callable[[Folder, str, pa.Table], list[Piece]]
    ) -> list[Piece]:
        names, earlier = self._begin(name, frame.npartitions)
        if missing := [number for number, unit in enumerate(names) if unit not in self.run.receipts]:
            # The commit is part of the graph, so that a partition leaves the workers' memory as soon as it is made.
            commit = partial(_commit_computed, self.folder, self.methods, write, names[0].rpartition("-")[0])
            pipeline = Pipeline(map_numbered(commit, frame, schema=_RECEIPT, label=name))
            with active_cluster() as cluster:
                futures = futures_of(cluster.client, *pipeline.graph(missing)).values()
            calls = {number: Call(_decode, (future,)) for number, future in zip(missing, futures, strict=True)}
            units = [Unit(unit, partial(calls.__getitem__, number)) for number, unit in enumerate(names)]
            refuse_failures(self.run, attempt(self.run, units, label=name, at_once=True), skippable=False)
        receipts = self._end(names, earlier, decides_parts=False)
        return [piece for receipt in receipts for piece in _pieces(receipt)]

    def _begin(self, name: str, count: int) -> tuple[list[str], str | None]:
        """The units of the next pass, and its digest if it was finished before. Those that lost a piece are undone."""
        self.count += 1
        names = [_unit(f"{PASS_UNIT}{self.count}.{name}", number) for number in range(count)]
        receipts, staged = (
            self.run.receipts,
            {name: entry.size for name, entry in self.folder.staging.listing().items()},
        )
        end = receipts.get(self._end_unit)
        lost = [u for u in names if u in receipts and any(staged.get(p.name) != p.bytes for p in _pieces(receipts[u]))]
        if lost or any(unit not in receipts for unit in names):
            self.run.withdraw([self._end_unit, *lost])
        return names, end.state["digest"] if end else None

    def _end(self, names: list[str], earlier: str | None, *, decides_parts: bool, last: bool = False) -> list[Receipt]:
        receipts = [self.run.receipts[unit] for unit in names]
        digest = hashlib.sha256(" ".join(p.sha256 for r in receipts for p in _pieces(r)).encode()).hexdigest()
        if digest != earlier:
            self.run.withdraw(self._later_units(self.run.receipts, decides_parts))
        totals = Totals(receipts)
        kept, counts = 0 if last else -totals.kept, {name: -count for name, count in totals.counts.items()}
        state = {"digest": digest}
        self.run.record(self.folder.commit(self._end_unit, kept=kept, counts=counts, methods=self.methods, state=state))
        return receipts

    @property
    def _end_unit(self) -> str:
        return f"{PASS_UNIT}{self.count}.end"

    def _later_units(self, units: Iterable[str], parts_too: bool) -> list[str]:
        def is_later(unit: str) -> bool:
            if is_pass(unit):
                return int(unit.split(".")[1]) > self.count
            return parts_too and not unit.startswith(TAP_UNIT)

        return list(filter(is_later, units))


def is_pass(unit: str) -> bool:
    return unit.startswith(PASS_UNIT) and unit.split(".")[1].isdigit()


@dataclass(frozen=True)
class _Replay(Stage):
    """Gives rows the marks that they got in an earlier pass, in place of the stages that made them."""

    name = "replay"

    def options(self) -> dict[str, Any]:
        return {}

    def apply(self, table: pa.Table, *shared: Any) -> pa.Table:
        marks = rows.to_table(shared[0])
        return rows.reject(table, marks[rows.REASON].is_valid(), marks[rows.REASON], marks[rows.DETAIL])


def _unit(prefix: str, number: int) -> str:
    return f"{prefix}-{number:07d}"


def _number(unit: str) -> int:
    return int(unit.rpartition("-")[2])


def _pieces(receipt: Receipt) -> list[Piece]:
    return msgspec.convert(receipt.state.get("pieces", []), list[Piece])


def _state(pieces: Sequence[Piece]) -> dict[str, Any]:
    return {"pieces": msgspec.to_builtins(pieces)}


def _commit_survey(
    folder: Folder, methods: list[str], prepare: Prepare, with_marks: bool, number: int, unit: str, settled: Settled
) -> Receipt:
    pieces = _write_small(folder, unit, prepare(settled.kept, number))
    if with_marks:
        pieces += _write_small(folder, f"{unit}.marks", settled.ledger.select(_MARKS.names))
    return folder.commit(unit, kept=settled.ledger.num_rows, methods=methods, state=_state(pieces))


def _commit_rows(
    folder: Folder,
    methods: list[str],
    prepare: Prepare | None,
    is_entry: bool,
    number: int,
    unit: str,
    settled: Settled,
) -> Receipt:
    pieces = write_sides(folder, unit, prepare(settled.kept, number) if prepare else settled.kept)
    state = {**_state(pieces), "entered": settled.ledger.num_rows if is_entry else 0}
    return folder.commit(unit, **settled.tally(), counts=counts_of(settled.kept), methods=methods, state=state)


def _commit_computed(
    folder: Folder, methods: list[str], write: Callable[..., list[Piece]], prefix: str, table: pa.Table, number: int
) -> pa.Table:
    unit = _unit(prefix, number)
    kept = table.num_rows if rows.REASON in table.column_names else 0
    receipt = folder.commit(unit, kept=kept, methods=methods, state=_state(write(folder, unit, table)))
    return pa.table([[msgspec.json.encode(receipt)]], schema=_RECEIPT)


def _decode(frame: Any) -> Receipt:
    return msgspec.json.decode(frame.iloc[0, 0], type=Receipt)


def _write_small(folder: Folder, unit: str, table: pa.Table) -> list[Piece]:
    return [write_piece(folder, f"{unit}.arrow", table, small=True)]


def _read_or_fail(schema: pa.Schema, splits: Splits | str) -> pa.Table:
    if isinstance(splits, str):
        raise InputError(splits)
    return read_piece(splits[0].file.location).select(schema.names)
