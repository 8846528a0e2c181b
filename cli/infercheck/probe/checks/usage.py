"""Whether the token counts can be believed."""

from collections.abc import Callable, Iterator

from infercheck.probe.cases.usage_faults import missing_count, owes_counts, untrue_count
from infercheck.probe.cases.valid_requests import answer_unless_declined, ordinary_requests, two_choices
from infercheck.probe.check import Fault, Phase, check, offers
from infercheck.probe.client.observation import Inconclusive, Observation, max_tokens_of
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import Option

_WHY = "Billing, quotas and context budgeting all depend on these counts."


def _reports_usage(route: ModelRoute) -> bool:
    return route.works and route.protocol.reports_usage


def _faults(route: ModelRoute, judge: Callable[[ModelRoute, Observation], Fault | None]) -> Iterator[Fault]:
    return filter(None, (judge(route, each) for each in ordinary_requests(route) if owes_counts(route, each)))


@check(
    "usage.missing",
    "warning",
    "An answer has no token counts",
    why=_WHY,
    fix="Report usage with every answer, and in a stream whenever it is asked for.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_reports_usage,
    harm="conformance",
)
def missing(route: ModelRoute) -> Iterator[Fault]:
    return _faults(route, missing_count)


@check(
    "usage.wrong-count",
    "error",
    "The token counts are impossible",
    why=_WHY,
    fix="Count the prompt and the output separately, from the tokens themselves, and report their sum as the total.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_reports_usage,
    harm="conformance",
)
def wrong_count(route: ModelRoute) -> Iterator[Fault]:
    return _faults(route, untrue_count)


@check(
    "usage.inconsistent",
    "error",
    "The same request is counted differently",
    why=_WHY,
    fix="Count cached prompt tokens too, and share the counting code between the streamed and the unstreamed path.",
    level="gentle",
    applies=_reports_usage,
    harm="conformance",
)
def inconsistent(route: ModelRoute) -> Iterator[Fault]:
    first = route.baseline
    assert first and first.attempt.spec
    if not first.reply.prompt_tokens or first.attempt.spec != route.attempt("", route.small()).spec:
        raise Inconclusive("there are no counts to compare")
    twins = [route.call(route.attempt("the same request again", route.small()))]
    twins += [route.streamed_baseline()] if route.protocol.streams else []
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
    harm="conformance",
    hints=[
        Hint("llama.cpp", "llama-server counts the tokens of each choice separately; send one request for each answer.")
    ],
)
def choices(route: ModelRoute) -> Iterator[Fault]:
    observation = two_choices(route)
    reply, max_tokens = answer_unless_declined(observation), max_tokens_of(observation)
    if list(reply.finishes.values()) != [Finish.LENGTH] * 2 or reply.output_tokens is None:
        raise Inconclusive("this needs two choices that both reach max_tokens, and their usage")
    if reply.output_tokens <= max_tokens:
        yield Fault(
            observation,
            f"{2 * max_tokens} output tokens for two choices of {max_tokens}",
            f"{reply.output_tokens} output tokens",
        )
