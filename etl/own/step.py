"""`etl.step`."""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import UsageError
from etl.base.secrets import looks_secret, possible_secrets, public_url
from etl.base.sizes import plural
from etl.base.tars.sample_fields import holder_among
from etl.base.tracebacks import CodeError
from etl.own import dropping
from etl.own.fields import typed_columns
from etl.own.identity import Identity, identify, name_of
from etl.own.reuse import reuse_of
from etl.own.running import Code, FileFunction
from etl.run.graph import LEAST_ROWS, Result, Reuse, Stage, empty_table, rows_for_slow_work
from etl.sources.wanted import needing_all

ROW = "_row"
"""Numbers the rows that the function gets, so that it may drop or reorder them."""
_LEFT_OUT = "_fields left out"
_PARTITIONS = 64
"""Any function may be slow, so even a small input is divided into this many. A large one has more anyway."""
KEYWORDS = ("adds", "drops", "setup", "version", "untracked", "unchanged", "resources")
"""Those of `step` that are not passed on to the function."""


def step(
    frame: dd.DataFrame,
    function: Callable[..., Any],
    /,
    *,
    adds: Mapping[str, Any] | None = None,
    drops: str | Sequence[str] | None = None,
    setup: Callable[[], Any] | None = None,
    version: Any = None,
    untracked: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    unchanged: str | None = None,
    resources: Mapping[str, float] | None = None,
    **options: Any,
) -> dd.DataFrame:
    """Make your own `function` a stage. It gets a pandas frame of live rows, what `setup` returned, and `options`.

    It returns the rows, with the columns that `adds` declares by name and type. A row that it drops is rejected under
    the function's name, and one whose `_reason` it sets under that. To add to the summary's counters, return
    `(rows, {"name": count})`. `setup` runs once in each worker, and `resources` are Dask's, such as `{"GPU": 1}`.
    A column that it does not return is gone. `drops` names those, where a call without rows cannot show them.

    A job resumes if all that the function can reach in your own code and files is the same. Raise `version` when
    something else changes, such as a model on a server. `untracked` names files that the step itself writes, such as
    a log. `unchanged` takes the value that etl asks for before it continues an output of an earlier release.

    >>> def measure(rows, *, most):
    ...     rows = rows.assign(length=rows["text"].str.len())
    ...     return rows.assign(_reason=rows["_reason"].mask(rows["length"] > most, "too_wordy"))
    >>> docs = etl.read("corpus/").pipe(etl.step, measure, adds={"length": "int32"}, most=400)
    >>> list(etl.write_parquet(docs, "measured/").rows.rejected)
    ['too_wordy']
    """
    name = name_of(function)
    _check_call(function, name, setup, options)
    if taken := {*rows.BOOKKEEPING, ROW}.intersection(adds or ()) - {rows.TOKENS, rows.SPLIT}:
        raise UsageError(f"{name} cannot add a column named {min(taken)}, which etl uses for its own records.")
    added = pa.schema((column, _arrow_type(column, kind)) for column, kind in (adds or {}).items())
    frame = needing_all(frame)
    unadded = rows.to_frame(empty_table(frame))
    identity, surroundings = identify(
        function,
        setup,
        options,
        columns={*unadded.columns, *added.names},
        version=version,
        untracked=[untracked] if isinstance(untracked, str | os.PathLike) else untracked,
        unchanged=unchanged,
    )
    try:
        code = Code.of(function, setup, options, version, surroundings)
    except Exception as error:
        raise UsageError(f"{name} cannot be sent to a worker ({error}). Make what it needs in `setup`.") from error
    identity.options()
    dropped = [drops] if isinstance(drops, str) else list(drops or ())
    if absent := [column for column in dropped if column not in dropping.missing_data(unadded.columns, added.names)]:
        raise UsageError(f"{name} cannot drop {absent[0]!r}, since it gets no such column or adds it. Check `drops`.")
    is_light = not (setup or resources or isinstance(function, FileFunction))
    if drops is None and is_light and dropping.may_drop_columns(function):
        empty = unadded.assign(**{ROW: np.arange(0)})
        missing = dropping.tried_without_rows(lambda given: code(given, identity.versions), empty)
        dropped = [column for column in missing if column not in added.names]
    stage = _OwnStep(name, added, tuple(dropped), drops is not None, dict(resources or {}), identity, identity.versions)
    reuse = reuse_of(function, surroundings.modules.values(), list(unadded.columns))
    stage = replace(stage, loads_model=bool(setup or resources), reuse=reuse)
    module = getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", None) or ""
    package = "" if isinstance(function, FileFunction) else module.partition(".")[0]
    return stage.lift(frame, _Call(code, possible_secrets(options), name, package))


@dataclass(frozen=True)
class _Call:
    """Runs the code, and keeps its options out of what it says. Any of them could be a credential."""

    code: Code
    secrets: dict[str, str] = field(repr=False)
    title: str
    package: str
    """That of the function, whose calls a traceback shows even if it is installed."""

    def __call__(self, live: pd.DataFrame, versions: Mapping[tuple[str, str], Any]) -> Any:
        given = _rows_in_words(live)  # before the function can change them
        try:
            return self.code(live, versions)
        except (Exception, SystemExit) as error:
            sources = {module.path: module.text for module in self.code.surroundings.modules.values() if module.path}
            found = replace(CodeError.of(error, sources, self.package), step=f"the step {self.title}", rows=given)
            found = found.with_texts(self._without_options)
            told = "".join(traceback.format_exception(error))
            if isinstance(error, Exception) and not any(secret in told for secret in self.secrets):
                found.attach_to(error)
                raise
        raise found

    def _without_options(self, text: str) -> str:
        text = public_url(text)
        for secret, option in self.secrets.items():
            text = text.replace(secret, f"<{option}>")
        return text

    def without_secrets(self, table: pa.Table) -> pa.Table:
        """For a function that gives an error's message as the detail of a rejected row."""
        details = table[rows.DETAIL]
        for secret, option in self.secrets.items() if details.null_count < len(details) else ():
            if looks_secret(option, secret):
                details = pc.replace_substring(details, secret, f"<{option}>")
        return rows.with_column(table, rows.DETAIL, details)


@dataclass(frozen=True)
class _OwnStep(Stage):
    title: str
    added: pa.Schema
    dropped: tuple[str, ...] = ()
    declares_drops: bool = False
    resources: Mapping[str, float] = field(default_factory=dict)
    identity: Identity | None = field(default=None, repr=False)
    """On the driver only."""
    versions: Mapping[tuple[str, str], Any] = field(default_factory=dict, repr=False)
    """The identity's, which it keeps up to date."""
    stand_ins: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Options as the job that this one continues has them. On the driver only."""
    loads_model: bool = False
    """True if it has a setup or needs resources, which suggests that it is slow."""
    reuse: Reuse = field(default_factory=Reuse)

    name = "step"
    is_slow = True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "identity": None, "stand_ins": {}}

    def options(self) -> dict[str, Any]:
        assert self.identity
        declared = {"adds": {column.name: str(column.type) for column in self.added}, "drops": sorted(self.dropped)}
        own = {f"{self.title}.{key}": value for key, value in declared.items() if value}
        found = {**self.identity.options(), **own, **self.stand_ins}
        is_left_out = self.stand_ins.__contains__
        return {key: value for key, value in found.items() if value is not None or not is_left_out(key)}

    def as_planned(self, options: Mapping[str, Any]) -> Stage:
        assert self.identity
        stand_ins = self.identity.continuing(options)
        if f"{self.title}.source" in stand_ins:  # the first scheme did not record these
            stand_ins |= dict.fromkeys((f"{self.title}.adds", f"{self.title}.drops"))
        return replace(self, stand_ins=stand_ins) if stand_ins else self

    def partition_rows(self, total: int) -> int:
        return rows_for_slow_work(total) if self.loads_model else max(LEAST_ROWS, total // _PARTITIONS)

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        prefix = f"{self.title}._emptied "
        emptied = [key.removeprefix(prefix) for key in counts if key.startswith(prefix)]
        remarks = [
            f"{self.title} dropped the values of {name}; name it in `drops` to remove the column" for name in emptied
        ]
        if f"{self.title}.{_LEFT_OUT}" in counts:
            remarks.append(f"the fields that {self.title} did not return stay; to remove one, change the column json")
        return remarks

    @property
    def counted_column(self) -> str | None:
        return "text" if rows.TOKENS in self.added.names else None

    @property
    def counter_prefix(self) -> str:
        return self.title

    def apply(self, kept: pa.Table, call: _Call) -> Result:
        schema, count = self._schema_after(kept.slice(0, 0)), kept.num_rows
        fields = typed_columns(kept)
        given = rows.to_frame(pa.table({**dict(zip(kept.column_names, kept.columns, strict=True)), **fields}))
        given = given.assign(**{ROW: np.arange(count)})
        result, counts = self._rows_and_counts(call(given, self.versions)) if count else (given, {})
        known = {*kept.column_names, *schema.names, *fields, ROW}
        if undeclared := [name for name in result.columns if name not in known]:
            raise UsageError(f"{self.title} returned the column {undeclared[0]!r}. Declare it and its type in `adds`.")
        if len(result) and (lacking := [name for name in self.added.names if name not in result.columns]):
            raise UsageError(f"{self.title} did not return the column {lacking[0]!r}, which `adds` declares.")
        places = np.full(count, -1)
        numbers = self._numbers(result, count)
        places[numbers] = np.arange(len(result))
        emptied = self._emptied(schema, result) if len(result) else []
        merged = pa.table([self._merged(column, kept, result, places) for column in schema], schema=schema)
        merged = call.without_secrets(dropping.without_late_fields(merged, [*self.dropped, *emptied]))
        columns = dict(zip(merged.column_names, merged.columns, strict=True))
        counts = {**counts, **{f"_emptied {name}": 1 for name in emptied}}
        if len(result) and self._leaves_out_fields(fields, result, numbers):
            counts[_LEFT_OUT] = 1
        return Result(columns, counts=counts, drop=self.dropped).reject(places < 0, self.title)

    def _leaves_out_fields(self, fields: Mapping[str, pa.Array], result: pd.DataFrame, numbers: Any) -> bool:
        """Whether a sample's field is missing from `result`. One that was changed must be among the added columns."""
        for name, values in fields.items():
            if name in result.columns and name not in self.added.names:
                before = rows.to_frame(pa.table({name: values.take(numbers)}))[name]
                if not before.equals(result[name].reset_index(drop=True)):
                    raise UsageError(f"{self.title} changed the field {name!r}. Declare it and its type in `adds`.")
        return holder_among(result.columns) is not None and not set(fields) <= set(result.columns)

    def _schema_after(self, table: pa.Table) -> pa.Schema:
        for column in self.added:
            table = rows.with_column(table, column.name, pa.array([], column.type))
        return pa.schema(column for column in table.schema if column.name not in self.dropped)

    def _emptied(self, schema: pa.Schema, result: pd.DataFrame) -> list[str]:
        """The columns that it dropped unforeseen. The dataframe must still have them, so they hold nulls."""
        if not self.declares_drops and (kept := [name for name in self.dropped if name in result.columns]):
            raise UsageError(
                f"{self.title} drops the column {kept[0]!r} only when it gets no rows. "
                "Say which columns it drops with `drops`, such as drops=[]."
            )
        emptied = dropping.missing_data(schema.names, result.columns)
        if "text" in emptied:
            raise UsageError(f"{self.title} did not return the column 'text'. Return it, or name it in `drops`.")
        return emptied

    def _rows_and_counts(self, returned: Any) -> tuple[pd.DataFrame, Mapping[str, int]]:
        result, counts = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, {})
        if not isinstance(result, pd.DataFrame):
            raise UsageError(f"{self.title} must return its rows as a pandas frame, not {type(result).__name__}.")
        return result, counts

    def _numbers(self, result: pd.DataFrame, count: int) -> Any:
        """Which of the `count` rows that the function got each of its rows is."""
        if ROW not in result.columns and 0 < len(result) != count and isinstance(result.index, pd.RangeIndex):
            raise UsageError(f"{self.title} dropped rows and the column {ROW}, which tells which. Keep that column.")
        numbers = pd.Index(result[ROW] if ROW in result.columns else result.index)
        if not numbers.is_unique or not numbers.isin(range(count)).all():
            raise UsageError(
                f"{self.title} must return only rows that it was given, each at most once. "
                "To make several rows of one, use Dask's explode."
            )
        return numbers.to_numpy(np.int64)

    def _merged(self, column: pa.Field, table: pa.Table, result: pd.DataFrame, places: Any) -> Any:
        """The function's values in the rows that it returned, and the earlier ones in the others."""
        is_same = column.name in table.column_names and table[column.name].type == column.type
        before = table[column.name] if is_same else pa.chunked_array([pa.nulls(table.num_rows, column.type)])
        is_returned = column.name in result.columns
        if not len(result) or (not is_returned and column.name in rows.BOOKKEEPING):
            return before
        try:
            nulls = pa.chunked_array([pa.nulls(0 if is_returned else len(result), column.type)])
            after = rows.to_table(result[[column.name]])[0].cast(column.type) if is_returned else nulls
        except pa.ArrowException as error:
            raise UsageError(
                f"{self.title} gave {column.name!r} values that are not {column.type}: {error}. Check `adds`."
            ) from None
        if np.array_equal(places, np.arange(len(places))):
            return after
        both = pa.chunked_array([*after.chunks, *before.chunks], column.type)
        return both.take(np.where(places < 0, len(after) + np.arange(len(places)), places))


def _rows_in_words(live: pd.DataFrame) -> str:
    """Their number, and where the first and the last were read. Positions are those that `etl rejects` gives."""
    count = plural(len(live), "row")
    ends = [(live[rows.SOURCE].iloc[at], live[rows.POSITION].iloc[at]) for at in (0, -1)] if len(live) else []
    if not ends or any(pd.isna(value) for end in ends for value in end):
        return count
    (first, start), (last, stop) = ends
    if len(live) == 1:
        return f"the row at position {start} of {first}"
    if live[rows.SOURCE].nunique() == 1:
        return f"{count} of {first}, at positions {live[rows.POSITION].min()} to {live[rows.POSITION].max()}"
    return f"{count}, from position {start} of {first} to position {stop} of {last}"


def _check_call(function: Any, name: str, setup: Any, options: Mapping[str, Any]) -> None:
    if not callable(function) or not (setup is None or callable(setup)):
        raise UsageError("etl.step takes a function, and `setup` must be one too: pass it without calling it.")
    try:
        inspect.signature(function).bind(*["rows", "what setup returned"][: 2 if setup else 1], **options)
    except TypeError as error:
        given = "the rows, what `setup` returned" if setup else "the rows"
        raise UsageError(f"{name} cannot be called with {given} and these options: {error}.") from None


def _arrow_type(column: str, kind: Any) -> pa.DataType:
    if isinstance(kind, pa.DataType):
        return kind
    try:
        dtype = pd.api.types.pandas_dtype(kind)
        if pd.api.types.is_string_dtype(dtype) and not pd.api.types.is_object_dtype(dtype):
            return pa.binary() if dtype.kind == "S" else pa.string()
        return getattr(dtype, "pyarrow_dtype", None) or pa.from_numpy_dtype(getattr(dtype, "numpy_dtype", dtype))
    except (TypeError, pa.ArrowException):
        raise UsageError(
            f"{kind!r} is no type for the column {column!r}. Write 'float32', 'string', pa.list_(pa.int8()) or such."
        ) from None
