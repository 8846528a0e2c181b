"""OpenAI chat and text completions."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, Literal

import msgspec
from msgspec import Struct

from infercheck.protocols.core.content_parts import text_and_reasoning
from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.error_bodies import PARSE_ERRORS
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT
from infercheck.protocols.core.framing import SseSplitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Alternative, Deviation, Event, Reply, TokenLogprobs
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.core.sampling import SAMPLING, out_of_range, sampling_fields
from infercheck.protocols.openai.chat_messages import chat_message, tool_fields
from infercheck.protocols.openai.conformance import body_deviations, stream_deviations
from infercheck.protocols.openai.usage import Usage

_FAILED_FINISHES = ("abort", "error")


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Message(Struct, gc=False):
    content: str | list[Any] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Logprobs(Struct, gc=False):
    content: list[TokenLogprobs] | None = None
    tokens: list[str | int] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class _Choice(Struct, gc=False):
    index: int = 0
    text: str | None = None
    delta: _Message | None = None
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Completion(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: Any = None


class _PlainDelta(Struct, gc=False):
    content: str | None = None
    refusal: None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: None = None


class _PlainChoice(Struct, gc=False):
    index: Literal[0] = 0
    text: str | None = None
    delta: _PlainDelta | None = None
    message: None = None
    logprobs: None = None
    finish_reason: None = None


class _PlainChunk(Struct, gc=False):
    """A _Completion in which every field but the text and the reasoning is absent or null."""

    choices: tuple[_PlainChoice]
    usage: None = None
    error: None = None


_decode_completion = msgspec.json.Decoder(_Completion).decode
_decode_plain_chunk = msgspec.json.Decoder(_PlainChunk).decode

_SAMPLING_MISTAKES = (
    *out_of_range(
        "temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"
    ),
    InvalidRequest("n 0", {"n": 0}, disruptive_if_streamed=True),
    InvalidRequest("stop is a number", {"stop": 7}),
    InvalidRequest("max_tokens 0", {"max_tokens": 0}, disruptive=True),
    InvalidRequest("max_tokens -5", {"max_tokens": -5}, disruptive=True),
    InvalidRequest("logit_bias outside the vocabulary", {"logit_bias": {"9999999": 1}}, disruptive=True),
)


class _Completions(Protocol):
    task = Task.GENERATE
    listing = "openai"
    splitter = SseSplitter
    max_tokens_field = "max_tokens"
    takes_one_stop = True
    options = SAMPLING | {
        Option.USAGE,
        Option.FORCE_LENGTH,
        Option.NO_LIMIT,
        Option.STOP,
        Option.CHOICES,
        Option.LOGPROBS,
    }
    idle_fields = {
        "user-id": {"user": "infercheck"},
        "logit-bias": {"logit_bias": {"1000": -0.01}},
        "engine-sampling": {"min_p": 0.05, "repetition_penalty": 1.0},
        "null-fields": dict.fromkeys(("stop", "seed", "top_p", "logit_bias", "logprobs", "stream_options")),
    }

    def _settings(self, spec: RequestSpec) -> dict[str, Any]:
        names = {Option.STOP: "stop", Option.CHOICES: "n"}
        body = {"max_tokens": spec.max_tokens, **sampling_fields(spec, self.options), **spec.options_named(names)}
        if Option.FORCE_LENGTH in spec.options:
            body["ignore_eos"] = True
        if spec.stream:
            body["stream"] = True
            if Option.USAGE in spec.options:
                body["stream_options"] = {"include_usage": True}
        return body

    def read_event(self, event: Event, reply: Reply) -> None:
        # Nearly every event is an ordinary chunk, which a typed decode reads without building dictionaries.
        try:
            chunk = _decode_completion(event.data) if event.data[:1] == b"{" else None
        except msgspec.DecodeError:
            chunk = None
        if chunk and not (chunk.error or event.name) and (chunk.choices or (chunk.usage and chunk.choices == [])):
            self._take(chunk, event.at, reply)
        else:
            super().read_event(event, reply)

    def read_plain_events(self, events: list[bytes], times: list[float], reply: Reply) -> int:
        for done, event in enumerate(events):
            try:
                (choice,) = _decode_plain_chunk(event).choices
            except PARSE_ERRORS:
                return done
            if (delta := choice.delta) is None:
                reply.add_output(times[done], choice.text)
            else:
                reply.add_output(times[done], delta.content, delta.reasoning or delta.reasoning_content)
        return len(events)

    def read(self, document: Any, at: float, reply: Reply) -> None:
        completion = msgspec.convert(document, _Completion)
        if completion.choices is None:
            raise ValueError("`choices` is missing or null")
        self._take(completion, at, reply)

    def read_chunk(self, document: Any, at: float, reply: Reply) -> None:
        chunk = msgspec.convert(document, _Completion)
        if chunk.choices is None and chunk.usage is None:
            raise ValueError("`choices` is missing or null")
        self._take(chunk, at, reply)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        chat = isinstance(self, Chat)
        return stream_deviations(request, reply, chat) if request.stream else body_deviations(reply.document, chat)

    def _take(self, completion: _Completion, at: float, reply: Reply) -> None:
        for choice in completion.choices or ():
            message = choice.delta or choice.message
            text = (message.content or message.refusal) if message else choice.text
            thinking = None
            if isinstance(text, list):
                text, thinking = text_and_reasoning(text)
            if choice.index:
                reply.add_output(at, other=bool(text))
                reply.other_choices[choice.index] = reply.other_choices.get(choice.index, "") + (text or "")
            elif message:
                called = bool(message.tool_calls) and _take_tool_calls(message, choice.delta is not None, reply)
                reply.add_output(at, text, message.reasoning or message.reasoning_content or thinking, called)
            else:
                reply.add_output(at, text)
            if choice.logprobs and not choice.index:
                _take_logprobs(choice.logprobs, reply)
            if choice.finish_reason in _FAILED_FINISHES:
                reply.add_error(f"generation ended with finish_reason {choice.finish_reason}", "a finish reason")
            elif choice.finish_reason:
                reply.add_finish(choice.finish_reason, choice.index)
                reply.ended = True
        if completion.usage:
            completion.usage.record(reply)


def _take_tool_calls(message: _Message, streamed: bool, reply: Reply) -> bool:
    has_output = False
    for position, piece in enumerate(message.tool_calls or ()):
        function = piece.function or _Function()
        if piece.id or function.name or function.arguments:
            index = piece.index if streamed and piece.index is not None else position
            call = reply.tool_calls.setdefault(index, ToolCall())
            call.id, call.name = call.id or piece.id or "", call.name or function.name or ""
            call.arguments += function.arguments or ""
            has_output = has_output or bool(function.name or function.arguments)
    return has_output


def _take_logprobs(logprobs: _Logprobs, reply: Reply) -> None:
    if logprobs.content is not None:
        reply.add_logprobs(logprobs.content)
        return
    columns = logprobs.tokens or (), logprobs.token_logprobs or (), logprobs.top_logprobs or ()
    if any(columns[1:]):
        reply.logprobs += [
            TokenLogprobs(str(token or ""), logprob, [Alternative(*pair) for pair in (top or {}).items()])
            for token, logprob, top in zip_longest(*columns)
        ]


def _schema_format(schema: Any) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


_CUT_OFF_TOOL_CALL = [
    {"role": "user", "content": "What time is it?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call_0001", "type": "function", "function": {"name": "clock", "arguments": "{"}}],
    },
    {"role": "tool", "tool_call_id": "call_0001", "content": "noon"},
]


class Chat(_Completions):
    name = "openai-chat"
    path = "{root}/chat/completions"
    aliases = ("/invocations", "/chat/completions", "/api/v1/chat/completions")
    options = _Completions.options | {
        Option.MAX_COMPLETION_TOKENS,
        Option.JSON_OBJECT,
        Option.JSON_SCHEMA,
        Option.TOOLS,
        Option.PARALLEL_CALLS,
        Option.TOOL_CHOICE,
        Option.REASONING,
        Option.THINKING,
    }
    idle_fields = {**_Completions.idle_fields, "empty-tools": {"tools": []}}
    placed_roles = ("system", "developer")
    takes_messages = True
    takes_content_parts = True
    takes_images = True
    required = ("messages", "messages.0.role", "messages.0.content")
    known_invalid_requests = (
        InvalidRequest("no messages", {"messages": []}),
        InvalidRequest("unknown role", {"messages.0.role": "wizard"}),
        InvalidRequest("a completions body", {"messages": ABSENT, "prompt": "Hello"}),
        InvalidRequest("tool without a function", {"tools": [{"type": "function"}]}),
        InvalidRequest(
            "tool_choice names no tool", {"tool_choice": {"type": "function", "function": {"name": "absent"}}}
        ),
        InvalidRequest("cut-off tool arguments in the history", {"messages": _CUT_OFF_TOOL_CALL}),
        InvalidRequest("unknown response_format type", {"response_format": {"type": "yaml"}}),
        InvalidRequest("json_schema format without a schema", {"response_format": {"type": "json_schema"}}),
        InvalidRequest("top_logprobs 21", {"logprobs": True, "top_logprobs": 21}),
        *_SAMPLING_MISTAKES,
        InvalidRequest("huge top_logprobs", {"logprobs": True, "top_logprobs": 1_000_000}, disruptive=True),
        InvalidRequest(
            "invalid JSON schema", {"response_format": _schema_format({"type": "nonsense"})}, disruptive=True
        ),
        InvalidRequest("recursive JSON schema", {"response_format": _schema_format({"$ref": "#"})}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        body = {"model": model.name, "messages": [chat_message(each) for each in spec.messages], **self._settings(spec)}
        options = spec.options
        if Option.MAX_COMPLETION_TOKENS in options:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if Option.LOGPROBS in options:
            body |= {"logprobs": True, "top_logprobs": options[Option.LOGPROBS]}
        if Option.JSON_OBJECT in options:
            body["response_format"] = {"type": "json_object"}
        if Option.JSON_SCHEMA in options:
            body["response_format"] = _schema_format(options[Option.JSON_SCHEMA])
        if Option.TOOLS in options:
            body |= tool_fields(spec)
        if Option.THINKING in options:
            body["chat_template_kwargs"] = {"enable_thinking": options[Option.THINKING]}
        return body | spec.options_named({Option.REASONING: "reasoning_effort"})

    def turn_in(self, document: Any) -> Any:
        return document["choices"][0].get("message") if document["choices"] else None


class TextCompletions(_Completions):
    name = "openai-completions"
    path = "{root}/completions"
    aliases = ("/invocations", "/completions")
    required = ("prompt",)
    known_invalid_requests = (
        InvalidRequest("a chat body", {"prompt": ABSENT, "messages": [{"role": "user", "content": "Hello"}]}),
        *_SAMPLING_MISTAKES,
        InvalidRequest("an empty batch", {"prompt": []}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        body = {"model": model.name, "prompt": spec.flat_prompt, **self._settings(spec)}
        if Option.LOGPROBS in spec.options:
            body["logprobs"] = spec.options[Option.LOGPROBS]
        return body


PROTOCOLS = (Chat(), TextCompletions())
