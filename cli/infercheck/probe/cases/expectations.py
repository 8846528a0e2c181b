"""Turns an entry under `expect` into a request, and compares the answer with it."""

import json
import math
import re
from dataclasses import replace
from typing import Any

from infercheck.probe.client.observation import Attempt, Observation, Purpose, quoted
from infercheck.probe.client.route import ModelRoute, all_routes
from infercheck.probe.expectation import Expectation
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.fields import merged
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option
from infercheck.results.redaction import excerpt

_MODEL_NAME = re.compile(r"\$model_name\b|\$\{model_name\}")


def expectations_of(route: ModelRoute) -> list[Expectation]:
    return [
        each
        for each in route.session.target.expectations
        if route in routes_for(each, all_routes(route.probed.target_models))
    ]


def routes_for(expectation: Expectation, routes: list[ModelRoute]) -> list[ModelRoute]:
    """One route for each model that answers the protocol. If none does, any route, so that the check fails."""
    fitting = [
        each
        for each in routes
        if each.protocol.name == expectation.protocol
        and expectation.variant in (None, each.protocol.variant)
        and (each.protocol.streams or not expectation.stream)
        and (expectation.model is None or each.model.name in (expectation.model, f"{expectation.model}:latest"))
    ]
    by_model = {each.model.name: each for each in reversed(fitting) if each.works}
    return list(by_model.values()) or fitting[:1]


def attempt_for(route: ModelRoute, expectation: Expectation) -> Attempt:
    protocol, model, given = route.protocol, route.model, _filled(expectation.input, route.model.name)
    options = route.accepted(Option.TEMPERATURE) if route.works else {}
    spec = route.small(expectation.max_tokens, stream=expectation.stream, options=options)
    if protocol.task is Task.INFER:
        request = protocol.build(replace(model, sample=given), spec)
    elif isinstance(given, dict):
        request = protocol.wrap(model, merged(protocol.body(model, spec), given), expectation.stream)
    else:
        prompt, *texts = map(str, given if isinstance(given, list) and given else [given])
        request = protocol.build(model, replace(spec, prompt=prompt, texts=tuple(texts) or spec.texts))
    case = expectation.name or excerpt(given if isinstance(given, str) else json.dumps(given), 60)
    return Attempt(case, request, Purpose.OWN, timeout_s=route.deadline_s(expectation.max_tokens * expectation.repeat))


def disagreement(expectation: Expectation, route: ModelRoute, observation: Observation) -> tuple[str, str] | None:
    """What was expected, and what was observed instead."""
    reply, name = observation.reply, route.model.name
    if not reply.ok:
        return "an answer", observation.summary
    generates = route.protocol.task is Task.GENERATE
    text = reply.text if generates else observation.exchange.body.decode(errors="replace")
    observed = quoted(text, 300)
    if expectation.equals is not None and text.strip() != (wanted := _filled(expectation.equals, name)).strip():
        return f"exactly {quoted(wanted, 300)}", observed
    if expectation.contains is not None and (wanted := _filled(expectation.contains, name)) not in text:
        return f"text with {quoted(wanted, 300)}", observed
    if expectation.regex is not None and not re.search(_filled(expectation.regex, re.escape(name)), text):
        return f"a match for {expectation.regex}", observed
    if expectation.json_value is not None:
        wanted = _filled(expectation.json_value, name)
        documents = (reply.document, parse_or_none(text.encode()))
        if not any(_matches(wanted, document, expectation.tolerance) for document in documents):
            return f"JSON with {excerpt(json.dumps(wanted))}", observed
    return None


def _filled(value: Any, model_name: str) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, model_name) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, model_name) for item in value]
    return _MODEL_NAME.sub(lambda _: model_name, value) if isinstance(value, str) else value


def _matches(wanted: Any, found: Any, tolerance: float) -> bool:
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(
            key in found and _matches(item, found[key], tolerance) for key, item in wanted.items()
        )
    if isinstance(wanted, list):
        same_length = isinstance(found, list) and len(found) == len(wanted)
        return same_length and all(_matches(a, b, tolerance) for a, b in zip(wanted, found, strict=True))
    if type(wanted) in (int, float) and type(found) in (int, float):
        return math.isclose(wanted, found, rel_tol=0, abs_tol=tolerance)
    return type(wanted) is type(found) and bool(wanted == found)
