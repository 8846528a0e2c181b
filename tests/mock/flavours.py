"""Each server's routes, fingerprints and wording."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.mock import (
    anthropic_api,
    caikit,
    decisions,
    envelopes,
    huggingface,
    kserve,
    llamacpp,
    ollama,
    openai_api,
    pooling,
    responses_api,
    sglang,
    tensors,
    vllm,
)
from tests.mock.metrics import exporter


@dataclass(frozen=True)
class Flavour:
    routes: dict = field(default_factory=dict)
    error: Callable = envelopes.plain
    models: Callable = lambda engine: {engine.model: "chat"}
    too_long: str = (
        "This model's maximum context length is {limit} tokens. However, your request has {count} input tokens."
    )
    unknown_model: str = "The model `{name}` does not exist."
    overloaded: tuple = (503, "The server is busy.")
    guarded_gets: tuple = ()  # Path prefixes. Every POST needs the key.
    headers: dict = field(default_factory=dict)
    owner: str = ""
    fingerprint: str | None = None
    alias: str | None = None
    reasoning_key: str = "reasoning_content"


def fixed(body):
    return lambda request: body.copy() if isinstance(body, dict) else body


def healthy(body=b""):
    return lambda request: request.engine.check_ready() or fixed(body)(request)


def versioned(routes):
    return routes | {
        route.replace("{model}", "{model}/versions/{version}"): handler for route, handler in routes.items()
    }


UVICORN = {"server": "uvicorn"}
OPENAI = {
    "GET /v1/models": openai_api.models,
    "POST /v1/chat/completions": openai_api.chat,
    "POST /v1/completions": openai_api.completions,
}
AGENTIC = {"POST /v1/responses": responses_api.responses, "POST /v1/messages": anthropic_api.messages}
COUNT_TOKENS = {"POST /v1/messages/count_tokens": anthropic_api.count_tokens}
EMBEDDINGS = {"POST /v1/embeddings": pooling.embeddings}
VLLM_ROUTES = {
    "GET /v1/models": vllm.models,
    "GET /health": healthy(),
    "GET /version": fixed({"version": "0.35.0"}),
    "GET /metrics": exporter("vllm"),
    "POST /tokenize": vllm.tokenize,
    "POST /invocations": vllm.invocations,
}
VLLM_TRAITS = {
    "error": envelopes.vllm,
    "too_long": "This model's maximum context length is {limit} tokens. However, your prompt contains at least {count} "
    "input tokens, which exceeds this limit even without any output tokens.",
    "overloaded": (503, "The engine is currently busy and cannot accept new requests."),
    "guarded_gets": ("/v1",),
    "headers": UVICORN,
    "owner": "vllm",
    "fingerprint": "vllm-0.35.0",
    "reasoning_key": "reasoning",
}
TRITON_TRAITS = {
    "models": lambda engine: {"sum": "tensor", engine.model: "chat"},
    "unknown_model": "Request for unknown model: '{name}' is not found",
    "overloaded": (503, "Exceeds maximum queue size"),
}
TRITON_SERVER = {
    "name": "triton",
    "version": "2.51.0",
    "extensions": ["model_repository", "binary_tensor_data", "generate"],
}
CAIKIT_TRAITS = {
    "models": lambda engine: {engine.model: "chat", "embedder": "pooling"},
    "too_long": "input tokens ({count}) plus prefix length (0) must be < {limit}",
    "unknown_model": "Model '{name}' not loaded",
    "overloaded": (429, "Model is overloaded"),
}

FLAVOURS = {
    "generic": Flavour(OPENAI, envelopes.openai, guarded_gets=("/",), owner="organization"),
    "vllm": Flavour(
        {
            **OPENAI,
            **AGENTIC,
            **COUNT_TOKENS,
            **VLLM_ROUTES,
            "POST /v1/decisions": decisions.vllm_decisions,
            "POST /v1/systemone": decisions.systemone,
        },
        **VLLM_TRAITS,
    ),
    "vllm-pooling": Flavour(
        {
            **VLLM_ROUTES,
            **EMBEDDINGS,
            **dict.fromkeys(["POST /rerank", "POST /v1/rerank", "POST /v2/rerank"], pooling.rerank),
            **dict.fromkeys(["POST /score", "POST /v1/score"], pooling.score),
        },
        models=lambda engine: {engine.model: "pooling"},
        **VLLM_TRAITS,
    ),
    "sglang": Flavour(
        {
            **OPENAI,
            **AGENTIC,
            **COUNT_TOKENS,
            **EMBEDDINGS,
            "GET /v1/models": vllm.models,
            "GET /health": healthy(),
            "GET /metrics": exporter("sglang"),
            **dict.fromkeys(["GET /model_info", "GET /get_model_info"], sglang.model_info),
            **dict.fromkeys(["GET /server_info", "GET /get_server_info"], sglang.server_info),
            "POST /generate": sglang.generate,
            "POST /tokenize": vllm.tokenize,
            "POST /v1/rerank": pooling.sglang_rerank,
            "POST /v1/decisions": decisions.sglang_decisions,
            "POST /v1/systemone": decisions.systemone,
        },
        envelopes.sglang,
        models=lambda engine: {engine.model: "pooling" if engine.reranker else "chat"},
        too_long="Input length ({count} tokens) exceeds the maximum allowed length ({limit} tokens). "
        "This model's maximum context length is {limit} tokens on this server.",
        overloaded=(503, "The request queue is full."),
        guarded_gets=("/v1", "/model_info", "/server_info", "/get_"),
        headers=UVICORN,
        owner="sglang",
    ),
    "tgi": Flavour(
        {
            **OPENAI,
            **dict.fromkeys(["GET /", "GET /health", "GET /ping"], healthy()),
            "GET /info": huggingface.tgi_info,
            "GET /metrics": exporter("tgi"),
            "POST /": huggingface.generate_at_root,
            "POST /generate": huggingface.generate,
            "POST /generate_stream": huggingface.generate_stream,
            "POST /tokenize": huggingface.tokenize,
        },
        envelopes.tgi,
        too_long="`inputs` must have less than {limit} tokens. Given: {count}",
        overloaded=(429, "Model is overloaded"),
        owner="{model}",
        fingerprint="3.3.6-native",
        alias="tgi",
    ),
    "tei": Flavour(
        {
            **EMBEDDINGS,
            **dict.fromkeys(["GET /", "GET /health"], healthy()),
            "GET /info": huggingface.tei_info,
            "GET /metrics": exporter("tei"),
            "POST /embed": huggingface.tei_embed,
            "POST /rerank": huggingface.tei_rerank,
        },
        envelopes.tei,
        models=lambda engine: {engine.model: "reranker" if engine.reranker else "embedding"},
        too_long="Input validation error: `inputs` must have less than {limit} tokens. Given: {count}",
        overloaded=(429, "Model is overloaded"),
    ),
    "ollama": Flavour(
        {
            **OPENAI,
            **AGENTIC,
            **EMBEDDINGS,
            "GET /": fixed("Ollama is running"),
            "GET /api/version": fixed({"version": "0.24.0"}),
            "GET /api/tags": ollama.tags,
            "GET /api/ps": ollama.ps,
            "POST /api/show": ollama.show,
            "POST /api/chat": ollama.chat,
            "POST /api/generate": ollama.generate,
            "POST /api/embed": ollama.embed,
        },
        envelopes.ollama,
        models=lambda engine: {f"{engine.model}:latest": "chat", "embedder:latest": "embedding", "cold:latest": "chat"},
        too_long="the input length exceeds the context length",
        unknown_model="model '{name}' not found",
        overloaded=(503, "server busy, please try again.  maximum pending requests exceeded"),
        owner="library",
        fingerprint="fp_ollama",
        reasoning_key="reasoning",
    ),
    "llamacpp": Flavour(
        {
            **OPENAI,
            **AGENTIC,
            **COUNT_TOKENS,
            **dict.fromkeys(["GET /health", "GET /v1/health"], healthy({"status": "ok"})),
            "GET /v1/models": llamacpp.models,
            "GET /props": llamacpp.props,
            "GET /metrics": exporter("llamacpp"),
            "POST /completion": llamacpp.completion,
            "POST /tokenize": llamacpp.tokenize,
            "POST /v1/embeddings": llamacpp.only_with("embeddings", pooling.EMBEDS, pooling.embeddings),
            **dict.fromkeys(
                ["POST /rerank", "POST /v1/rerank"], llamacpp.only_with("reranking", pooling.RANKS, pooling.rerank)
            ),
        },
        envelopes.llamacpp,
        models=lambda engine: {engine.model: "pooling" if engine.reranker else "chat"},
        too_long="request ({count} tokens) exceeds the available context size ({limit} tokens), try increasing it",
        guarded_gets=("/props",),
        headers={"server": "llama.cpp"},
        owner="llamacpp",
        fingerprint="b9222",
    ),
    "kserve": Flavour(
        {
            **{route.replace(" /", " /openai/"): handler for route, handler in (OPENAI | EMBEDDINGS).items()},
            "POST /openai/v1/rerank": pooling.rerank,
            "GET /": fixed({"status": "alive"}),
            **dict.fromkeys(["GET /v1/models", "GET /v2/models"], kserve.model_names),
            **dict.fromkeys(["GET /v1/models/{model}", "GET /v2/models/{model}/ready"], kserve.model_ready),
            "POST /v1/models/{model}:predict": kserve.predict,
            "POST /v1/models/{model}:explain": kserve.explain,
            "GET /v2": fixed({"name": "kserve", "version": "0.21.0", "extensions": ["model_repository_extension"]}),
            "GET /v2/health/live": fixed({"live": True}),
            "GET /v2/health/ready": healthy({"ready": True}),
            "GET /v2/models/{model}": kserve.kserve_metadata,
            "POST /v2/models/{model}/infer": kserve.kserve_infer,
            "GET /v2/models/{model}/versions/{version}": kserve.no_versions,
            "GET /v2/models/{model}/versions/{version}/ready": kserve.no_versions,
            "POST /v2/models/{model}/versions/{version}/infer": kserve.no_versions,
        },
        envelopes.kserve,
        models=TRITON_TRAITS["models"],
        unknown_model="Model with name {name} does not exist.",
        headers=UVICORN,
    ),
    "triton": Flavour(
        {
            "GET /v2": fixed(TRITON_SERVER),
            "GET /v2/health/live": fixed(b""),
            "GET /v2/health/ready": kserve.triton_ready,
            "GET /metrics": exporter("triton"),
            "POST /v2/repository/index": lambda request: tensors.index(request.engine),
            **versioned(
                {
                    "GET /v2/models/{model}": kserve.triton_metadata,
                    "GET /v2/models/{model}/ready": kserve.triton_ready,
                    "POST /v2/models/{model}/infer": kserve.infer,
                    "POST /v2/models/{model}/generate": kserve.generate,
                    "POST /v2/models/{model}/generate_stream": kserve.generate_stream,
                }
            ),
        },
        **TRITON_TRAITS,
    ),
    "caikit": Flavour(
        {
            **caikit.TASK_ROUTES,
            "GET /health": healthy("OK"),
            "GET /info/version": fixed({"runtime_version": "", "python_packages": {"caikit": "0.29.1"}}),
            "GET /info/models": lambda request: caikit.models(request.engine),
            "GET /openapi.json": caikit.openapi,
        },
        envelopes.caikit,
        headers=UVICORN,
        **CAIKIT_TRAITS,
    ),
}
