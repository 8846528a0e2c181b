"""Text Embeddings Inference's own routes."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.ask import Ask, Model, Option
from infercheck.protocols.base import Mistake, Protocol, Task
from infercheck.protocols.exchange import Request, header_count
from infercheck.protocols.fields import ABSENT, get_field
from infercheck.protocols.reply import Anomaly, Reply
from infercheck.protocols.review import best_first, distinct_indexes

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
    client_mistakes = (
        Mistake("`input` in place of `inputs`", {"inputs": ABSENT, "input": "Hello"}, unanswerable=True),
        Mistake("an empty text", {"inputs": ""}),
        Mistake("a batch of 33", {"inputs": _OVER_DEFAULT_BATCH}),
        Mistake("dimensions -1", {"dimensions": -1}),
        Mistake("an empty batch", {"inputs": []}, disruptive=True),
    )

    def body(self, model: Model, ask: Ask) -> dict[str, Any]:
        return {"inputs": ask.embedding_input, **ask.spelled({Option.DIMENSIONS: "dimensions"})}

    def read(self, document: Any, at: float, reply: Reply) -> None:
        reply.add_vectors(msgspec.convert(document, list[list[float]]))


class TeiRerank(_Tei):
    name = "tei-rerank"
    task = Task.RANK
    path = "/rerank"
    required = ("query", "texts")
    client_mistakes = (
        Mistake("`documents` in place of `texts`", {"texts": ABSENT, "documents": ["Hello"]}, unanswerable=True),
        Mistake("an empty query", {"query": ""}),
        Mistake("a batch of 33", {"texts": _OVER_DEFAULT_BATCH}),
        Mistake("no texts", {"texts": []}, disruptive=True),
    )

    def body(self, model: Model, ask: Ask) -> dict[str, Any]:
        return {"query": ask.prompt, "texts": list(ask.texts)}

    def read(self, document: Any, at: float, reply: Reply) -> None:
        reply.scores = [(rank.index, rank.score) for rank in msgspec.convert(document, list[_Rank])]

    def review(self, request: Request, reply: Reply) -> Iterator[Anomaly]:
        yield from distinct_indexes([index for index, _ in reply.scores], get_field(request.body, "texts"))
        yield from best_first(reply)


PROTOCOLS = (TeiEmbed(), TeiRerank())
