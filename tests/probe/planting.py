"""Probes one protocol of a mock server that has a planted fault."""

from tests.mock import MockGrpcServer, MockServer
from tests.probe.probing import run

ANSWER_FAMILIES = ("response", "stream", "parameter", "usage", "gateway", "concurrency")

# By protocol, or protocol/task: the mock's flavour, its model, and any options.
GENERATING = {
    "openai-chat": ("vllm", "m"),
    "openai-completions": ("vllm", "m"),
    "openai-responses": ("vllm", "m"),
    "anthropic-messages": ("vllm", "m"),
    "tgi": ("tgi", "m"),
    "ollama-chat": ("ollama", "m:latest"),
    "ollama-generate": ("ollama", "m:latest"),
    "llamacpp": ("llamacpp", "m"),
    "sglang": ("sglang", "m"),
    "kserve-v2-generate": ("triton", "m"),
    "caikit": ("caikit", "m"),
    "caikit-grpc": ("caikit", "m"),
    "tgis-grpc": ("tgis", "m"),
}
EMBEDDING = {
    "openai-embeddings": ("vllm-pooling", "m"),
    "tei-embed": ("tei", "m"),
    "ollama-embed": ("ollama", "embedder:latest"),
    "caikit/embed": ("caikit", "embedder"),
    "caikit-grpc/embed": ("caikit", "embedder"),
}
RANKING = {
    "rerank": ("vllm-pooling", "m"),
    "score": ("vllm-pooling", "m"),
    "tei-rerank": ("tei", "m", ("reranker", True)),
    "caikit/rank": ("caikit", "embedder", ("models", {"embedder": "reranker"})),
    "caikit-grpc/rank": ("caikit", "embedder", ("models", {"embedder": "reranker"})),
}
DECIDING = {"decisions": ("vllm", "m"), "decisions/sglang": ("sglang", "m"), "systemone": ("vllm", "m")}
INFERRING = {"kserve-v1": ("kserve", "sum"), "kserve-v2": ("triton", "sum"), "kserve-v2-grpc": ("triton", "sum")}
PLACES = GENERATING | EMBEDDING | RANKING | DECIDING | INFERRING


def but(places, *left_out):
    return [place for place in places if place not in left_out]


def serving(place, *faults, **options):
    flavour, _, *own_options = PLACES[place]
    server = MockGrpcServer if "grpc" in place else MockServer
    return server(flavour, faults=faults, **dict(own_options), **options)


def probe(server, place, *only, **settings):
    protocols, target = [place.partition("/")[0]], {"models": (PLACES[place][1],)}
    return run(server.url, *only, protocols=protocols, target=target, **settings)


def planted(place, check, *faults, **options):
    with serving(place, *faults, **options) as server:
        return probe(server, place, check)


def worst(result):
    """The severity of each check's worst finding."""
    assert result.problem is None
    ranked = sorted(result.findings, key=lambda finding: finding.severity == "error")
    return {finding.check: finding.severity for finding in ranked}


def run_of(result, check):
    return next(each for surface in result.surfaces for each in surface.checks if each.check == check)
