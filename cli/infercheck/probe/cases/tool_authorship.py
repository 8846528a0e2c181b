"""Finds proof that the model itself wrote a bad tool call, so that the server is not blamed for passing it on."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infercheck.answers.markers import after_tool_markup
from infercheck.probe.client.observation import Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.request_spec import Option

_DECODER = json.JSONDecoder()


def has_miswritten_call(text: str) -> bool:
    """Whether tool-call markup holds broken JSON. A parser can only leave such a call as text."""
    payloads = (each.lstrip() for each in after_tool_markup(text))
    return any(_is_broken(each) for each in payloads if re.match(r"\[?\s*\{", each))


def _is_broken(payload: str) -> bool:
    try:
        _, end = _DECODER.raw_decode(payload)
    except (ValueError, RecursionError):
        return True
    return payload[end:].lstrip().startswith("}")


def model_wrote_names(route: ModelRoute, observation: Observation) -> bool:
    generated = _generated_text(route, observation)
    return all(json.dumps(call.name) in generated for call in observation.reply.tool_calls.values())


def model_wrote_arguments(route: ModelRoute, observation: Observation) -> bool:
    generated = _generated_text(route, observation)
    written = [_canonical(each) for each in _objects_in(generated)]
    return all(
        call.name in generated and _canonical(parse_or_none(call.arguments.encode())) in written
        for call in observation.reply.tool_calls.values()
    )


def _generated_text(route: ModelRoute, observation: Observation) -> str:
    """Repeats the request with logprobs, whose tokens show what the model wrote before the server parsed it."""
    spec = observation.attempt.spec
    able = (
        each for each in route.probed.routes if each.works and {Option.TOOLS, Option.LOGPROBS} <= each.protocol.options
    )
    if spec is None or (witness := next(able, None)) is None:
        return ""
    options = {option: value for option, value in spec.options.items() if option is not Option.USAGE}
    spec = replace(spec, stream=False, options=options | {Option.LOGPROBS: 1})
    reply = witness.send("a tool call, with logprobs", spec, Purpose.OWN).reply
    return "".join(each.token for each in reply.logprobs)


def _objects_in(text: str) -> Iterator[Any]:
    for opening in re.finditer(r"\{", text):
        with suppress(ValueError, RecursionError):
            yield _DECODER.raw_decode(text, opening.start())[0]


def _canonical(value: Any) -> str:
    """Compares as JSON does. In Python, 1 equals True."""
    return json.dumps(value, sort_keys=True)
