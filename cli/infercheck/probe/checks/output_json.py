"""Whether structured output is something that a client can parse and validate."""

from collections.abc import Iterator
from typing import Any

from infercheck.answers.structured import find_json_defect
from infercheck.probe.cases.known_answers import can_switch_thinking_off, modes
from infercheck.probe.cases.structured_output import CASES, FORMATS, endless_white_space, has_the_format, short_json
from infercheck.probe.cases.valid_requests import answer_unless_declined
from infercheck.probe.check import Diagnosis, Fault, Note, Phase, check
from infercheck.probe.client.ask import ask
from infercheck.probe.client.observation import Inconclusive, Observation, reached_max_tokens
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.request_spec import Option, RequestSpec


def _closed(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


# This is the shape that pydantic gives a nested model. Every value is bounded, so that even a poor model finishes.
_TRIP_SCHEMA = _closed(
    place={"$ref": "#/$defs/Place"},
    days={"type": "array", "items": {"type": "integer", "enum": [1, 2, 3]}, "minItems": 1, "maxItems": 2},
    paid={"anyOf": [{"type": "boolean"}, {"type": "null"}]},
) | {"$defs": {"Place": _closed(city={"type": "string", "enum": ["Paris", "Tokyo"]})}}
_PROMPTS = ("Describe a paid trip of 2 days to Paris, as JSON.", "Describe an unpaid trip of 3 days to Tokyo, as JSON.")
_SCHEMA_TOKENS = 64
_OBJECT_TOKENS = 16
_TAKEN_FOR_A_CALL = Diagnosis(
    "Structured output is lost when it is streamed",
    "The client gets no text to parse, though the same format works unstreamed.",
    "A tool-call parser whose calls are bare JSON, such as vLLM's --tool-call-parser llama3_json, takes any streamed "
    "reply that begins with `{` for a call, even with no tools offered. Have clients ask for JSON unstreamed, serve "
    "without that parser if none needs tools, or upgrade the server.",
    fixer="makers",
)


def _send(route: ModelRoute, option: Option, prompt: str, stream: bool, thinking: bool) -> Observation:
    """Without a schema the model may write at length, so only the start is read."""
    value, tokens = (_TRIP_SCHEMA, _SCHEMA_TOKENS) if option is Option.JSON_SCHEMA else (True, _OBJECT_TOKENS)
    spec = RequestSpec(
        prompt, tokens, stream=stream, options={option: value} | ({} if thinking else {Option.THINKING: False})
    )
    case = "a nested JSON schema" if value is _TRIP_SCHEMA else CASES[option]
    return ask(route, case if thinking else f"{case}, with thinking switched off", spec)


def _problem(observation: Observation, option: Option) -> str | None:
    reply, is_cut = observation.reply, reached_max_tokens(observation)
    if not observation.ran_the_model or observation.declines or (is_cut and not reply.text):
        return None
    if not reply.text.strip() and not is_cut:
        return "ends with all of its text in the reasoning field" if reply.reasoning else "has no text"
    schema = _TRIP_SCHEMA if option is Option.JSON_SCHEMA else {"type": "object"}
    if defect := find_json_defect(reply.text, schema, finished=not is_cut):
        return defect.detail
    return None if reply.text.lstrip()[:1] in ("{", "") else "does not begin as a JSON object"


def _is_lost_in_the_stream(observation: Observation, unstreamed: Observation) -> bool:
    reply = observation.reply
    return observation.streamed and not (reply.text.strip() or reply.reasoning) and bool(unstreamed.reply.text.strip())


def _faults(route: ModelRoute, option: Option) -> Iterator[Fault]:
    if fault := endless_white_space(route, option):
        yield fault
        return
    short = short_json(route, option)
    # The short request was unstreamed, so an unstreamed one is needed again only where that showed no JSON.
    ways = [(stream, True) for stream in (modes(route)[-1:] if short.reply.text.strip() else modes(route))]
    if option is Option.JSON_SCHEMA and can_switch_thinking_off(route):
        ways += [(stream, False) for stream in modes(route)]
    route.prepare(lambda way: _send(route, option, _PROMPTS[0], *way), ways)
    for way in ways:
        first = _send(route, option, _PROMPTS[0], *way)
        if (problem := _problem(first, option)) and _problem(_send(route, option, _PROMPTS[1], *way), option):
            yield Fault(
                first,
                "JSON in the reply's content" + (" that fits the schema" if option is Option.JSON_SCHEMA else ""),
                f"the reply {problem}, on {len(_PROMPTS)} prompts",
                cause="",
                diagnosis=_TAKEN_FOR_A_CALL if _is_lost_in_the_stream(first, short) else None,
                answer=first.reply.text or "".join(first.reply.reasoning),
                good_answer=short.reply.text if short.reply.text.strip() and not reached_max_tokens(short) else None,
            )


@check(
    "output.json",
    "error",
    "Structured output cannot be used",
    why="The client parses the reply's content without looking, and fails on it.",
    fix="For endless white space, use a grammar that limits it. For JSON in the reasoning field, have the grammar "
    "begin after the reasoning, or switch thinking off. Otherwise try another grammar backend.",
    phase=Phase.ANSWERS,
    applies=lambda route: route.works and not route.protocol.options.isdisjoint(FORMATS),
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint(
            "vllm",
            'For endless white space, start with --structured-outputs-config \'{"backend": "xgrammar", '
            '"disable_any_whitespace": true}\'. For JSON in the reasoning field, or broken JSON with thinking off, '
            "check --reasoning-parser and upgrade.",
        ),
        Hint(
            "sglang",
            "For endless white space, start with --constrained-json-disable-any-whitespace. Otherwise check "
            "--reasoning-parser, or try another --grammar-backend.",
        ),
    ],
)
def unusable_json(route: ModelRoute) -> Iterator[Fault | Note]:
    offered = [option for option in FORMATS if option in route.protocol.options]
    shorts = dict(zip(offered, route.each(lambda option: short_json(route, option), offered), strict=True))
    # The `parameter` family reports a format that is ignored altogether.
    applied = [
        option
        for option, short in shorts.items()
        if short.ran_the_model and (has_the_format(short, option) or not short.reply.text.strip())
    ]
    if not applied:
        if all(short.refused for short in shorts.values()):
            answer_unless_declined(next(iter(shorts.values())))
        raise Inconclusive("the server does not apply a JSON format on this route")
    for option in applied:
        if route.is_primary or option is applied[-1]:
            yield from _faults(route, option)
