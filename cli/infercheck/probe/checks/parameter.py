"""Whether a parameter that is accepted is also honoured. Refusing one is honest, and passes."""

from collections.abc import Iterator

from infercheck.probe.cases.ignored_parameters import blame_cache, exceeds_max_tokens, max_tokens_fault
from infercheck.probe.cases.valid_requests import (
    GREEDY_TOKENS,
    LONG_ANSWER_PROMPTS,
    answer_unless_declined,
    greedy,
    max_tokens_of,
    options_of,
    ordinary_requests,
    reached_max_tokens,
    two_choices,
)
from infercheck.probe.check import Fault, Phase, check, does, offers
from infercheck.probe.client.observation import Declined, Inconclusive, Observation, answer_or_inconclusive, quoted
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import Option
from infercheck.results.probe import Severity

HONOUR_OR_REFUSE = "Honour the parameter, or refuse it with a 400. Check that no gateway drops it on the way."

# Elsewhere the parameter is a late addition that common clients do not send, so ignoring it is a warning.
_COMMONLY_ASKED_FOR_LOGPROBS = ("openai-chat", "openai-completions")


@check(
    "parameter.max-tokens",
    "error",
    "`max_tokens` is ignored",
    why="Cost and latency have no bound, and one request can hold a slot until the context is full.",
    fix=HONOUR_OR_REFUSE,
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: does(Task.GENERATE)(route) and route.protocol.max_tokens_field is not None,
)
def max_tokens(route: ModelRoute) -> Iterator[Fault]:
    is_renamed = route.model.dialect.max_tokens_name == "max_completion_tokens"
    if (
        is_renamed
        and offers(Option.MAX_COMPLETION_TOKENS)(route)
        and max_completion_tokens.id in route.session.settings.check_ids
    ):
        raise Declined("the server refuses `max_tokens`")
    sent = [each for each in ordinary_requests(route) if Option.MAX_COMPLETION_TOKENS not in options_of(each)]
    answered = [each for each in sent if each.answered]
    exceeded = [(each, excess) for each in answered if (excess := exceeds_max_tokens(each))]
    if exceeded and not route.protocol.reports_usage:
        raise Inconclusive("max_tokens had no effect, but on this route each model names its own parameters")
    for streamed in (False, True):
        # The largest limit that was exceeded tells the most: a raised minimum cannot explain a large one.
        if alike := [pair for pair in exceeded if pair[0].streamed == streamed]:
            yield max_tokens_fault(route, *max(alike, key=lambda pair: max_tokens_of(pair[0])))
    if not any(map(reached_max_tokens, answered)):
        raise Inconclusive("no answer was long enough to reach max_tokens")


@check(
    "parameter.max-completion-tokens",
    "error",
    "`max_completion_tokens` is ignored",
    why="Current OpenAI clients send the limit under this name only, so their requests have no limit at all.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.MAX_COMPLETION_TOKENS),
)
def max_completion_tokens(route: ModelRoute) -> Iterator[Fault]:
    # Streamed, so that we can disconnect if nothing limits it.
    options = {Option.MAX_COMPLETION_TOKENS: True, **route.accepted(Option.USAGE)}
    spec = route.small(3, prompt=LONG_ANSWER_PROMPTS[0], stream=True, options=options)
    observation = route.send("max_completion_tokens 3", spec)
    if observation.answered and (excess := exceeds_max_tokens(observation)):
        yield max_tokens_fault(route, observation, excess)
    elif answer_unless_declined(observation).finish is not Finish.LENGTH and not reached_max_tokens(observation):
        raise Inconclusive("the answer ended before it reached the limit")


def _stopped(route: ModelRoute, stream: bool) -> tuple[Observation, str]:
    """Asks again with a stop string cut from the model's own answer, across words so that it spans tokens."""
    text = answer_or_inconclusive(greedy(route)).text.removeprefix(LONG_ANSWER_PROMPTS[0])
    words = text.split(" ")
    spans = (" ".join(words[start : start + 3])[:-1] for start in range(1, len(words) - 4))
    stop = next((span for span in spans if len(span) > 6 and span == span.strip() and text.find(span) > 1), None)
    if stop is None:
        raise Inconclusive("the model's answer is too short to choose a stop string from")
    options = {Option.STOP: [stop], **route.accepted(Option.TEMPERATURE)}
    spec = route.small(GREEDY_TOKENS, prompt=LONG_ANSWER_PROMPTS[0], stream=stream, options=options)
    return route.send("a stop string", spec), stop


@check(
    "parameter.stop",
    "error",
    "A stop string is ignored",
    why="Agents and templates rely on it to end a turn; without it the model goes on to write the user's next turn.",
    fix="Match stop strings on the decoded text, across token boundaries.",
    applies=offers(Option.STOP),
)
def stop_string(route: ModelRoute) -> Iterator[Fault]:
    tried = [_stopped(route, stream) for stream in (False, True)]
    for observation, stop in tried:
        # Some servers end with the token that completes the stop string, which is a leak but still a stop.
        if observation.answered and len(observation.reply.text.partition(stop)[2].split()) > 1:
            yield Fault(observation, f"an end before {quoted(stop)}", quoted(observation.reply.text, 120), cause="")
    for observation, stop in tried:
        if stop not in answer_unless_declined(observation).text and reached_max_tokens(observation):
            raise Inconclusive("the model did not write the stop string again")


@check(
    "parameter.stop-leak",
    "warning",
    "A stop string, or its start, is left in the answer",
    why="Users see half a marker, and streamed answers differ from unstreamed ones.",
    fix="Hold back text that may be the start of a stop string until it is known not to be.",
    applies=lambda route: offers(Option.STOP)(route) and not route.protocol.keeps_stop_string,
)
def stop_leak(route: ModelRoute) -> Iterator[Fault]:
    for stream in (False, True):
        observation, stop = _stopped(route, stream)
        text = answer_unless_declined(observation).text.strip()
        before = greedy(route).reply.text.partition(stop)[0].strip()
        extra = text.removeprefix(before).strip()
        leaked = stop.startswith(extra) or (extra.startswith(stop) and len(extra.removeprefix(stop).split()) <= 1)
        if text.startswith(before) and extra and leaked and observation.reply.finish is Finish.STOP:
            yield Fault(observation, f"nothing of {quoted(stop)}", f"the answer ends with {quoted(extra)}", cause="")


@check(
    "parameter.choices",
    "error",
    "`n` is ignored",
    why="Code that votes among several answers gets one, or fails on the second.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.CHOICES),
)
def choices(route: ModelRoute) -> Iterator[Fault]:
    observation = two_choices(route)
    if (indexes := sorted(answer_unless_declined(observation).finishes)) != [0, 1]:
        fault = Fault(observation, "the choices 0 and 1", f"only the choices {indexes}")
        yield blame_cache(route, fault, lambda fresh: len(fresh.reply.finishes) == 2)


@check(
    "parameter.logprobs",
    "error",
    "A request for log probabilities is ignored",
    why="Evaluation and classification code fails on the missing values.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.LOGPROBS),
)
def logprobs(route: ModelRoute) -> Iterator[Fault]:
    # Sent first without the parameter, so that a response cache that ignores it shows.
    route.send("max_tokens 3", route.small(3))
    observation = route.send("logprobs with 2 alternatives", route.small(3, options={Option.LOGPROBS: 2}))
    reply = answer_unless_declined(observation)
    if not reply.text:
        raise Inconclusive("the model wrote no text")
    if not reply.logprob_counts:
        is_common = route.protocol.name in _COMMONLY_ASKED_FOR_LOGPROBS
        severity: Severity | None = None if is_common else "warning"
        fault = Fault(observation, "log probabilities for each token", "none", severity=severity)
        yield blame_cache(route, fault, lambda fresh: bool(fresh.reply.logprob_counts))
    elif max(reply.logprob_counts) < 2:
        yield Fault(observation, "2 alternatives for each token", "fewer", severity="warning")
