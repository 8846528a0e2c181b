"""What happens at the context limit."""

from collections.abc import Iterator
from contextlib import suppress

from infercheck.probe.boundary import (
    SEARCHED,
    context_limit,
    everything_sent,
    handling,
    has_a_context,
    long_conversation,
    nearly_full,
    overflows,
    well_under,
)
from infercheck.probe.check import Fault, Phase, Remark, check
from infercheck.probe.checks.hidden import reporter_of
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive
from infercheck.protocols.base import Task

_REFUSAL = "a 4xx that states the limit"


@check(
    "context.silent-truncation",
    "error",
    "An over-long prompt is cut without a word",
    why="The model answers from part of the input, often without its instructions, and the caller cannot tell.",
    fix="Turn truncation off so that the request is refused, or raise the context length.",
    phase=Phase.BOUNDARY,
    applies=has_a_context,
)
def silent_truncation(surface: Surface) -> Iterator[Fault | Remark]:
    sent, limit = overflows(surface), context_limit(surface)
    with suppress(Inconclusive):
        sent = sent + long_conversation(surface)
    for sized in sent:
        counted = sized.trial.reply.prompt_tokens
        if sized.truncated:
            observed = f"{sized.trial.exchange.status_name}, and only {counted:,} of {sized.tokens:,} tokens were read"
            yield Fault(sized.trial, f"{_REFUSAL} of {limit.for_prompt:,} tokens", observed, cause="")
    if sent[0].fits and not (sent[0].tokens and sent[0].trial.reply.prompt_tokens):
        raise Inconclusive("a prompt over the limit was answered, with no token count to show whether it was cut")
    yield Remark("; ".join(f"{sized.trial.case}: {handling(sized)}" for sized in everything_sent(surface)))


@check(
    "context.server-error",
    "error",
    "A request at or over the context limit gets a server error",
    why="Any user can send a long prompt. A 5xx is retried in full and hides that shortening it is the cure.",
    fix="Count the tokens before scheduling the request, and answer 400 with the limit.",
    phase=Phase.BOUNDARY,
    applies=has_a_context,
)
def server_error(surface: Surface) -> Iterator[Fault]:
    for sized in everything_sent(surface):
        if sized.trial.crashed:
            yield Fault(sized.trial, _REFUSAL, cause="")


@check(
    "context.no-answer",
    "error",
    "A request at or over the context limit hangs or loses the connection",
    why="Any user can send a long prompt, and each one then holds a connection until its client gives up.",
    fix="Refuse a request that can never be scheduled. If the model is only slow on long prompts, raise --timeout.",
    phase=Phase.BOUNDARY,
    applies=has_a_context,
)
def no_answer(surface: Surface) -> Iterator[Fault]:
    for sized in everything_sent(surface):
        if sized.trial.hung or sized.trial.dropped:
            yield Fault(sized.trial, _REFUSAL, cause="")


@check(
    "context.empty-answer",
    "error",
    "A request over the context limit gets an empty 200",
    why="The caller gets neither an answer nor the reason.",
    fix="Answer 400 with the limit.",
    phase=Phase.BOUNDARY,
    applies=has_a_context,
)
def empty_answer(surface: Surface) -> Iterator[Fault]:
    over = overflows(surface)
    for sized in everything_sent(surface):
        # A model may end at once, so a prompt that fits may get no text and a finish reason.
        if sized.trial.holds_nothing and not sized.truncated and (sized in over or sized.trial.reply.finish is None):
            yield Fault(sized.trial, _REFUSAL, cause="")


@check(
    "context.hidden-error",
    "error",
    "A request over the context limit is refused inside a 200",
    why="The client sees a success with no text, and never learns that the prompt was too long.",
    fix="Check the length before sending the status line. The `hidden` family reports this fault when it is selected.",
    phase=Phase.BOUNDARY,
    applies=has_a_context,
)
def hidden_error(surface: Surface) -> Iterator[Fault]:
    for sized in everything_sent(surface):
        if sized.trial.hid_an_error and reporter_of(sized.trial).id not in surface.session.settings.check_ids:
            yield Fault(sized.trial, _REFUSAL, cause="")


@check(
    "context.lower-than-advertised",
    "error",
    "The real context limit is lower than the advertised one",
    why="Clients size their prompts by the published figure, and fail in a range that they were promised.",
    fix="Raise the setting that holds it back (batch size, cache size), or publish the real limit.",
    phase=Phase.BOUNDARY,
    applies=has_a_context,
)
def lower_than_advertised(surface: Surface) -> Iterator[Fault | Remark]:
    limit = context_limit(surface)
    if limit.source == SEARCHED:
        yield Remark(f"no limit is published; a search found about {limit.tokens:,} tokens")
    elif not any(sized.fits for sized in nearly_full(surface)):
        sized = well_under(surface)
        if sized.fits:
            yield Remark("a prompt just under the limit was not answered, but one at 90% of it was")
        elif sized.trial.holds_nothing and not sized.truncated:
            raise Inconclusive("prompts under the limit got no text, which may be the model's choice")
        elif sized.trial.status != 413 and not sized.trial.hung:
            expected = f"an answer to {sized.tokens:,} tokens, since {limit.source} says {limit.for_prompt:,}"
            cut = f"only {sized.trial.reply.prompt_tokens} tokens were read" if sized.truncated else None
            yield Fault(sized.trial, expected, cut, cause="")


@check(
    "context.window-shift",
    "warning",
    "Generation runs past the context limit",
    why="To make room the server forgets the start of the prompt in mid-answer, and says nothing of it.",
    fix="Turn context shifting off, so that the answer stops at the limit with the finish reason `length`.",
    phase=Phase.BOUNDARY,
    applies=lambda surface: has_a_context(surface) and surface.protocol.task is Task.GENERATE,
)
def window_shift(surface: Surface) -> Iterator[Fault]:
    limit = context_limit(surface)
    for sized in nearly_full(surface):
        total = (sized.trial.reply.prompt_tokens or 0) + (sized.trial.reply.output_tokens or 0)
        if sized.fits and total > limit.tokens + 8 and limit.source != SEARCHED and not overflows(surface)[0].fits:
            yield Fault(sized.trial, f"at most {limit.tokens:,} tokens in all", f"{total:,} tokens in all", cause="")
