"""The small valid requests that several checks look at."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infercheck.probe.check import Fault
from infercheck.probe.client.observation import Declined, Inconclusive, Observation, Purpose, answer_or_inconclusive
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.sender import Stopped
from infercheck.protocols.core.conversation import Tool
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import DeviationKind, Finish, Reply
from infercheck.protocols.core.request_spec import Option, RequestSpec

GREEDY_TOKENS = 16
LONG_ANSWER_PROMPTS = (
    "Write a long story about a lighthouse keeper. Once upon a time there was",
    "Explain at length how bread is made. The first thing that a baker does is",
)

WEATHER_TOOL = Tool(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string", "enum": ["Oslo", "Lima"]}}, "required": ["city"]},
)
WEATHER_PROMPT = "Call get_weather to find the weather in Oslo."
TOOL_TOKENS = 40
_START_OF_A_CALL_TOKENS = 8
FINISH_FOR_TOOL_CALLS = ("openai-chat", "anthropic-messages")
"""The protocols that have a finish reason for a tool call."""
_TOKENS_FOR_REASONING = 192


def streams_text(route: ModelRoute) -> bool:
    return route.works and route.protocol.streams and route.protocol.task is Task.GENERATE


def max_tokens_of(observation: Observation) -> int:
    return observation.attempt.spec.max_tokens if observation.attempt.spec else 0


def options_of(observation: Observation) -> Mapping[Option, Any]:
    return observation.attempt.spec.options if observation.attempt.spec else {}


def written(observation: Observation) -> str:
    """All that the model wrote, reasoning included. Some servers put the prompt before it."""
    prompt = observation.attempt.spec.prompt if observation.attempt.spec else ""
    return "".join(observation.reply.reasoning) + observation.reply.text.removeprefix(prompt)


def reached_max_tokens(observation: Observation) -> bool:
    """Whether the reply used up `max_tokens`. The counts are checked too, since the finish reason may be wrong."""
    reply = observation.reply
    return reply.finish is Finish.LENGTH or (reply.output_tokens or len(reply.output_times)) >= max_tokens_of(
        observation
    )


def answer_unless_declined(observation: Observation) -> Reply:
    if observation.refused:
        raise Declined(f"{observation.case}: refused with {observation.exchange.status_name}")
    return answer_or_inconclusive(observation)


def send_with_room_to_reason(route: ModelRoute, case: str, spec: RequestSpec) -> Observation:
    """Sends again with a larger `max_tokens` if reasoning used it all. Being costly, that is for the primary route."""
    observation = route.send(case, spec)
    if (
        route.is_primary
        and observation.reply.ok
        and reached_max_tokens(observation)
        and observation.reply.first_answer_at is None
    ):
        return route.send(case, replace(spec, max_tokens=_TOKENS_FOR_REASONING))
    return observation


def ordinary_requests(route: ModelRoute) -> list[Observation]:
    """Sends the route's ordinary requests if no check has yet, and returns every valid request sent so far."""
    with suppress(Stopped, Inconclusive):
        if route.works and route.protocol.streams:
            route.streamed_baseline()
        if route.works and route.protocol.task is Task.GENERATE:
            for stream in (route.protocol.streams, False):
                route.send("max_tokens 3", route.small(3, stream=stream))
    return route.sent(Purpose.VALID)


def greedy(route: ModelRoute, stream: bool = False, prompt: str = LONG_ANSWER_PROMPTS[0]) -> Observation:
    options = route.accepted(Option.TEMPERATURE, *[Option.USAGE] * stream)
    return route.send("a greedy answer", route.small(GREEDY_TOKENS, prompt=prompt, stream=stream, options=options))


def two_choices(route: ModelRoute) -> Observation:
    options = {Option.CHOICES: 2, **route.accepted(Option.USAGE)}
    return route.send("two choices", route.small(3, stream=route.protocol.streams, options=options))


def forced_tool_call(route: ModelRoute) -> Observation:
    options = {Option.TOOLS: (WEATHER_TOOL,), Option.TOOL_CHOICE: "named", **route.accepted(Option.TEMPERATURE)}
    spec = route.small(TOOL_TOKENS, prompt="Say hello.", stream=route.protocol.streams, options=options)
    return send_with_room_to_reason(route, "a forced tool call", spec)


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
    options = {Option.TOOLS: (WEATHER_TOOL,), **route.accepted(Option.TEMPERATURE)}
    spec = route.small(max_tokens, prompt=WEATHER_PROMPT, stream=route.protocol.streams, options=options)
    return route.send("a tool call", spec)


def forbidden_tool_call(route: ModelRoute) -> Observation:
    options = {Option.TOOLS: (WEATHER_TOOL,), Option.TOOL_CHOICE: "none", **route.accepted(Option.TEMPERATURE)}
    return route.send("tool_choice none", route.small(TOOL_TOKENS, prompt=WEATHER_PROMPT, options=options))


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
