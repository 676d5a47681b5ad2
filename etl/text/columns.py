"""What every text stage does with its dataframe before and after its own work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, cast

import dask.dataframe as dd
import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError, UsageError
from etl.base.spelling import spell
from etl.base.token_columns import ORIGINS
from etl.run.corpus import CorpusStage
from etl.run.graph import Pipeline, Result, Stage, empty_table, with_rejected_rows
from etl.sources.revisions import Revision, first_rows_of
from etl.sources.wanted import awaiting, revised
from etl.sources.wanted import needing as needing
from etl.sources.wanted import wanting as wanting
from etl.text import conversations
from etl.text.conversations.conversation import truth_of
from etl.text.conversations.earlier import are_read_as_before

P = ParamSpec("P")
TRANSCRIPT = "_transcript"
_FIRST_ROWS = 1000


def text_column_of(frame: dd.DataFrame, name: str | None) -> str:
    """The column that holds the text: `name`, or the one that `etl.read` was given. Refuses one that cannot."""
    name = name or usual_text_column(frame)
    refuse_conversations(frame, name)
    require(frame, [name], "text_column")
    kind = empty_table(frame).schema.field(name).type
    if not (rows.is_text(kind) or pa.types.is_null(kind) or pa.types.is_dictionary(kind)):
        raise InputError(f"Column {name!r} holds {kind}, not text. Name another with {spell('text_column')}.")
    return name


def usual_text_column(frame: dd.DataFrame) -> str:
    """The name that `etl.read` was given for the text, unless that column has been renamed since."""
    pipeline = Pipeline.of(frame)
    if any(isinstance(stage, _Rename) for stage in pipeline.stages):
        return "text"
    return next((source.text_column for source in pipeline.sources), None) or "text"


def refuse_conversations(frame: dd.DataFrame, name: str) -> None:
    if conversation_in_place_of_text(frame, name):
        raise InputError(
            f"The rows are conversations, and this step takes only plain text in {name!r}. To tokenize them, run "
            "`etl tokenize --chat` or call etl.tokenize_chats. "
            f"For one field of them, name it with {spell('text_column')}."
        ) from None


def refuse_template(frame: dd.DataFrame, because: str) -> None:
    """For a stage that would ignore the text that a template made."""
    if any("text_template" in source.options() for source in Pipeline.of(frame).sources):
        raise UsageError(f"{spell('text_template')} makes plain text, and {because}. Leave out one of the two.")


def conversation_columns_of(frame: dd.DataFrame, name: str | None) -> tuple[str, ...]:
    """The columns that hold the conversations: `name`, or those of the usual names. Refuses a frame without any."""
    refuse_template(frame, "this step takes conversations")
    if name:
        require(frame, [name], "text_column")
    schema = rows.data_of(empty_table(frame)).schema
    if found := conversations.columns_in(schema, name):
        return tuple(column for column in found if column.lower() != "label" or not _holds_classes(frame, column))
    advice = "Give two of them such names, as with `rename` on the dataframe of etl.read."
    if nested := [field.name for field in schema if _holds_turns(field.type) and field.name != rows.LATE_FIELDS]:
        advice = f"If one holds the turns, name it as in {spell('text_column', nested[0])}."
    raise InputError(
        f"Found no conversations, which are in the columns {conversations.FORMS} "
        f"(there are: {', '.join(schema.names) or 'none'}). {advice}"
    )


def _holds_classes(frame: dd.DataFrame, name: str) -> bool:
    """With other values beside them, 0 and 1 do not mean bad and good."""
    kind = empty_table(frame).schema.field(name).type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return False
    values = first_rows(frame, [name])[name].to_pylist()
    return any(value is not None and truth_of(value) is None for value in values)


def reading_conversations(frame: dd.DataFrame, named: str | None) -> dd.DataFrame:
    """`frame` for a stage that reads conversations, some of which an earlier release read in another way."""
    return revised(frame, Revision("conversation_form", 2, functools.partial(are_read_as_before, named=named)))


def first_rows(frame: dd.DataFrame, names: Sequence[str]) -> pa.Table:
    """These columns of some kept rows from the start. Where the input has them, no stage runs."""
    source = Pipeline.of(frame).source
    if source and not Pipeline.of(frame).has_own_code and set(names) <= set(source.schema.names):
        return first_rows_of(source, names).slice(0, _FIRST_ROWS)
    return first_kept_partition(frame).select(names).slice(0, _FIRST_ROWS)


def first_kept_partition(frame: dd.DataFrame) -> pa.Table:
    """The kept rows of the first partition that has any."""

    def passed_over(stage: CorpusStage, before: dd.DataFrame) -> dd.DataFrame:
        """Its first partition would take the whole corpus."""
        adds_columns = list(stage.lift(before).columns) != empty_table(before).column_names
        return stage.lazily(before) if adds_columns else before

    for partition in Pipeline.of(frame).resolved(passed_over).frame.partitions:
        table = rows.kept(rows.with_status(rows.to_table(partition.compute())))
        if table.num_rows:
            return table
    return empty_table(frame)


def content_columns_of(frame: dd.DataFrame, name: str | None) -> tuple[str, ...]:
    """The text column, or where there is none, the columns of a conversation."""
    return conversation_in_place_of_text(frame, name) or (text_column_of(frame, name),)


def also_for_conversations(stage: Callable[P, dd.DataFrame], only_prompts: bool = False) -> Callable[P, dd.DataFrame]:
    """For a stage function that reads its `text_column` and leaves it as it is.

    Given conversations, the stage finds their text in a column that exists only while it runs. With `only_prompts`, the
    text of a preference row is its prompt.
    """

    @functools.wraps(stage)
    def call(frame: dd.DataFrame, *arguments: Any, **keywords: Any) -> dd.DataFrame:
        function: Callable[..., dd.DataFrame] = stage
        if not (said := conversation_in_place_of_text(frame, keywords.get("text_column"))):
            return function(frame, *arguments, **keywords)
        frame = _Transcribe(said, only_prompts).lift(reading_conversations(frame, keywords.get("text_column")))
        result = function(frame, *arguments, **{**keywords, "text_column": TRANSCRIPT})
        return _DropTranscript().lift(result)

    return cast(Callable[P, dd.DataFrame], call)


def with_text(frame: dd.DataFrame, name: str | None) -> tuple[dd.DataFrame, str]:
    """`frame` and its text column, which is added if the rows are conversations."""
    if said := conversation_in_place_of_text(frame, name):
        return _Transcribe(said).lift(frame), TRANSCRIPT
    return frame, text_column_of(frame, name)


def conversation_in_place_of_text(frame: dd.DataFrame, name: str | None) -> tuple[str, ...]:
    schema, name = empty_table(frame).schema, name or usual_text_column(frame)
    if name not in schema.names:
        return conversations.columns_in(schema) if name == "text" else ()
    return conversations.columns_in(schema, name) if _holds_turns(schema.field(name).type) else ()


def _holds_turns(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType) or pa.types.is_struct(getattr(kind, "value_type", kind))


def require(frame: dd.DataFrame, names: Sequence[str], option: str) -> None:
    pipeline = Pipeline.of(frame)
    for name in names:
        for source in () if pipeline.has_own_code else pipeline.sources:
            if name in source.schema.names or name not in frame.columns:
                source.require(name, option)
        if name not in frame.columns:
            raise rows.no_such_column("The dataframe", name, list(frame.columns), option)


def only(frame: dd.DataFrame, names: Sequence[str]) -> dd.DataFrame:
    """`frame` with these columns and those that say where a row is from, so that no other is read."""
    frame = needing(with_rejected_rows(frame), [name for name in names if name in frame.columns])
    if conversations.columns_in(empty_table(frame).schema):
        frame = awaiting(frame, conversations.FIELDS)
    wanted = [name for name in dict.fromkeys([*names, *rows.STATUS.names, ORIGINS]) if name in frame.columns]
    return frame if wanted == list(frame.columns) else frame[wanted]


def with_text_as_text(frame: dd.DataFrame, column: str) -> dd.DataFrame:
    """`frame` with its text column under the name that trainers expect."""
    return frame if column == "text" else _Rename(column).lift(frame)


@dataclass(frozen=True)
class _Rename(Stage):
    text_column: str

    name = "rename"
    is_repeatable = True

    def transform(self, table: pa.Table, prepared: None) -> pa.Table:
        return table.rename_columns({self.text_column: "text"})


@dataclass(frozen=True)
class _Transcribe(Stage):
    reads: tuple[str, ...]
    only_prompts: bool = False

    name = "transcribe"

    def options(self) -> dict[str, Any]:
        return {"chat": [name for name in self.reads if name != rows.LATE_FIELDS]}

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        texts, faults = [], {}
        for row, found in enumerate(conversations.conversations_of(kept, self.reads)):
            if isinstance(found, conversations.RejectedError):
                faults[row] = found
            elif self.only_prompts and found.is_preference and (prompt := conversations.prompt_of(found)):
                texts.append(conversations.text_of(conversations.Conversation(prompt)))
            else:
                texts.append(conversations.text_of(found))
        return conversations.rejecting(faults, kept.num_rows, {TRANSCRIPT: pa.chunked_array([texts], pa.string())})


@dataclass(frozen=True)
class _DropTranscript(Stage):
    name = "drop transcript"
    reads = ()

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result(drop=[TRANSCRIPT])
