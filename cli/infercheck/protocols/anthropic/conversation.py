"""Writes a conversation and its tools in the format of Anthropic's Messages API."""

import json
from typing import Any

from infercheck.protocols.core.conversation import SYSTEM_ROLES, Image, Message
from infercheck.protocols.core.request_spec import Option, RequestSpec

_NO_PARAMETERS = {"type": "object", "properties": {}}


def conversation_fields(spec: RequestSpec) -> dict[str, Any]:
    """System messages move to `system`, and the results of one turn's calls share one user message."""
    system: list[Message] = []
    messages: list[dict[str, Any]] = []
    after_result = False
    for message in spec.messages:
        if message.role in SYSTEM_ROLES:
            system.append(message)
            continue
        if message.result_of and after_result:
            messages[-1]["content"] += _content(message)
        else:
            messages.append({"role": "user" if message.result_of else message.role, "content": _content(message)})
        after_result = message.result_of is not None
    if not system:
        return {"messages": messages}
    if all(isinstance(message.content, str) for message in system):
        return {"messages": messages, "system": "\n".join(message.text for message in system)}
    return {"messages": messages, "system": [block for message in system for block in _text_blocks(message)]}


def _text_blocks(message: Message) -> list[dict[str, Any]]:
    return [{"type": "text", "text": part} for part in message.parts]


def _image_block(image: Image) -> dict[str, Any]:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}


def _content(message: Message) -> Any:
    if message.verbatim is not None:
        return message.verbatim
    if message.result_of:
        return [{"type": "tool_result", "tool_use_id": message.result_of.id, "content": message.content_as("text")}]
    if not (message.reasoning or message.tool_calls):
        return message.content_with_images("text", _image_block)
    thinking = [{"type": "thinking", "thinking": message.reasoning, "signature": ""}] if message.reasoning else []
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
        for call in message.tool_calls
    ]
    return [*thinking, *_text_blocks(message), *calls]


def tool_fields(spec: RequestSpec) -> dict[str, Any]:
    tools, choice = spec.options[Option.TOOLS], spec.options.get(Option.TOOL_CHOICE)
    fields: dict[str, Any] = {
        "tools": [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema or _NO_PARAMETERS}
            | ({"strict": True} if tool.strict else {})
            for tool in tools
        ]
    }
    if choice == "named":
        fields["tool_choice"] = {"type": "tool", "name": tools[-1].name}
    elif choice:
        fields["tool_choice"] = {"type": "any" if choice == "required" else choice}
    if spec.options.get(Option.PARALLEL_CALLS) is False:
        fields.setdefault("tool_choice", {"type": "auto"})["disable_parallel_tool_use"] = True
    return fields
