"""OpenAI embeddings, as numbers or as base64."""

import base64
import struct
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import allow, distinct_indexes, require
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Deviation, Reply
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.openai.usage import Usage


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
    idle_fields = {
        "null-fields": dict.fromkeys(("dimensions", "user")),
        "float-format": {"encoding_format": "float"},
    }
    token_ids_field = "input"
    required = ("input",)
    known_invalid_requests = (
        InvalidRequest("`inputs` in place of `input`", {"input": ABSENT, "inputs": "Hello"}, unanswerable=True),
        InvalidRequest("an empty text", {"input": ""}),
        InvalidRequest("null among the texts", {"input": ["Hello", None]}),
        InvalidRequest("unknown encoding_format", {"encoding_format": "hex"}),
        InvalidRequest("dimensions -1", {"dimensions": -1}),
        InvalidRequest("more dimensions than any model has", {"dimensions": 100_000}),
        InvalidRequest("an empty batch", {"input": []}, disruptive=True),
        InvalidRequest("a token id outside the vocabulary", {"input": [9_999_999]}, disruptive=True, unanswerable=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        body = {
            "model": model.name,
            "input": spec.embedding_input,
            **spec.options_named({Option.DIMENSIONS: "dimensions"}),
        }
        if Option.BASE64 in spec.options:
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

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        document = reply.document
        yield from require(document, "object", "model", "data.0.object", "data.0.index")
        yield from allow(document, "object", ["list"])
        yield from allow(document, "data.0.object", ["embedding"])
        indexes = [item["index"] for item in document["data"] if item.get("index") is not None]
        yield from distinct_indexes(indexes, get_field(request.body, "input"))


PROTOCOLS = (Embeddings(),)
