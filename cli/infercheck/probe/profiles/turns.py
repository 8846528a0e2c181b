"""Builds what a client adds to the conversation after a reply: the model's turn as it read it, and the results."""

from typing import Any

from infercheck.probe.profiles.profile import Echo
from infercheck.probe.profiles.readers.chat import REASONING_FIELDS
from infercheck.probe.profiles.readers.reading import Document, Reading, objects_of, text_of
from infercheck.probe.profiles.requests import Wording
from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.error_bodies import parse_or_none


def turns_field(protocol: str) -> str:
    return "input" if protocol == "openai-responses" else "messages"


def tool_round(protocol: str, wording: Wording, reading: Reading, streamed: bool, last_result: str = "") -> list[Any]:
    """A `reading` without items, which no server sent, is written out as the simplest client would."""
    echo = wording.usage.echo if reading.items else Echo()
    texts = ["Mild and dry."] * (len(reading.calls) - 1) + [last_result or "Warm and wet."]
    results = [
        wording.filled(wording.usage.result, call_id=call.id, result=text)
        for call, text in zip(reading.calls, texts, strict=True)
    ]
    items = reading.items if echo.style == "verbatim" else _REBUILDERS[protocol](reading, echo)
    if streamed:
        items = [echo.defaults.get(text_of(item.get("type") or item.get("role")), {}) | item for item in items]
    if protocol == "anthropic-messages":
        return [{"role": "assistant", "content": items}, {"role": "user", "content": results}]
    if protocol == "openai-chat" and echo.style == "verbatim" and streamed:
        items = [item | {"tool_calls": list(map(_with_parsed, objects_of(item.get("tool_calls"))))} for item in items]
    return [*items, *results]


def _arguments(call: ToolCall) -> Any:
    return parse_or_none(call.arguments.encode(errors="replace"))


def _with_parsed(call: Document) -> Document:
    function = call["function"]
    return call | {"function": function | {"parsed_arguments": _arguments(ToolCall("", function["arguments"]))}}


def _chat(reading: Reading, echo: Echo) -> list[Document]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reading.calls
    ]
    message = {"role": "assistant", "content": reading.text or None, "tool_calls": calls}
    if echo.reasoning and reading.reasoning:
        message[next(name for name in REASONING_FIELDS if reading.items[0].get(name))] = reading.reasoning
    return [message]


def _responses(reading: Reading, echo: Echo) -> list[Document]:
    if echo.style == "references":
        stored = (item for item in reading.items if item.get("type") in ("message", "reasoning"))
        said = [{"type": "item_reference", "id": item.get("id")} for item in stored]
    else:
        thought = f"<think>\n{reading.reasoning}\n</think>" if echo.reasoning and reading.reasoning else ""
        said = [{"role": "assistant", "content": text} for text in (thought, reading.text) if text]
    calls = (
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in reading.calls
    )
    return [*said, *calls]


def _messages(reading: Reading, echo: Echo) -> list[Document]:
    signed = [block for block in reading.items if block.get("type") == "thinking" and block.get("signature")]
    text = [{"type": "text", "text": reading.text}] if reading.text else []
    uses = ({"type": "tool_use", "id": call.id, "name": call.name, "input": _arguments(call)} for call in reading.calls)
    return [*(signed if echo.reasoning else ()), *text, *uses]


_REBUILDERS = {"openai-chat": _chat, "openai-responses": _responses, "anthropic-messages": _messages}
