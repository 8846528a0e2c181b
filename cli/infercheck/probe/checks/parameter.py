"""Whether a parameter that is accepted is also honoured. Refusing one is honest, and passes."""

from collections.abc import Iterator

from infercheck.probe.check import Fault, Phase, check, does, offers
from infercheck.probe.samples import (
    GREEDY_CAP,
    LONG_ANSWER_PROMPTS,
    answer_unless_declined,
    cap_of,
    everyday_requests,
    greedy,
    options_of,
    reached_cap,
    two_choices,
    written,
)
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive, Trial, answer_or_inconclusive, quoted
from infercheck.protocols.ask import Option
from infercheck.protocols.base import Task
from infercheck.protocols.exchange import Ending
from infercheck.protocols.reply import Finish

HONOUR_OR_REFUSE = "Honour the parameter, or refuse it with a 400. Check that no gateway drops it on the way."

# Elsewhere the parameter is a late addition that common clients do not send, so ignoring it is a warning.
_COMMONLY_ASKED_FOR_LOGPROBS = ("openai-chat", "openai-completions")


def _past_the_cap(trial: Trial) -> str | None:
    """Two signs must agree, or wrong usage and a chatty tokenizer would each be taken for an ignored cap."""
    reply, cap, words = trial.reply, cap_of(trial), len(written(trial).split())
    if trial.exchange.ending is Ending.LEFT and words > cap:
        return f"still writing after {len(reply.output_times)} events"
    if words > cap and (reply.output_tokens or 0) > (cap + 1) * max(len(reply.finishes), 1):
        return f"{reply.output_tokens} tokens"
    return f"{words} words" if words > 2 * cap + 2 else None


@check(
    "parameter.max-tokens",
    "error",
    "The token cap is ignored",
    why="Cost and latency have no bound, and one request can hold a slot until the context is full.",
    fix=HONOUR_OR_REFUSE,
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.GENERATE),
)
def max_tokens(surface: Surface) -> Iterator[Fault]:
    capped = [each for each in everyday_requests(surface) if Option.OTHER_CAP_NAME not in options_of(each)]
    for trial in capped:
        if trial.answered and (excess := _past_the_cap(trial)):
            if not surface.protocol.reports_usage:
                raise Inconclusive("the cap had no effect, but on this route each model names its own parameters")
            yield Fault(trial, f"at most {cap_of(trial)} tokens", excess, cause="")
    if not any(trial.answered and reached_cap(trial) for trial in capped):
        raise Inconclusive("no answer reached its cap")


@check(
    "parameter.max-completion-tokens",
    "error",
    "`max_completion_tokens` is ignored",
    why="Current OpenAI clients send the cap under this name only, so their requests have no cap at all.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.OTHER_CAP_NAME),
)
def max_completion_tokens(surface: Surface) -> Iterator[Fault]:
    # Streamed, so that we can leave if there is no cap.
    options = {Option.OTHER_CAP_NAME: True, **surface.accepted(Option.USAGE)}
    ask = surface.small(3, prompt=LONG_ANSWER_PROMPTS[0], stream=True, options=options)
    trial = surface.ask("max_completion_tokens 3", ask)
    if trial.answered and (excess := _past_the_cap(trial)):
        yield Fault(trial, "at most 3 tokens", excess, cause="")
    elif answer_unless_declined(trial).finish is not Finish.LENGTH and not reached_cap(trial):
        raise Inconclusive("the answer ended before the cap")


def _stopped(surface: Surface, stream: bool) -> tuple[Trial, str]:
    """Asks again with a stop string cut from the model's own answer, across words so that it spans tokens."""
    text = answer_or_inconclusive(greedy(surface)).text.removeprefix(LONG_ANSWER_PROMPTS[0])
    words = text.split(" ")
    spans = (" ".join(words[start : start + 3])[:-1] for start in range(1, len(words) - 4))
    stop = next((span for span in spans if len(span) > 6 and span == span.strip() and text.find(span) > 1), None)
    if stop is None:
        raise Inconclusive("the model's answer is too short to choose a stop string from")
    options = {Option.STOP: [stop], **surface.accepted(Option.TEMPERATURE)}
    ask = surface.small(GREEDY_CAP, prompt=LONG_ANSWER_PROMPTS[0], stream=stream, options=options)
    return surface.ask("a stop string", ask), stop


@check(
    "parameter.stop",
    "error",
    "A stop string is ignored",
    why="Agents and templates rely on it to end a turn; without it the model writes the other side's lines too.",
    fix="Match stop strings on the decoded text, across token boundaries.",
    applies=offers(Option.STOP),
)
def stop_string(surface: Surface) -> Iterator[Fault]:
    tried = [_stopped(surface, stream) for stream in (False, True)]
    for trial, stop in tried:
        # Some servers end with the token that completes the stop string, which is a leak but still a stop.
        if trial.answered and len(trial.reply.text.partition(stop)[2].split()) > 1:
            yield Fault(trial, f"an end before {quoted(stop)}", quoted(trial.reply.text, 120), cause="")
    for trial, stop in tried:
        if stop not in answer_unless_declined(trial).text and reached_cap(trial):
            raise Inconclusive("the model did not write the stop string again")


@check(
    "parameter.stop-leak",
    "warning",
    "A stop string, or its start, is left in the answer",
    why="Users see half a marker, and streamed answers differ from unstreamed ones.",
    fix="Hold back text that may be the start of a stop string until it is known not to be.",
    applies=lambda surface: offers(Option.STOP)(surface) and not surface.protocol.keeps_stop_string,
)
def stop_leak(surface: Surface) -> Iterator[Fault]:
    for stream in (False, True):
        trial, stop = _stopped(surface, stream)
        text = answer_unless_declined(trial).text.strip()
        before = greedy(surface).reply.text.partition(stop)[0].strip()
        extra = text.removeprefix(before).strip()
        leaked = stop.startswith(extra) or (extra.startswith(stop) and len(extra.removeprefix(stop).split()) <= 1)
        if text.startswith(before) and extra and leaked and trial.reply.finish is Finish.STOP:
            yield Fault(trial, f"nothing of {quoted(stop)}", f"the answer ends with {quoted(extra)}", cause="")


@check(
    "parameter.choices",
    "error",
    "`n` is ignored",
    why="Code that votes among several answers gets one, or fails on the second.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.CHOICES),
)
def choices(surface: Surface) -> Iterator[Fault]:
    trial = two_choices(surface)
    if sorted(answer_unless_declined(trial).finishes) != [0, 1]:
        yield Fault(trial, "the choices 0 and 1", f"only the choices {sorted(trial.reply.finishes)}")


@check(
    "parameter.logprobs",
    "error",
    "A request for log probabilities is ignored",
    why="Evaluation and classification code fails on the missing figures.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.LOGPROBS),
)
def logprobs(surface: Surface) -> Iterator[Fault]:
    trial = surface.ask("logprobs with 2 alternatives", surface.small(3, options={Option.LOGPROBS: 2}))
    reply = answer_unless_declined(trial)
    if not reply.text:
        raise Inconclusive("the model wrote no text")
    if not reply.logprob_counts:
        is_common = surface.protocol.name in _COMMONLY_ASKED_FOR_LOGPROBS
        yield Fault(trial, "log probabilities for each token", "none", severity=None if is_common else "warning")
    elif max(reply.logprob_counts) < 2:
        yield Fault(trial, "2 alternatives for each token", "fewer", severity="warning")
