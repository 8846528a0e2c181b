"""Whether the token counts can be believed."""

from collections.abc import Iterator

from infercheck.probe.check import Fault, Phase, check, offers
from infercheck.probe.samples import everyday_requests, streamed_twin, two_choices
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive, Trial, answer_or_inconclusive
from infercheck.protocols.ask import Option
from infercheck.protocols.base import Task
from infercheck.protocols.reply import Finish

_WHY = "Billing, quotas and context budgeting all go by these counts."


def _reports_usage(surface: Surface) -> bool:
    return surface.works and surface.protocol.reports_usage


def _answers(surface: Surface) -> list[Trial]:
    return [trial for trial in everyday_requests(surface) if trial.reply.ok]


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
        reply, options = trial.reply, trial.attempt.ask.options if trial.attempt.ask else {}
        is_due = not trial.streamed or Option.USAGE in options or Option.USAGE not in surface.protocol.options
        if is_due and reply.prompt_tokens is None and reply.output_tokens is None and reply.total_tokens is None:
            yield Fault(trial, "token counts", "none in the stream" if trial.streamed else "none")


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
    for trial in _answers(surface):
        assert trial.attempt.ask
        reply, words = trial.reply, len(trial.reply.text.split())
        prompt, output, total = reply.prompt_tokens, reply.output_tokens, reply.total_tokens
        cap = trial.attempt.ask.max_tokens * max(len(reply.finishes), 1)
        if (prompt is not None and prompt <= 0) or (prompt is None and total is not None and total == output):
            yield Fault(trial, "a positive count for the prompt", f"{prompt or 'no'} prompt tokens")
        elif total is not None and prompt is not None and total != prompt + (output or 0):
            yield Fault(trial, f"a total of {prompt} + {output or 0}", f"a total of {total}")
        elif prompt is not None and (reply.cached_tokens or 0) > prompt:
            yield Fault(trial, f"at most {prompt} cached tokens", f"{reply.cached_tokens} cached tokens")
        elif output is None or surface.protocol.task is not Task.GENERATE:
            continue
        elif output < 0 or words > 2 * output:
            yield Fault(trial, f"about {words} output tokens or more", f"{output} output tokens for {words} words")
        elif output > cap + 1 and reply.finish is Finish.LENGTH and words <= cap and not reply.reasoning:
            yield Fault(trial, f"at most the cap of {cap}", f"{output} output tokens for {words} words")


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
    twins += [streamed_twin(surface)] if surface.protocol.streams else []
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
    if trial.refused:
        return
    reply = answer_or_inconclusive(trial)
    assert trial.attempt.ask
    if list(reply.finishes.values()) != [Finish.LENGTH] * 2 or reply.output_tokens is None:
        raise Inconclusive("there are not two choices that both reached the cap, with usage")
    cap = trial.attempt.ask.max_tokens
    if reply.output_tokens <= cap:
        yield Fault(trial, f"{2 * cap} output tokens for two choices of {cap}", f"{reply.output_tokens} output tokens")
