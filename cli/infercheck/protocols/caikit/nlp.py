"""Caikit's NLP tasks. REST groups a task's fields under `inputs` and `parameters`; gRPC takes the same ones flat."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.caikit.stop_reasons import take_stop_reason
from infercheck.protocols.core.conformance import require
from infercheck.protocols.core.exchange import GRPC, Request
from infercheck.protocols.core.framing import Splitter, SseSplitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task, grpc_request
from infercheck.protocols.core.reply import Count, Deviation, Reply
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec

SERVICE = "/caikit.runtime.Nlp.NlpService"
_TASKS = "/api/v1/task"


class _Progress(Struct, gc=False):
    finish_reason: str | int | None = None
    generated_tokens: Count | None = None
    input_token_count: Count | None = None


class _Generated(_Progress, gc=False):
    generated_text: str | None = None
    details: _Progress | None = None
    """In a stream, the counts and the reason are here."""


class _Values(Struct, gc=False):
    values: list[float] = []


class _Embedded(Struct, gc=False):
    result: dict[str, _Values | None]
    """Its one key is `data` over REST, and names the number type over gRPC."""
    input_token_count: Count | None = None


class _Score(Struct, gc=False):
    index: int = 0
    score: float = 0.0


class _Scores(Struct, gc=False):
    scores: list[_Score | float] = []


class _Scored(Struct, gc=False):
    result: _Scores
    input_token_count: Count | None = None


class _Task(Protocol):
    name = "caikit"

    def _body(self, model: Model, inputs: str | dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        return {"model_id": model.name, "inputs": inputs} | ({"parameters": parameters} if parameters else {})


class Generation(_Task):
    variant = "text-generation"
    task = Task.GENERATE
    listing = "caikit"
    path = f"{_TASKS}/text-generation"
    stream_path = f"{_TASKS}/server-streaming-text-generation"
    splitter: type[Splitter] = SseSplitter
    options = frozenset({Option.TEMPERATURE, Option.FORCE_LENGTH, Option.STOP})
    required = ("inputs",)
    keeps_stop_string = True
    max_tokens_field = "parameters.max_new_tokens"
    known_invalid_requests = (
        InvalidRequest("unknown decoding_method", {"parameters.decoding_method": "GUESSING"}),
        InvalidRequest("temperature -1", {"parameters.decoding_method": "SAMPLING", "parameters.temperature": -1}),
        InvalidRequest(
            "min_new_tokens above max_new_tokens", {"parameters.max_new_tokens": 4, "parameters.min_new_tokens": 8}
        ),
        InvalidRequest("max_new_tokens 0", {"parameters.max_new_tokens": 0}, disruptive=True),
        InvalidRequest("max_new_tokens -5", {"parameters.max_new_tokens": -5}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        # By default the answer begins with the prompt.
        parameters: dict[str, Any] = {"max_new_tokens": spec.max_tokens, "preserve_input_text": False}
        if Option.FORCE_LENGTH in spec.options:
            parameters["min_new_tokens"] = spec.max_tokens
        if Option.STOP in spec.options:
            parameters["stop_sequences"] = spec.options[Option.STOP]
        if temperature := spec.options.get(Option.TEMPERATURE):
            parameters |= {"decoding_method": "SAMPLING", "temperature": temperature}
        return self._body(model, spec.flat_prompt, parameters)

    def read(self, document: Any, at: float, reply: Reply) -> None:
        generated = msgspec.convert(document, _Generated, strict=not self.is_grpc)
        if generated.generated_text is None and "result" in document:
            raise ValueError("the answer is another task's")
        reply.add_output(at, generated.generated_text)
        progress = generated.details or generated
        reply.prompt_tokens = progress.input_token_count or reply.prompt_tokens
        reply.output_tokens = progress.generated_tokens or reply.output_tokens
        take_stop_reason(progress.finish_reason, reply)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        if not request.stream:
            yield from require(reply.document, "finish_reason")


class Embedding(_Task):
    variant = "embedding"
    task = Task.EMBED
    listing = "caikit-embedding"
    path = f"{_TASKS}/embedding"
    reports_finish = False
    takes_batches = False
    required = ("inputs",)

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        return self._body(model, spec.prompt, {})

    def read(self, document: Any, at: float, reply: Reply) -> None:
        embedded = msgspec.convert(document, _Embedded, strict=not self.is_grpc)
        reply.vectors = [vector.values for vector in embedded.result.values() if vector and vector.values][:1]
        reply.prompt_tokens = embedded.input_token_count


class _Scoring(_Task):
    task = Task.RANK
    reports_finish = False

    def read(self, document: Any, at: float, reply: Reply) -> None:
        scored = msgspec.convert(document, _Scored, strict=not self.is_grpc)
        reply.scores = [
            (entry.index, entry.score) if isinstance(entry, _Score) else (position, entry)
            for position, entry in enumerate(scored.result.scores)
        ]
        reply.prompt_tokens = scored.input_token_count


class Rerank(_Scoring):
    variant = "rerank"
    listing = "caikit-rerank"
    path = f"{_TASKS}/rerank"
    options = frozenset({Option.TOP_N})
    required: tuple[str, ...] = ("inputs", "inputs.query", "inputs.documents")
    known_invalid_requests = (InvalidRequest("an empty batch", {"inputs.documents": []}, disruptive=True),)

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        inputs = {"query": spec.prompt, "documents": [{"text": text} for text in spec.texts]}
        return self._body(model, inputs, {"top_n": spec.options[Option.TOP_N]} if Option.TOP_N in spec.options else {})


class Similarity(_Scoring):
    variant = "sentence-similarity"
    listing = "caikit-embedding"
    path = f"{_TASKS}/sentence-similarity"
    required: tuple[str, ...] = ("inputs", "inputs.source_sentence", "inputs.sentences")
    known_invalid_requests = (InvalidRequest("an empty batch", {"inputs.sentences": []}, disruptive=True),)

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        return self._body(model, {"source_sentence": spec.prompt, "sentences": list(spec.texts)}, {})


class _OverGrpc(_Task):
    name = "caikit-grpc"
    method = GRPC

    def _body(self, model: Model, inputs: str | dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        return ({"text": inputs} if isinstance(inputs, str) else inputs) | parameters

    def wrap(self, model: Model, body: Any, stream: bool) -> Request:
        return grpc_request(self._template(model, stream), body, model, stream)

    def invalid_requests(self, model: Model) -> tuple[InvalidRequest, ...]:
        return tuple(
            replace(invalid, changes={path.partition(".")[2]: value for path, value in invalid.changes.items()})
            for invalid in self.known_invalid_requests
        )


class GrpcGeneration(_OverGrpc, Generation):
    path = f"{SERVICE}/TextGenerationTaskPredict"
    stream_path = f"{SERVICE}/ServerStreamingTextGenerationTaskPredict"
    splitter = Splitter
    required = ("text",)
    max_tokens_field = "max_new_tokens"


class GrpcEmbedding(_OverGrpc, Embedding):
    path = f"{SERVICE}/EmbeddingTaskPredict"
    required = ("text",)


class GrpcRerank(_OverGrpc, Rerank):
    path = f"{SERVICE}/RerankTaskPredict"
    required = ("query", "documents")


class GrpcSimilarity(_OverGrpc, Similarity):
    path = f"{SERVICE}/SentenceSimilarityTaskPredict"
    required = ("source_sentence", "sentences")


PROTOCOLS = (
    Generation(),
    Embedding(),
    Rerank(),
    Similarity(),
    GrpcGeneration(),
    GrpcEmbedding(),
    GrpcRerank(),
    GrpcSimilarity(),
)
