"""The one way to ask the model something whose answer will be read: greedily, and with room to reason first."""

from dataclasses import replace

from infercheck.answers.markers import without_reasoning
from infercheck.answers.questions import known_question
from infercheck.answers.reasoning import LEAST_ROOM, has_only_reasoning, has_reasoning, most_room
from infercheck.probe.client.observation import Observation, max_tokens_of, reached_max_tokens
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.request_spec import Option, RequestSpec

PLAIN_CASE = "an easy question"
_HARDER = 3
"""A harder question than the one that the room was learned on may take this many times the room."""


def ask(route: ModelRoute, case: str, spec: RequestSpec, timeout_factor: float = 1) -> Observation:
    """`spec.max_tokens` is for the answer alone. An equal request that was sent before is not sent again."""
    greedy = route.accepted(Option.TEMPERATURE, *[Option.USAGE] * spec.stream)
    spec, room = replace(spec, options={**greedy, **spec.options}), room_to_reason(route)
    observation = route.send(
        case, replace(spec, max_tokens=spec.max_tokens + (room or 0)), timeout_factor=timeout_factor
    )
    if room is None or not (observation.reply.ok and reasoning_crowded_out_the_answer(observation, spec.max_tokens)):
        return observation
    more = min(spec.max_tokens + _HARDER * max(room, LEAST_ROOM), largest_max_tokens(route))
    if limit := route.probed.limit:
        more = min(more, limit.tokens - (observation.reply.prompt_tokens or 0) - 1)
    if more <= max_tokens_of(observation):
        return observation
    return route.send(case, replace(spec, max_tokens=more), timeout_factor=timeout_factor)


def room_to_reason(route: ModelRoute) -> int | None:
    """The tokens that `ask` adds for reasoning, learned once for each route. None if the reasoning never ends."""

    def learn() -> int | None:
        prompt, most = known_question(0).prompt(chat=route.protocol.takes_messages), largest_max_tokens(route)
        observation = route.send(PLAIN_CASE, RequestSpec(prompt, most, options=route.accepted(Option.TEMPERATURE)))
        if had_no_room_to_answer(observation):
            return None
        reply = observation.reply
        written = (
            reply.output_tokens or len("".join((*reply.reasoning, reply.text))) // 4
        ) + reply.tokens_only_in_total
        return min(2 * written, most)

    return route.once("room to reason", learn) if route.baseline and has_reasoning(route.baseline.reply) else 0


def largest_max_tokens(route: ModelRoute) -> int:
    """The limit for a request whose reply ends by itself, however long the model reasons."""
    assert route.baseline
    first, limit = route.baseline, route.probed.limit
    tokens_per_s = (first.reply.output_tokens or max_tokens_of(first)) / first.exchange.elapsed_s
    most = most_room(limit.tokens if limit else None, tokens_per_s * route.session.server.endpoint.timeout_s)
    # The limit may be found later, and the checks share replies only as long as the requests stay the same.
    return route.once("largest max_tokens", lambda: most)


def had_no_room_to_answer(observation: Observation) -> bool:
    reply = observation.reply
    return reached_max_tokens(observation) and (has_only_reasoning(reply) or not (reply.text or reply.tool_calls))


def reasoning_crowded_out_the_answer(observation: Observation, answer_tokens: int) -> bool:
    """An answer that was cut after its own share of tokens is as long as was wanted."""
    reply = observation.reply
    if not (reached_max_tokens(observation) and has_reasoning(reply)):
        return False
    answer = without_reasoning(reply.text) + "".join(call.arguments for call in reply.tool_calls.values())
    return len(answer.strip()) < 2 * answer_tokens
