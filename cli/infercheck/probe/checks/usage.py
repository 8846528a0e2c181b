"""Whether the token counts can be believed."""

from collections.abc import Iterator

from infercheck.probe.check import Fault, Phase, check, offers
from infercheck.probe.samples import (
    answer_unless_declined,
    cap_of,
    everyday_requests,
    options_of,
    two_choices,
    written,
)
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive, Trial
from infercheck.protocols.ask import Option
from infercheck.protocols.base import Task
from infercheck.protocols.reply import Finish

_WHY = "Billing, quotas and context budgeting all go by these counts."


def _reports_usage(surface: Surface) -> bool:
    return surface.works and surface.protocol.reports_usage


def _answers(surface: Surface) -> list[Trial]:
    """Those that owe counts. Some servers fill the other streams with zeros."""
    on_request = Option.USAGE in surface.protocol.options
    answers = (trial for trial in everyday_requests(surface) if trial.reply.ok)
    return [each for each in answers if not (each.streamed and on_request) or Option.USAGE in options_of(each)]


@check(
    "usage.missing",
    "warning",
    "An answer has no token counts",
    why=_WHY,
    fix="Report usage with every answer, and in a stream whenever it is asked for.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_reports_usage,
)
def missing(surface: Surface) -> Iterator[Fault]:
    for trial in _answers(surface):
        reply = trial.reply
        if reply.prompt_tokens is None and reply.output_tokens is None and reply.total_tokens is None:
            yield Fault(trial, "token counts", "none in the stream" if trial.streamed else "none")
        elif reply.output_tokens is None and surface.protocol.task is Task.GENERATE:
            yield Fault(trial, "token counts", "no count of the output")


@check(
    "usage.wrong-count",
    "error",
    "The token counts are impossible",
    why=_WHY,
    fix="Count the prompt and the output separately, from the tokens themselves, and report their sum as the total.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_reports_usage,
)
def wrong_count(surface: Surface) -> Iterator[Fault]:
    generates = surface.protocol.task is Task.GENERATE
    for trial in _answers(surface):
        if fault := _wrong_input_count(trial) or (generates and _wrong_output_count(trial)):
            yield fault


def _wrong_input_count(trial: Trial) -> Fault | None:
    assert trial.attempt.ask
    reply = trial.reply
    prompt, output, total = reply.prompt_tokens, reply.output_tokens, reply.total_tokens
    if prompt is None:
        is_left_out = total is not None and total == output
        return Fault(trial, "a count of the prompt", "a total that is only the output") if is_left_out else None
    # No tokenizer makes one token of several words, on average.
    if 2 * prompt < (words := len(trial.attempt.ask.prompt.split())):
        return Fault(trial, f"about {words} prompt tokens or more", f"{prompt} prompt tokens")
    if total is not None and total != prompt + (output or 0) and (output is not None or not written(trial)):
        return Fault(trial, f"a total of {prompt} + {output or 0}", f"a total of {total}")
    if (reply.cached_tokens or 0) > prompt:
        return Fault(trial, f"at most {prompt} cached tokens", f"{reply.cached_tokens} cached tokens")
    return None


def _wrong_output_count(trial: Trial) -> Fault | None:
    reply, output, words = trial.reply, trial.reply.output_tokens, len(written(trial).split())
    cap, choices = cap_of(trial), max(len(reply.finishes), 1)
    if output is not None and words > 2 * output:
        return Fault(trial, f"about {words} output tokens or more", f"{output} output tokens for {words} words")
    # With more words than the cap, it is the cap that was ignored.
    if (output or 0) > (cap + 1) * choices and reply.finish is Finish.LENGTH and words <= cap:
        return Fault(trial, f"at most the cap of {cap * choices}", f"{output} output tokens for {words} words")
    return None


@check(
    "usage.inconsistent",
    "error",
    "The same request is counted differently",
    why=_WHY,
    fix="Count cached prompt tokens too, and share the counting code between the streamed and the unstreamed path.",
    level="gentle",
    applies=_reports_usage,
)
def inconsistent(surface: Surface) -> Iterator[Fault]:
    first = surface.baseline
    assert first and first.attempt.ask
    if not first.reply.prompt_tokens or first.attempt.ask != surface.small():
        raise Inconclusive("there are no counts to compare")
    twins = [surface.call(surface.attempt("the same request again", surface.small()))]
    twins += [surface.streamed_baseline()] if surface.protocol.streams else []
    for twin in (each for each in twins if each.reply.ok):
        pairs = [("prompt", first.reply.prompt_tokens, twin.reply.prompt_tokens)]
        if first.reply.finish is twin.reply.finish is Finish.LENGTH:
            pairs.append(("output", first.reply.output_tokens or 0, twin.reply.output_tokens))
        for side, before, now in pairs:
            if before and now and before != now:
                is_slight = abs(before - now) <= 1
                expected, observed = f"{before} {side} tokens, as the first time", f"{now} {side} tokens"
                yield Fault(twin, expected, observed, severity="warning" if is_slight else None)


@check(
    "usage.choices",
    "error",
    "Usage counts only some of the choices",
    why=_WHY,
    fix="Add up the output tokens of all the choices.",
    applies=offers(Option.CHOICES),
)
def choices(surface: Surface) -> Iterator[Fault]:
    trial = two_choices(surface)
    reply, cap = answer_unless_declined(trial), cap_of(trial)
    if list(reply.finishes.values()) != [Finish.LENGTH] * 2 or reply.output_tokens is None:
        raise Inconclusive("there are not two choices that both reached the cap, with usage")
    if reply.output_tokens <= cap:
        yield Fault(trial, f"{2 * cap} output tokens for two choices of {cap}", f"{reply.output_tokens} output tokens")
