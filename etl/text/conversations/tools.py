"""Tool calls, their results and the tools' schemas, as transformers documents them."""

from __future__ import annotations

from typing import Any

from etl.text.conversations.conversation import Message, listed, malformed, parsed

_ARGUMENTS = ("arguments", "parameters", "input", "args")
_BESIDE_ARGUMENTS = ("name", "function", "type", "id", "call_id", "index")
_SCHEMA_KEYS = {"type", "properties", "required", "$ref", "anyOf", "oneOf", "allOf", "additionalProperties"}


def calls_in(value: Any) -> list[dict[str, Any]]:
    """Each is wrapped in `function`, and has an object as its arguments."""
    return [_call(parsed(call, dict, "a tool call")) for call in listed(value, "a tool call")]


def schemas_in(value: Any) -> list[dict[str, Any]]:
    """Each function is wrapped in `function`, and has a JSON schema as its parameters."""
    return [_schema(parsed(tool, dict, "a tool")) for tool in listed(value, "tools")]


def link_results(messages: list[Message]) -> None:
    """Give each call an id, and each result the id and the name of its call, since templates look for either.

    A result that has neither belongs to the first call that has no result yet.
    """
    count = 0
    waiting: list[dict[str, Any]] = []
    for message in messages:
        if "tool_calls" in message:
            waiting = list(message["tool_calls"])
        elif message["role"] == "tool" and (call := _call_answered_by(message, waiting)):
            waiting = [other for other in waiting if other is not call]
            # Mistral's templates want nine letters and digits.
            call["id"] = call["id"] or message.get("tool_call_id") or f"call{count:05d}"
            message.setdefault("name", call["function"]["name"])
            message.setdefault("tool_call_id", call["id"])
            count += 1
    for message in messages:
        for call in message.get("tool_calls", ()):
            if not call["id"]:
                call["id"] = f"call{count:05d}"
                count += 1


def _call_answered_by(result: Message, waiting: list[dict[str, Any]]) -> dict[str, Any] | None:
    if "tool_call_id" in result:
        with_id = [call for call in waiting if call["id"] == result["tool_call_id"]]
        waiting = with_id or [call for call in waiting if not call["id"]]
    with_name = [call for call in waiting if call["function"]["name"] == result.get("name")]
    return next(iter(with_name or waiting), None)


def _call(call: dict[str, Any]) -> dict[str, Any]:
    function = parsed(call["function"], dict, "a tool call") if call.get("function") else call
    if not isinstance(function.get("name"), str):
        raise malformed("a tool call has no name")
    fields = {key: value for key, value in (*call.items(), *function.items()) if value is not None}
    others = [key for key in fields if key not in _BESIDE_ARGUMENTS]
    if others and fields.keys().isdisjoint(_ARGUMENTS):
        raise malformed(f"a tool call has {others[0]!r:.60} in place of arguments")
    given: Any = next((fields[key] for key in _ARGUMENTS if fields.get(key)), {})
    arguments = parsed(given, object, "a call's arguments") or {}
    # The second round is for arguments that were encoded twice.
    function = {"name": function["name"], "arguments": parsed(arguments, dict, "a call's arguments")}
    return {"id": call.get("id"), "type": "function", "function": function}


def _schema(tool: dict[str, Any]) -> dict[str, Any]:
    if tool.get("function"):
        function = parsed(tool["function"], dict, "a tool")
    elif tool.get("type") in (None, "function"):
        function = {key: value for key, value in tool.items() if key != "type"}
    else:
        return tool  # one that is built into a model, such as a code interpreter
    if not isinstance(function.get("name"), str):
        raise malformed("a tool has no name")
    function = {"parameters" if key == "input_schema" else key: value for key, value in function.items()}
    if function.get("parameters"):
        function["parameters"] = _as_json_schema(parsed(function["parameters"], dict, "a tool's parameters"))
    return {"type": "function", "function": function}


def _as_json_schema(parameters: dict[str, Any]) -> dict[str, Any]:
    """xLAM lists the properties alone. One may be called `type`, whose value in a schema is never an object."""
    are_objects = all(isinstance(value, dict) for value in parameters.values())
    is_bare = are_objects and ("type" in parameters or _SCHEMA_KEYS.isdisjoint(parameters))
    return {"type": "object", "properties": parameters} if is_bare else parameters
