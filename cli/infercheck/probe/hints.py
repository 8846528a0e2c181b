"""Advice for one kind of server. A check lists its own hints; those that several checks share are here."""

from typing import NamedTuple

from infercheck.results.probe import Fixer, Severity


class Hint(NamedTuple):
    """Replaces the check's general fix, and where given its severity and fixer, on one kind of server."""

    server: str
    fix: str
    by_design: bool = False
    protocols: tuple[str, ...] = ()
    """Empty for all."""
    severity: Severity | None = None
    fixer: Fixer | None = None

    def fits(self, server: str, protocol: str) -> bool:
        return self.server == server and (not self.protocols or protocol in self.protocols)


_THIN_OLLAMA_ROUTES = Hint(
    "sglang",
    "SGLang's Ollama routes are a thin layer, which no setting changes: they read only the text of the messages and a "
    "few options, parse no reasoning or tool calls, and always end with `stop`. Point clients at /v1 instead.",
    by_design=True,
    protocols=("ollama-chat", "ollama-generate"),
    severity="warning",
    fixer="makers",
)
_FEATURES_OF_A_FULL_ROUTE = (
    *("parameter", "template", "tools", "media", "usage", "response.finish-reason"),
    *("output.json", "output.reasoning-tag"),
)


def thin_route_hint(server: str, protocol: str, check: str) -> Hint | None:
    """Replaces all other advice where the check is about a feature that a thin compatibility route lacks."""
    lacks_it = check in _FEATURES_OF_A_FULL_ROUTE or check.partition(".")[0] in _FEATURES_OF_A_FULL_ROUTE
    return _THIN_OLLAMA_ROUTES if lacks_it and _THIN_OLLAMA_ROUTES.fits(server, protocol) else None


PLAIN_ENGINE = {
    "vllm": "--enforce-eager, --kv-cache-dtype auto and no --speculative-config",
    "sglang": "--disable-decode-cuda-graph --disable-prefill-cuda-graph (one flag before 1.0), --kv-cache-dtype auto "
    "and no --speculative-algorithm",
    "llama.cpp": "--flash-attn off, --cache-type-k f16 --cache-type-v f16 and no draft model",
    "ollama": "OLLAMA_FLASH_ATTENTION=0 and OLLAMA_KV_CACHE_TYPE=f16",
}
"""The settings that turn off each server's riskier optimisations."""

TEMPLATE_HINTS = (
    Hint(
        "llama.cpp",
        "Remove --no-jinja if it is set, and check --chat-template and --chat-template-file. POST the same "
        "messages to /apply-template to see the prompt. Tools need a model and template that support them.",
    ),
    Hint(
        "vllm",
        "Check --chat-template and --chat-template-content-format. POST the same messages to /tokenize with "
        '"return_token_strs": true to see the prompt. Tools need a model and template that support them.',
    ),
    Hint(
        "sglang",
        "Check --chat-template; without it, SGLang uses the model's own. Tools need a model and template that "
        "support them.",
    ),
    Hint(
        "ollama",
        "Read the model's TEMPLATE with `ollama show --template MODEL`. It must range over .Messages, and for "
        "tools also render .Tools, .ToolCalls and the `tool` role.",
    ),
)

VLLM_AUTO_TOOL_CHOICE = Hint("vllm", "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser.")

TOOL_PARSER_HINTS = (
    Hint(
        "llama.cpp",
        "llama-server derives its tool-call parser from the chat template. Start it with the model's own "
        "template and without --no-jinja, or upgrade it.",
    ),
    Hint(
        "vllm",
        "Set --tool-call-parser to the model's format, and --reasoning-parser if the model reasons. If only "
        "streams are affected, upgrade vLLM, and send requests with tools unstreamed until then.",
    ),
    Hint(
        "sglang",
        "Set --tool-call-parser to the model's format, and --reasoning-parser if the model reasons. If only "
        "streams are affected, upgrade SGLang.",
    ),
    Hint(
        "ollama",
        "Ollama finds calls by the model's TEMPLATE or PARSER. Pull the model again from Ollama's library, or "
        "copy those lines from its Modelfile, and upgrade Ollama.",
    ),
)
