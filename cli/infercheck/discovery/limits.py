"""Finds a model's context limit without searching for it."""

import re

from infercheck.discovery.listings import ollama_limit
from infercheck.discovery.pages import Pages, typed_field
from infercheck.discovery.server import ContextLimit, ListedModel, Server
from infercheck.protocols.core.error_bodies import message_of, parse_or_none
from infercheck.transport.client import Transport

# What stands before the limit in a message: the wordings of particular servers, then the usual ways to state a limit.
_BEFORE_THE_LIMIT = (
    r"` tokens \+ `max_new_tokens` must be <= ",
    r"prefix length \(\d+\) must be < ",
    r"context limit: \d+ \+ \d+ > ",
    r"tokens > (?=[\d,]+ maximum)",
    # A setting's name. Not max_tokens or max_new_tokens, which are the request's own.
    r"\b(?:max_(?:model|seq|sequence|context|input|total|prompt)_(?:len|length|tokens)|max_position_embeddings|n_ctx)",
    r"\b(?:max(?:imum)? (?:context|model|allowed|sequence|input|prompt|total|supported)(?: \w+)? (?:length|tokens)"
    r"|context (?:length|size|window|limit))(?: (?:for|of) (?:this|the) model)?",
    r"\bmodel (?:only )?(?:takes|accepts|supports|allows|handles) (?:at most|up to|a maximum of)",
    r"\b(?:inputs?|prompt|context)\b[^.]{0,80}?\b(?:less than|at most|limit of|maximum of)"
    r"(?= [\d,]+ (?:input |prompt )?tokens(?! per))",
)
_LIMIT_IN_MESSAGE = re.compile(
    rf"(?:{'|'.join(_BEFORE_THE_LIMIT)})(?: is| of| only|[ =:(`'\"]){{0,5}}(\d{{1,3}}(?:,\d{{3}}){{1,2}}|\d{{2,9}})\b"
    # "At most 4096 completion tokens" is a limit on the answer alone.
    r"(?!,\d| (?:completion|output|new) tokens|\)? (?:tokens )?(?:exceeds|is (?:longer|larger|greater)))",
    re.IGNORECASE,
)


def published_limit(server: Server, listed: ListedModel, transport: Transport) -> ContextLimit | None:
    """Call this after the model has answered once: Ollama publishes the limit only for a loaded model."""
    if listed.limit is None and server.kind == "ollama":
        return ollama_limit(Pages(server.endpoint, transport), listed.model.name)
    return listed.limit


def limit_in_error(body: bytes) -> ContextLimit | None:
    stated = typed_field(parse_or_none(body), "error.n_ctx", int)
    match = _LIMIT_IN_MESSAGE.search(message_of(body))
    tokens = stated or (int(match[1].replace(",", "")) if match else 0)
    return ContextLimit(tokens, "an error message") if tokens > 0 else None
