"""Rows as a person reads them, for a terminal."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import click
import pyarrow as pa

from etl.base.rows import LATE_FIELDS
from etl.base.secrets import printable
from etl.base.sizes import format_size, plural
from etl.base.tars.sample_keys import KEY
from etl.base.token_columns import IDS, LABELS, LENGTHS, MASK, ORIGINS, PROVENANCE
from etl.report.origin import origins_of
from etl.report.output_rows import Row
from etl.report.passages import Decode, Document, documents_of
from etl.text import conversations
from etl.text.conversations import names

OPEN, CLOSE = "⟦", "⟧"
_DOCUMENTS, _TOKENS, _CHARACTERS = 4, 300, 1200
_TEXT_MEMBERS = ("txt", "text", "caption", "json", "cls")


def has_tokens(row: Row) -> bool:
    return IDS in row.table.column_names and pa.types.is_nested(row.table[IDS].type)


def describe(row: Row, decode: Decode | None, whole: bool) -> Iterator[str]:
    """The lines for one row. Unless it is wanted `whole`, long texts are abridged."""
    values, heading = row.table.to_pylist()[0], f"row {row.number:,} ({row.file})"
    if has_tokens(row):
        documents = documents_of(values)
        tokens = sum(len(document.ids) for document in documents)
        facts = [plural(tokens, "token")]
        if any(document.trained for document in documents):
            facts.append(f"{sum(sum(document.trained or ()) for document in documents):,} trained {OPEN}so{CLOSE}")
        if padding := len(values[IDS]) - tokens:
            facts.append(f"{padding:,} of padding")
        yield click.style(printable(f"{heading}: {', '.join(facts)}"), bold=True)
        yield from _fields(values, (IDS, MASK, LABELS, LENGTHS, ORIGINS, *PROVENANCE), whole)
        yield from _documents(documents, decode, whole)
        return
    yield click.style(printable(heading), bold=True)
    if ORIGINS in values:
        yield click.style(printable(f"-- from {origins_of(values)[0]}"), dim=True)
        del values[ORIGINS]
    if KEY in values:
        yield from _fields({name: _member(name, value) for name, value in values.items()}, (), whole)
        return
    said = () if "text" in values else conversations.columns_in(row.table.schema)
    conversation = next(conversations.conversations_of(row.table, said)) if said else None
    if isinstance(conversation, conversations.Conversation):
        shown_as_fields = (*names.TOOLS, *names.LABELS, *names.MEDIA, "documents", LATE_FIELDS)
        yield from _fields(values, tuple(name for name in said if name not in shown_as_fields), whole)
        turns = [(message["role"], message) for message in conversation.messages]
        turns += [(f"rejected {message['role']}", message) for message in conversation.rejected or ()]
        for speaker, message in turns:
            yield from _fields({speaker: conversations.text_of(conversations.Conversation([message]))}, (), whole)
    else:
        yield from _fields(values, ("text",), whole)
        if "text" in values:
            yield _abridged(f"{values['text']}", whole)


def _documents(documents: list[Document], decode: Decode | None, whole: bool) -> Iterator[str]:
    shown, most = (documents, None) if whole else (documents[:_DOCUMENTS], _TOKENS)
    for number, document in enumerate(shown, 1):
        facts = [f"document {number} of {len(documents)}, {plural(len(document.ids), 'token')}"] * (len(documents) > 1)
        if document.origin and document.origin.file:
            facts.append(f"from {document.origin}")
        if facts:
            yield click.style(printable(f"-- {', '.join(facts)}"), dim=True)
        text = "".join(
            click.style(OPEN + printable(passage) + CLOSE, fg="green") if is_trained else printable(passage)
            for passage, is_trained in document.passages(decode or _as_numbers, most)
        )
        yield text + (f" … ({len(document.ids) - most:,} more tokens)" if most and len(document.ids) > most else "")
    if len(shown) < len(documents):
        yield f"… ({plural(len(documents) - len(shown), 'more document')})"


def _member(extension: str, value: Any) -> Any:
    """A sample's caption and its other short texts are shown. Of a picture or any other file, only the size is."""
    is_text = isinstance(value, bytes) and extension.rpartition(".")[2] in _TEXT_MEMBERS
    return value.decode(errors="replace") if is_text else value


def _as_numbers(ids: list[int]) -> str:
    return "".join(f"{id} " for id in ids)


def _fields(values: Mapping[str, Any], left_out: tuple[str, ...], whole: bool) -> Iterator[str]:
    for name, value in values.items():
        if name not in left_out and value is not None:
            if isinstance(value, bytes):
                value = format_size(len(value))
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            yield click.style(printable(f"{name}: "), dim=True) + _abridged(text, whole)


def _abridged(text: str, whole: bool) -> str:
    more = 0 if whole else max(0, len(text) - _CHARACTERS)
    return printable(f"{text[:_CHARACTERS]} … ({more:,} more characters)" if more else text)
