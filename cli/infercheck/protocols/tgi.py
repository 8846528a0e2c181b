"""Text Generation Inference's own routes."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import allow, ends_last, event_objects, require, restates_text
from infercheck.protocols.core.exchange import Request, header_count
from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.framing import SseSplitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Alternative, Count, Deviation, DeviationKind, Reply, TokenLogprobs
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.core.sampling import out_of_range

_FINISHES = ("length", "eos_token", "stop_sequence")


class _Token(Struct, gc=False):
    text: str
    logprob: float | None = None
    special: bool = False

    def with_alternatives(self, top: list["_Token"]) -> TokenLogprobs:
        return TokenLogprobs(self.text, self.logprob, [Alternative(each.text, each.logprob) for each in top])


class _Details(Struct, gc=False):
    finish_reason: str | None = None
    generated_tokens: Count | None = None
    input_length: Count | None = None
    tokens: list[_Token] | None = None
    top_tokens: list[list[_Token]] | None = None

    def record(self, reply: Reply) -> None:
        reply.prompt_tokens, reply.output_tokens = self.input_length, self.generated_tokens
        reply.logprobs += map(_Token.with_alternatives, self.tokens or (), self.top_tokens or ())
        if self.finish_reason:
            reply.add_finish(self.finish_reason)


class _Generation(Struct, gc=False):
    generated_text: str
    details: _Details | None = None


class _Chunk(Struct, gc=False):
    token: _Token
    index: int | None = None
    top_tokens: list[_Token] | None = None
    generated_text: str | None = None
    details: _Details | None = None


def _unlisted(document: Any) -> Any:
    """`POST /` wraps the generation in a list."""
    return document[0] if isinstance(document, list) and len(document) == 1 else document


class Tgi(Protocol):
    name = "tgi"
    task = Task.GENERATE
    listing = "tgi"
    path = "/generate"
    stream_path = "/generate_stream"
    aliases = ("/", "/invocations")
    splitter = SseSplitter
    options = frozenset({Option.TEMPERATURE, Option.STOP, Option.LOGPROBS, Option.JSON_SCHEMA})
    keeps_stop_string = True
    names_model = False
    required = ("inputs",)
    max_tokens_field = "parameters.max_new_tokens"
    known_invalid_requests = (
        InvalidRequest("`prompt` in place of `inputs`", {"inputs": ABSENT, "prompt": "Hello"}),
        *out_of_range(
            "temperature", "top_p", "top_k", "typical_p", "frequency_penalty", "repetition_penalty", under="parameters"
        ),
        InvalidRequest("stop is a number", {"parameters.stop": 7}),
        InvalidRequest("five stop strings", {"parameters.stop": [f"<{n}>" for n in range(5)]}),
        InvalidRequest("unknown grammar type", {"parameters.grammar": {"type": "yaml", "value": "a: b"}}),
        InvalidRequest("max_new_tokens 0", {"parameters.max_new_tokens": 0}, disruptive=True),
        InvalidRequest("max_new_tokens -5", {"parameters.max_new_tokens": -5}, disruptive=True),
        InvalidRequest(
            "invalid JSON schema",
            {"parameters.grammar": {"type": "json", "value": {"type": "nonsense"}}},
            disruptive=True,
        ),
        InvalidRequest(
            "recursive JSON schema", {"parameters.grammar": {"type": "json", "value": {"$ref": "#"}}}, disruptive=True
        ),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        parameters = {"max_new_tokens": spec.max_tokens, "details": True}
        settings = spec.options_named({Option.STOP: "stop", Option.LOGPROBS: "top_n_tokens"})
        # A temperature of 0 is refused; decoding is greedy unless sampling is asked for.
        if temperature := spec.options.get(Option.TEMPERATURE):
            settings |= {"do_sample": True, "temperature": temperature}
        if Option.JSON_SCHEMA in spec.options:
            settings["grammar"] = {"type": "json", "value": spec.options[Option.JSON_SCHEMA]}
        return {"inputs": spec.flat_prompt, "parameters": parameters | settings}

    def read_body(self, body: bytes, headers: Mapping[str, str], at: float, reply: Reply) -> None:
        super().read_body(body, headers, at, reply)
        if reply.prompt_tokens is None:
            reply.prompt_tokens = header_count(headers, "x-prompt-tokens")
        if reply.output_tokens is None:
            reply.output_tokens = header_count(headers, "x-generated-tokens")

    def read(self, document: Any, at: float, reply: Reply) -> None:
        generation = msgspec.convert(_unlisted(document), _Generation)
        reply.add_output(at, generation.generated_text)
        if generation.details:
            generation.details.record(reply)

    def read_chunk(self, document: Any, at: float, reply: Reply) -> None:
        chunk = msgspec.convert(document, _Chunk)
        if not chunk.token.special:
            reply.add_output(at, chunk.token.text)
        if chunk.top_tokens:
            reply.logprobs.append(chunk.token.with_alternatives(chunk.top_tokens))
        if chunk.details:
            chunk.details.record(reply)
        if chunk.generated_text is not None:
            reply.ended = True

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        chunks = event_objects(reply)
        last = next((chunk for chunk in chunks if _is_last(chunk)), _unlisted(reply.document))
        if get_field(request.body, "parameters.details") is True:
            yield from require(last, "details.finish_reason", "details.generated_tokens")
        yield from allow(last, "details.finish_reason", _FINISHES)
        if not request.stream:
            return
        for chunk in chunks:
            yield from require(chunk, "token.id", "token.special")
        yield from ends_last([_is_last(chunk) for chunk in chunks], "the event with `generated_text`")
        indexes = [chunk["index"] for chunk in chunks if chunk.get("index") is not None]
        if any(later != earlier + 1 for earlier, later in pairwise(indexes)):
            yield Deviation(DeviationKind.EVENT_ORDER, "`index` does not rise by one from event to event")
        # The whole text is decoded apart from the tokens, and is blank or differs if it ends inside a character.
        whole = last["generated_text"]
        if whole and "\ufffd" not in whole and get_field(request.body, "parameters.return_full_text") is not True:
            yield from restates_text(reply, whole, "`generated_text`")


def _is_last(chunk: dict[str, Any]) -> bool:
    return chunk.get("generated_text") is not None


PROTOCOLS = (Tgi(),)
