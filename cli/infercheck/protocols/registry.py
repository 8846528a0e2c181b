"""Every protocol, in the order in which they are tried and reported."""

from infercheck.errors import InputError, did_you_mean
from infercheck.protocols import llamacpp, ollama, rerank, sglang, tei, tgi
from infercheck.protocols.anthropic import messages
from infercheck.protocols.caikit import nlp, tgis
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.http_json.sample import Sample
from infercheck.protocols.http_json.template import Templated
from infercheck.protocols.kserve import v1, v2, v2_generate, v2_grpc
from infercheck.protocols.openai import completions, decisions, embeddings, responses, speech, transcriptions

PROTOCOLS: tuple[Protocol, ...] = (
    *completions.PROTOCOLS,
    *embeddings.PROTOCOLS,
    *responses.PROTOCOLS,
    *messages.PROTOCOLS,
    *rerank.PROTOCOLS,
    *decisions.PROTOCOLS,
    *tgi.PROTOCOLS,
    *tei.PROTOCOLS,
    *ollama.PROTOCOLS,
    *llamacpp.PROTOCOLS,
    *sglang.PROTOCOLS,
    *v2_generate.PROTOCOLS,
    *v2.PROTOCOLS,
    *v1.PROTOCOLS,
    *v2_grpc.PROTOCOLS,
    *nlp.PROTOCOLS,
    *tgis.PROTOCOLS,
    Sample(),
    Templated(),
    *transcriptions.PROTOCOLS,
    *speech.PROTOCOLS,
)

PROTOCOL_NAMES = tuple(dict.fromkeys(protocol.name for protocol in PROTOCOLS))


def protocols_named(name: str, variant: str | None = None) -> list[Protocol]:
    """The variants of a protocol, or only the one asked for."""
    named = [protocol for protocol in PROTOCOLS if protocol.name == name.lower()]
    if not named:
        hint = did_you_mean(name.lower(), PROTOCOL_NAMES) or f"The protocols are: {', '.join(PROTOCOL_NAMES)}."
        raise InputError(f"unknown protocol {name!r}", hint)
    chosen = [protocol for protocol in named if variant in (None, protocol.variant)]
    if not chosen:
        variants = ", ".join(protocol.variant for protocol in named if protocol.variant) or "none"
        raise InputError(f"{name} has no variant {variant!r}", f"Its variants: {variants}.")
    return chosen
