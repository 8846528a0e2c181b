"""What happens at the context limit."""

from collections.abc import Iterator
from contextlib import suppress

from infercheck.probe.cases.context_limit import (
    SEARCHED,
    context_limit,
    cut_seen_in_results,
    everything_sent,
    handling,
    has_a_context,
    long_conversation,
    nearly_full,
    overflows,
    well_under,
)
from infercheck.probe.check import Fault, Note, Phase, check
from infercheck.probe.checks.hidden import reporter_of
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.protocol import Task

_PHYSICAL_BATCH = Hint(
    "llama.cpp",
    "An input to embed or rank must fit in one physical batch. Raise --ubatch-size and --batch-size to "
    "the context of one slot.",
    protocols=("openai-embeddings", "rerank"),
    fixer="configuration",
)

_REFUSAL = "a 4xx that states the limit"


@check(
    "context.silent-truncation",
    "error",
    "A prompt over the context limit is silently truncated",
    why="The model answers from part of the input, often without its instructions, and the caller cannot tell.",
    fix="Turn truncation off so that the request is refused, or raise the context length.",
    phase=Phase.CONTEXT_LIMIT,
    applies=has_a_context,
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint(
            "tei",
            "Start TEI with --auto-truncate false; a request to /v1/embeddings has no field that turns truncation "
            "off. Otherwise waive the check.",
            by_design=True,
            protocols=("openai-embeddings",),
        ),
        Hint(
            "tei",
            'Start TEI with --auto-truncate false, or send "truncate": false to its own routes, such as /embed '
            "and /rerank. Otherwise waive the check.",
            by_design=True,
        ),
        Hint(
            "ollama",
            'Raise OLLAMA_CONTEXT_LENGTH. On the /api routes, "truncate": false gets a refusal instead; the /v1 '
            "routes have no such switch, so check prompt lengths in a gateway, or waive the check.",
            by_design=True,
        ),
        Hint(
            "llama.cpp",
            "Upgrade llama.cpp: current builds refuse such a prompt. On this build, add --no-context-shift or "
            "raise --ctx-size, which is shared among the --parallel slots.",
            by_design=True,
        ),
        Hint("sglang", "Start SGLang without --allow-auto-truncate."),
    ],
)
def silent_truncation(route: ModelRoute) -> Iterator[Fault | Note]:
    if not _is_cut_by_count(route) and (cut := cut_seen_in_results(route)):
        observed = (
            f"texts of {cut.words_sent:,} words that differ at the {cut.side} get identical results; "
            f"only about {cut.words_read:,} words are read"
        )
        yield Fault(cut.observation, _REFUSAL, observed, cause="")
        return
    sent, limit = overflows(route), context_limit(route)
    with suppress(Inconclusive):
        sent = sent + long_conversation(route)
    for sized in sent:
        counted = sized.observation.reply.prompt_tokens
        if sized.truncated:
            observed = (
                f"{sized.observation.exchange.status_name}, and only {counted:,} of {sized.tokens:,} tokens were read"
            )
            yield Fault(sized.observation, f"{_REFUSAL} of {limit.for_prompt:,} tokens", observed, cause="")
    if sent[0].fits and not (sent[0].tokens and sent[0].observation.reply.prompt_tokens):
        raise Inconclusive("a prompt over the limit was answered, with no token count to show whether it was cut")
    # Under --budget, the note does not wait for the slow cases that only other checks judge.
    noted = sent if route.session.budget.is_limited else everything_sent(route)
    yield Note("; ".join(f"{sized.observation.case}: {handling(sized)}" for sized in noted))


def _is_cut_by_count(route: ModelRoute) -> bool:
    with suppress(Inconclusive):
        return any(sized.truncated for sized in overflows(route))
    return False


@check(
    "context.server-error",
    "error",
    "A request at or over the context limit gets a server error",
    why="Any user can send a long prompt. Clients retry a 5xx unchanged, and never learn that it is too long.",
    fix="Count the tokens before scheduling the request, and answer 400 with the limit.",
    phase=Phase.CONTEXT_LIMIT,
    applies=has_a_context,
    hints=[_PHYSICAL_BATCH],
)
def server_error(route: ModelRoute) -> Iterator[Fault]:
    for sized in everything_sent(route):
        if sized.observation.crashed:
            yield Fault(sized.observation, _REFUSAL, cause="")


@check(
    "context.no-answer",
    "error",
    "A request at or over the context limit hangs or loses the connection",
    why="Any user can send a long prompt, and each one then holds a connection until its client gives up.",
    fix="Refuse a request that can never be scheduled. If the model is only slow on long prompts, raise --timeout.",
    phase=Phase.CONTEXT_LIMIT,
    applies=has_a_context,
)
def no_answer(route: ModelRoute) -> Iterator[Fault]:
    for sized in everything_sent(route):
        if sized.observation.hung or sized.observation.dropped:
            yield Fault(sized.observation, _REFUSAL, cause="")


@check(
    "context.empty-answer",
    "error",
    "A request over the context limit gets an empty 200",
    why="The caller gets neither an answer nor the reason.",
    fix="Answer 400 with the limit.",
    phase=Phase.CONTEXT_LIMIT,
    applies=has_a_context,
)
def empty_answer(route: ModelRoute) -> Iterator[Fault]:
    over = overflows(route)
    for sized in everything_sent(route):
        # A model may end at once, so a prompt that fits may get no text and a finish reason.
        if (
            sized.observation.is_empty
            and not sized.truncated
            and (sized in over or sized.observation.reply.finish is None)
        ):
            yield Fault(sized.observation, _REFUSAL, cause="")


@check(
    "context.hidden-error",
    "error",
    "A request over the context limit is refused inside a 200",
    why="The client sees a success with no text, and never learns that the prompt was too long.",
    fix="Check the length before sending the status line. The `hidden` family reports this fault when it is selected.",
    phase=Phase.CONTEXT_LIMIT,
    applies=has_a_context,
)
def hidden_error(route: ModelRoute) -> Iterator[Fault]:
    for sized in everything_sent(route):
        if sized.observation.hid_an_error and reporter_of(sized.observation).id not in route.session.settings.check_ids:
            yield Fault(sized.observation, _REFUSAL, cause="")


@check(
    "context.lower-than-advertised",
    "error",
    "The real context limit is lower than the advertised one",
    why="Clients size their prompts by the published limit, so prompts that should fit fail.",
    fix="Raise the setting behind the lower limit, such as the batch or cache size, or publish the real limit.",
    phase=Phase.CONTEXT_LIMIT,
    applies=has_a_context,
    fixer="configuration",
    hints=[Hint("tgi", "Check --max-input-tokens against --max-batch-prefill-tokens."), _PHYSICAL_BATCH],
)
def lower_than_advertised(route: ModelRoute) -> Iterator[Fault | Note]:
    limit = context_limit(route)
    if limit.source == SEARCHED:
        yield Note(f"no limit is published; a search found about {limit.tokens:,} tokens")
    elif not any(sized.fits for sized in nearly_full(route)):
        sized = well_under(route)
        if sized.fits:
            yield Note("a prompt just under the limit was not answered, but one at 90% of it was")
        elif sized.observation.is_empty and not sized.truncated:
            raise Inconclusive("prompts under the limit got no text, which may be the model's choice")
        elif sized.observation.status != 413 and not sized.observation.hung:
            expected = f"an answer to {sized.tokens:,} tokens, since {limit.source} says {limit.for_prompt:,}"
            cut = f"only {sized.observation.reply.prompt_tokens} tokens were read" if sized.truncated else None
            yield Fault(sized.observation, expected, cut, cause="")


@check(
    "context.window-shift",
    "warning",
    "Generation runs past the context limit",
    why="To make room, the server silently drops the start of the prompt in the middle of the answer.",
    fix="Turn context shifting off, so that the answer stops at the limit with the finish reason `length`.",
    phase=Phase.CONTEXT_LIMIT,
    applies=lambda route: has_a_context(route) and route.protocol.task is Task.GENERATE,
    fixer="configuration",
    hints=[
        Hint("ollama", 'Raise OLLAMA_CONTEXT_LENGTH, or send "shift": false to /api.', by_design=True),
        Hint("llama.cpp", "Start llama-server with --no-context-shift.", by_design=True),
    ],
)
def window_shift(route: ModelRoute) -> Iterator[Fault]:
    limit = context_limit(route)
    for sized in nearly_full(route):
        total = (sized.observation.reply.prompt_tokens or 0) + (sized.observation.reply.output_tokens or 0)
        if sized.fits and total > limit.tokens + 8 and limit.source != SEARCHED and not overflows(route)[0].fits:
            yield Fault(
                sized.observation, f"at most {limit.tokens:,} tokens in all", f"{total:,} tokens in all", cause=""
            )
