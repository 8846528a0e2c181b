"""Turns an entry under `expect` into a request, and compares the answer with it."""

import json
from dataclasses import replace

from infercheck.answers.expectations import unmet_expectation, with_model_name
from infercheck.answers.markers import without_reasoning
from infercheck.probe.client.observation import NO_LIMIT, Attempt, Observation, Purpose, quoted
from infercheck.probe.client.route import ModelRoute, all_routes
from infercheck.probe.expectation import Expectation
from infercheck.protocols.core.fields import merged
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option
from infercheck.results.redaction import excerpt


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


def attempt_for(route: ModelRoute, expectation: Expectation, room: int = 0) -> Attempt:
    """`room` is added to the expectation's `max_tokens`, for the model to reason in."""
    protocol, model, given = route.protocol, route.model, with_model_name(expectation.input, route.model.name)
    options = route.accepted(Option.TEMPERATURE) if route.works else {}
    spec = route.small(expectation.max_tokens + room, stream=expectation.stream, options=options)
    if protocol.task is Task.INFER:
        request = protocol.build(replace(model, sample=given), spec)
    elif isinstance(given, dict):
        request = protocol.wrap(model, merged(protocol.valid_body(model, spec), given), expectation.stream)
    else:
        prompt, *texts = map(str, given if isinstance(given, list) and given else [given])
        request = protocol.build(model, replace(spec, prompt=prompt, texts=tuple(texts) or spec.texts))
    if own := expectation.own_text:
        request, case = own.marking(request), expectation.name or own.origin.place
    else:
        case = expectation.name or excerpt(given if isinstance(given, str) else json.dumps(given), 60)
    timeout_s, limit = route.deadline_s(spec.max_tokens * expectation.repeat), protocol.max_tokens_in(request)
    return Attempt(case, request, Purpose.OWN, timeout_s=timeout_s, body_max_tokens=limit or NO_LIMIT)


def disagreement(expectation: Expectation, route: ModelRoute, observation: Observation) -> tuple[str, str] | None:
    """What was expected, and what was observed instead."""
    reply, name = observation.reply, route.model.name
    if not reply.ok:
        return "an answer", observation.summary
    answers_in_text = route.protocol.task in (Task.GENERATE, Task.TRANSCRIBE)
    text = reply.text if answers_in_text else observation.exchange.body.decode(errors="replace")
    # An answer is not right because the reasoning before it mentions the word, nor wrong because there is any.
    is_about_tags = any(
        each != without_reasoning(each)
        for each in filter(None, (expectation.equals, expectation.contains, expectation.regex))
    )
    if route.protocol.takes_messages and not is_about_tags:
        text = without_reasoning(text)
    wanted = unmet_expectation(expectation, text, reply.document, name)
    if wanted and (own := expectation.own_text):
        return f"the answer that {own.origin} describes", "another answer, which --save-replies would show"
    return None if wanted is None else (wanted, quoted(text, 300))
