"""Sends the requests that make a model call tools, each unstreamed and streamed."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from infercheck.answers.defects import DefectKind
from infercheck.answers.markers import find_marker
from infercheck.answers.tool_calls import CallDefect, find_call_defects
from infercheck.probe.cases.accounting import lost_tools, send_padded
from infercheck.probe.cases.conversations import ONE_TOOL
from infercheck.probe.cases.tool_definitions import ASK_WEATHER, BOOKING, CLOCK, SNIPPETS, TRIP, WEATHER, file_writer
from infercheck.probe.cases.tool_forms import STANDARD_FORMS, Form, drawn_form
from infercheck.probe.cases.valid_requests import forced_tool_call
from infercheck.probe.client.ask import ask
from infercheck.probe.client.observation import (
    Declined,
    Inconclusive,
    Observation,
    options_of,
    reached_max_tokens,
)
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.conversation import Tool
from infercheck.protocols.core.request_spec import Option, RequestSpec

CALL_TOKENS = 96
_CONTEXT_FOR_A_FORM = 1024
_EXPLORING_S_FOR_A_FORM, _MOST_DRAWN_FORMS = 30, 12


class Wording(NamedTuple):
    prompt: str
    tools: tuple[Tool, ...]


@dataclass(frozen=True, eq=False)
class CallCase:
    name: str
    wordings: tuple[Wording, Wording]
    """The second is sent only to confirm what the first has shown."""
    options: Mapping[Option, Any] = field(default_factory=dict)
    form: Form | None = None
    """Set if the tool's schema is generated, and so can be shrunk."""


def _case(name: str, tools: tuple[Tool, ...], first: str, second: str, choice: str | None = None) -> CallCase:
    return CallCase(
        name, (Wording(first, tools), Wording(second, tools)), {Option.TOOL_CHOICE: choice} if choice else {}
    )


def _writing(snippet: str) -> Wording:
    return Wording(f"Call write_file with exactly this text:\n{snippet}", (file_writer(snippet),))


CHOSEN = _case("a call that the model chooses", (CLOCK, WEATHER), *ASK_WEATHER)
PARALLEL = _case(
    "two calls at once",
    (WEATHER,),
    "Call get_weather for Oslo and for Lima, both at once.",
    "What is the weather in Rome and in Tokyo? Use get_weather for both now.",
)
NO_PARAMETERS = _case(
    "a call of a tool without parameters", (CLOCK,), "Call get_time to find the time.", "What time is it? Use get_time."
)
TYPED = _case(
    "a call with numbers, a boolean and a string of digits",
    (BOOKING,),
    "Call book_room for 3 nights with breakfast, a budget of 99.5 and the postcode 10115.",
    "Use book_room: 2 nights, no breakfast, budget 150.5, postcode 75001.",
)
NESTED = _case(
    "a call with an object, an array and an optional value",
    (TRIP,),
    f"Call {TRIP.name} to start in Oslo, with one of the stops in Oslo, for 4 days.",
    f"Use {TRIP.name}: start in Lima, one stop in Lima, 6 days.",
)
ESCAPES = CallCase("a call with quotes, line breaks and non-ASCII text", (_writing(SNIPPETS[0]), _writing(SNIPPETS[1])))
# The prompts invite no call, or a call of the other tool, so that only `tool_choice` can bring about the right one.
REQUIRED = _case("`tool_choice` required", (WEATHER,), "Say hello.", "Say goodbye.", "required")
NAMED = _case(
    "`tool_choice` naming one of two tools", (CLOCK, WEATHER), "What time is it?", "Tell me the time.", "named"
)


def send_call(
    route: ModelRoute, case: str, spec: RequestSpec, stream: bool, max_tokens: int = CALL_TOKENS
) -> Observation:
    return ask(route, case, replace(spec, max_tokens=max_tokens, stream=stream))


def defects_of(observation: Observation, protocol: str) -> list[CallDefect]:
    options, finished = options_of(observation), not reached_max_tokens(observation)
    return find_call_defects(
        observation.reply, options[Option.TOOLS], protocol, finished=finished, forced=Option.TOOL_CHOICE in options
    )


def has_sound_call(observation: Observation, protocol: str) -> bool:
    reply = observation.reply
    return reply.ok and bool(reply.tool_calls) and not defects_of(observation, protocol)


def spec_of(case: CallCase, wording: int = 0) -> RequestSpec:
    prompt, tools = case.wordings[wording]
    return RequestSpec(prompt, options={Option.TOOLS: tools, **case.options})


def both_ways(route: ModelRoute, case: CallCase, wording: int = 0) -> list[Observation]:
    """The unstreamed request and, where the route can stream, its streamed twin."""
    ways = (False, True) if route.working_stream() else (False,)
    return route.each(lambda stream: send_call(route, case.name, spec_of(case, wording), stream), ways)


def with_options(case: CallCase, name: str, options: Mapping[Option, Any]) -> CallCase:
    return CallCase(name, case.wordings, {**case.options, **options})


def tried_to_call(observation: Observation) -> bool:
    """Whether the model wrote a call, even if the server did not deliver it as one."""
    reply = observation.reply
    text = "".join(reply.reasoning) + reply.text
    return bool(reply.tool_calls or find_marker(DefectKind.TOOL_MARKUP, text))


def require_tools(route: ModelRoute) -> None:
    """Ends the check unless the route takes tools in some form, and shows them to the model."""
    offered = send_padded(route, ONE_TOOL)
    if not offered.ran_the_model and not _can_force(route):
        if offered.refused:
            raise Declined(f"tools: refused with {offered.exchange.status_name}")
        raise Inconclusive(f"a request with a tool: {offered.summary}")
    if lost_tools(route):
        raise Inconclusive("the tools never reach the model")


def _can_force(route: ModelRoute) -> bool:
    return Option.TOOL_CHOICE in route.protocol.options and bool(forced_tool_call(route).reply.tool_calls)


def chooses_to_call(route: ModelRoute) -> bool:
    return any(map(tried_to_call, both_ways(route, CHOSEN)))


def call_cases(route: ModelRoute) -> list[CallCase]:
    """The cases worth their tokens on this route. A model that never chooses to call gets forced calls only."""
    require_tools(route)
    forced = [REQUIRED, NAMED] if Option.TOOL_CHOICE in route.protocol.options else []
    if chooses_to_call(route):
        return [CHOSEN, PARALLEL, NO_PARAMETERS, TYPED, NESTED, ESCAPES, *forced, *_form_cases(route)]
    if not (route.is_primary and _can_force(route)):
        return [CHOSEN, *forced]
    forms = _form_cases(route)
    shapes = (NO_PARAMETERS, ESCAPES) if forms else (NO_PARAMETERS, ESCAPES, TYPED, NESTED)
    return [CHOSEN, *forced, *(with_options(each, f"{each.name}, forced", NAMED.options) for each in shapes), *forms]


def _form_cases(route: ModelRoute) -> list[CallCase]:
    """Calls of generated tools, forced in whichever way works. With a small context, only the first route has them."""
    limit, settings = route.probed.limit, route.session.settings
    if (limit and limit.tokens < _CONTEXT_FOR_A_FORM) or (route.has_small_context and not route.is_primary):
        return []
    options: Mapping[Option, Any] = {}
    if _can_force(route):
        options = NAMED.options
    elif Option.TOOL_CHOICE in route.protocol.options and both_ways(route, REQUIRED)[0].reply.tool_calls:
        options = REQUIRED.options
    chance = random.Random(f"{settings.seed} {route.protocol.name}")
    drawn = min(math.ceil((settings.explore_s or 0) / _EXPLORING_S_FOR_A_FORM), _MOST_DRAWN_FORMS)
    standard = STANDARD_FORMS[:1] if route.has_small_context else STANDARD_FORMS
    return [_form_case(form, options) for form in (*standard, *(drawn_form(chance) for _ in range(drawn)))]


def _form_case(form: Form, options: Mapping[Option, Any]) -> CallCase:
    first, second = (Wording(form.prompt(wording), (form.tool,)) for wording in range(2))
    return CallCase(f"a {'forced ' * bool(options)}call with {form.words}", (first, second), options, form)


def smallest_case(case: CallCase, still_fails: Callable[[CallCase], bool]) -> CallCase:
    if case.form is None:
        return case
    return _form_case(case.form.shrunk(lambda form: still_fails(_form_case(form, case.options))), case.options)
