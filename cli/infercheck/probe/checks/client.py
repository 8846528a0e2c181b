"""Whether real client libraries and coding agents would work. `probe/impact.py` sets each finding's severity."""

from collections.abc import Iterator, Sequence

from infercheck.probe.check import Check, Fault, Note, Phase, check
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.probe.profiles.faults import Trouble
from infercheck.probe.profiles.trial import clients_on, trials_on
from infercheck.results.probe import Fixer, Harm, Severity


def _client_check(
    trouble: Trouble,
    id: str,
    severity: Severity,
    title: str,
    *,
    why: str,
    fix: str,
    fixer: Fixer = "makers",
    harm: Harm = "failed-request",
    hints: Sequence[Hint] = (),
) -> Check:
    def applies(route: ModelRoute) -> bool:
        return any(each.origin or trouble is not Trouble.CROSS_ORIGIN for each in clients_on(route))

    def run(route: ModelRoute) -> Iterator[Fault | Note]:
        trials = trials_on(route)
        for trial in trials:
            if trouble is Trouble.TOO_LARGE:
                trial.judge_size()
            yield from (fault for fault in trial.faults if fault.trouble is trouble)
        # The rows say which clients are unchecked, so one check is enough to stand for that.
        if trouble is Trouble.UNREADABLE and (
            why_not := [it.unchecked for it in trials if not it.is_broken and it.unchecked]
        ):
            raise Inconclusive(why_not[0])

    phase = Phase.CONTEXT_LIMIT if trouble is Trouble.TOO_LARGE else Phase.VALID
    declare = check(
        id, severity, title, why=why, fix=fix, phase=phase, applies=applies, fixer=fixer, harm=harm, hints=hints
    )
    return declare(run)


refused = _client_check(
    Trouble.REFUSED,
    "client.refused",
    "error",
    "A client's ordinary request is refused",
    why="The client always sends this, so its users get the error however they word their request.",
    fix="Upgrade the server or the gateway that refuses it, or have a gateway translate or remove that part.",
)
server_error = _client_check(
    Trouble.FAILED,
    "client.server-error",
    "error",
    "A client's ordinary request fails",
    why="The client always sends this, and retries a server error several times before it gives up.",
    fix="Read the server's log for the exception, and upgrade the server or the gateway that raises it.",
)
unreadable_reply = _client_check(
    Trouble.UNREADABLE,
    "client.unreadable-reply",
    "error",
    "A client cannot use the reply",
    why="The server counts a success, while the client raises an error, runs no tool, or runs one twice.",
    fix="Upgrade the server, or the gateway that translates its replies. Until then, point the client at another "
    "protocol whose row works, or turn its streaming off if only streams are affected.",
)
lost_part = _client_check(
    Trouble.LOST,
    "client.lost-part",
    "error",
    "A part of a client's request never reaches the model",
    why="The client seems to work, but the model acts without some of its instructions, tools or results.",
    fix="Upgrade the server or the gateway that converts this protocol into chat, or put one in front that converts "
    "this part. A part that cannot be rendered should get a 400.",
    harm="wrong-answer",
)
too_large = _client_check(
    Trouble.TOO_LARGE,
    "client.too-large",
    "warning",
    "The context is too small for a client's request",
    why="A coding agent's first request is 30 to 80 KB before the user has typed anything, and some clients ask for "
    "up to 32,000 output tokens on top.",
    fix="Give the model a context of 64,000 tokens or more. If no coding agent uses it, waive this check.",
    fixer="configuration",
    hints=[
        Hint(
            "ollama",
            "Set OLLAMA_CONTEXT_LENGTH, or `num_ctx` in the Modelfile, to 64000 or more. Clients cannot set it on "
            "the /v1 routes.",
        ),
        Hint("vllm", "Raise --max-model-len to 64000 or more, if the model and the GPU's memory allow it."),
        Hint("sglang", "Raise --context-length to 64000 or more, if the model and the GPU's memory allow it."),
        Hint("llama.cpp", "Raise --ctx-size, so that each of the --parallel slots has 64,000 tokens or more."),
    ],
)
no_tools = _client_check(
    Trouble.NO_TOOLS,
    "client.no-tools",
    "info",
    "The model is served without tools",
    why="Agents cannot work at all, and libraries only for plain chat.",
    fix="If clients are meant to call tools, serve a model and chat template that support them.",
    fixer="configuration",
    hints=[
        Hint("vllm", "To offer tools, start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser.")
    ],
)
cors = _client_check(
    Trouble.CROSS_ORIGIN,
    "client.cors",
    "warning",
    "A web page on another origin cannot call the server",
    why="The browser blocks the request or hides the reply, and the page sees only a network error.",
    fix="If pages are meant to call it, answer OPTIONS without asking for a key, and send "
    "Access-Control-Allow-Origin exactly once with every reply. To try your own page's origin, add "
    "--header 'Origin: https://...'. If no page calls it, waive this check.",
    fixer="configuration",
    hints=[
        Hint(
            "vllm",
            "If pages are meant to call it, start vLLM with --allowed-origins '[\"https://your.page\"]', and probe "
            "with --header 'Origin: https://your.page'. If none does, waive this check.",
        )
    ],
)
