"""Turning a batch of conversations into texts and the spans to train, or into reasons to reject them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base.errors import UsageError
from etl.text.chat.answers import Answers
from etl.text.chat.delimiters import Span, any_of
from etl.text.chat.template import Template
from etl.text.conversations import Conversation, Message, RejectedError, content_of

# Data sets hold an answer's reasoning between these, and templates look for them there.
_THINKING_TAGS = ("<think>", "</think>", "[THINK]", "[/THINK]")


@dataclass(frozen=True)
class Chat:
    """All that decides the text of a conversation, and which of it is trained."""

    template: str = field(repr=False)
    tools_template: str | None = field(repr=False)
    """Some tokenizers have another template for conversations with tools."""
    special_tokens: tuple[tuple[str, str], ...]
    added_tokens: tuple[tuple[str, bool], ...] = field(repr=False)
    train_on: str
    date: str


class Rendered(NamedTuple):
    text: bytes
    spans: list[Span]


class Renderer:
    def __init__(self, chat: Chat) -> None:
        self._train_on, added = chat.train_on, dict(chat.added_tokens)

        def probed(source: str) -> Answers:
            return Answers(Template(source, dict(chat.special_tokens), chat.date), added, masks=chat.train_on != "all")

        self._plain = probed(chat.template)
        self._with_tools = probed(chat.tools_template) if chat.tools_template else self._plain
        self._lookalikes = f"{self._plain.lookalikes}|{self._with_tools.lookalikes}"

        def sets_off_turns(token: str) -> bool:
            """Some tokenizers do not declare those as special."""
            is_markup = bool(re.search(r"[^\w\s]", token)) and token not in _THINKING_TAGS
            return is_markup and token in self._plain.probe

        self._controls = re.compile(
            any_of(token for token, special in added.items() if special or sets_off_turns(token))
        )

    def render(self, conversations: Sequence[Conversation | RejectedError]) -> list[Rendered | RejectedError]:
        said = pa.array([_said(each) if isinstance(each, Conversation) else "" for each in conversations], pa.string())
        is_suspect = np.asarray(pc.match_substring_regex(said, f"{self._controls.pattern}|{self._lookalikes}"))
        results: list[Rendered | RejectedError] = []
        for conversation, suspect in zip(conversations, is_suspect.tolist(), strict=True):
            try:
                results.append(
                    self._one(conversation, suspect) if isinstance(conversation, Conversation) else conversation
                )
            except RejectedError as fault:
                results.append(RejectedError(fault.reason, fault.detail))  # without the frames that it was raised in
        return results

    def _one(self, conversation: Conversation, is_suspect: bool) -> Rendered:
        if is_suspect:
            self._refuse_controls(conversation)
        answers = self._with_tools if conversation.tools else self._plain
        text = answers.render(conversation).encode()
        if self._train_on == "all":
            return Rendered(text, [(0, len(text))])
        return Rendered(text, answers.spans(conversation, text, self._train_on == "last", is_suspect))

    def _refuse_controls(self, conversation: Conversation) -> None:
        pieces = [(f"a turn of the {message['role']}", _said_in(message)) for message in conversation.messages]
        for place, text in [*pieces, ("the list of tools or the template's variables", _beside(conversation))]:
            for token in self._controls.findall(text):
                if not (token in _THINKING_TAGS and place.endswith("assistant")):
                    raise RejectedError("control_token", f"{token} in {place}")


@lru_cache(maxsize=4)
def renderer_for(chat: Chat) -> Renderer:
    return Renderer(chat)


def probe(chat: Chat, name: str) -> None:
    """Refuse a template that cannot be rendered or masked."""
    try:
        renderer_for(chat)
    except jinja2.TemplateSyntaxError as error:
        raise UsageError(f"{name} is not valid Jinja: {error.message} (line {error.lineno}).") from None
    except RejectedError as fault:
        if fault.reason == "template_refused":
            problem = f"{name} fails on a plain conversation: {fault.detail}"
            raise UsageError(f"{problem.rstrip('.')}. Give another with --chat-template.") from None
        raise UsageError(
            f"{name} cannot be masked: {fault.detail}. Give another with --chat-template, or pass --train-on all."
        ) from None


def _said(conversation: Conversation) -> str:
    """Every string of the row that may reach the text."""
    said = "\0".join(map(_said_in, conversation.messages))
    return said + _beside(conversation) if conversation.tools or conversation.variables else said


def _said_in(message: Message) -> str:
    content = message.get("content")
    if len(message) == 2 and type(content) is str:
        return content
    return "\0".join([content_of(message), message.get("reasoning_content", ""), _dumped(message)])


def _beside(conversation: Conversation) -> str:
    return _dumped([conversation.tools, conversation.variables])


def _dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
