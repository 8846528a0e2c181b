"""llama.cpp's own completion route."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import allow, ends_last, event_objects, require
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT
from infercheck.protocols.core.framing import SseSplitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Count, Deviation, Reply, TokenLogprobs
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.core.sampling import out_of_range

_FINISHES = ("eos", "word", "limit", "none")
_OPTION_NAMES = {
    Option.TEMPERATURE: "temperature",
    Option.FORCE_LENGTH: "ignore_eos",
    Option.STOP: "stop",
    Option.LOGPROBS: "n_probs",
    Option.JSON_SCHEMA: "json_schema",
}


class _Timings(Struct, gc=False):
    cache_n: Count | None = None


class _Completion(Struct, gc=False):
    content: str
    stop: bool
    stop_type: str | None = None
    tokens_evaluated: Count | None = None
    tokens_predicted: Count | None = None
    timings: _Timings | None = None
    completion_probabilities: list[TokenLogprobs] | None = None


class LlamaCpp(Protocol):
    name = "llamacpp"
    task = Task.GENERATE
    listing = "llamacpp"
    path = "/completion"
    aliases = ("/completions",)
    splitter = SseSplitter
    options = frozenset(_OPTION_NAMES)
    names_model = False
    required = ("prompt",)
    max_tokens_field = "n_predict"
    known_invalid_requests = (
        InvalidRequest("a chat body", {"prompt": ABSENT, "messages": [{"role": "user", "content": "Hello"}]}),
        *out_of_range(
            "temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repeat_penalty"
        ),
        InvalidRequest("stop is a number", {"stop": 7}),
        InvalidRequest("an empty batch", {"prompt": []}, disruptive=True),
        InvalidRequest(
            "a token id outside the vocabulary", {"prompt": [9_999_999]}, disruptive=True, unanswerable=True
        ),
        InvalidRequest("n_predict -5", {"n_predict": -5}, disruptive=True),
        InvalidRequest("invalid JSON schema", {"json_schema": {"type": "nonsense"}}, disruptive=True),
        InvalidRequest("recursive JSON schema", {"json_schema": {"$ref": "#"}}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        # A server with one model ignores the name; one in router mode chooses by it.
        body = {"model": model.name, "prompt": spec.flat_prompt, "n_predict": spec.max_tokens}
        return body | spec.options_named(_OPTION_NAMES) | ({"stream": True} if spec.stream else {})

    def read(self, document: Any, at: float, reply: Reply) -> None:
        completion = msgspec.convert(document, _Completion)
        reply.add_output(at, completion.content)
        reply.add_logprobs(completion.completion_probabilities)
        if completion.stop:
            reply.ended = True
            reply.prompt_tokens, reply.output_tokens = completion.tokens_evaluated, completion.tokens_predicted
            reply.cached_tokens = completion.timings.cache_n if completion.timings else None
            if completion.stop_type:
                reply.add_finish(completion.stop_type)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        chunks = event_objects(reply) if request.stream else [reply.document]
        yield from ends_last([chunk["stop"] for chunk in chunks], "the event with `stop`")
        last = next((chunk for chunk in chunks if chunk["stop"]), chunks[-1])
        yield from require(last, "stop_type")
        yield from allow(last, "stop_type", _FINISHES)


PROTOCOLS = (LlamaCpp(),)
