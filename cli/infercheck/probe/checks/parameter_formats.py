"""Whether the parameters that give an answer its form are honoured: JSON, tool calls, encodings and sizes."""

import math
from collections.abc import Iterator

from infercheck.probe.cases.structured_output import endless_white_space, has_the_format, short_json
from infercheck.probe.cases.valid_requests import (
    WEATHER_TOOL,
    answer_unless_declined,
    any_tool_call,
    forbidden_tool_call,
    forced_tool_call,
    reached_max_tokens,
)
from infercheck.probe.check import Fault, check, offers
from infercheck.probe.checks.parameter import HONOUR_OR_REFUSE
from infercheck.probe.client.observation import Inconclusive, quoted
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.request_spec import Option
from infercheck.results.probe import Severity

# A late addition there, which common clients do not send, so ignoring it is a warning.
_RARELY_ASKED_FOR_A_SCHEMA = ("anthropic-messages",)


def _format_faults(route: ModelRoute, option: Option, expected: str, severity: Severity | None) -> Iterator[Fault]:
    observation = short_json(route, option)
    text = answer_unless_declined(observation).text.strip()
    if fault := endless_white_space(route, option):
        yield fault
    elif not text or (text.startswith("<think") and reached_max_tokens(observation)):
        raise Inconclusive("the model wrote no answer within max_tokens")
    elif not has_the_format(observation, option):
        yield Fault(observation, expected, quoted(text), cause="", severity=severity)


@check(
    "parameter.json-object",
    "error",
    "JSON mode is ignored, or gives no JSON",
    why="Callers parse the answer without checking it, and fail on prose.",
    fix="Enable constrained decoding, or refuse the format with a 400.",
    applies=offers(Option.JSON_OBJECT),
)
def json_object(route: ModelRoute) -> Iterator[Fault]:
    return _format_faults(route, Option.JSON_OBJECT, "a JSON object", None)


@check(
    "parameter.json-schema",
    "error",
    "A JSON schema is ignored, or gives no JSON",
    why="Callers rely on the schema instead of validating, and pass bad data on.",
    fix="Enable constrained decoding, or refuse the format with a 400.",
    applies=offers(Option.JSON_SCHEMA),
)
def json_schema(route: ModelRoute) -> Iterator[Fault]:
    severity: Severity | None = "warning" if route.protocol.name in _RARELY_ASKED_FOR_A_SCHEMA else None
    return _format_faults(route, Option.JSON_SCHEMA, "JSON that fits the schema", severity)


@check(
    "parameter.tool-choice",
    "error",
    "`tool_choice` is ignored",
    why="An agent gets prose where it must have a call, or runs a tool that it had ruled out.",
    fix="Enforce the choice, or refuse it with a 400.",
    applies=offers(Option.TOOL_CHOICE),
)
def tool_choice(route: ModelRoute) -> Iterator[Fault]:
    # Ruling out a call proves nothing on a model that makes none anyway.
    if any_tool_call(route).reply.tool_calls:
        forbidden = forbidden_tool_call(route)
        if forbidden.reply.tool_calls:
            yield Fault(forbidden, "no tool call", "a tool call", cause="")
    forced = forced_tool_call(route)
    reply, expected = answer_unless_declined(forced), f"a call of {WEATHER_TOOL.name}"
    if reply.tool_calls:
        return
    if not reached_max_tokens(forced):
        yield Fault(forced, expected, f"no call, but {quoted(reply.text)}", cause="")
    elif reply.text.lstrip()[:1].isalpha() and not reply.reasoning:
        # Some servers let the model say a few words first, so a call might still have come.
        yield Fault(forced, expected, f"no call within max_tokens, but {quoted(reply.text)}", "", "warning")
    else:
        raise Inconclusive("the answer reached max_tokens before any tool call")


@check(
    "parameter.base64",
    "error",
    "`encoding_format: base64` is ignored or wrong",
    why="OpenAI's clients ask for it by default, and some decode whatever comes into a shorter, meaningless vector.",
    fix="Send the vector as base64 of little-endian 32-bit floats, or refuse the format with a 400.",
    applies=offers(Option.BASE64),
)
def base64_vectors(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    observation = route.send("base64 vectors", route.small(options={Option.BASE64: True}))
    plain = route.baseline.reply.vectors[0]
    if not answer_unless_declined(observation).base64:
        yield Fault(observation, "a base64 string", "a list of numbers")
    elif len(vector := observation.reply.vectors[0]) != len(plain):
        yield Fault(observation, f"{len(plain)} values, as with floats", f"{len(vector)} values")
    elif not math.dist(vector, plain) <= 0.1 * math.hypot(*plain):
        yield Fault(observation, "the same values as with floats", "other values")


@check(
    "parameter.dimensions",
    "error",
    "`dimensions` is ignored",
    why="The vectors do not fit the index that was made for the size asked.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.DIMENSIONS),
)
def dimensions(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    half = max(len(route.baseline.reply.vectors[0]) // 2, 1)
    observation = route.send("half the dimensions", route.small(options={Option.DIMENSIONS: half}))
    if (size := len(answer_unless_declined(observation).vectors[0])) != half:
        yield Fault(observation, f"{half} values", f"{size} values")


@check(
    "parameter.top-n",
    "error",
    "`top_n` is ignored",
    why="Callers put every result into the next prompt, the irrelevant ones included.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.TOP_N),
)
def top_n(route: ModelRoute) -> Iterator[Fault]:
    observation = route.send("top_n 2", route.small(options={Option.TOP_N: 2}))
    if (count := len(answer_unless_declined(observation).scores)) != 2:
        yield Fault(observation, "2 results", f"{count} results")
