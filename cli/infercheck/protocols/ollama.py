"""Ollama's own routes."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import allow, ends_last, event_objects, require
from infercheck.protocols.core.conversation import SYSTEM_ROLES, Message, ToolCall
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT
from infercheck.protocols.core.framing import NdjsonSplitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Count, Deviation, DeviationKind, Reply, TokenLogprobs
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.core.sampling import SAMPLING, out_of_range, sampling_fields
from infercheck.protocols.openai.chat_messages import function_of

_FINISHES = ("stop", "length")


class _Function(Struct, gc=False):
    name: str
    arguments: dict[str, Any] | None = None


class _ToolCall(Struct, gc=False):
    function: _Function
    id: str | None = None


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Line(Struct, gc=False):
    done: bool
    message: _Message | None = None
    response: str | None = None
    thinking: str | None = None
    logprobs: list[TokenLogprobs] | None = None
    done_reason: str | None = None
    prompt_eval_count: Count | None = None
    eval_count: Count | None = None


class _Embeddings(Struct, gc=False):
    embeddings: list[list[float]]
    prompt_eval_count: Count | None = None


class _Generation(Protocol):
    task = Task.GENERATE
    listing = "ollama"
    splitter = NdjsonSplitter
    takes_images = True
    options = SAMPLING | {
        Option.NO_LIMIT,
        Option.REASONING,
        Option.STOP,
        Option.LOGPROBS,
        Option.JSON_OBJECT,
        Option.JSON_SCHEMA,
    }
    # A request without a prompt or messages is how a client loads a model, so it is valid.
    required = ("model",)
    max_tokens_field = "options.num_predict"
    known_invalid_requests: tuple[InvalidRequest, ...] = (
        *out_of_range(
            "temperature",
            "top_p",
            "top_k",
            "min_p",
            "presence_penalty",
            "frequency_penalty",
            "repeat_penalty",
            under="options",
        ),
        InvalidRequest("stop is a number", {"options.stop": 7}),
        InvalidRequest("unknown format", {"format": "yaml"}),
        InvalidRequest("num_predict -5", {"options.num_predict": -5}, disruptive=True),
        InvalidRequest("invalid JSON schema", {"format": {"type": "nonsense"}}, disruptive=True),
        InvalidRequest("recursive JSON schema", {"format": {"$ref": "#"}}, disruptive=True),
    )
    output_field: str

    def asks_for_stream(self, body: Any) -> bool:
        return not (isinstance(body, dict) and body.get("stream") is False)

    def _settings(self, spec: RequestSpec) -> dict[str, Any]:
        sampling = sampling_fields(spec, self.options) | spec.options_named({Option.STOP: "stop"})
        body = {"stream": spec.stream, "options": {"num_predict": spec.max_tokens, **sampling}}
        if Option.LOGPROBS in spec.options:
            body |= {"logprobs": True, "top_logprobs": spec.options[Option.LOGPROBS]}
        if Option.REASONING in spec.options:
            body["think"] = spec.options[Option.REASONING] != "none"
        if Option.JSON_OBJECT in spec.options:
            body["format"] = "json"
        return body | spec.options_named({Option.JSON_SCHEMA: "format"})

    def read(self, document: Any, at: float, reply: Reply) -> None:
        self.read_chunk(document, at, reply)
        if not reply.ended:
            raise ValueError("`done` is false, so the answer is unfinished")

    def read_chunk(self, document: Any, at: float, reply: Reply) -> None:
        line = msgspec.convert(document, _Line)
        if message := line.message:
            for call in message.tool_calls or ():
                arguments = msgspec.json.encode(call.function.arguments or {}).decode()
                reply.tool_calls[len(reply.tool_calls)] = ToolCall(call.function.name, arguments, call.id or "")
            reply.add_output(at, message.content, message.thinking, bool(message.tool_calls))
        else:
            reply.add_output(at, line.response, line.thinking)
        reply.add_logprobs(line.logprobs)
        if line.done:
            reply.ended = True
            reply.prompt_tokens, reply.output_tokens = line.prompt_eval_count, line.eval_count
            if line.done_reason:
                called = reply.tool_calls and line.done_reason == "stop"
                reply.add_finish("tool_calls" if called else line.done_reason)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        lines = event_objects(reply) if request.stream else [reply.document]
        for line in lines:
            yield from require(line, "model", "created_at", self.output_field)
            yield from allow(line, "message.role", ["assistant"])
            if line["done"]:
                yield from require(line, "done_reason")
                yield from allow(line, "done_reason", _FINISHES)
        yield from ends_last([line["done"] for line in lines], "the line with `done`")
        if any(line.get("model") != lines[0].get("model") for line in lines):
            yield Deviation(DeviationKind.INCONSISTENT_CHUNKS, "`model` changes from line to line")


class OllamaChat(_Generation):
    name = "ollama-chat"
    path = "/api/chat"
    options = _Generation.options | {Option.TOOLS}
    idle_fields = {"empty-tools": {"tools": []}}
    placed_roles = ("system",)
    takes_messages = True
    output_field = "message.role"
    known_invalid_requests = (
        InvalidRequest("unknown role", {"messages.0.role": "wizard"}),
        InvalidRequest("content in OpenAI's parts", {"messages.0.content": [{"type": "text", "text": "Hello"}]}),
        *_Generation.known_invalid_requests,
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        body = {
            "model": model.name,
            "messages": [_chat_message(each) for each in spec.messages],
            **self._settings(spec),
        }
        if tools := spec.options.get(Option.TOOLS):
            body["tools"] = [{"type": "function", "function": function_of(tool)} for tool in tools]
        return body

    def turn_in(self, document: Any) -> Any:
        return document.get("message")


def _chat_message(message: Message) -> Any:
    """Ollama has neither content parts nor a developer role, and takes arguments as an object."""
    if message.verbatim is not None:
        return message.verbatim
    role = "system" if message.role in SYSTEM_ROLES else message.role
    written: dict[str, Any] = {"role": role, "content": message.text}
    if message.images:
        written["images"] = [image.base64 for image in message.images]
    if message.reasoning:
        written["thinking"] = message.reasoning
    if message.tool_calls:
        written["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": msgspec.json.decode(call.arguments)}}
            for call in message.tool_calls
        ]
    if message.result_of:
        written |= {"tool_name": message.result_of.name, "tool_call_id": message.result_of.id}
    return written


class OllamaGenerate(_Generation):
    name = "ollama-generate"
    path = "/api/generate"
    output_field = "response"

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        body = {"model": model.name, "prompt": spec.flat_prompt, **self._settings(spec)}
        if images := [image.base64 for message in spec.messages for image in message.images]:
            body["images"] = images
        return body


class OllamaEmbed(Protocol):
    name = "ollama-embed"
    task = Task.EMBED
    listing = "ollama"
    path = "/api/embed"
    options = frozenset({Option.DIMENSIONS})
    required = ("model", "input")
    known_invalid_requests = (
        InvalidRequest("`prompt` in place of `input`", {"input": ABSENT, "prompt": "Hello"}),
        InvalidRequest("null among the texts", {"input": ["Hello", None]}),
        InvalidRequest("dimensions -1", {"dimensions": -1}),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        return {
            "model": model.name,
            "input": spec.embedding_input,
            **spec.options_named({Option.DIMENSIONS: "dimensions"}),
        }

    def read(self, document: Any, at: float, reply: Reply) -> None:
        embeddings = msgspec.convert(document, _Embeddings)
        reply.add_vectors(embeddings.embeddings)
        reply.prompt_tokens = embeddings.prompt_eval_count

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        return require(reply.document, "model")


PROTOCOLS = (OllamaChat(), OllamaGenerate(), OllamaEmbed())
