"""What is known about particular servers: the setting that fixes a fault, and whether it is intended."""

from typing import NamedTuple

from infercheck.probe.output_hints import OUTPUT_FIXES
from infercheck.results.probe import Fixer, Severity


class Hint(NamedTuple):
    server: str
    check: str
    fix: str
    by_design: bool = False
    protocols: tuple[str, ...] = ()
    """Empty for all."""
    severity: Severity | None = None
    fixer: Fixer | None = None
    """Who can fix it on this server, if that differs from the check's entry in results/triage.py."""


_TEMPLATE_SETTINGS = {
    "llama.cpp": "Remove --no-jinja if it is set, and check --chat-template and --chat-template-file. POST the same "
    "messages to /apply-template to see the prompt. Tools need a model and template that support them.",
    "vllm": "Check --chat-template and --chat-template-content-format. POST the same messages to /tokenize with "
    '"return_token_strs": true to see the prompt. Tools need a model and template that support them.',
    "sglang": "Check --chat-template; without it, SGLang uses the model's own. Tools need a model and template that "
    "support them.",
    "ollama": "Read the model's TEMPLATE with `ollama show --template MODEL`. It must range over .Messages, and for "
    "tools also render .Tools, .ToolCalls and the `tool` role.",
}
_TOOL_PARSER_SETTINGS = {
    "llama.cpp": "llama-server derives its tool-call parser from the chat template. Start it with the "
    "model's own template and without --no-jinja, or upgrade it.",
    "vllm": "Set --tool-call-parser to the model's format, and --reasoning-parser if the model reasons. If only "
    "streams are affected, upgrade vLLM, and send requests with tools unstreamed until then.",
    "sglang": "Set --tool-call-parser to the model's format, and --reasoning-parser if the model reasons. If only "
    "streams are affected, upgrade SGLang.",
    "ollama": "Ollama finds calls by the model's TEMPLATE or PARSER. Pull the model again from Ollama's library, or "
    "copy those lines from its Modelfile, and upgrade Ollama.",
}

_HINTS = (
    Hint(
        "tgi",
        "hidden.stream-error",
        "TGI opens the stream before it validates, and has no setting for it. Make clients look for `error` in each "
        "event, or validate lengths in the gateway; then waive the check.",
        by_design=True,
        fixer="gateway",
    ),
    Hint("tgi", "context.lower-than-advertised", "Check --max-input-tokens against --max-batch-prefill-tokens."),
    Hint(
        "tei",
        "context.silent-truncation",
        "Start TEI with --auto-truncate false; a request to /v1/embeddings has no field that turns truncation off. "
        "Otherwise waive the check.",
        by_design=True,
        protocols=("openai-embeddings",),
    ),
    Hint(
        "tei",
        "context.silent-truncation",
        'Start TEI with --auto-truncate false, or send "truncate": false to its own routes, such as /embed and '
        "/rerank. Otherwise waive the check.",
        by_design=True,
    ),
    Hint(
        "ollama",
        "context.silent-truncation",
        'Raise OLLAMA_CONTEXT_LENGTH. On the /api routes, "truncate": false gets a refusal instead; the /v1 routes '
        "have no such switch, so check prompt lengths in a gateway, or waive the check.",
        by_design=True,
    ),
    Hint(
        "ollama", "context.window-shift", 'Raise OLLAMA_CONTEXT_LENGTH, or send "shift": false to /api.', by_design=True
    ),
    Hint(
        "ollama", "parameter.max-completion-tokens", "Ollama reads only `max_tokens`; send the limit under that name."
    ),
    Hint(
        "ollama",
        "status.server-error",
        "Ollama answers 500 for a bad `format` or entry of `options`, and for an empty text to embed. It has no "
        "setting for it: validate those in the client or the gateway.",
    ),
    Hint(
        "ollama",
        "hidden.empty-answer",
        "Ollama reads a request without input as a request to load the model, on its /v1 routes too. Refuse such "
        "requests in the gateway.",
        protocols=("openai-completions", "openai-responses"),
        fixer="gateway",
    ),
    Hint(
        "ollama",
        "hidden.empty-answer",
        "On Ollama's own routes a request without input only loads the model. Clients should check `done_reason`.",
        by_design=True,
        protocols=("ollama-chat", "ollama-generate", "ollama-embed"),
        severity="warning",
    ),
    Hint(
        "llama.cpp",
        "context.silent-truncation",
        "Upgrade llama.cpp: current builds refuse such a prompt. On this build, add --no-context-shift or raise "
        "--ctx-size, which is shared among the --parallel slots.",
        by_design=True,
    ),
    Hint("llama.cpp", "context.window-shift", "Start llama-server with --no-context-shift.", by_design=True),
    *(
        Hint(
            "llama.cpp",
            check,
            "An input to embed or rank must fit in one physical batch. Raise --ubatch-size and --batch-size to the "
            "context of one slot.",
            protocols=("openai-embeddings", "rerank"),
            fixer="configuration",
        )
        for check in ("context.lower-than-advertised", "context.server-error")
    ),
    Hint(
        "llama.cpp",
        "hidden.stream-error",
        "Upgrade llama.cpp: current builds send the status only once they have the first result.",
    ),
    Hint(
        "llama.cpp",
        "status.server-error",
        "llama-server answers 500 for any exception that it does not classify, and has no setting for it. Upgrade, or "
        "validate JSON bodies in the gateway.",
    ),
    Hint(
        "llama.cpp",
        "status.unknown-model",
        "With one model, llama-server ignores the name. Check it in the gateway.",
        by_design=True,
    ),
    Hint(
        "llama.cpp",
        "mismatch.false-success",
        "This build answers Ollama's /api/chat in OpenAI's shape. Upgrade, or block /api at the gateway.",
        protocols=("ollama-chat",),
    ),
    Hint("llama.cpp", "auth.no-key", "Start llama-server with --api-key or --api-key-file."),
    Hint("vllm", "auth.no-key", "Start vLLM with --api-key. It guards /v1 and /v2 only; block the rest at a gateway."),
    Hint(
        "vllm",
        "auth.open-alias",
        "vLLM checks its key on /v1, but not on /invocations, /score or /rerank. Put a gateway in front that "
        "forwards only /v1, or waive the check if nothing else can reach the port.",
        by_design=True,
    ),
    Hint(
        "vllm",
        "auth.open-tokenizer",
        "vLLM's --api-key does not cover /tokenize; block it at a gateway.",
        by_design=True,
    ),
    Hint("vllm", "health.ready-but-failing", "Restart vLLM. Its /health runs no inference, so add a probe that does."),
    Hint(
        "sglang",
        "health.ready-but-failing",
        "Restart SGLang and read its log. Its /health generates a token unless "
        "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION is off, so check that variable, and that /health reaches the "
        "same worker as inference does.",
    ),
    Hint(
        "vllm",
        "health.abandoned-work",
        "Remove any --middleware built on BaseHTTPMiddleware, which hides disconnects.",
        fixer="configuration",
    ),
    Hint(
        "vllm", "parameter.tool-choice", "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser."
    ),
    Hint(
        "vllm",
        "hidden.stream-error",
        "vLLM checks some parameters, such as a response_format schema or top_logprobs, only after the stream has "
        "begun, and has no setting for it. Make clients look for `error` in each event, or try each new kind of "
        "request unstreamed first.",
    ),
    Hint("sglang", "context.silent-truncation", "Start SGLang without --allow-auto-truncate."),
    Hint(
        "kserve",
        "mismatch.server-error",
        "KServe lets the exception through when an OpenAI-type model is called on V1 or V2; 0.13.0 answered :predict "
        "with 400, and 0.21.0 does not. Send this model's clients to /openai/v1, and block its other routes.",
    ),
    Hint(
        "kserve",
        "status.server-error",
        "Upgrade KServe: 0.21 answers NOT_FOUND for an unknown model. Validate tensors in the model's preprocess(), "
        "since any exception that KServe does not know becomes UNKNOWN or INTERNAL.",
        protocols=("kserve-v2-grpc",),
    ),
    Hint(
        "kserve",
        "status.server-error",
        "Validate the input in the model's preprocess() and raise kserve.errors.InvalidInput, which becomes a 400. "
        "Any other exception becomes a 500.",
        fixer="configuration",
    ),
    Hint(
        "kserve", "hidden.cut-short", "Check the request before returning the generator: once it runs, the 200 is sent."
    ),
    Hint(
        "triton",
        "status.server-error",
        "Triton has no setting that changes this. Upgrade, or validate bodies in the gateway.",
    ),
    Hint("ollama", "parameter.choices", "Ollama writes one choice whatever `n` is; send one request for each answer."),
    Hint(
        "ollama",
        "parameter.json-object",
        "Ollama's /v1/responses ignores `json_object`; send a JSON schema instead, or use /v1/chat/completions.",
        protocols=("openai-responses",),
        fixer="makers",
    ),
    Hint(
        "llama.cpp",
        "parameter.json-object",
        "Send a JSON schema to /v1/chat/completions instead, which llama-server turns into a grammar.",
        fixer="makers",
    ),
    Hint(
        "llama.cpp",
        "parameter.json-schema",
        "Send the schema to /v1/chat/completions as `response_format`, or to /completion as `json_schema`.",
        protocols=("openai-responses", "anthropic-messages"),
        fixer="makers",
    ),
    Hint(
        "llama.cpp",
        "parameter.tool-choice",
        "Use a chat template that supports tools (--chat-template-file), and do not pass --no-jinja. Clients should "
        'offer one tool with "tool_choice": "required" instead of naming it.',
    ),
    Hint(
        "llama.cpp",
        "response.server-error",
        "Read the server's message. Old builds answer 500 to `n` above 1, and to tools unless they were started with "
        "--jinja. Upgrading fixes both.",
    ),
    Hint(
        "llama.cpp",
        "usage.choices",
        "llama-server counts the tokens of each choice separately; send one request for each answer.",
    ),
    *(
        Hint(server, check, fix)
        for server, fix in _TEMPLATE_SETTINGS.items()
        for check in ("template.lost-message", "template.lost-tool-data", "template.no-tools", "template.server-error")
    ),
    *(
        Hint(server, check, fix)
        for server, fix in _TOOL_PARSER_SETTINGS.items()
        for check in ("tools.unparsed-call", "tools.wrong-arguments", "tools.stream-differs", "tools.plain-answer")
    ),
    Hint(
        "vllm",
        "tools.refused",
        "To let the model choose its calls, start vLLM with --enable-auto-tool-choice and the model's "
        "--tool-call-parser. For any other refusal, read the message, and check --chat-template.",
    ),
    Hint(
        "ollama",
        "tools.broken-call",
        "Upgrade Ollama. Until then, use /api/chat, which sends each call whole, or do not stream requests with tools.",
    ),
    Hint("litellm", "parameter.base64", "Turn drop_params off, or have clients ask for floats.", fixer="gateway"),
    *(Hint(server, check, fix) for check, fixes in OUTPUT_FIXES.items() for server, fix in fixes.items()),
)


def hints_of(check: str) -> list[Hint]:
    return [hint for hint in _HINTS if hint.check == check]


def hint_for(server: str, check: str, protocol: str) -> Hint | None:
    fitting = (hint for hint in hints_of(check) if hint.server == server)
    return next((hint for hint in fitting if not hint.protocols or protocol in hint.protocols), None)
