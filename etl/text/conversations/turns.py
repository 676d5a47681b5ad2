"""A list of turns, as any library or data set writes it, as messages."""

from __future__ import annotations

import json
from typing import Any

from etl.text.conversations.conversation import Message, RejectedError, malformed, parsed, truth_of
from etl.text.conversations.tools import calls_in

_NAMES = {
    "system": ("system",),
    "developer": ("developer",),
    "user": ("user", "human", "prompter"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "function_call", "tool_call"),
    "tool": ("tool", "observation", "function", "function_response", "tool_response", "ipython", "environment"),
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names}
_CONTENT = ("content", "value", "text", "parts")
_REASONING = ("reasoning_content", "thinking", "reasoning")
_TRAINS_IF = dict.fromkeys(
    ("weight", "loss", "loss_weight", "loss_scale", "loss_mask", "step_loss_mask", "train", "training", "trainable"),
    True,
) | {"masked": False}
"""For each flag on training, the value with which a turn is trained."""

_TEXT_PARTS = (None, "text", "input_text", "output_text", "refusal")
_REASONING_PARTS = ("thinking", "reasoning", "reasoning_text")
_CALL_PARTS = ("tool_use", "tool_call")
_MEDIA_PARTS = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file", "document")
_TEXT_OF_PART = ("text", "value", "content", "thinking", "refusal")


def messages_of(turns: list[Any]) -> list[Message]:
    """Bare strings are the turns of the user and the assistant, one after the other."""
    if not turns:
        raise RejectedError("missing_conversation")
    messages = []
    for turn in turns:
        # Nearly every turn is one of these two.
        if type(turn) is dict and len(turn) == 2:
            if type(turn.get("content")) is str and turn.get("role") in ("user", "assistant", "system"):
                messages.append(turn)
                continue
            if type(turn.get("value")) is str and turn.get("from") in ("human", "gpt", "system"):
                messages.append({"role": _ROLES[turn["from"]], "content": turn["value"]})
                continue
        if isinstance(turn, str) and not is_turn(turns[0]):
            turn = {"role": "assistant" if len(messages) % 2 else "user", "content": turn}
        _add_turn(parsed(turn, dict, "a turn"), messages)
    return messages


def is_turn(value: Any) -> bool:
    """Whether `value` is an object with a speaker, also as JSON in a string."""
    try:
        return not parsed(value, dict, "a turn").keys().isdisjoint(("role", "from"))
    except RejectedError:
        return False


def is_trained_by(key: str, value: Any) -> bool | None:
    """What this key of a turn says. None unless it is a known flag on training, with yes or no as its value."""
    truth = truth_of(value) if key in _TRAINS_IF else None
    return None if truth is None else truth == _TRAINS_IF[key]


def _add_turn(turn: dict[str, Any], messages: list[Message]) -> None:
    """Keys that are not known stay in the message, for the template and for the summary."""
    rest = {key: value for key, value in turn.items() if value is not None}
    speaker = rest.pop("role" if "role" in rest else "from", None)
    name = speaker.strip().lower() if isinstance(speaker, str) else None
    if name not in _ROLES:
        raise RejectedError("unknown_role", "a turn has no role" if speaker is None else f"{speaker!r:.60}")
    role = _ROLES[name]
    content: Any = next((rest.pop(key) for key in (*_CONTENT, "refusal") if key in rest), None)
    calls = [call for key in ("tool_calls", "function_call") if key in rest for call in calls_in(rest.pop(key) or [])]
    thoughts = [thought for key in _REASONING if (thought := rest.pop(key, "")) != ""]
    if name in ("function_call", "tool_call"):
        content, calls = None, calls + calls_in(content)
    elif _are_parts(content, role):
        parts = _Parts(content, role)
        content, calls, rest = "".join(parts.texts), calls + parts.calls, rest | parts.unknown
        thoughts += ["".join(parts.thoughts)] if any(parts.thoughts) else []
        if parts.results and role == "assistant":
            raise malformed("a turn of the assistant holds the result of a tool")
        messages += parts.results
        if parts.results and not (parts.texts or calls or thoughts):
            return
    if not all(isinstance(thought, str) for thought in thoughts):
        raise malformed("a turn's reasoning is not text")
    if content is None and not (calls or thoughts):
        raise malformed(f"a turn of the {role} has no content")
    if role != "assistant" and (calls or thoughts):
        raise malformed(f"a turn of the {role} has tool calls or reasoning")

    message: Message = {"role": role, "content": _as_content(content, role)}
    if thoughts:
        # Templates read it under either name.
        message["reasoning_content"] = message["thinking"] = "\n\n".join(dict.fromkeys(thoughts))
    if calls:
        message["tool_calls"] = calls
    if rest:
        message |= _with_one_flag(rest, role)
    if name == "tool_call" and messages and _continues(messages[-1], message, has_flags=bool(rest)):
        # In this form, an answer's text and each of its calls are turns of their own.
        messages[-1] = {**messages[-1], "tool_calls": messages[-1].get("tool_calls", []) + calls}
    else:
        messages.append(message)


def _continues(answer: Message, call: Message, has_flags: bool) -> bool:
    """Whether `call` is a part of the `answer` before it. One with flags of its own must be trained as that is."""
    if answer["role"] != "assistant" or not call.keys() <= {"role", "content", "tool_calls", "weight"}:
        return False
    return not has_flags or call.get("weight") == answer.get("weight")


def _as_content(content: Any, role: str) -> str:
    if isinstance(content, str | None):
        return content or ""
    if role != "tool":
        raise malformed(f"a turn of the {role} holds something other than text")
    return json.dumps(content, ensure_ascii=False, default=str)


def _with_one_flag(keys: dict[str, Any], role: str) -> dict[str, Any]:
    """`keys` with `weight: 0` for an answer that is not trained. A flag that no mask can follow stays as it is."""
    result = {}
    for key, value in keys.items():
        trains = is_trained_by(key, value)
        if trains is None or (trains and role != "assistant"):
            result[key] = value
        elif not trains and role == "assistant":
            result.setdefault("weight", 0)
    return result


def _are_parts(content: Any, role: str) -> bool:
    """A tool's result may also be any other list, which is then data."""
    if not isinstance(content, list):
        return False
    if role != "tool":
        return True
    kinds = [part.get("type") if isinstance(part, dict) else None for part in content]
    return bool(kinds) and all(kind and kind in (*_TEXT_PARTS, *_MEDIA_PARTS) for kind in kinds)


class _Parts:
    """Content that is a list of parts, sorted by kind."""

    def __init__(self, parts: list[Any], role: str) -> None:
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self.calls: list[dict[str, Any]] = []
        self.results: list[Message] = []
        """Anthropic's form has the results of tools in a turn of the user."""
        self.unknown: dict[str, Any] = {}
        """The other keys of the parts."""
        for part in parts:
            given = part if isinstance(part, dict) else {"text": part}
            self._add({key: value for key, value in given.items() if value is not None}, role)

    def _add(self, part: dict[str, Any], role: str) -> None:
        kind = part.pop("type", None)
        if kind in _CALL_PARTS:
            self.calls += calls_in(part.get("value", part))
            return
        said = next((part.pop(key) for key in _TEXT_OF_PART if key in part), None)
        if kind == "tool_result":
            result = {"role": "tool", "content": "" if said is None else said}
            _add_turn({**result, "tool_call_id": part.pop("tool_use_id", None), **part}, self.results)
            return
        if not isinstance(said, str) or kind not in (*_TEXT_PARTS, *_REASONING_PARTS):
            named = f" ({kind!s:.40})" if kind else ""
            raise malformed(f"a turn of the {role} holds something other than text{named}")
        is_thought = kind in _REASONING_PARTS or part.pop("thought", False)
        (self.thoughts if is_thought else self.texts).append(said)
        self.unknown |= {f"content.{key}": value for key, value in part.items() if value != []}
