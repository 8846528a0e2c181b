"""Rerank as Cohere and Jina define it, and vLLM's pairwise score."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import allow, best_first, distinct_indexes
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Deviation, Reply
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.openai.usage import Usage


class _Result(Struct, gc=False):
    index: int
    relevance_score: float


class _Ranking(Struct, gc=False):
    results: list[_Result]
    usage: Usage | None = None


class _Score(Struct, gc=False):
    index: int
    score: float


class _Scores(Struct, gc=False):
    data: list[_Score]
    usage: Usage | None = None


def _take_usage(usage: Usage | None, reply: Reply) -> None:
    """Ranking generates nothing, so a lone total is the input's size."""
    if usage:
        reply.total_tokens = usage.total_tokens
        reply.prompt_tokens = usage.total_tokens if usage.prompt_tokens is None else usage.prompt_tokens


class Rerank(Protocol):
    """SGLang takes the same request and answers with a bare list, so every path reads both forms."""

    name = "rerank"
    task = Task.RANK
    listing = "openai"
    options = frozenset({Option.TOP_N})
    idle_fields = {"return-documents": {"return_documents": True}}
    reports_usage = False
    required = ("query", "documents")
    known_invalid_requests = (
        InvalidRequest("`texts` in place of `documents`", {"documents": ABSENT, "texts": ["Hello"]}),
        InvalidRequest("an empty query", {"query": ""}),
        InvalidRequest("null among the documents", {"documents": ["Hello", None]}),
        InvalidRequest("top_n -1", {"top_n": -1}),
        InvalidRequest("top_n above the number of documents", {"top_n": 1000}),
        InvalidRequest("no documents", {"documents": []}, disruptive=True),
    )

    def __init__(self, variant: str, path: str, fallback_of: str | None = None) -> None:
        self.variant, self.path, self.fallback_of = variant, path, fallback_of
        self.aliases = tuple(alias for alias in ("/rerank", "/v2/rerank", "/invocations") if alias != path)

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        top_n = spec.options_named({Option.TOP_N: "top_n"})
        return {"model": model.name, "query": spec.prompt, "documents": list(spec.texts), **top_n}

    def read(self, document: Any, at: float, reply: Reply) -> None:
        if isinstance(document, list):
            reply.scores = [(item.index, item.score) for item in msgspec.convert(document, list[_Score])]
        else:
            ranking = msgspec.convert(document, _Ranking)
            reply.scores = [(result.index, result.relevance_score) for result in ranking.results]
            _take_usage(ranking.usage, reply)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        yield from distinct_indexes([index for index, _ in reply.scores], get_field(request.body, "documents"))
        yield from best_first(reply)


class Score(Protocol):
    name = "score"
    task = Task.RANK
    listing = "openai"

    def __init__(self, variant: str, path: str, fields: tuple[str, str], fallback_of: str | None = None) -> None:
        self.variant, self.path, self.fallback_of = variant, path, fallback_of
        self.aliases = tuple(alias for alias in ("/score", "/invocations") if alias != path)
        self.required = fields
        queries, documents = fields
        self.known_invalid_requests = (
            InvalidRequest(
                "2 queries for 3 documents", {queries: ["a", "b"], documents: ["a", "b", "c"]}, unanswerable=True
            ),
            InvalidRequest("null among the documents", {documents: ["Hello", None]}),
            InvalidRequest("no documents", {documents: []}, disruptive=True),
        )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        queries, documents = self.required
        return {"model": model.name, queries: spec.prompt, documents: list(spec.texts)}

    def read(self, document: Any, at: float, reply: Reply) -> None:
        scores = msgspec.convert(document, _Scores)
        reply.scores = [(item.index, item.score) for item in scores.data]
        _take_usage(scores.usage, reply)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        yield from allow(reply.document, "data.0.object", ["score"])
        yield from distinct_indexes([index for index, _ in reply.scores], get_field(request.body, self.required[1]))


PROTOCOLS = (
    Rerank("v1", "{root}/rerank"),
    Rerank("bare", "/rerank", fallback_of="v1"),
    Rerank("v2", "/v2/rerank", fallback_of="v1"),
    Score("v1", "{root}/score", ("text_1", "text_2")),
    Score("bare", "/score", ("text_1", "text_2"), fallback_of="v1"),
    Score("queries", "{root}/score", ("queries", "documents"), fallback_of="v1"),
)
