"""Writes a conversation and its tools in the format of the Responses API."""

from collections.abc import Iterator
from typing import Any

from infercheck.protocols.core.conversation import Image, Message
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.protocols.openai.chat_messages import function_of


def input_items(spec: RequestSpec) -> list[Any]:
    return [item for number, message in enumerate(spec.messages) for item in _items(message, number)]


def _image_part(image: Image) -> dict[str, Any]:
    return {"type": "input_image", "image_url": image.data_url, "detail": "auto"}


def _items(message: Message, number: int) -> Iterator[Any]:
    if message.verbatim is not None:
        yield from message.verbatim
        return
    if message.result_of:
        output = message.content_as("input_text")
        yield {"type": "function_call_output", "call_id": message.result_of.id, "output": output}
        return
    if message.reasoning:
        content = [{"type": "reasoning_text", "text": message.reasoning}]
        yield {"type": "reasoning", "id": f"rs_{number}", "summary": [], "content": content}
    if message.role == "assistant" and not isinstance(message.content, str):
        # An assistant's parts are valid only in the form in which the API returns them.
        parts = [{"type": "output_text", "text": part, "annotations": []} for part in message.content]
        yield {"type": "message", "id": f"msg_{number}", "status": "completed", "role": "assistant", "content": parts}
    elif message.content or not message.tool_calls:
        # The type is optional, but llama.cpp refuses an assistant's message without it.
        typed = {"type": "message"} if message.role == "assistant" else {}
        yield {**typed, "role": message.role, "content": message.content_with_images("input_text", _image_part)}
    for call in message.tool_calls:
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def tool_fields(spec: RequestSpec) -> dict[str, Any]:
    tools = spec.options[Option.TOOLS]
    fields = spec.options_named({Option.TOOL_CHOICE: "tool_choice", Option.PARALLEL_CALLS: "parallel_tool_calls"})
    if fields.get("tool_choice") == "named":
        fields["tool_choice"] = {"type": "function", "name": tools[-1].name}
    required = {"type": "function", "parameters": None, "strict": False}
    return {"tools": [required | function_of(tool) for tool in tools], **fields}
