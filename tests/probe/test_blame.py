"""A finding names the request and the cause that earned it, and a check passes only on what it saw."""

import itertools
import json

import pytest

from infercheck.probe.checks import health_disconnects
from tests.mock import MockServer, Response, error, hang, kill, on
from tests.probe.breaking import CHAT, answering, cases, crash, is_inference, refusing
from tests.probe.planting import planted, probe, run_of, serving, worst
from tests.probe.probing import found, run, states


@pytest.mark.parametrize(("place", "slow_requests"), [(CHAT, 2), ("openai-embeddings", 1)])
def test_a_model_that_loads_for_longer_than_the_timeout_is_no_fault(place, slow_requests):
    count = itertools.count()
    with serving(place, answering(hang, lambda request: next(count) < slow_requests)) as server:
        result = probe(server, place, "health", "response", level="gentle", timeout_s=0.5)
    assert (found(result), result.surfaces[0].state) == (set(), "working")


def test_a_check_that_met_a_timeout_has_not_passed():
    with serving(CHAT, answering(hang, lambda request: request.json.get("top_p") == 2)) as server:
        result = probe(server, CHAT, "status.server-error", "hidden.error-body", "response.malformed", timeout_s=0.5)
    statuses = {each.check: each.status for each in result.surfaces[0].checks}
    assert statuses == {
        "status.server-error": "inconclusive",
        "hidden.error-body": "inconclusive",
        "response.malformed": "passed",
    }
    assert run_of(result, "status.server-error").note == "top_p 2, streamed timed out"


def test_no_review_passes_after_the_probe_was_cut_short():
    with serving(CHAT, answering(kill, lambda request: request.json.get("top_p") == 2)) as server:
        result = probe(server, CHAT, "status", "hidden")
    assert {each.status for each in result.surfaces[0].checks} == {"inconclusive"}


def freezing_after(is_trigger):
    triggered = []

    def fault(request, answer):
        if triggered and is_inference(request):
            return crash(request)
        triggered.extend([request] * is_trigger(request))
        return answer(request)

    return fault


@pytest.mark.parametrize("fault", [lambda when: answering(kill, when), freezing_after])
def test_the_command_for_a_death_is_the_streamed_request_that_caused_it(fault):
    with serving(CHAT, fault(lambda request: request.json.get("n") == 0 and "stream" in request.json)) as server:
        assert found(probe(server, CHAT, "health.died", "status")) == set()
        (finding,) = probe(server, CHAT, "health.died", "status", level="disruptive").findings
    assert finding.cases == ["n 0, streamed"]
    assert '"n":0' in finding.curl and '"stream":true' in finding.curl


def test_a_death_with_several_candidates_says_so():
    with serving(CHAT, freezing_after(lambda request: request.json.get("stop") == 7)) as server:
        (finding,) = probe(server, CHAT, "health.died", "status").findings
    assert "not known" in finding.observed and "stop is a number, streamed" in finding.cases


def test_a_disconnect_that_freezes_the_server_is_named_without_metrics():
    def frozen(request):
        return any(earlier.client_left for earlier in request.server.log)

    with MockServer("generic", faults=[answering(crash, frozen)], itl=0.01, natural_length=200) as server:
        (finding,) = run(server.url, "health.died", "health.abandoned-work", protocols=[CHAT]).findings
    assert finding.cases == ["a request whose client disconnects at the first token, streamed"]
    assert "--max-time 0." in finding.curl


@pytest.mark.parametrize("ignores_disconnects", [True, False])
def test_a_decision_goes_on_after_a_disconnect(monkeypatch, ignores_disconnects):
    monkeypatch.setattr(health_disconnects, "_GRACE_S", 0.3)

    @on()
    def slow(request, answer):
        request.cancellable = not ignores_disconnects
        request.engine.ttft = 1.0 if len(request.json["questions"]) > 8 else 0
        return answer(request)

    result = planted("decisions", "health.abandoned-work", slow)
    assert run_of(result, "health.abandoned-work").status == ("found" if ignores_disconnects else "passed")


@pytest.mark.parametrize(("raised", "severity"), [(lambda asked: max(asked, 16), "warning"), (lambda _: 16, "error")])
def test_a_raised_minimum_is_told_from_a_fixed_default(raised, severity):
    @on()
    def gateway(request, answer):
        request.json["max_tokens"] = raised(request.json["max_tokens"])
        return answer(request)

    (finding,) = planted("anthropic-messages", "parameter.max-tokens", gateway, natural_length=200).findings
    assert (finding.severity, "no bound" in finding.why) == (severity, severity == "error")


@pytest.mark.parametrize(("field", "check"), [("max_tokens", "max-tokens"), ("logprobs", "logprobs")])
def test_a_response_cache_that_leaves_a_parameter_out_of_its_key_is_named(field, check):
    first_requests = {}

    @on()
    def cache(request, answer):
        key = json.dumps({name: value for name, value in request.json.items() if name != field})
        request.json = first_requests.setdefault(key, request.json)
        return answer(request)

    (finding,) = planted("openai-completions", f"parameter.{check}", cache, natural_length=200).findings
    assert (finding.severity, finding.title) == ("error", "A response cache ignores a parameter")


@pytest.mark.parametrize("body", [b"null", b"{}"])
def test_a_gateway_that_turns_a_late_refusal_into_a_200_with_nothing(body):
    def is_out_of_range(request):
        return request.json.get("presence_penalty") == 3

    result = planted(CHAT, "hidden", answering(lambda request: Response(body), is_out_of_range))
    assert worst(result) == {"hidden.empty-answer": "error"}
    assert "presence_penalty 3" in cases(result, "hidden.empty-answer")


def test_an_empty_prompt_that_gets_a_server_error():
    result = planted("openai-completions", "status", refusing(crash, lambda request: request.json.get("prompt") == ""))
    assert cases(result, "status.server-error") == {"an empty prompt", "an empty prompt, streamed"}


def test_a_predictive_model_gets_the_wrong_protocol_under_an_empty_openai_list():
    fault = answering(lambda request: error(request, 500), lambda request: request.path.startswith("/openai/v1/"))
    empty = on("/openai/v1/models", method="GET")(lambda request, answer: Response({"object": "list", "data": []}))
    with MockServer("kserve", faults=[empty, fault], models={"sum": "tensor"}) as server:
        result = run(server.url, "mismatch", protocols=[CHAT, "kserve-v1"])
    assert [(each.check, each.route) for each in result.findings] == [
        ("mismatch.server-error", "POST /openai/v1/chat/completions")
    ]
    assert states(result)["sum", "kserve-v1"] == "working"


def test_a_server_that_refuses_a_small_max_tokens_is_still_probed():
    def is_small(request):
        return type(asked := request.json.get("max_output_tokens")) is int and asked < 16

    fault = answering(lambda request: error(request, 400, "max_output_tokens must be >= 16"), is_small)
    with serving("openai-responses", fault) as server:
        result = probe(server, "openai-responses", "health", "context", "parameter.max-tokens")
    assert (found(result), result.surfaces[0].state) == (set(), "working")


def test_a_feature_that_is_slow_on_its_first_use_is_not_blamed_on_a_replica_or_on_concurrency():
    count = itertools.count()
    with serving(
        CHAT, answering(hang, lambda request: "response_format" in request.json and next(count) == 0)
    ) as server:
        checks = ("health.intermittent", "concurrency.overlap-failure", "parameter.json-object")
        assert found(probe(server, CHAT, *checks, timeout_s=0.5)) == set()
