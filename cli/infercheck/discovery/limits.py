"""Finds a model's context limit without searching for it."""

import re

from infercheck.discovery.listings import ollama_limit
from infercheck.discovery.pages import Pages, typed_field
from infercheck.discovery.server import ContextLimit, ListedModel, Server
from infercheck.protocols.core.error_bodies import message_of, parse_or_none
from infercheck.transport.client import Transport

# The wordings of vLLM, SGLang, TGI, TEI, llama.cpp, TGIS, Caikit and Anthropic.
_LIMIT_IN_MESSAGE = re.compile(
    r"""(?: maximum\ (?:context|model|allowed|sequence)\ length\ (?:is\ |of\ |for\ this\ model\ )?\(?
          | max_model_len[=\ ]
          | (?:model's\ context\ length|context\ size)\ \(
          | `\ tokens\ \+\ `max_new_tokens`\ must\ be\ <=[ ]
          | must\ have\ less\ than\ (?=\d+\ tokens)
          | prefix\ length\ \(\d+\)\ must\ be\ <[ ]
          | tokens\ >\ (?=\d+\ maximum)
          | context\ limit:\ \d+\ \+\ \d+\ >[ ]
        )(\d{2,9})\b""",
    re.IGNORECASE | re.VERBOSE,
)


def published_limit(server: Server, listed: ListedModel, transport: Transport) -> ContextLimit | None:
    """Call this after the model has answered once: Ollama publishes the limit only for a loaded model."""
    if listed.limit is None and server.kind == "ollama":
        return ollama_limit(Pages(server.endpoint, transport), listed.model.name)
    return listed.limit


def limit_in_error(body: bytes) -> ContextLimit | None:
    stated = typed_field(parse_or_none(body), "error.n_ctx", int)
    match = _LIMIT_IN_MESSAGE.search(message_of(body))
    tokens = stated or (int(match[1]) if match else 0)
    return ContextLimit(tokens, "an error message") if tokens > 0 else None
