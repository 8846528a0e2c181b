"""The general checks review every valid request, and what they find does not depend on how long the model reasons."""

import pytest

from infercheck.probe.client.observation import Purpose
from infercheck.probe.client.route import ModelRoute
from tests.mock.faults import error
from tests.mock.tampering import tampering
from tests.probe.planting import planted, probe, run_of, serving, worst


def crashes_when(is_met):
    return lambda request, answer: error(request, 500) if is_met(request.json) else answer(request)


def roles(body):
    messages = body.get("messages")
    return [
        message.get("role") for message in (messages if isinstance(messages, list) else ()) if isinstance(message, dict)
    ]


TRIGGERS = {
    "sampling": (lambda body: body.get("temperature") == 0.7, "response.server-error"),
    "penalties": (lambda body: body.get("presence_penalty") == 0.1, "response.server-error"),
    "$defs in a format": (lambda body: "$defs" in str(body.get("response_format")), "response.server-error"),
    "a long answer": (lambda body: body.get("max_tokens") == 600, "response.server-error"),
    "a system message": (lambda body: "system" in roles(body), "template.server-error"),
    "$defs in a tool": (lambda body: "$defs" in str(body.get("tools")), "tools.server-error"),
}


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_valid_request_that_fails_is_reported_once(trigger):
    is_met, check = TRIGGERS[trigger]
    with serving("openai-chat", crashes_when(is_met), context=2048) as server:
        assert worst(probe(server, "openai-chat")) == {check: "error"}


def test_only_requests_that_are_not_plainly_valid_escape_the_review(monkeypatch):
    escaped, call = set(), ModelRoute.call

    def watched(route, attempt):
        if route.works and attempt.purpose is Purpose.OWN and attempt.endpoint is None and attempt.spec:
            escaped.add(attempt.case)
        return call(route, attempt)

    monkeypatch.setattr(ModelRoute, "call", watched)
    with serving("openai-chat", context=2048) as server:
        probe(server, "openai-chat")
    assert {case for case in escaped if "disconnect" not in case and "image" not in case} == set()


def statuses(reasoning_tokens):
    with serving("openai-chat", context=4096, reasoning=True, reasoning_tokens=reasoning_tokens) as server:
        return {run.check: run.status for run in probe(server, "openai-chat").surfaces[0].checks}


@pytest.mark.parametrize("reasoning_tokens", [300, 900])
def test_the_catalogue_decides_the_same_however_long_the_model_reasons(reasoning_tokens):
    assert statuses(reasoning_tokens) == statuses(4)


@pytest.mark.parametrize("reasoning_tokens", [4, 300, 900])
@pytest.mark.parametrize(
    ("field", "check"),
    [
        ("stop", "parameter.stop"),
        ("logprobs", "parameter.logprobs"),
        ("response_format", "parameter.json-schema"),
        ("tool_choice", "parameter.tool-choice"),
    ],
)
def test_an_ignored_parameter_is_found_however_long_the_model_reasons(field, check, reasoning_tokens):
    def ignores(request, answer):
        request.json.pop(field, None)
        request.json.pop(f"top_{field}", None)
        return answer(request)

    with serving("openai-chat", ignores, context=4096, reasoning=True, reasoning_tokens=reasoning_tokens) as server:
        assert run_of(probe(server, "openai-chat", check), check).status == "found"


@pytest.mark.parametrize("reasoning_tokens", [4, 300, 900])
def test_an_answer_that_a_parameter_breaks_is_found_however_long_the_model_reasons(reasoning_tokens):
    def spoil(generation):
        if generation.ask.stops:
            generation.steps = [(kind, "!" * 40 if kind == "text" else text) for kind, text in generation.steps]

    mock = {"context": 4096, "reasoning": True, "reasoning_tokens": reasoning_tokens}
    result = planted("openai-chat", "output.with-parameter", tampering(after=spoil), **mock)
    assert worst(result) == {"output.with-parameter": "error"}
