"""Telling whether a job that an earlier release began would have written today's results."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from etl.base import rows
from etl.text.conversations import names
from etl.text.conversations.conversation import RejectedError, decode
from etl.text.conversations.records import Choice, conversation_in, turns_in_json
from etl.text.conversations.tables import records_of

_PLAIN_ROLES = ("user", "human", "assistant", "gpt")
_PLAIN_FIELDS = {*names.TURNS, "prompt", "completion", "response", "instruction", "output", "system"}


def are_read_as_before(table: pa.Table, named: str | None) -> bool:
    """True if the rows have only plain turns, which all releases read alike. `named` is as for `columns_in`."""
    kept = rows.kept(table)
    columns = names.columns_in(kept.schema, named if named in kept.column_names else None)
    if not columns:
        return False
    choice = Choice.of(columns)
    return all(_is_plain(record, choice) for record in records_of(kept, columns))


def _is_plain(record: dict[str, Any], choice: Choice) -> bool:
    given = {name: value for name, value in record.items() if value and name in names.FIELDS | {*choice.turns}}
    beside_instruction = names.BESIDE_QUESTION if "instruction" in given else ("history",)
    if not given.keys() <= {*_PLAIN_FIELDS, *choice.turns, *beside_instruction}:
        return False
    try:
        conversation = conversation_in(record, choice)
    except RejectedError as fault:
        return fault.reason in ("unknown_role", "missing_conversation")
    if "system" in conversation.unused or any(message["role"] == "system" for message in conversation.messages[1:]):
        return False
    if not isinstance(given.get("instruction", ""), str):
        return False
    # A history once had to be pairs of texts, and made the answers in a prompt trained.
    if "history" in given and not (_are_pairs(given["history"]) and isinstance(given.get("prompt", ""), str)):
        return False
    return all(_has_plain_turns(value, name in choice.turns) for name, value in given.items() if name != "history")


def _are_pairs(history: Any) -> bool:
    try:
        exchanges = decode(history) if isinstance(history, str) else history
    except ValueError:
        return False
    return isinstance(exchanges, list) and all(
        isinstance(exchange, list) and all(isinstance(said, str) for said in exchange) for exchange in exchanges
    )


def _has_plain_turns(value: Any, holds_turns: bool) -> bool:
    if isinstance(value, str) and not holds_turns:
        return turns_in_json(value) is None and "</think>" not in value
    try:
        turns = decode(value) if isinstance(value, str) else value
    except ValueError:
        return False
    return isinstance(turns, list) and all(map(_is_plain_turn, turns))


def _is_plain_turn(turn: Any) -> bool:
    if not isinstance(turn, dict) or turn.keys() not in ({"role", "content"}, {"from", "value"}):
        return False
    role, content = turn.get("role", turn.get("from")), turn.get("content", turn.get("value"))
    # Some templates cut reasoning out of an answer, which now rejects the row.
    return role in (*_PLAIN_ROLES, "system") and isinstance(content, str) and "</think>" not in content
