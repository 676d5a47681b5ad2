"""The conversation in the fields of one row. Each field that is used is taken out, so the rest can be counted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from etl.text.conversations import names, transcripts
from etl.text.conversations.conversation import (
    Conversation,
    Message,
    RejectedError,
    as_text,
    decode,
    listed,
    malformed,
    parsed,
    truth_of,
)
from etl.text.conversations.tools import link_results, schemas_in
from etl.text.conversations.turns import is_turn, messages_of

Record: TypeAlias = dict[str, Any]
_NOTHING: tuple[Any, ...] = (None, "", [], {})
_NO_MEDIA = ("[]", "null")


class Choice(NamedTuple):
    """Which fields to read, where a row has several forms."""

    turns: Sequence[str] = names.TURNS
    answers: str | None = None
    """The column of answers that the user named."""
    is_named: bool = False

    @classmethod
    def of(cls, columns: Sequence[str]) -> Choice:
        """`columns` is what `columns_in` gave."""
        columns = names.usual_names(columns)
        first = columns[0]
        if first in names.TURNS or {"chosen", "rejected"} <= set(columns):
            return cls()
        if first in names.ANSWERS:
            return cls(answers=first, is_named=True)
        if any(set(pair) <= set(columns) for pair in (*names.PAIRS, names.CALLS)):
            return cls()
        return cls((first,), is_named=True)


def conversation_in(row: Record, choice: Choice) -> Conversation:
    """It changes `row`."""
    messages, prompt, rejected = _said_in(row, choice)
    for message in messages:
        if "tool_calls" in message:
            link_results(messages)
            break
    if rejected is not None:
        link_results(messages[:prompt] + rejected)
    if not row:
        return Conversation(messages, None, None, prompt, rejected)

    row = {name: value for name, value in row.items() if value not in _NOTHING}
    if system := next((name for name in names.SYSTEM if name in row), None):
        if messages[0]["role"] not in ("system", "developer"):
            messages = [*messages_of([{"role": "system", "content": row.pop(system)}]), *messages]
            prompt += 1
        elif messages[0]["content"] == row[system]:
            del row[system]
    variables = dict(parsed(row.pop("chat_template_kwargs", {}), dict, "chat_template_kwargs"))
    for name, fields in (("tools", names.TOOLS), ("documents", ("documents",))):
        if value := variables.pop(name, None):
            row[name if row.keys().isdisjoint(fields) else f"chat_template_kwargs.{name}"] = value
    tools = schemas_in(_take(row, names.TOOLS))
    if "documents" in row and (documents := _documents(row.pop("documents"))):
        variables["documents"] = documents
    media = {name: value for name in names.MEDIA if name in row and (value := row.pop(name)) not in _NO_MEDIA}
    label = truth_of(_take(row, [name for name in names.LABELS if truth_of(row.get(name)) is not None]))
    return Conversation(messages, tools or None, variables or None, prompt, rejected, label, media or None, tuple(row))


def _documents(value: Any) -> list[dict[str, Any]]:
    is_plain_text = isinstance(value, str) and not value.startswith(("[", "{"))
    documents = [value] if is_plain_text else listed(value, "documents")
    return [each if isinstance(each, dict) else {"text": as_text(each)} for each in documents]


def _said_in(row: Record, choice: Choice) -> tuple[list[Message], int, list[Message] | None]:
    """The messages, how many of them are the prompt, and a rejected answer."""
    if len(row) == 1 and type(turns := row.get(choice.turns[0])) is list:  # the most common row
        row.clear()
        return messages_of(turns), 0, None
    if choice.answers:
        return *_answered(row, _answer(row.pop(choice.answers), row)), None
    if not choice.is_named and "chosen" in row and "rejected" in row and _has_pair(row):
        return _pair(row)
    for name in choice.turns:
        if turns := row.pop(name, None):
            if type(turns) is list:
                return messages_of(turns), 0, None
            if transcripts.is_glaive(turns) and isinstance(row.get("system"), str):
                row["system"], tools = transcripts.glaive_system(row["system"])
                row["tools"] = row.get("tools") or tools
            turns = (isinstance(turns, str) and transcripts.turns_in(turns)) or parsed(turns, list, name)
            return messages_of(turns), 0, None
    for question, answer in names.PAIRS:
        if row.get(question) not in (None, []) and row.get(answer) not in (None, []):
            # An answer to a plain question may well be JSON that looks like turns.
            answered = _said("assistant", row.pop(answer), reads_json=turns_in_json(row[question]) is not None)
            return *_after_question(row, question, answered), None
    if all(row.get(name) for name in names.CALLS):
        calls = messages_of([{"role": "assistant", "tool_calls": row.pop("answers")}])
        return *_after_question(row, "query", calls), None
    raise RejectedError("missing_conversation")


def _has_pair(row: Record) -> bool:
    return any(isinstance(row[name], str | list | dict) and row[name] for name in ("chosen", "rejected"))


def _pair(row: Record) -> tuple[list[Message], int, list[Message]]:
    if any(row[name] in (None, []) for name in ("chosen", "rejected")):
        raise malformed("only one of chosen and rejected is there")
    chosen, rejected = _answer(row.pop("chosen"), row), _answer(row.pop("rejected"), row)
    if chosen[0]["role"] == rejected[0]["role"] == "assistant":
        messages, _ = _answered(row, chosen)
        return messages, len(messages) - len(chosen), rejected
    # Both are whole conversations, and the prompt is what they start with.
    shared = 0
    while shared + 1 < min(len(chosen), len(rejected)) and chosen[shared] == rejected[shared]:
        shared += 1
    if not shared or "assistant" not in (chosen[shared]["role"], rejected[shared]["role"]):
        raise malformed("chosen and rejected do not answer the same prompt")
    return chosen, shared, rejected[shared:]


def _answer(value: Any, row: Record) -> list[Message]:
    """The messages in a column of answers, which may also be a whole conversation."""
    if value in (None, []):
        raise RejectedError("missing_conversation")
    transcript = transcripts.turns_in(value) if isinstance(value, str) else None
    if transcript and (question := _question_in(row)):
        # Beside a prompt, an answer is a transcript only if it repeats that prompt and goes on.
        asks_it = any(turn["content"].strip() == question for turn in transcript[:-1])
        if len(transcript) < 2 or not (asks_it or value.strip().startswith(question)):
            transcript = None
    return _said("assistant", transcript or value, reads_json=True)


def _question_in(row: Record) -> str:
    """The last turn of the prompt that `_answered` would take, if the row has one."""
    for name in names.TURNS:
        if row.get(name) and (last := messages_of(parsed(row[name], list, name))[-1])["role"] != "assistant":
            return as_text(last["content"]).strip()
    asked = next((row[name] for name in names.QUESTIONS if row.get(name)), "")
    return as_text(_said("user", asked, reads_json=True)[-1]["content"]).strip()


def _answered(row: Record, answer: list[Message]) -> tuple[list[Message], int]:
    """`answer` after whatever prompt the row has, unless it has one of its own."""
    if answer[0]["role"] != "assistant":
        return answer, 0
    for name in names.TURNS:
        if row.get(name) and (asked := messages_of(parsed(row[name], list, name)))[-1]["role"] != "assistant":
            del row[name]
            return asked + answer, len(asked)
    question = next((name for name in names.QUESTIONS if row.get(name)), None)
    return _after_question(row, question, answer) if question else (answer, 0)


def _after_question(row: Record, name: str, answer: list[Message]) -> tuple[list[Message], int]:
    asked = _said("user", row.pop(name), reads_json=True)
    for field in ("input", "context"):
        if (more := row.get(field)) not in _NOTHING and asked[-1]["role"] == "user":
            said, more = asked[-1]["content"], as_text(row.pop(field))
            # A prompt is sometimes made of the row's other fields.
            if name == "instruction" or not _ends_with_words(said, more):
                asked[-1] = {**asked[-1], "content": f"{said}\n\n{more}" if said else more}
    earlier = _history(parsed(row.pop("history", None) or [], list, "history"))
    # The answers in a history are trained, and those in a prompt never are.
    trains_history = earlier and all(message["role"] != "assistant" for message in asked)
    return [*earlier, *asked, *answer], 0 if trains_history else len(earlier) + len(asked)


def _ends_with_words(text: str, end: str) -> bool:
    """False where `end` starts inside a word or a number, as 5 does in 15."""
    joint = text.removesuffix(end)[-1:] + end[0]
    return text.endswith(end) and not (len(joint) == 2 and joint.isascii() and joint.isalnum())


def _history(exchanges: list[Any]) -> list[Message]:
    if exchanges and is_turn(exchanges[0]):
        return messages_of(exchanges)
    earlier = []
    for exchange in exchanges:
        if not isinstance(exchange, list) or len(exchange) != 2:
            raise malformed("history is not a list of questions with their answers")
        earlier += _said("user", exchange[0]) + _said("assistant", exchange[1])
    return earlier


def _said(role: str, value: Any, reads_json: bool = False) -> list[Message]:
    """A prompt or an answer is one text, one turn, or a list of turns."""
    value = (reads_json and turns_in_json(value)) or value
    if isinstance(value, list):
        return messages_of([parsed(turn, dict, "a turn") for turn in value])
    if isinstance(value, dict) and is_turn(value):
        return messages_of([value])
    return [{"role": role, "content": as_text(value)}]


def turns_in_json(value: Any) -> list[Any] | None:
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return None
    try:
        found = decode(value)
    except (ValueError, RecursionError):
        return None
    turns = found if isinstance(found, list) else [found]
    has_content = all(isinstance(turn, dict) and {"content", "value", "tool_calls"} & turn.keys() for turn in turns)
    return turns if turns and has_content and all(map(is_turn, turns)) else None


def _take(row: Record, fields: Sequence[str]) -> Any:
    """The value of the first of these `fields` that the row has."""
    return next((row.pop(name) for name in fields if name in row), None)
