"""What a worker does for a part: it streams tables into the sink's files, and commits."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, BinaryIO, cast

import pyarrow as pa

from etl.base import origins, rows
from etl.base.errors import UsageError
from etl.base.token_columns import ORIGINS
from etl.run.corpus.blocks import read_block
from etl.run.corpus.staging import Staging
from etl.run.graph.accounting import Accounted, Tally
from etl.run.output import FileWriter, Folder, Receipt
from etl.run.output.states import Block, Drawn
from etl.run.partitions.budget import Measure
from etl.run.write.sink import Append, Sink

Subset = str | None
"""`train` or `validation`, or None without a split."""


@dataclass(frozen=True)
class Encoded:
    """A partition as the bytes that the driver appends to a single file."""

    data: dict[Subset, bytes]
    rows: Counter[Subset]
    tally: Tally
    engines: Sequence[str]
    drawn: Drawn | None


@dataclass(frozen=True)
class PartWriter:
    folder: Folder
    sink: Sink
    schema: pa.Schema
    measure: Measure
    engines: Sequence[str]
    optional: Sequence[str]
    """The columns that an input of a mix may lack."""
    prepare: Callable[[pa.Table], pa.Table] | None = None
    """Gives the kept rows in the sink's own types, which then stand in for `schema`."""

    def commit(self, unit: str, partitions: Iterator[Accounted], drawn: Drawn | None = None) -> Receipt:
        """Write the partitions as one part, and their held-out rows as another."""
        tally = Tally()
        written = self._write_files(unit, self._tables(partitions, tally))
        states = [drawn] if drawn else []
        return self.folder.commit(unit, **written, **tally.details(), engines=self.engines, states=states)

    def commit_blocks(self, unit: str, blocks: Sequence[Block]) -> Receipt:
        """Write staged rows as one part. They were counted as kept when they were staged."""
        figures: Counter[str] = Counter()

        def tables() -> Iterator[tuple[Subset, pa.Table]]:
            for block in blocks:
                table = read_block(Staging.of(self.folder), block)
                figures.update(self.measure.figures(table))
                yield block.subset, _with_origins(rows.data_of(table), table)

        return self.folder.commit(unit, **self._write_files(unit, tables()), counts=figures, engines=self.engines)

    def encode(self, unit: str, partitions: Iterator[Accounted], drawn: Drawn | None = None) -> Encoded:
        tally, files = Tally(), dict[Subset, io.BytesIO]()
        counts = self._stream(self._tables(partitions, tally), lambda subset, _: files.setdefault(subset, io.BytesIO()))
        return Encoded({subset: file.getvalue() for subset, file in files.items()}, counts, tally, self.engines, drawn)

    def size(self, partitions: Iterator[Accounted]) -> int:
        return sum(map(len, self.encode("", partitions).data.values()))

    def _tables(self, partitions: Iterator[Accounted], tally: Tally) -> Iterator[tuple[Subset, pa.Table]]:
        for accounted in partitions:
            kept = self.prepare(accounted.kept) if self.prepare else accounted.kept
            tally.add(accounted, self.measure.figures(kept))
            conform = rows.data_of if self.prepare else partial(_conformed, schema=self.schema, optional=self.optional)
            yield from ((subset, _with_origins(conform(table), table)) for subset, table in rows.subsets(kept))
            del accounted, kept  # before the next partition is computed

    def _write_files(self, unit: str, tables: Iterator[tuple[Subset, pa.Table]]) -> dict[str, Any]:
        """Gives the `files` and the `origins` for the receipt."""
        files: dict[tuple[Subset, str], FileWriter] = {}
        sidecars: dict[Subset, FileWriter] = {}
        first = self.sink.suffixes[0]
        with ExitStack() as stack:

            def name_of(subset: Subset, suffix: str) -> str:
                return (f"{subset}/{unit}" if subset else unit) + suffix

            def create(subset: Subset, suffix: str) -> FileWriter:
                files[subset, suffix] = stack.enter_context(self.folder.create(name_of(subset, suffix)))
                return files[subset, suffix]

            def create_sidecar(subset: Subset) -> FileWriter:
                name = origins.sidecar_of(name_of(subset, first))
                sidecars[subset] = stack.enter_context(self.folder.create(name, in_state=True))
                return sidecars[subset]

            counts = self._stream(tables, create, create_sidecar)
        records = [file.record(counts[subset] if suffix == first else 0) for (subset, suffix), file in files.items()]
        beside = [file.record(counts[subset]) for subset, file in sidecars.items()]
        return {"files": sorted(records, key=attrgetter("name")), "origins": sorted(beside, key=attrgetter("name"))}

    def _stream(
        self,
        tables: Iterator[tuple[Subset, pa.Table]],
        create: Callable[[Subset, str], Any],
        create_sidecar: Callable[[Subset], Any] | None = None,
    ) -> Counter[Subset]:
        """Gives the number of rows in each subset."""
        counts, appenders = Counter[Subset](), dict[Subset, Append]()
        recorders: dict[Subset, Append] = {}
        with ExitStack() as stack:
            for subset, table in tables:
                data = rows.data_of(table)
                if subset not in appenders:
                    in_subset = cast(Callable[[str], BinaryIO], partial(create, subset))
                    appenders[subset] = stack.enter_context(self.sink.open(in_subset, data.schema))
                    if create_sidecar and ORIGINS in table.column_names:
                        recorders[subset] = stack.enter_context(origins.writing(create_sidecar(subset), table.schema))
                appenders[subset](data)
                if subset in recorders:
                    recorders[subset](table)
                counts[subset] += table.num_rows
                del table, data
        return counts


def _with_origins(data: pa.Table, table: pa.Table) -> pa.Table:
    return data.append_column(ORIGINS, table[ORIGINS]) if ORIGINS in table.column_names else data


def _conformed(table: pa.Table, schema: pa.Schema, optional: Sequence[str]) -> pa.Table:
    """The data of `table` in the declared types, so that all parts have one schema. Dask checks only names."""
    data = rows.data_of(table)
    for field in schema:
        if field.name in optional and field.name not in data.column_names:
            data = data.append_column(field.name, pa.nulls(data.num_rows, field.type))
    if set(data.column_names) != set(schema.names):
        raise UsageError(f"A partition has the columns {data.column_names}, but its `meta` declares {schema.names}.")
    columns = {}
    for field in schema:
        column = data[field.name]
        # Dask declares a column of Python objects as null or as a string, whatever it holds.
        is_guess = pa.types.is_null(field.type) or (rows.is_text(field.type) and pa.types.is_nested(column.type))
        try:
            columns[field.name] = column if is_guess or column.type == field.type else column.cast(field.type)
        except pa.ArrowException as error:
            raise UsageError(
                f"Column {field.name!r} holds {column.type}, but its `meta` declares {field.type}: {error}"
            ) from None
    return pa.table(columns)
