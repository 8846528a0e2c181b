"""OpenAI embeddings, as numbers or as base64."""

import base64
import struct
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.ask import Ask, Model, Option
from infercheck.protocols.base import Mistake, Protocol, Task
from infercheck.protocols.exchange import Request
from infercheck.protocols.fields import ABSENT, get_field
from infercheck.protocols.openai_usage import Usage
from infercheck.protocols.reply import Anomaly, Reply
from infercheck.protocols.review import allow, distinct_indexes, require


class _Item(Struct, gc=False):
    embedding: list[float] | str
    index: int | None = None


class _Embeddings(Struct, gc=False):
    data: list[_Item]
    usage: Usage | None = None


def _numbers(embedding: list[float] | str) -> list[float]:
    if isinstance(embedding, list):
        return embedding
    packed = base64.b64decode(embedding, validate=True)
    if len(packed) % 4:
        raise ValueError(f"a base64 embedding of {len(packed)} bytes is not a row of float32 values")
    return list(struct.unpack(f"<{len(packed) // 4}f", packed))


class Embeddings(Protocol):
    name = "openai-embeddings"
    task = Task.EMBED
    listing = "openai"
    path = "{root}/embeddings"
    aliases = ("/invocations", "/embeddings")
    options = frozenset({Option.BASE64, Option.DIMENSIONS})
    required = ("input",)
    client_mistakes = (
        Mistake("`inputs` in place of `input`", {"input": ABSENT, "inputs": "Hello"}, unanswerable=True),
        Mistake("an empty text", {"input": ""}),
        Mistake("null among the texts", {"input": ["Hello", None]}),
        Mistake("unknown encoding_format", {"encoding_format": "hex"}),
        Mistake("dimensions -1", {"dimensions": -1}),
        Mistake("more dimensions than any model has", {"dimensions": 100_000}),
        Mistake("an empty batch", {"input": []}, disruptive=True),
        Mistake("a token id outside the vocabulary", {"input": [9_999_999]}, disruptive=True, unanswerable=True),
    )

    def body(self, model: Model, ask: Ask) -> dict[str, Any]:
        body = {"model": model.name, "input": ask.embedding_input, **ask.spelled({Option.DIMENSIONS: "dimensions"})}
        if Option.BASE64 in ask.options:
            body["encoding_format"] = "base64"
        return body

    def read(self, document: Any, at: float, reply: Reply) -> None:
        embeddings = msgspec.convert(document, _Embeddings)
        items = embeddings.data
        if all(item.index is not None for item in items):
            items.sort(key=lambda item: item.index or 0)
        reply.add_vectors([_numbers(item.embedding) for item in items])
        reply.base64 = bool(items) and all(isinstance(item.embedding, str) for item in items)
        if embeddings.usage:
            reply.prompt_tokens, reply.total_tokens = embeddings.usage.prompt_tokens, embeddings.usage.total_tokens

    def review(self, request: Request, reply: Reply) -> Iterator[Anomaly]:
        document = reply.document
        yield from require(document, "object", "model", "data.0.object", "data.0.index")
        yield from allow(document, "object", ["list"])
        yield from allow(document, "data.0.object", ["embedding"])
        indexes = [item["index"] for item in document["data"] if item.get("index") is not None]
        yield from distinct_indexes(indexes, get_field(request.body, "input"))


PROTOCOLS = (Embeddings(),)
