"""Reads Caikit's list of models, which is the same over REST and gRPC."""

from collections.abc import Iterator
from typing import Any

from infercheck.discovery.pages import typed_field
from infercheck.discovery.server import ContextLimit, ListedModel
from infercheck.protocols.core.request_spec import Model

EVERY_TASK = frozenset({"caikit", "caikit-embedding", "caikit-rerank"})

_LISTINGS_BY_MODULE_WORD = {
    "generation": {"caikit"},
    "embedding": {"caikit-embedding", "caikit-rerank"},
    "crossencoder": {"caikit-rerank"},
}


def caikit_models(entries: list[Any]) -> Iterator[ListedModel]:
    for entry in entries:
        if name := typed_field(entry, "name", str):
            module = (typed_field(entry, "module_metadata.name", str) or "").lower()
            listings = next((known for word, known in _LISTINGS_BY_MODULE_WORD.items() if word in module), EVERY_TASK)
            yield ListedModel(Model(name), set(listings), _limit(entry))


def _limit(entry: Any) -> ContextLimit | None:
    # Over gRPC it comes in a protobuf Struct, whose numbers are all floats.
    field = "metadata.max_seq_length"
    tokens = typed_field(entry, field, int) or typed_field(entry, field, float) or 0
    return ContextLimit(int(tokens), f"the model list's {field}") if tokens >= 1 else None
