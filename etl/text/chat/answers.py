"""Rendering a conversation, and telling which bytes of the text are trained.

The delimiters give the spans. Whose they are is settled once for each shape of conversation, on a copy that has a mark
in place of everything said. That copy also proves that the spans hold every answer and nothing else.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from typing import Any

from etl.text.chat.delimiters import PLAIN, Delimiters, Span, any_of
from etl.text.chat.template import Template
from etl.text.conversations import Conversation, Message, RejectedError, content_of, is_text_part

_MARK = re.compile(rb"Mark(\d+)([a-z]\d*)Here")
_SHAPES_KEPT = 4096


class Answers:
    """Making one probes the template, and raises `RejectedError` if it cannot be masked."""

    def __init__(self, template: Template, added_tokens: Collection[str], *, masks: bool = True) -> None:
        self._template = template
        self._takes_strings, self._takes_parts = (self._takes(form) for form in (str, _as_parts))
        self._owners: dict[Hashable, list[int | None] | RejectedError] = {}
        self.probe = self.render(Conversation(PLAIN))
        self.lookalikes = any_of(())
        """A pattern for content that could be taken for a delimiter."""
        if masks:
            self._delimiters = Delimiters(self.render, added_tokens)
            self.lookalikes = any_of(text.strip() for text in (*self._delimiters.openings, *self._delimiters.endings))
            for messages in (PLAIN[:2], PLAIN):
                self._find_owners(Conversation(messages))

    def render(self, conversation: Conversation, prompts: bool = False) -> str:
        """Content and the arguments of calls are given in another form only where the template needs that."""
        messages = conversation.messages
        if not self._takes_strings or any(type(message.get("content")) is list for message in messages):
            conversation = conversation._replace(messages=list(map(self._with_content_it_takes, messages)))
        try:
            return self._template.render(conversation, prompts)
        except RejectedError:
            for other in _other_forms(conversation):
                with suppress(RejectedError):
                    return self._template.render(other, prompts)
            raise

    def spans(self, conversation: Conversation, text: bytes, only_last: bool, has_lookalikes: bool) -> list[Span]:
        """The bytes to train in `text`, which is the rendered `conversation`."""
        messages, owners = conversation.messages, self._owners_of(conversation)
        searched = self.render(self._disguised(conversation)).encode() if has_lookalikes else text
        found = self._delimiters.find(searched)
        if len(found) != len(owners) or len(searched) != len(text):
            raise RejectedError("cannot_mask", "its content changes how the template lays out the turns")
        first = conversation.prompt
        if only_last:
            first = max([first, *(owner for owner in owners if owner is not None)])
        spans: list[Span] = []
        previous = None
        for span, owner in zip(found, owners, strict=True):
            if owner is not None and owner >= first and messages[owner].get("weight") != 0:
                # A model writes the opening of its answer itself when that follows its reasoning.
                spans.append((spans.pop()[0], span[1]) if owner == previous else span)
            previous = owner
        return spans

    def _owners_of(self, conversation: Conversation) -> list[int | None]:
        variables = repr(conversation.variables) if conversation.variables else None
        shape = (*map(_shape, conversation.messages), bool(conversation.tools), variables)
        if (owners := self._owners.get(shape)) is None:
            if len(self._owners) >= _SHAPES_KEPT:
                self._owners.clear()
            try:
                owners = self._find_owners(conversation)
            except RejectedError as fault:
                owners = fault
            self._owners[shape] = owners
        if isinstance(owners, RejectedError):
            raise RejectedError(owners.reason, owners.detail)
        return owners

    def _find_owners(self, conversation: Conversation) -> list[int | None]:
        """For each span, the number of the message that it is from. None where the template opens no answer."""
        messages = [_marked(message, number) for number, message in enumerate(conversation.messages)]
        text = self.render(conversation._replace(messages=messages, tools=conversation.tools and _TOOLS)).encode()
        spans, marks = self._delimiters.find(text), list(_MARK.finditer(text))
        _refuse_omissions(messages, {mark[0].decode() for mark in marks})
        owners: list[int | None] = [None] * len(spans)
        inside: set[bytes] = set()
        for index, (start, stop) in enumerate(spans):
            within = [mark for mark in marks if start <= mark.start() < stop]
            inside.update(mark[0] for mark in within)
            following = max((int(mark[1]) for mark in marks if mark.start() < start), default=-1) + 1
            if within:
                owners[index] = int(within[-1][1])
            elif following < len(messages) and messages[following]["role"] == "assistant":
                owners[index] = following
        for mark in marks:
            role = messages[int(mark[1])]["role"]
            if (role == "assistant") != (mark[0] in inside):
                raise RejectedError("cannot_mask", f"a turn of the {role} is not set off as other turns are")
        return owners

    def _disguised(self, conversation: Conversation) -> Conversation:
        """With as many bytes, but nothing that looks like a delimiter."""

        def disguise(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: item if key in ("role", "type") else disguise(item) for key, item in value.items()}
            if isinstance(value, str):
                return re.sub(f"(?={self.lookalikes}).", lambda first: "~" * len(first[0].encode()), value)
            return list(map(disguise, value)) if isinstance(value, list) else value

        return conversation._replace(messages=disguise(conversation.messages), tools=disguise(conversation.tools))

    def _takes(self, form: Callable[[str], Any]) -> bool:
        messages = [{**message, "content": form(message["content"])} for message in PLAIN]
        try:
            text = self._template.render(Conversation(messages))
        except RejectedError:
            return False
        return all(message["content"] in text for message in PLAIN) and not re.search("[\"']text[\"']: ", text)

    def _with_content_it_takes(self, message: Message) -> Message:
        content = message.get("content")
        if isinstance(content, str) and self._takes_parts and not self._takes_strings:
            return {**message, "content": _as_parts(content)}
        if isinstance(content, list) and not self._takes_parts and all(map(is_text_part, content)):
            return {**message, "content": content_of(message)}
        return message


_TOOLS = [
    {
        "type": "function",
        "function": {"name": "tool", "description": "A tool.", "parameters": {"type": "object", "properties": {}}},
    }
]


def _as_parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


def _other_forms(conversation: Conversation) -> Iterator[Conversation]:
    """Templates differ in whether a call needs content beside it, and whether its arguments are an object or JSON."""

    def swapped(call: dict[str, Any]) -> dict[str, Any]:
        if "function" in call:
            return {**call, "function": swapped(call["function"])}
        given = call.get("arguments", {})
        return {
            **call,
            "arguments": json.loads(given) if isinstance(given, str) else json.dumps(given, ensure_ascii=False),
        }

    if any("tool_calls" in message for message in conversation.messages):
        filled = [message if "content" in message else {**message, "content": ""} for message in conversation.messages]
        yield conversation._replace(messages=filled)
        try:
            others = [
                {**m, "tool_calls": list(map(swapped, m["tool_calls"]))} if "tool_calls" in m else m for m in filled
            ]
        except ValueError:
            return
        yield conversation._replace(messages=others)


def _shape(message: Message) -> Hashable:
    """All that the marked copy keeps of a message."""
    if len(message) == 2 and type(content := message.get("content")) is str and content.strip():
        role: str = message["role"]
        return role
    return repr(_marked(message, 0))


def _marked(message: Message, number: int) -> Message:
    def mark(kind: str, said: str) -> str:
        return f"Mark{number}{kind}Here" if said.strip() else ""

    marked = {key: "a1b2c3d4e" for key in ("name", "tool_call_id") if key in message} | {"role": message["role"]}
    result: Message = dict(marked)
    if "content" in message:
        content = mark("c", content_of(message) if message["role"] == "assistant" else "said")
        result["content"] = _as_parts(content) if isinstance(message["content"], list) else content
    if "reasoning_content" in message:
        result["reasoning_content"] = result["thinking"] = mark("r", message["reasoning_content"])
    if "tool_calls" in message:
        result["tool_calls"] = []
        for index, call in enumerate(message["tool_calls"]):
            arguments = "{}" if isinstance(call.get("function", call).get("arguments"), str) else {}
            function = {"name": mark(f"t{index}", "name"), "arguments": arguments}
            own = {"function": function} if "function" in call else function
            result["tool_calls"].append({"id": "a1b2c3d4e", "type": "function", **own})
    return result


def _refuse_omissions(messages: list[Message], rendered: Collection[str]) -> None:
    """Templates leave out old reasoning and some system turns on purpose. Without the rest, the example is wrong."""
    for message in messages:
        names = [call.get("function", call)["name"] for call in message.get("tool_calls", ())]
        if any(name not in rendered for name in names):
            raise RejectedError("template_refused", "it leaves out a tool call")
        content = content_of(message)
        if content and content not in rendered and not names and message["role"] not in ("system", "developer"):
            raise RejectedError("template_refused", f"it leaves out a turn of the {message['role']}")
