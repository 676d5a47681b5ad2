"""`tokenize_chats`."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import numpy.typing as npt
import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError, UsageError
from etl.base.spelling import spell
from etl.base.token_columns import IDS, IGNORED, LABELS, MASK
from etl.run.graph import Pipeline, Result, Stage
from etl.text import columns
from etl.text.chat import preferences
from etl.text.chat.admission import notes_on
from etl.text.chat.batch import Batch
from etl.text.chat.offsets import Offsets
from etl.text.chat.renderer import Chat, probe, renderer_for
from etl.text.conversations import TURNS, RejectedError, conversations_of, rejecting
from etl.text.conversations.names import ANSWERS
from etl.text.tokens.encoder import Definition, encoder_for
from etl.text.tokens.engines import Ragged
from etl.text.tokens.layout import lay_out
from etl.text.tokens.pack import fill_rows
from etl.text.tokens.provenance import record_sources
from etl.text.tokens.tokenize import DTYPES, LONGEST_ROW, Tokenize, layout_and_length
from etl.text.tokens.tokenizer import Tokenizer, load_tokenizer

_CHOICES = {
    "layout": ("padded", "ragged", "best-fit"),
    "dtype": DTYPES,
    "train_on": ("assistant", "last", "all"),
    "too_long": ("reject", "cut"),
}
_BATCH = 2048
_PREFERENCE_ROWS = "_preference_rows"


def tokenize_chats(
    frame: dd.DataFrame,
    tokenizer: Any,
    *,
    max_length: int | None = None,
    layout: str | None = None,
    train_on: str = "assistant",
    too_long: str = "reject",
    chat_template: str | os.PathLike[str] | None = None,
    dtype: str = "int32",
    keep: Sequence[str] = (),
    provenance: bool = False,
    text_column: str | None = None,
    engine: str = "auto",
    trust_remote_code: bool = False,
) -> dd.DataFrame:
    """Replace each conversation with the `input_ids` of `apply_chat_template`, and `labels` for the answers.

    A row has `messages`, ShareGPT's `conversations`, `prompt` and `completion`, or Alpaca's columns; `text_column`
    names another column of turns. `train_on` is "assistant", "last" or "all". By default each conversation stays whole.
    Where rows have a `max_length`, a longer one is rejected, or with `too_long="cut"` cut. `chat_template` is a file,
    or a template's text, to use in place of the tokenizer's. The other options are those of `etl.tokenize`, without
    the `packed` layout.

    >>> import dask.dataframe as dd
    >>> pairs = dd.from_dict({"prompt": ["2 + 2?"], "completion": ["4"]}, npartitions=1)
    >>> chats = etl.tokenize_chats(pairs, "HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> etl.write_parquet(chats, "sft/").counts["trained"]
    2
    """
    has_default_layout = layout is None and max_length is None
    layout, max_length = layout_and_length(layout, max_length)
    if layout == "packed":
        raise UsageError(
            f"The packed layout would split conversations across rows. Pass {spell('layout', 'best-fit')}."
        )
    for (option, choices), value in zip(_CHOICES.items(), (layout, dtype, train_on, too_long), strict=True):
        if value not in choices:
            raise UsageError(f"{spell(option)} is one of {', '.join(choices)}, not {value!r}.")
    keep = tuple(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    if taken := {IDS, MASK, LABELS, *rows.BOOKKEEPING}.intersection(keep):
        raise UsageError(f"Cannot keep a column named {min(taken)}, since tokenizing writes one. Rename it first.")
    if keep and layout == "best-fit":
        raise UsageError(
            f"A best-fit row holds several conversations, so it has no place for their columns. Drop {spell('keep')}."
        )
    if max_length is not None and not 1 <= max_length <= LONGEST_ROW:
        raise UsageError(f"{spell('max_length')} must be from 1 to {LONGEST_ROW:,}.")
    said = columns.conversation_columns_of(frame, text_column)
    if text_column is None:
        _refuse_preferences(frame, said)
    columns.require(frame, keep, "keep")
    loaded = load_tokenizer(tokenizer, engine, trust_remote_code)
    framing = replace(loaded.framing, prefix=(), suffix=())  # the template writes those that the model expects
    if layout != "ragged" and framing.pad is None:
        raise UsageError(
            f"{loaded.name} has no pad token and no end token to pad with. Use {spell('layout', 'ragged')}."
        )
    stage = TokenizeChats(
        text_column=said[0],
        tokenizer=loaded,
        engine=loaded.engine,
        framing=framing,
        max_length=max_length,
        cut_at=max_length,
        layout=layout,
        has_default_layout=has_default_layout,
        dtype=dtype,
        keep=keep,
        columns=said,
        chat=_chat(loaded, chat_template, train_on),
        too_long=too_long,
        other_columns=_other_columns(frame, [*said, *keep]),
    )
    frame = columns.reading_conversations(frame, text_column)
    frame = Pipeline.of(frame).with_row_bytes(stage.row_bytes()).frame
    tokens = stage.lift(columns.only(frame, [*said, *keep, rows.SPLIT]), loaded.definition)
    if provenance:
        tokens = record_sources(tokens)
    if layout != "best-fit":
        return tokens
    assert max_length and framing.pad is not None
    return fill_rows(tokens, layout, max_length, framing.pad, (LABELS,))


def _refuse_preferences(frame: dd.DataFrame, said: Sequence[str]) -> None:
    if not (found := preferences.among_first_rows(frame, said)):
        return
    holders: tuple[str, ...]
    if preferences.are_pairs(found):
        kind, trainer, good, holders = "chosen and rejected answers", "DPO", "chosen answers", ("chosen",)
    else:
        kind, trainer, good, holders = "answers labelled good or bad", "KTO", "good answers", (*TURNS, *ANSWERS)
    column = next((name for name in said if name.lower() in holders), said[0])
    raise InputError(
        f"The rows have {kind}. TRL's {trainer} trainer tokenizes such rows itself, and takes what `etl clean` or "
        f"etl.format_preferences writes. To fine-tune on the {good} alone, pass {spell('text_column', column)}."
    )


def _other_columns(frame: dd.DataFrame, used: Collection[str]) -> tuple[str, ...]:
    names = (name for source in Pipeline.of(frame).sources for name in source.schema.names)
    return tuple(dict.fromkeys(name for name in names if name not in (*used, *rows.BOOKKEEPING, rows.LATE_FIELDS)))


def _chat(tokenizer: Tokenizer, given: str | os.PathLike[str] | None, train_on: str) -> Chat:
    settings, name = tokenizer.chat, f"The chat template of {tokenizer.name}"
    if not settings.is_standard:
        raise UsageError(f"{tokenizer.name} renders or encodes chats with code of its own, which etl cannot mask.")
    templates = settings.templates
    if isinstance(given, str) and ("{%" in given or "{{" in given):
        templates, name = {"default": given}, "The chat template"
    elif given is not None:
        templates, name = {"default": _read_template(given)}, f"The chat template {given}"
    elif "default" not in templates:
        raise UsageError(
            f"{tokenizer.name} has no chat template. Use its instruct model, or give {spell('chat_template')}."
        )
    # Reproducible builds fix their clock with this variable.
    epoch = os.environ.get("SOURCE_DATE_EPOCH", "")
    today = datetime.fromtimestamp(int(epoch), UTC).date() if epoch.isdigit() else date.today()
    chat = Chat(
        template=templates["default"],
        tools_template=templates.get("tool_use"),
        special_tokens=tuple(sorted(settings.special_tokens.items())),
        added_tokens=tuple(sorted(settings.added_tokens.items())),
        train_on=train_on,
        date=today.isoformat(),
    )
    probe(chat, name)
    return chat


def _read_template(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise InputError(f"Cannot read the chat template {path}: {cause}.") from None


@dataclass(frozen=True)
class TokenizeChats(Tokenize):
    columns: tuple[str, ...]
    chat: Chat
    too_long: str
    other_columns: tuple[str, ...]
    """Those of the input that are neither read nor kept."""

    @property
    def is_quick(self) -> bool:
        """Rendering the template takes most of the time."""
        return False

    def shortener(self, columns: Collection[str]) -> None:
        """A budget takes whole conversations, since the start of one may hold nothing to train."""

    def options(self) -> dict[str, Any]:
        chat = self.chat
        sources = chat.template + (chat.tools_template or "")
        digest = hashlib.sha256(repr([sources, chat.special_tokens]).encode()).hexdigest()
        return {
            **super().options(),
            "chat": [name for name in self.columns if name != rows.LATE_FIELDS],
            "chat_template": {"name": f"of {len(sources):,} characters", "sha256": digest},
            "chat_date": chat.date if "strftime_now" in sources else None,
            # An earlier release kept the rows whose system turn was lost.
            **({} if renderer_for(chat).shows_system_turns else {"rejects_system_turns": True}),
            "train_on": chat.train_on,
            "too_long": self.too_long,
        }

    def as_planned(self, options: Mapping[str, Any]) -> Stage:
        super().as_planned(options)
        planned = options.get("chat_date")
        return replace(self, chat=replace(self.chat, date=planned)) if planned else self

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        day = self.options()["chat_date"]
        notes = [f"the template's date is fixed at {day}"] if day else []
        if self.too_long == "cut" and self.max_length is None:
            notes.append(f"no conversation was cut, since {spell('too_long', 'cut')} needs a {spell('max_length')}")
        if counts.get(f"{self.name}.{_PREFERENCE_ROWS}"):
            notes.append("preference rows are not tokenized; `etl clean` prepares them for TRL's DPO and KTO trainers")
        return notes + notes_on(counts, self.name)

    def notes(self) -> list[str]:
        left_out = f"these columns are not part of the conversations: {', '.join(self.other_columns)}"
        return [*super().notes(), *([left_out] if self.other_columns else [])]

    def row_bytes(self) -> int:
        return 2 * super().row_bytes()

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    def screen(self, table: pa.Table) -> pa.Table:
        """The rows have no text to check. `apply` rejects those whose conversation is at fault."""
        return table

    def token_columns(self) -> pa.Schema:
        schema = super().token_columns()
        return schema.insert(len(schema) - 1, schema.field(IDS).with_name(LABELS))

    def apply(self, kept: pa.Table, definition: Definition) -> Result:
        renderer, conversations = renderer_for(self.chat), conversations_of(kept, self.columns)
        made: list[dict[str, Any]] = []
        faults: dict[int, RejectedError] = {}
        first, counts = 0, Counter[str]()
        while some := list(islice(conversations, _BATCH)):
            batch, refused = renderer.render(some, counts)
            faults |= {first + row: fault for row, fault in refused.items()}
            made += self._token_rows(batch._replace(rows=first + batch.rows), faults, definition)
            first += len(some)
        counts[_PREFERENCE_ROWS] = sum(fault.reason == "preference_row" for fault in faults.values())
        result = rejecting(faults, kept.num_rows, self.joined(made))
        return replace(result, counts=+counts, select=self.output_columns())

    def _token_rows(
        self, batch: Batch, faults: dict[int, RejectedError], definition: Definition
    ) -> Iterator[dict[str, Any]]:
        """The columns of the conversations that stay, in batches. The others are added to `faults`."""
        encoder = encoder_for(definition, self.engine)
        if (is_too_long := encoder.too_long(batch.texts)).any():
            for index in np.flatnonzero(is_too_long).tolist():
                size = batch.texts[index].as_buffer().size
                faults[int(batch.rows[index])] = RejectedError("too_long_to_tokenize", f"{size:,} bytes")
            batch = batch.take(np.flatnonzero(~is_too_long))
        start = 0
        for ids in encoder.batches(batch.texts):
            encoded = batch.slice(start, len(ids.lengths))
            owners, spans = encoded.flat_spans()
            trained = _offsets_for(definition).in_tokens(encoded.texts, ids, owners, spans)
            yield self._laid_out(ids, owners, trained, encoded.rows.tolist(), faults)
            start += len(encoded.rows)

    def _laid_out(
        self,
        ids: Ragged,
        owners: npt.NDArray[np.int64],
        trained: npt.NDArray[np.int64],
        numbers: Sequence[int],
        faults: dict[int, RejectedError],
    ) -> dict[str, Any]:
        labels = np.full_like(ids.ids, IGNORED)
        for start, stop in trained.tolist():
            labels[start:stop] = ids.ids[start:stop]
        padded = self.layout == "padded"
        tokens = lay_out(ids, self.framing, self.cut_at, padded, self.dtype)
        framing = replace(self.framing, pad=IGNORED)
        made = {
            IDS: tokens.input_ids,
            LABELS: lay_out(Ragged(labels, ids.offsets), framing, self.cut_at, padded, self.dtype).input_ids,
            rows.CUT: pa.array(tokens.cut),
        }
        if padded:
            made[MASK] = tokens.attention_mask
        lengths = np.minimum(ids.lengths, self.cut_at or LONGEST_ROW << 8)
        starts = ids.offsets[1:] - lengths if self.framing.cuts_left else ids.offsets[:-1]
        is_left = np.maximum(trained[:, 0], starts[owners]) < np.minimum(trained[:, 1], (starts + lengths)[owners])
        is_refused = tokens.cut & (self.too_long == "reject")
        is_faulty = is_refused | (np.bincount(owners[is_left], minlength=len(numbers)) == 0)
        for index in np.flatnonzero(is_faulty).tolist():
            size = f"{ids.lengths[index]:,} tokens"
            detail = f"cut from {size}" if tokens.cut[index] else "it has no answer to train"
            faults[numbers[index]] = (
                RejectedError("too_long", size) if is_refused[index] else RejectedError("no_trained_tokens", detail)
            )
        return {name: values.filter(~is_faulty) for name, values in made.items()} if is_faulty.any() else made


@lru_cache(maxsize=1)
def _offsets_for(definition: Definition) -> Offsets:
    return Offsets(definition)
