"""Recognises an AI gateway, and reads which routes it says that each model has.

A gateway offers every route for every model, and passes each request on. If the server behind it has no such route,
the gateway may take that server for broken, and refuse the model to all its clients for a while.
"""

import re
from collections.abc import Iterable
from typing import Any

from infercheck.discovery.pages import Pages, typed_field
from infercheck.discovery.server import Server
from infercheck.protocols.registry import PROTOCOLS

_PRODUCTS = re.compile(r"litellm|portkey|helicone|bifrost|higress|apisix|kong|openrouter|new-api|oneapi|cf-aig|gateway")
_ROUTE_FIELDS = ("supported_endpoints", "supported_endpoint_types", "endpoints")
_PROTOCOL_OF_MODE = {
    "chat": "openai-chat",
    "openai": "openai-chat",
    "completion": "openai-completions",
    "embedding": "openai-embeddings",
    "embeddings": "openai-embeddings",
    "responses": "openai-responses",
    "openai-response": "openai-responses",
    "anthropic": "anthropic-messages",
    "anthropic_messages": "anthropic-messages",
    "rerank": "rerank",
    "audio_transcription": "openai-transcriptions",
    "audio_speech": "openai-speech",
}
_PROTOCOL_BY_NAME = {
    "rerank": re.compile(r"rerank"),
    "openai-embeddings": re.compile(r"embed|\b(bge|e5|gte|minilm)\b"),
    "openai-transcriptions": re.compile(r"whisper|transcribe"),
    "openai-speech": re.compile(r"\btts\b"),
}


def describe_gateway(server: Server, pages: Pages) -> None:
    """Sets `is_gateway`, and the `protocols` of the models for which it names any."""
    cards = pages.value("/v1/models", "data", list) or []
    headers = pages.get("/v1/models").headers
    signs = [*headers, headers.get("server", ""), headers.get("via", ""), *(_text(each, "owned_by") for each in cards)]
    is_known = server.kind == "openai-compatible" and any(_PRODUCTS.search(sign.lower()) for sign in signs)
    server.is_gateway = is_known or server.kind == "litellm"
    if not server.is_gateway:
        return
    descriptions = [(_text(card, "id"), card) for card in cards]
    if server.kind == "litellm":
        # Not /model_group/info, which says `chat` where the operator has said nothing.
        deployments = pages.value("/model/info", "data", list) or []
        descriptions += [(_text(each, "model_name"), typed_field(each, "model_info", dict)) for each in deployments]
    models = {listed.model.name: listed for listed in server.models}
    for name, description in descriptions:
        if name in models:
            models[name].protocols |= set(_protocols_in(description))


def likeliest_protocol(model_name: str) -> str:
    """For a model of which the gateway says nothing. A wrong first guess may already cost it a cooldown."""
    return next((name for name, sign in _PROTOCOL_BY_NAME.items() if sign.search(model_name.lower())), "openai-chat")


def _protocols_in(description: Any) -> Iterable[str]:
    routes = (each for field in _ROUTE_FIELDS for each in typed_field(description, field, list) or ())
    for said in filter(None, (_text(description, "mode"), *map(str, routes))):
        if said in _PROTOCOL_OF_MODE:
            yield _PROTOCOL_OF_MODE[said]
        elif "/" in said:
            yield from (each.name for each in PROTOCOLS if each.listing == "openai" and _bare(each.path) == _bare(said))
        else:
            yield said  # Such as `image_generation`. No protocol has this name, so none is tried.


def _bare(path: str) -> str:
    return re.sub(r"^(\{\w+\}|/?v\d+)", "", path).strip("/")


def _text(document: Any, field: str) -> str:
    return typed_field(document, field, str) or ""
