"""Tells servers apart by their informational routes."""

from typing import NamedTuple

from infercheck.discovery.pages import Pages, typed_field

FINGERPRINT_PAGES = ("/v2", "/info", "/api/version", "/props", "/version", "/model_info", "/info/version")

_HEALTH_PATHS = {
    "ollama": "/api/version",
    # LiteLLM's /health calls every model behind it.
    "litellm": "/health/liveliness",
    "kserve": "/v2/health/ready",
    "triton": "/v2/health/ready",
    "inference-protocol": "/v2/health/ready",
}


class ServerKind(NamedTuple):
    kind: str
    version: str | None = None

    @property
    def health_path(self) -> str:
        return _HEALTH_PATHS.get(self.kind, "/health")


def ignores_forced_length(kind: str, protocol: str) -> bool:
    """Whether the route takes `ignore_eos` and `min_tokens` without reading them, which no refusal would show."""
    return kind == "sglang" and protocol in ("openai-responses", "anthropic-messages")


def v2_server_kind(name: str) -> str:
    """From the name in the Open Inference Protocol's server metadata."""
    return name.lower() if name.lower() in ("kserve", "triton") else "inference-protocol"


def recognise_server(pages: Pages) -> ServerKind:
    headers = pages.get("/v1/models").headers
    owners = {typed_field(entry, "owned_by", str) for entry in pages.value("/v1/models", "data", list) or ()}
    if any(name.startswith("x-litellm") for name in headers):
        return ServerKind("litellm", headers.get("x-litellm-version"))
    if pages.value("/info", "max_total_tokens", int):
        return ServerKind("tgi", pages.value("/info", "version", str))
    if pages.value("/info", "model_type", dict) and pages.value("/info", "max_batch_tokens", int):
        return ServerKind("tei", pages.value("/info", "version", str))
    if "sglang" in owners or pages.value("/model_info", "model_path", str) is not None:
        return ServerKind("sglang", pages.value("/server_info", "version", str))
    if "vllm" in owners:
        return ServerKind("vllm", pages.value("/version", "version", str))
    if "llamacpp" in owners or headers.get("server") == "llama.cpp":
        return ServerKind("llama.cpp", pages.value("/props", "build_info", str))
    # Other products of NVIDIA's name the same owner.
    if "nvidia" in owners and "Dynamo" in (pages.value("/openapi.json", "info.title", str) or ""):
        return ServerKind("dynamo", pages.value("/openapi.json", "info.version", str))
    if version := pages.value("/api/version", "version", str):
        return ServerKind("ollama", version)
    if name := pages.value("/v2", "name", str):
        return ServerKind(v2_server_kind(name), pages.value("/v2", "version", str))
    if owners:
        is_litellm = pages.document("/health/liveliness") == "I'm alive!"
        return ServerKind("litellm" if is_litellm else "openai-compatible")
    if any(path.startswith("/api/v1/task/") for path in pages.value("/openapi.json", "paths", dict) or ()):
        return ServerKind("caikit", pages.value("/info/version", "python_packages.caikit", str))
    if pages.value("/v1/models", "models.0", str):
        return ServerKind("kserve")
    return ServerKind("openai-compatible")
