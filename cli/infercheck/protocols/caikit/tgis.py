"""The gRPC API of IBM's text generation server (TGIS), which vLLM's TGIS adapter also serves."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.caikit.stop_reasons import take_stop_reason
from infercheck.protocols.core.conformance import require
from infercheck.protocols.core.exchange import GRPC, Request
from infercheck.protocols.core.framing import Splitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task, grpc_request
from infercheck.protocols.core.reply import Alternative, Count, Deviation, Reply, TokenLogprobs
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec

SERVICE = "/fmaas.GenerationService"


class _Token(Struct, gc=False):
    text: str = ""
    logprob: float | str = 0.0
    """Protobuf's JSON writes an infinite number as a string."""
    top_tokens: "list[_Token]" = []

    @property
    def number(self) -> float | None:
        return None if isinstance(self.logprob, str) else self.logprob


class _Generation(Struct, gc=False):
    text: str = ""
    input_token_count: Count = 0
    generated_token_count: Count = 0
    stop_reason: str | int = 0
    tokens: list[_Token] = []


class _Batch(Struct, gc=False):
    responses: list[_Generation] = []


class Generation(Protocol):
    name = "tgis-grpc"
    task = Task.GENERATE
    listing = "tgis"
    method = GRPC
    path = f"{SERVICE}/Generate"
    stream_path = f"{SERVICE}/GenerateStream"
    splitter = Splitter
    options = frozenset({Option.TEMPERATURE, Option.FORCE_LENGTH, Option.STOP, Option.LOGPROBS})
    required = ("requests.0.text",)
    max_tokens_field = "params.stopping.max_new_tokens"
    known_invalid_requests = (
        InvalidRequest("temperature -1", {"params.method": "SAMPLE", "params.sampling.temperature": -1}),
        InvalidRequest("top_p 2", {"params.method": "SAMPLE", "params.sampling.top_p": 2}),
        InvalidRequest(
            "min_new_tokens above max_new_tokens", {"params.stopping": {"max_new_tokens": 4, "min_new_tokens": 8}}
        ),
        InvalidRequest("an empty batch", {"requests": []}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        stopping: dict[str, Any] = {"max_new_tokens": spec.max_tokens}
        if Option.FORCE_LENGTH in spec.options:
            stopping["min_new_tokens"] = spec.max_tokens
        if Option.STOP in spec.options:
            # Unlike other servers, TGIS keeps the stop sequence in the text unless told not to.
            stopping |= {"stop_sequences": spec.options[Option.STOP], "include_stop_sequence": False}
        params: dict[str, Any] = {"stopping": stopping}
        if temperature := spec.options.get(Option.TEMPERATURE):
            params |= {"method": "SAMPLE", "sampling": {"temperature": temperature}}
        if Option.LOGPROBS in spec.options:
            top = spec.options[Option.LOGPROBS]
            params["response"] = {"generated_tokens": True, "token_logprobs": True, "top_n_tokens": top}
        return {"model_id": model.name, "requests": [{"text": spec.flat_prompt}], "params": params}

    def wrap(self, model: Model, body: Any, stream: bool) -> Request:
        if stream and isinstance(body, dict) and isinstance(batch := body.get("requests"), list):
            # The streaming method takes a single `request` in place of the batch.
            body = {key: value for key, value in body.items() if key != "requests"}
            body |= {"request": batch[0]} if batch else {}
        return grpc_request(self._template(model, stream), body, model, stream)

    def read(self, document: Any, at: float, reply: Reply) -> None:
        for generation in msgspec.convert(document, _Batch).responses[:1]:
            _take(generation, at, reply)

    def read_chunk(self, document: Any, at: float, reply: Reply) -> None:
        _take(msgspec.convert(document, _Generation), at, reply)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        if not request.stream:
            yield from require(reply.document, "responses.0.stop_reason")


def _take(generation: _Generation, at: float, reply: Reply) -> None:
    reply.add_output(at, generation.text)
    for token in generation.tokens:
        alternatives = [Alternative(top.text, top.number) for top in token.top_tokens]
        reply.logprobs.append(TokenLogprobs(token.text, token.number, alternatives))
    # A stream gives the prompt's count once and the output's as a running total. Protobuf sends 0 as nothing.
    reply.prompt_tokens = generation.input_token_count or reply.prompt_tokens
    reply.output_tokens = generation.generated_token_count or reply.output_tokens
    take_stop_reason(generation.stop_reason, reply)


PROTOCOLS = (Generation(),)
