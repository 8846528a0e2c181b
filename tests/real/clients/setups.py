"""The servers of the compatibility matrix, each configured as its makers say."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tests.real import servers
from tests.real.front_ends.families import FAMILIES

_VERSIONS = {"vllm": "vLLM 0.35.0", "sglang": "SGLang 1.0.1"}
_LEFT_OUT = ("qwen2.5", "qwen3.6", "mistral-nemo", "deepseek-v4")
"""Each maker has one model in the matrix, to keep it short."""
_ONE_CALL_IN_A_REPLY = ("llama3.1", "gpt-oss")


@dataclass(frozen=True)
class Setup:
    server: str
    serving: str
    model: str
    start: Callable
    calls_at_once: bool = True
    is_scripted: bool = True
    """False for a real model. It is slow, so it meets only the vendors' libraries and their part of a probe."""


def _front_end(server, family):
    start = partial(servers.front_end, server, family)
    return Setup(_VERSIONS[server], family, FAMILIES[family].model, start, family not in _ONE_CALL_IN_A_REPLY)


@contextmanager
def _litellm_before_chat(version):
    """LiteLLM translates the other two protocols, since it can reach only the chat route of vLLM."""
    with (
        servers.vllm("qwen3", "--served-model-name", "qwen3") as vllm,
        servers.litellm(
            vllm.url,
            "qwen3",
            version=version,
            provider="custom_openai",
            # It would wait some seconds to retry each of the hundreds of requests that it fails.
            config={"router_settings": {"disable_cooldowns": True, "num_retries": 0}},
        ) as gateway,
    ):
        yield gateway


def vllm_that_stores_responses():
    """The server behind the planted faults."""
    return servers.vllm("qwen2.5", env={"VLLM_ENABLE_RESPONSES_API_STORE": "1"})


_GRANITE = {"serving": "granite-4.0-350m", "model": "granite", "calls_at_once": False, "is_scripted": False}

SETUPS = {
    **{
        f"{server}-{name}": _front_end(server, name)
        for server in _VERSIONS
        for name, family in FAMILIES.items()
        if getattr(family, server) and name not in _LEFT_OUT
    },
    **{
        f"litellm-{version}": Setup(
            f"LiteLLM {version}", "vLLM's chat, qwen3", "qwen3", partial(_litellm_before_chat, version)
        )
        for version in ("1.108.22", "1.90.3")
    },
    "llamacpp-b9222": Setup("llama.cpp b9222", start=partial(servers.llamacpp_granite, "-n", "96"), **_GRANITE),
    "ollama-0.24.0": Setup(
        "Ollama 0.24.0", start=partial(servers.ollama, "OLLAMA_CONTEXT_LENGTH=8192", model="granite"), **_GRANITE
    ),
}
