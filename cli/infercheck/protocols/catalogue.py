"""Every protocol, in the order in which they are tried and reported."""

from infercheck.errors import InputError, did_you_mean
from infercheck.protocols import (
    anthropic,
    caikit,
    decisions,
    kserve_v1,
    kserve_v2,
    kserve_v2_generate,
    kserve_v2_grpc,
    llamacpp,
    ollama,
    openai_embeddings,
    openai_responses,
    openai_text,
    rerank,
    sglang,
    tei,
    tgi,
    tgis,
)
from infercheck.protocols.base import Protocol

PROTOCOLS: tuple[Protocol, ...] = (
    *openai_text.PROTOCOLS,
    *openai_embeddings.PROTOCOLS,
    *openai_responses.PROTOCOLS,
    *anthropic.PROTOCOLS,
    *rerank.PROTOCOLS,
    *decisions.PROTOCOLS,
    *tgi.PROTOCOLS,
    *tei.PROTOCOLS,
    *ollama.PROTOCOLS,
    *llamacpp.PROTOCOLS,
    *sglang.PROTOCOLS,
    *kserve_v2_generate.PROTOCOLS,
    *kserve_v2.PROTOCOLS,
    *kserve_v1.PROTOCOLS,
    *kserve_v2_grpc.PROTOCOLS,
    *caikit.PROTOCOLS,
    *tgis.PROTOCOLS,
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
