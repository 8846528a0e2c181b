"""Writes a conversation and its tools in the format of chat completions."""

from typing import Any

from infercheck.protocols.core.conversation import Image, Message, Tool
from infercheck.protocols.core.request_spec import Option, RequestSpec


def _image_part(image: Image) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": image.data_url}}


def chat_message(message: Message) -> Any:
    if message.verbatim is not None:
        return message.verbatim
    written: dict[str, Any] = {"role": message.role, "content": message.content_with_images("text", _image_part)}
    if message.reasoning:
        written["reasoning_content"] = message.reasoning
    if message.tool_calls:
        # OpenAI returns null content beside calls, so that is what clients send back.
        written["content"] = written["content"] or None
        written["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    if message.result_of:
        written["tool_call_id"] = message.result_of.id
    return written


def function_of(tool: Tool) -> dict[str, Any]:
    optional = {"description": tool.description, "parameters": tool.schema, "strict": tool.strict}
    return {"name": tool.name, **{key: value for key, value in optional.items() if value}}


def tool_fields(spec: RequestSpec) -> dict[str, Any]:
    tools = spec.options[Option.TOOLS]
    fields = spec.options_named({Option.TOOL_CHOICE: "tool_choice", Option.PARALLEL_CALLS: "parallel_tool_calls"})
    if fields.get("tool_choice") == "named":
        fields["tool_choice"] = {"type": "function", "function": {"name": tools[-1].name}}
    return {"tools": [{"type": "function", "function": function_of(tool)} for tool in tools], **fields}
