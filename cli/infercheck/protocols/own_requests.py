"""Turns a request from the user's file into one for the model in front of us, changing as little as it can."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from infercheck.inputs.traffic.bodies import CHAT, COMPLETIONS, MESSAGES, RESPONSES, from_parts
from infercheck.inputs.traffic.chat_form import UnknownForm, chat_tools
from infercheck.inputs.traffic.fields import objects_in, unpacked
from infercheck.protocols.core.conversation import Image, Message, Tool, ToolCall
from infercheck.protocols.core.dialect import MAX_TOKENS_NAMES, sibling_of
from infercheck.protocols.core.fields import ABSENT, get_field, merged, with_field
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.registry import PROTOCOLS

DEFAULT_LIMIT = 1024
"""For a rewritten request that set no limit on its output, since most protocols need one."""

_SET_FOR_THE_TARGET = ("model", "stream", "stream_options")
_CONVERSATIONS = (CHAT, MESSAGES, RESPONSES, "/api/chat")
_OPTIONS = {"temperature": Option.TEMPERATURE, "n": Option.CHOICES, "parallel_tool_calls": Option.PARALLEL_CALLS}


@lru_cache(maxsize=64)
def protocol_at(route: str) -> Protocol | None:
    """The protocol that a request to this path is written in."""
    named = (each for each in PROTOCOLS if each.path.startswith(("{root}", "/api/")))
    matching = [each for each in named if route.endswith(each.path.removeprefix("{root}"))]
    return max(matching, key=lambda protocol: len(protocol.path), default=None)


def is_native(protocol: Protocol, route: str | None) -> bool:
    return route is None or ((own := protocol_at(route)) is not None and own.name == protocol.name)


def can_carry(protocol: Protocol, route: str | None, has_text: bool = True) -> bool:
    """A conversation can be rewritten for any protocol that generates text. Other requests need their own."""
    if is_native(protocol, route):
        return True
    return protocol.task is Task.GENERATE and (route in _CONVERSATIONS or (route == COMPLETIONS and not has_text))


def own_body(
    protocol: Protocol, model: Model, body: dict[str, Any], route: str | None, stream: bool, usage: bool = False
) -> dict[str, Any]:
    """The body as the file has it, but with the target's model, and streamed or not as asked."""
    options = {Option.USAGE: True} if usage else {}
    if not is_native(protocol, route):
        return dict(protocol.valid_body(model, _as_spec(body, stream, options)))
    ours = protocol.body(model, RequestSpec("", stream=stream, options=options))
    theirs = {key: value for key, value in body.items() if key not in _SET_FOR_THE_TARGET}
    return {key: ours[key] for key in _SET_FOR_THE_TARGET if key in ours} | theirs


def with_limit(protocol: Protocol, model: Model, body: dict[str, Any], tokens: int, forced: bool = False) -> Any:
    """The limit on output tokens goes where the body has one already. With `forced`, the answer is to reach it."""
    if (field := protocol.max_tokens_field) is None:
        return body
    tokens = max(tokens, model.dialect.least_max_tokens)
    present = [path for name in MAX_TOKENS_NAMES if get_field(body, path := sibling_of(field, name)) is not ABSENT]
    renamed = sibling_of(field, model.dialect.max_tokens_name) if model.dialect.max_tokens_name else field
    limit: dict[str, Any] = {}
    for path in present or [renamed]:
        limit = with_field(limit, path, tokens)
    if forced:
        plain, forcing = (protocol.body(model, RequestSpec("", tokens, options=on)) for on in ({}, _FORCED))
        limit = merged(limit, added_fields(plain, forcing))
    return merged(body, limit)


_FORCED = {Option.FORCE_LENGTH: True}


def added_fields(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """What `merged` has to add to the one body to make the other."""
    return {
        key: added_fields(before[key], value)
        if isinstance(value, dict) and isinstance(before.get(key), dict)
        else value
        for key, value in after.items()
        if before.get(key, ABSENT) != value
    }


def _as_spec(body: dict[str, Any], stream: bool, options: dict[Option, Any]) -> RequestSpec:
    """What the protocols have in common. Anything else is lost, and the run says that requests were rewritten."""
    try:
        chat = from_parts(body, body.get("options")).body or {}
    except UnknownForm:
        chat = body
    options = options | {option: chat[name] for name, option in _OPTIONS.items() if name in chat}
    if stop := chat.get("stop"):
        options[Option.STOP] = [stop] if isinstance(stop, str) else stop
    if tools := tuple(tools_in(chat)):
        choice, forced = chat.get("tool_choice"), get_field(chat, "tool_choice.function.name")
        options[Option.TOOLS] = tuple(sorted(tools, key=lambda tool: tool.name == forced))
        options |= {Option.TOOL_CHOICE: choice if isinstance(choice, str) else "named"} if choice else {}
    if isinstance(schema := get_field(chat, "response_format.json_schema.schema"), dict):
        options[Option.JSON_SCHEMA] = schema
    elif get_field(chat, "response_format.type") == "json_object":
        options[Option.JSON_OBJECT] = True
    limit = next((chat[name] for name in MAX_TOKENS_NAMES if type(chat.get(name)) is int), DEFAULT_LIMIT)
    return RequestSpec("", limit, stream, tuple(_messages(chat)), options=options)


def tools_in(body: Mapping[str, Any]) -> list[Tool]:
    """The functions that a body offers, in any protocol's form, with their descriptions."""
    functions = objects_in([tool.get("function") for tool in chat_tools(body.get("tools"))])
    return [
        Tool(
            str(function.get("name")),
            str(function.get("description", "")),
            function["parameters"] if isinstance(function.get("parameters"), dict) else None,
            bool(function.get("strict")),
        )
        for function in functions
    ]


def _messages(chat: dict[str, Any]) -> Iterator[Message]:
    calls: dict[str, ToolCall] = {}
    for message in objects_in(chat.get("messages")):
        content, parts = message.get("content"), objects_in(message.get("content"))
        text = content if isinstance(content, str) else "\n".join(str(part["text"]) for part in parts if "text" in part)
        urls = [str(get_field(part, "image_url.url")) for part in parts]
        inline = [url.removeprefix("data:").partition(";base64,") for url in urls if url.startswith("data:")]
        own_calls = tuple(map(_call, objects_in(message.get("tool_calls"))))
        calls |= {call.id: call for call in own_calls}
        role, answered = message.get("role", "user"), str(message.get("tool_call_id"))
        yield Message(
            "user" if role == "function" else role,
            text,
            tool_calls=own_calls,
            result_of=calls.get(answered, ToolCall(id=answered)) if role == "tool" else None,
            images=tuple(Image(data, media_type) for media_type, _, data in inline),
        )


def _call(call: dict[str, Any]) -> ToolCall:
    """Other protocols send the arguments as an object, so text that is not one cannot be passed on."""
    arguments = unpacked(get_field(call, "function.arguments"))
    text = json.dumps(arguments if isinstance(arguments, dict) else {}, ensure_ascii=False)
    return ToolCall(str(get_field(call, "function.name")), text, str(call.get("id")))
