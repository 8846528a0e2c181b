"""OpenAI's Responses API."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.error_bodies import message_of
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT
from infercheck.protocols.core.framing import SseSplitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Deviation, Finish, Reply, TokenLogprobs
from infercheck.protocols.core.request_spec import DEPLOYMENT, Model, Option, RequestSpec
from infercheck.protocols.core.sampling import out_of_range, sampling_fields
from infercheck.protocols.openai.responses_conformance import ENDINGS, response_deviations, stream_deviations
from infercheck.protocols.openai.responses_input import input_items, tool_fields
from infercheck.protocols.openai.usage import ResponsesUsage

_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = (
    "response.reasoning_text.delta",
    "response.reasoning_summary_text.delta",
    "response.reasoning.delta",
)


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None
    logprobs: list[TokenLogprobs] | None = None


class _Item(Struct, gc=False):
    type: str
    id: str | None = None
    call_id: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    name: str | None = None
    arguments: str | None = None


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    output: list[_Item] | None = None
    status: str | None = None
    error: Any = None
    incomplete_details: _Incomplete | None = None
    usage: ResponsesUsage | None = None


class _Event(Struct, gc=False):
    type: str


class _Delta(Struct, gc=False):
    delta: str
    item_id: str | None = None
    output_index: int | None = None
    logprobs: list[TokenLogprobs] | None = None


class _ItemEvent(Struct, gc=False):
    item: _Item
    output_index: int | None = None


class _Ending(Struct, gc=False):
    response: _Response


def _schema_format(schema: Any) -> dict[str, Any]:
    return {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}}


class Responses(Protocol):
    name = "openai-responses"
    task = Task.GENERATE
    listing = "openai"
    path = "{root}/responses"
    aliases = ("/responses",)
    splitter = SseSplitter
    options = frozenset(
        {
            Option.TEMPERATURE,
            Option.TOP_P,
            Option.FORCE_LENGTH,
            Option.NO_LIMIT,
            Option.REASONING,
            Option.PREVIOUS_RESPONSE,
            Option.LOGPROBS,
            Option.JSON_OBJECT,
            Option.JSON_SCHEMA,
            Option.TOOLS,
            Option.PARALLEL_CALLS,
            Option.TOOL_CHOICE,
        }
    )
    idle_fields = {
        "null-fields": dict.fromkeys(("instructions", "previous_response_id", "top_p", "metadata", "include")),
        "user-id": {"user": "infercheck"},
        "empty-tools": {"tools": []},
        "not-stored": {"store": False},
    }
    count_path = "{root}/responses/input_tokens"
    placed_roles = ("system", "developer")
    takes_messages = True
    takes_content_parts = True
    takes_images = True
    required = ("input",)
    max_tokens_field = "max_output_tokens"
    known_invalid_requests = (
        InvalidRequest("a chat body", {"input": ABSENT, "messages": [{"role": "user", "content": "Hello"}]}),
        InvalidRequest("no input items", {"input": []}),
        InvalidRequest("unknown role", {"input": [{"role": "wizard", "content": "Hello"}]}),
        InvalidRequest("unknown input item type", {"input": [{"type": "telegram"}]}),
        InvalidRequest("tool without a name", {"tools": [{"type": "function"}]}),
        InvalidRequest("unknown text format", {"text": {"format": {"type": "yaml"}}}),
        InvalidRequest("json_schema format without a schema", {"text": {"format": {"type": "json_schema"}}}),
        *out_of_range("temperature", "top_p"),
        InvalidRequest("max_output_tokens 0", {"max_output_tokens": 0}, disruptive=True),
        InvalidRequest("max_output_tokens -5", {"max_output_tokens": -5}, disruptive=True),
        InvalidRequest("invalid JSON schema", {"text": _schema_format({"type": "nonsense"})}, disruptive=True),
        InvalidRequest("recursive JSON schema", {"text": _schema_format({"$ref": "#"})}, disruptive=True),
    )

    def api_root(self, model: Model) -> str:
        # Azure has one Responses route for all deployments.
        return model.api_root.removesuffix(DEPLOYMENT)

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        options = spec.options
        body = {
            "model": model.name,
            "input": input_items(spec) if spec.history or spec.images else spec.prompt,
            "max_output_tokens": spec.max_tokens,
            **sampling_fields(spec, self.options),
            **spec.options_named({Option.FORCE_LENGTH: "ignore_eos", Option.PREVIOUS_RESPONSE: "previous_response_id"}),
        }
        if Option.REASONING in options:
            body["reasoning"] = {"effort": options[Option.REASONING]}
        if spec.stream:
            body["stream"] = True
        if Option.LOGPROBS in options:
            body |= {"include": ["message.output_text.logprobs"], "top_logprobs": options[Option.LOGPROBS]}
        if Option.JSON_OBJECT in options:
            body["text"] = {"format": {"type": "json_object"}}
        if Option.JSON_SCHEMA in options:
            body["text"] = _schema_format(options[Option.JSON_SCHEMA])
        if Option.TOOLS in options:
            body |= tool_fields(spec)
        return body

    def turn_in(self, document: Any) -> Any:
        return document["output"]

    def read(self, document: Any, at: float, reply: Reply) -> None:
        response = msgspec.convert(document, _Response)
        _take_output(response, at, reply)
        _take_ending(response, reply)
        if "output" not in document:
            raise ValueError("`output` is missing")

    def read_chunk(self, document: Any, at: float, reply: Reply) -> None:
        kind = msgspec.convert(document, _Event).type
        if kind in _TEXT_DELTAS:
            delta = msgspec.convert(document, _Delta)
            reply.add_output(at, delta.delta)
            reply.add_logprobs(delta.logprobs)
        elif kind in _REASONING_DELTAS:
            reply.add_output(at, reasoning=msgspec.convert(document, _Delta).delta)
        elif kind == "response.function_call_arguments.delta":
            delta = msgspec.convert(document, _Delta)
            _streamed_call(delta.output_index, delta.item_id, reply).arguments += delta.delta
            reply.add_output(at, other=bool(delta.delta))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            _take_item_event(msgspec.convert(document, _ItemEvent), kind.endswith("done"), at, reply)
        elif kind in ENDINGS or kind == "response.failed":
            response = msgspec.convert(document, _Ending).response
            if kind != "response.completed":
                response.status = kind.removeprefix("response.")
            if not reply.output_times:
                _take_output(response, at, reply)
            _take_ending(response, reply)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        return stream_deviations(reply) if request.stream else response_deviations(reply.document)


def _take_output(response: _Response, at: float, reply: Reply) -> None:
    for item in response.output or ():
        if item.type == "message":
            for part in item.content or ():
                reply.add_output(at, part.text or part.refusal)
                reply.add_logprobs(part.logprobs)
        elif item.type == "reasoning":
            for part in item.content or item.summary or ():
                reply.add_output(at, reasoning=part.text)
        elif item.type == "function_call":
            reply.tool_calls[len(reply.tool_calls)] = ToolCall(
                item.name or "", item.arguments or "", item.call_id or ""
            )
            reply.add_output(at, other=True)


def _streamed_call(output_index: int | None, item_id: str | None, reply: Reply) -> ToolCall:
    """Calls are numbered from 0 as they appear. llama.cpp sends no `output_index`."""
    numbers = reply.memo = reply.memo or {}
    key = item_id if output_index is None else output_index
    return reply.tool_calls.setdefault(numbers.setdefault(key, len(numbers)), ToolCall())


def _take_item_event(event: _ItemEvent, done: bool, at: float, reply: Reply) -> None:
    item = event.item
    if item.type == "function_call":
        call = _streamed_call(event.output_index, item.id or item.call_id, reply)
        reply.add_output(at, other=bool(item.name) and not call.name)
        call.id, call.name = call.id or item.call_id or "", call.name or item.name or ""
        if done:
            call.arguments = call.arguments or item.arguments or ""


def _take_ending(response: _Response, reply: Reply) -> None:
    if response.error or response.status in ("failed", "cancelled"):
        message = message_of(msgspec.json.encode(response.error)) if response.error else f"status {response.status}"
        reply.add_error(message, "a failed response")
    elif response.status == "incomplete":
        reason = response.incomplete_details and response.incomplete_details.reason
        reply.add_finish(reason or "max_output_tokens")
    elif response.status == "completed":
        reply.finishes[0] = Finish.TOOL_CALL if reply.tool_calls else Finish.STOP
    reply.ended = True
    if response.usage:
        response.usage.record(reply)


PROTOCOLS = (Responses(),)
