"""What a gateway changes, against the server behind it."""

import random

import pytest

from tests.mock import MockServer, error, on
from tests.probe.drift.changed_models import dropping, editing_the_reply, findings, probe


@on("/chat/completions")
def samples(request, answer):
    """The mock is always greedy. This makes it sample, from the seed if there is one."""
    if request.json.get("temperature"):
        request.json["messages"][-1]["content"] += f" {random.Random(request.json.get('seed')).random()}"
    return answer(request)


def through(check, *faults, protocol="openai-chat", reasoning=False, reasoning_tokens=4, **options):
    model = {"reasoning": reasoning, "reasoning_tokens": reasoning_tokens, "context": 2048}
    with (
        MockServer("vllm", faults=[samples], **model) as reference,
        MockServer("vllm", faults=[*faults, samples], **model | options) as gateway,
    ):
        return findings(probe(gateway, check, reference=reference.url, protocol=protocol)).get(check)


@pytest.mark.parametrize(
    "name", ["seed", "temperature", "stop", "max_tokens", "n", "response_format", "tools", "stream_options"]
)
def test_a_dropped_parameter_is_named(name):
    assert through("drift.parameter-lost", dropping(name)).observed == f"`{name}` has no effect"


@pytest.mark.parametrize("reasoning_tokens", [4, 300, 900])
def test_the_same_is_lost_however_long_the_model_reasons(reasoning_tokens):
    lost = ("seed", "stop", "response_format")
    found = through("drift.parameter-lost", *map(dropping, lost), reasoning=True, reasoning_tokens=reasoning_tokens)
    assert [name for name in lost if f"`{name}`" in " ".join([found.observed, *found.cases])] == list(lost)


def test_a_faithful_gateway_loses_no_parameter():
    assert through("drift.parameter-lost") is None


def test_a_lost_route():
    hides = on("/v1/completions")(lambda request, answer: error(request, 404))
    finding = through("drift.route-lost", hides, protocol="openai-chat,openai-completions")
    assert finding.route == "POST /v1/completions"


def test_lost_fields_and_reasoning():
    def strip(body):
        del body["usage"]["total_tokens"]
        body["choices"][0]["message"] = {"role": "assistant", "content": "river"}

    finding = through("drift.field-lost", editing_the_reply(strip), reasoning=True)
    assert "`usage.total_tokens`" in finding.observed
    assert "the reasoning" in finding.observed


def test_a_lower_context_limit():
    assert through("drift.context-limit", context=256).observed.startswith("256 tokens")
    limits_the_body = on()(lambda request, answer: error(request, 413) if len(request.raw) > 3000 else answer(request))
    assert through("drift.context-limit", limits_the_body).observed.startswith("413")


def test_added_latency():
    assert "ms are added" in through("drift.added-latency", ttft=0.25).observed
