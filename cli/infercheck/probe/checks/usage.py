"""Whether the token counts can be believed."""

from collections.abc import Iterator

from infercheck.probe.cases.valid_requests import answer_unless_declined, ordinary_requests, two_choices
from infercheck.probe.check import Fault, Phase, check, offers
from infercheck.probe.client.observation import Inconclusive, Observation, max_tokens_of, options_of, written
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import Option
from infercheck.protocols.core.token_counts import checked_output_count, prompt_count_fault

_WHY = "Billing, quotas and context budgeting all depend on these counts."


def _reports_usage(route: ModelRoute) -> bool:
    return route.works and route.protocol.reports_usage


def _answers(route: ModelRoute) -> list[Observation]:
    """The replies that must have token counts. Some servers fill the other streams' usage with zeros."""
    on_request = Option.USAGE in route.protocol.options
    answers = (observation for observation in ordinary_requests(route) if observation.reply.ok)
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
    harm="conformance",
)
def missing(route: ModelRoute) -> Iterator[Fault]:
    for observation in _answers(route):
        reply = observation.reply
        if reply.prompt_tokens is None and reply.output_tokens is None and reply.total_tokens is None:
            yield Fault(observation, "token counts", "none in the stream" if observation.streamed else "none")
        elif reply.output_tokens is None and route.protocol.task is Task.GENERATE:
            yield Fault(observation, "token counts", "no count of the output")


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
    generates = route.protocol.task is Task.GENERATE
    for observation in _answers(route):
        if fault := _wrong_input_count(observation) or (generates and _wrong_output_count(observation)):
            yield fault
        elif reason := _why_not_believed(route, observation):
            yield Fault(observation, "counts of tokens", reason)


def _why_not_believed(route: ModelRoute, observation: Observation) -> str | None:
    """The rules by which `load` rejects a count, such as one in characters."""
    judged = route.protocol, observation.exchange.request, observation.reply
    generates = route.protocol.task is Task.GENERATE
    return prompt_count_fault(*judged) or (checked_output_count(*judged).fault if generates else None)


def _counts_reasoning_in_total(observation: Observation) -> bool:
    """Gemini and xAI leave reasoning out of the output's count. It is declared, or else fits within `max_tokens`."""
    reply = observation.reply
    if not (reply.finishes and (beside := reply.tokens_only_in_total)):
        return False
    return beside == reply.reasoning_tokens or beside + (reply.output_tokens or 0) <= max_tokens_of(observation)


def _wrong_input_count(observation: Observation) -> Fault | None:
    reply, spec = observation.reply, observation.attempt.spec
    prompt, output, total = reply.prompt_tokens, reply.output_tokens, reply.total_tokens
    if prompt is None:
        is_left_out = total is not None and total == output
        return (
            Fault(observation, "a count of the prompt", "a total that counts only the output") if is_left_out else None
        )
    # No tokenizer makes one token of several words, on average.
    # A long prompt may have been cut, which the `context` checks report.
    words = len(spec.prompt.split()) if spec else 0
    if 2 * prompt < words and observation.attempt.subject != "context":
        return Fault(observation, f"about {words} prompt tokens or more", f"{prompt} prompt tokens")
    adds_up = total in (None, prompt + (output or 0)) or _counts_reasoning_in_total(observation)
    if not adds_up and (output is not None or not written(observation)):
        return Fault(observation, f"a total of {prompt} + {output or 0}", f"a total of {total}")
    if (reply.cached_tokens or 0) > prompt:
        return Fault(observation, f"at most {prompt} cached tokens", f"{reply.cached_tokens} cached tokens")
    return None


def _wrong_output_count(observation: Observation) -> Fault | None:
    reply, output, words = observation.reply, observation.reply.output_tokens, len(written(observation).split())
    max_tokens, choices = max_tokens_of(observation), max(len(reply.finishes), 1)
    if output is not None and words > 2 * (output + reply.tokens_only_in_total):
        return Fault(observation, f"about {words} output tokens or more", f"{output} output tokens for {words} words")
    # With more words than max_tokens, it is max_tokens that was ignored.
    if (output or 0) > (max_tokens + 1) * choices and reply.finish is Finish.LENGTH and words <= max_tokens:
        return Fault(
            observation, f"at most {max_tokens * choices} output tokens", f"{output} output tokens for {words} words"
        )
    return None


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
