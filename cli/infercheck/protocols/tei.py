"""Text Embeddings Inference's own routes."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import best_first, distinct_indexes
from infercheck.protocols.core.exchange import Request, header_count
from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Deviation, Reply
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec

_OVER_DEFAULT_BATCH = ["Hello"] * 33


class _Rank(Struct, gc=False):
    index: int
    score: float


class _Tei(Protocol):
    listing = "tei"
    aliases = ("/", "/invocations")
    names_model = False

    def read_body(self, body: bytes, headers: Mapping[str, str], at: float, reply: Reply) -> None:
        super().read_body(body, headers, at, reply)
        reply.prompt_tokens = header_count(headers, "x-compute-tokens")


class TeiEmbed(_Tei):
    name = "tei-embed"
    task = Task.EMBED
    path = "/embed"
    options = frozenset({Option.DIMENSIONS})
    required = ("inputs",)
    known_invalid_requests = (
        InvalidRequest("`input` in place of `inputs`", {"inputs": ABSENT, "input": "Hello"}, unanswerable=True),
        InvalidRequest("an empty text", {"inputs": ""}),
        InvalidRequest("a batch of 33", {"inputs": _OVER_DEFAULT_BATCH}),
        InvalidRequest("dimensions -1", {"dimensions": -1}),
        InvalidRequest("an empty batch", {"inputs": []}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        return {"inputs": spec.embedding_input, **spec.options_named({Option.DIMENSIONS: "dimensions"})}

    def read(self, document: Any, at: float, reply: Reply) -> None:
        reply.add_vectors(msgspec.convert(document, list[list[float]]))


class TeiRerank(_Tei):
    name = "tei-rerank"
    task = Task.RANK
    path = "/rerank"
    idle_fields = {"return-documents": {"return_text": True}}
    required = ("query", "texts")
    known_invalid_requests = (
        InvalidRequest("`documents` in place of `texts`", {"texts": ABSENT, "documents": ["Hello"]}, unanswerable=True),
        InvalidRequest("an empty query", {"query": ""}),
        InvalidRequest("a batch of 33", {"texts": _OVER_DEFAULT_BATCH}),
        InvalidRequest("no texts", {"texts": []}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        return {"query": spec.prompt, "texts": list(spec.texts)}

    def read(self, document: Any, at: float, reply: Reply) -> None:
        reply.scores = [(rank.index, rank.score) for rank in msgspec.convert(document, list[_Rank])]

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        yield from distinct_indexes([index for index, _ in reply.scores], get_field(request.body, "texts"))
        yield from best_first(reply)


PROTOCOLS = (TeiEmbed(), TeiRerank())
