"""The small valid requests that several checks look at."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from infercheck.probe.cases.tool_definitions import WEATHER
from infercheck.probe.check import Fault
from infercheck.probe.client.ask import ask
from infercheck.probe.client.observation import Declined, Inconclusive, Observation, Purpose, answer_or_inconclusive
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.sender import Stopped
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import DeviationKind, Reply
from infercheck.protocols.core.request_spec import Option

GREEDY_TOKENS = 16
LONG_ANSWER_PROMPTS = (
    "Write a long story about a lighthouse keeper. Once upon a time there was",
    "Explain at length how bread is made. The first thing that a baker does is",
)

WEATHER_PROMPT = "Call get_weather to find the weather in Oslo."
TOOL_TOKENS = 40
_FORCED, _INVITED, _FORBIDDEN = SIMPLE_CALLS = ("a forced tool call", "a tool call", "tool_choice none")
_START_OF_A_CALL_TOKENS = 8


def streams_text(route: ModelRoute) -> bool:
    return route.works and route.protocol.streams and route.protocol.task is Task.GENERATE


def answer_unless_declined(observation: Observation) -> Reply:
    if observation.refused:
        raise Declined(f"{observation.case}: refused with {observation.exchange.status_name}")
    return answer_or_inconclusive(observation)


def ordinary_requests(route: ModelRoute) -> list[Observation]:
    """Sends the route's ordinary requests if no check has yet, and returns the valid requests left to review."""
    with suppress(Stopped, Inconclusive):
        if route.works and route.protocol.streams:
            route.streamed_baseline()
        if route.works and route.protocol.task is Task.GENERATE:
            for stream in (route.protocol.streams, False):
                route.send("max_tokens 3", route.small(3, stream=stream))
    return route.unreported(Purpose.VALID)


def greedy(route: ModelRoute, stream: bool = False, prompt: str = LONG_ANSWER_PROMPTS[0]) -> Observation:
    return ask(route, "a greedy answer", route.small(GREEDY_TOKENS, prompt=prompt, stream=stream))


def two_choices(route: ModelRoute) -> Observation:
    options = {Option.CHOICES: 2, **route.accepted(Option.USAGE)}
    return route.send("two choices", route.small(3, stream=route.protocol.streams, options=options))


def forced_tool_call(route: ModelRoute) -> Observation:
    options: dict[Option, Any] = {Option.TOOLS: (WEATHER,), Option.TOOL_CHOICE: "named"}
    spec = route.small(TOOL_TOKENS, prompt="Say hello.", stream=route.protocol.streams, options=options)
    return ask(route, _FORCED, spec)


def any_tool_call(route: ModelRoute) -> Observation:
    """Forced if the server can force one, and otherwise only invited."""
    if Option.TOOL_CHOICE in route.protocol.options and (forced := forced_tool_call(route)).reply.tool_calls:
        return forced
    return invited_tool_call(route)


def invited_tool_call(route: ModelRoute) -> Observation:
    """If the model called nothing on its first route, another route's reply is read only until it begins alike."""
    first = next((each for each in route.probed.routes if each.works and Option.TOOLS in each.protocol.options), route)
    if first is not route and _is_prose(invited_tool_call(first).reply):
        start = _invite_a_call(route, _START_OF_A_CALL_TOKENS)
        if _is_prose(start.reply) and invited_tool_call(first).reply.text.startswith(start.reply.text):
            return start
    return _invite_a_call(route, TOOL_TOKENS)


def _is_prose(reply: Reply) -> bool:
    return reply.ok and bool(reply.text.strip()) and not (reply.tool_calls or reply.reasoning)


def _invite_a_call(route: ModelRoute, max_tokens: int) -> Observation:
    options: dict[Option, Any] = {Option.TOOLS: (WEATHER,)}
    spec = route.small(max_tokens, prompt=WEATHER_PROMPT, stream=route.protocol.streams, options=options)
    return ask(route, _INVITED, spec)


def forbidden_tool_call(route: ModelRoute) -> Observation:
    options: dict[Option, Any] = {Option.TOOLS: (WEATHER,), Option.TOOL_CHOICE: "none"}
    return ask(route, _FORBIDDEN, route.small(TOOL_TOKENS, prompt=WEATHER_PROMPT, options=options))


def deviation_faults(route: ModelRoute, kind: DeviationKind, expected: str, streamed: bool) -> Iterator[Fault]:
    """Yields a fault for each reply, streamed or not as asked, that has this kind of deviation."""
    sent = [observation for observation in ordinary_requests(route) if observation.streamed == streamed]
    answered = [observation for observation in sent if observation.exchange.succeeded]
    if sent and not answered:
        reason = Declined if all(observation.refused for observation in sent) else Inconclusive
        raise reason(f"no {'streamed' if streamed else 'unstreamed'} request was answered")
    for observation in answered:
        details = [deviation.detail for deviation in observation.reply.deviations if deviation.kind is kind]
        if details and not observation.hid_an_error:
            yield Fault(observation, expected, "; ".join(details[:6]))
    if streamed:
        require_a_whole_stream(route)


def require_a_whole_stream(route: ModelRoute) -> None:
    """Where even the plainest stream fails, which another check reports, there is too little of it to call sound."""
    answer_unless_declined(route.streamed_baseline())
