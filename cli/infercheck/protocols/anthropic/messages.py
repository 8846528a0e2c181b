"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.anthropic.conformance import message_deviations, stream_deviations
from infercheck.protocols.anthropic.conversation import conversation_fields, tool_fields
from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.framing import SseSplitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Count, Deviation, Reply
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.core.sampling import out_of_range, sampling_fields


class _OutputDetails(Struct, gc=False):
    thinking_tokens: Count | None = None


class _Usage(Struct, gc=False, omit_defaults=True):
    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    output_tokens: Count | None = None
    output_tokens_details: _OutputDetails | None = None


class _Block(Struct, gc=False):
    type: str
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class _Message(Struct, gc=False):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Typed(Struct, gc=False):
    type: str


class _Event(Struct, gc=False):
    index: int = 0
    message: _Message | None = None
    content_block: _Block | None = None
    delta: _Delta | None = None
    usage: _Usage | None = None


def _schema_format(schema: Any) -> dict[str, Any]:
    return {"format": {"type": "json_schema", "schema": schema}}


class Messages(Protocol):
    name = "anthropic-messages"
    task = Task.GENERATE
    listing = "openai"
    path = "{root}/messages"
    splitter = SseSplitter
    headers = {"anthropic-version": "2023-06-01"}
    key_header = "x-api-key"
    options = frozenset(
        {
            Option.TEMPERATURE,
            Option.TOP_P,
            Option.TOP_K,
            Option.REASONING,
            Option.FORCE_LENGTH,
            Option.STOP,
            Option.JSON_SCHEMA,
            Option.TOOLS,
            Option.TOOL_CHOICE,
            Option.PARALLEL_CALLS,
        }
    )
    idle_fields = {"user-id": {"metadata": {"user_id": "infercheck"}}, "empty-tools": {"tools": []}}
    count_path = "{root}/messages/count_tokens"
    takes_messages = True
    takes_content_parts = True
    takes_images = True
    # max_tokens is required too, but a server that lets it go missing would generate without a limit.
    required = ("messages", "messages.0.role", "messages.0.content")
    max_tokens_field = "max_tokens"
    known_invalid_requests = (
        InvalidRequest("no messages", {"messages": []}),
        InvalidRequest("unknown role", {"messages.0.role": "wizard"}),
        InvalidRequest("unknown content block type", {"messages.0.content": [{"type": "telegram"}]}),
        InvalidRequest("a text block without text", {"messages.0.content": [{"type": "text"}]}),
        InvalidRequest("a tool in OpenAI's form", {"tools": [{"type": "function", "function": {"name": "clock"}}]}),
        InvalidRequest("tool_choice names no tool", {"tool_choice": {"type": "tool", "name": "absent"}}),
        InvalidRequest("stop_sequences is a number", {"stop_sequences": 7}),
        *out_of_range("temperature", "top_p", "top_k"),
        InvalidRequest("max_tokens 0", {"max_tokens": 0}, disruptive=True),
        InvalidRequest("max_tokens -5", {"max_tokens": -5}, disruptive=True),
        InvalidRequest("invalid JSON schema", {"output_config": _schema_format({"type": "nonsense"})}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        options = spec.options
        body = {
            "model": model.name,
            **conversation_fields(spec),
            "max_tokens": spec.max_tokens,
            **sampling_fields(spec, self.options),
            **spec.options_named({Option.STOP: "stop_sequences"}),
        }
        if Option.REASONING in options:
            # The other way to switch it on needs a `max_tokens` above 1,024.
            body["thinking"] = {"type": "disabled" if options[Option.REASONING] == "none" else "adaptive"}
        if spec.stream:
            body["stream"] = True
        if Option.FORCE_LENGTH in options:
            body["min_tokens"] = spec.max_tokens
        if Option.JSON_SCHEMA in options:
            body["output_config"] = _schema_format(options[Option.JSON_SCHEMA])
        if Option.TOOLS in options:
            body |= tool_fields(spec)
        return body

    def turn_in(self, document: Any) -> Any:
        return document["content"]

    def read(self, document: Any, at: float, reply: Reply) -> None:
        message = msgspec.convert(document, _Message)
        if "content" not in document:
            raise ValueError("`content` is missing")
        for index, block in enumerate(message.content or ()):
            _take_block(block, index, at, reply)
        _take_ending(message.stop_reason, message.usage, reply)
        _close_tool_calls(reply)

    def read_chunk(self, document: Any, at: float, reply: Reply) -> None:
        kind = msgspec.convert(document, _Typed).type
        if kind == "message_stop":
            reply.ended = True
            _close_tool_calls(reply)
        elif kind in ("content_block_delta", "message_delta"):
            event = msgspec.convert(document, _Event)
            if event.delta is None:
                raise ValueError("`delta` is missing or null")
            if arguments := event.delta.partial_json:
                reply.tool_calls.setdefault(event.index, ToolCall()).arguments += arguments
            reply.add_output(at, event.delta.text, event.delta.thinking, bool(arguments))
            reply.sealed_reasoning |= bool(event.delta.signature)
            _take_ending(event.delta.stop_reason, event.usage, reply)
        elif kind in ("content_block_start", "message_start"):
            event = msgspec.convert(document, _Event)
            if event.content_block:
                _take_block(event.content_block, event.index, at, reply)
            if event.message and event.message.usage:
                # The output count here is a placeholder, which would pass an empty stream off as an answer.
                _take_usage(msgspec.structs.replace(event.message.usage, output_tokens=None), reply)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        return stream_deviations(reply) if request.stream else message_deviations(reply.document)


def _take_block(block: _Block, index: int, at: float, reply: Reply) -> None:
    if block.type == "tool_use":
        arguments = msgspec.json.encode(block.input).decode() if block.input else ""
        reply.tool_calls[index] = ToolCall(block.name or "", arguments, block.id or "")
    reply.sealed_reasoning |= bool(block.signature) or block.type == "redacted_thinking"
    reply.add_output(at, block.text, block.thinking, block.type == "tool_use")


def _close_tool_calls(reply: Reply) -> None:
    """Number the calls from 0 rather than by block. A call without deltas has the empty object as its input."""
    calls = (ToolCall(call.name, call.arguments or "{}", call.id) for call in reply.tool_calls.values())
    reply.tool_calls = dict(enumerate(calls))


def _take_ending(stop_reason: str | None, usage: _Usage | None, reply: Reply) -> None:
    if stop_reason:
        reply.add_finish(stop_reason)
    if usage:
        _take_usage(usage, reply)


def _take_usage(usage: _Usage, reply: Reply) -> None:
    """Each count replaces the one before it, and `input_tokens` leaves out the cached tokens."""
    counts = reply.memo = (reply.memo or {}) | msgspec.to_builtins(usage)
    reply.output_tokens, reply.cached_tokens = counts.get("output_tokens"), counts.get("cache_read_input_tokens")
    reply.reasoning_tokens = counts.get("output_tokens_details", {}).get("thinking_tokens")
    if "input_tokens" in counts:
        cached = (reply.cached_tokens or 0) + counts.get("cache_creation_input_tokens", 0)
        reply.prompt_tokens = counts["input_tokens"] + cached


PROTOCOLS = (Messages(),)
