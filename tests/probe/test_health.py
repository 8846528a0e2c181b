import contextlib
import functools
import itertools
import random
import threading

import pytest

from infercheck.probe.checks import health_disconnects
from infercheck.probe.client.sender import Sender
from tests.mock import MockServer, Response, error, hang, kill, on
from tests.probe.breaking import CHAT, answering, cases, crash, is_inference, words_in
from tests.probe.planting import planted, probe, run_of, serving, worst
from tests.probe.probing import found, run, states

EMBEDDINGS = "openai-embeddings"


def scopes(result):
    return [(each.check, each.protocol, each.model, each.route) for each in result.findings]


def breaks_after(trigger, failure, times=1):
    """The trigger itself is refused properly; everything after it fails."""
    seen = []

    def fault(request, answer):
        if is_inference(request) and len(seen) >= times:
            return failure(request)
        if trigger(request):
            seen.append(request)
        return answer(request)

    return fault


@pytest.mark.parametrize(
    ("place", "fault", "case"),
    [
        (CHAT, breaks_after(lambda r: r.json.get("max_tokens") == 0, kill, times=2), "max_tokens 0"),
        (CHAT, breaks_after(lambda r: "logit_bias" in r.json, crash), "logit_bias outside the vocabulary"),
        (CHAT, answering(kill, lambda r: r.json.get("top_logprobs", 0) > 21), "huge top_logprobs"),
        ("openai-completions", breaks_after(lambda r: words_in(r) > 2 * 256, crash), "a prompt 4 times the limit"),
        (EMBEDDINGS, answering(kill, lambda r: r.json.get("input") == []), "an empty batch"),
        ("tei-rerank", answering(kill, lambda r: r.json.get("texts") == []), "no texts"),
        ("kserve-v2", answering(kill, lambda r: b'"shape":[-1' in r.raw), "negative dimension"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_request_that_takes_the_server_down_is_named(place, fault, case):
    with serving(place, fault) as server:
        result = probe(server, place, "health.died", "status", "hidden", "context", level="disruptive")
    assert [each.check for each in result.findings] == ["health.died"]
    assert result.findings[0].cases[0].startswith(case)


def test_a_long_prompt_that_freezes_the_server_while_health_says_ready():
    with serving(EMBEDDINGS, breaks_after(lambda request: words_in(request) > 256, hang)) as server:
        result = probe(server, EMBEDDINGS, "health", "context", "hidden", timeout_s=1)
    assert found(result) == {"health.died", "health.ready-but-failing"}
    assert {each.cases[0] for each in result.findings} == {"a prompt just over the limit", "a known-good request"}


@pytest.mark.parametrize("failure", [kill, crash])
@pytest.mark.parametrize("after", [3, 12, 60])
def test_a_death_at_any_point_starts_no_cascade(failure, after):
    with MockServer("generic", faults=[breaks_after(is_inference, failure, after)]) as server:
        assert found(run(server.url, protocols=[CHAT])) == {"health.died"}


@pytest.mark.parametrize(("place", "failure"), [(CHAT, crash), ("kserve-v2", crash), (EMBEDDINGS, hang)])
def test_health_says_ready_while_inference_fails(place, failure):
    with serving(place, answering(failure, lambda request: True)) as server:
        assert found(probe(server, place, "health", level="gentle", timeout_s=1)) == {"health.ready-but-failing"}


def test_a_server_that_says_it_is_not_ready():
    with MockServer(ready=False, models={"m": "chat", "other": "chat"}) as server:
        result = run(server.url, protocols=[CHAT])
    assert (scopes(result), result.verdict) == ([("health.not-ready", None, None, "GET /health")], "fail")


@pytest.mark.parametrize("check", ["health.intermittent", "health.died"])
def test_the_servers_health_is_not_pinned_on_a_route_that_it_does_not_offer(check):
    calls = itertools.count()
    faults = {
        "health.intermittent": answering(crash, lambda request: request.path == "/generate" and next(calls) == 0),
        "health.died": breaks_after(lambda request: request.path == "/generate", crash),
    }
    refuses = answering(lambda request: error(request, 400), lambda request: request.path == "/generate")
    with MockServer("generic", faults=[faults[check], refuses]) as server:
        result = run(server.url, check, protocols=[CHAT, "tgi"])
    assert (states(result)["m", "tgi"], scopes(result)) == ("not-offered", [(check, None, None, "POST /generate")])


def test_waiting_lasts_until_the_whole_server_is_ready():
    asked = itertools.count()
    loading = on("/health", method="GET")(lambda r, answer: error(r, 503) if next(asked) < 3 else answer(r))
    with MockServer(faults=[loading]) as server:
        result = run(server.url, "health.not-ready", protocols=[CHAT], wait_s=60)
    assert (found(result), result.verdict) == (set(), "pass")


def test_a_required_protocol_that_is_not_offered():
    with MockServer() as server:
        result = run(server.url, "health.missing-protocol", protocols=[CHAT, "tgi"], required=(CHAT, "tgi"))
    assert [(each.check, each.protocol) for each in result.findings] == [("health.missing-protocol", "tgi")]


def every(nth, failure):
    count = itertools.count(1)
    return answering(failure, lambda request: next(count) % nth == 0)


def test_a_flaky_server_is_called_that_and_nothing_else():
    with MockServer("generic", faults=[every(5, crash)]) as server:
        assert found(run(server.url, protocols=[CHAT]), "error") == {"health.intermittent"}


def test_a_restart_is_not_blamed_on_the_requests_that_overlapped(monkeypatch):
    together = threading.Barrier(4, timeout=10)

    def dies_in_company(request):
        together.wait()
        kill(request)

    with contextlib.ExitStack() as servers:
        fault = answering(dies_in_company, lambda request: "x-request-id" in request.headers)
        first = servers.enter_context(MockServer(faults=[fault]))
        # It is back once the probe has found it gone and has paused.
        restart = functools.cache(lambda: servers.enter_context(MockServer(port=first.port)))
        monkeypatch.setattr(Sender, "pause", lambda *_: restart())
        result = run(first.url, "concurrency", "health.intermittent", "health.died", protocols=[CHAT])
    assert found(result) == {"health.intermittent"}


def test_one_dead_worker_among_several():
    count = itertools.count(1)
    with serving(EMBEDDINGS, answering(hang, lambda request: next(count) % 10 == 3)) as server:
        assert found(probe(server, EMBEDDINGS, "health", timeout_s=1)) == {"health.intermittent"}


def test_one_slow_reply_is_no_bad_replica():
    count = itertools.count(1)
    with serving(EMBEDDINGS, answering(hang, lambda request: next(count) == 3)) as server:
        result = probe(server, EMBEDDINGS, "health", timeout_s=1)
    assert (found(result), run_of(result, "health.intermittent").status) == (set(), "inconclusive")


def test_a_first_request_that_waits_for_the_model_to_load_is_no_fault():
    count = itertools.count()
    with serving(CHAT, answering(hang, lambda request: next(count) == 0)) as server:
        result = probe(server, CHAT, "health", level="gentle", timeout_s=1)
    assert (found(result), result.surfaces[0].state) == (set(), "working")


@pytest.mark.parametrize(
    ("status", "headers"), [(429, {}), (429, {"retry-after": "0"}), (503, {"retry-after": "0"}), (503, {})]
)
def test_overload_is_never_blamed_on_the_check_in_progress(status, headers):
    chance = random.Random(7)
    fault = answering(lambda request: Response({"error": "busy"}, status, headers), lambda r: chance.random() < 0.25)
    with MockServer("generic", faults=[fault]) as server:
        result = run(server.url, protocols=[CHAT])
    assert (found(result), result.verdict) == (set(), "pass")


@pytest.mark.parametrize("headers", [{}, {"retry-after": "3600"}, {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}])
def test_a_spent_quota_ends_the_probe_without_a_verdict(headers):
    fault = breaks_after(is_inference, lambda request: Response({"error": "quota"}, 429, headers), times=10)
    with MockServer("generic", faults=[fault]) as server:
        result = run(server.url, protocols=[CHAT])
    assert (found(result), result.verdict) == (set(), "invalid")
    assert "too busy" in result.problem.message
    assert len(server.posts()) < (20 if headers else 60)


def test_retry_after_is_honoured():
    open_again, early = threading.Event(), []

    @on()
    def busy_once(request, answer):
        if len(request.server.posts()) == 1:
            threading.Timer(0.1, open_again.set).start()
            return Response({"error": "busy"}, 429, {"retry-after": "0.6"})
        early.append(not open_again.is_set())
        return answer(request)

    assert worst(planted(EMBEDDINGS, "health", busy_once)) == {}
    assert early and not any(early)


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(health_disconnects, "_GRACE_S", 0.4)


@pytest.mark.usefixtures("short_grace")
@pytest.mark.parametrize(("place", "deaf_when_streamed"), [(CHAT, True), ("llamacpp", False), ("tgi", None)])
def test_work_that_goes_on_after_the_client_left(place, deaf_when_streamed):
    @on()
    def deaf(request, answer):
        request.cancellable = bool(request.json.get("stream")) is not deaf_when_streamed
        return answer(request)

    result = planted(place, "health.abandoned-work", deaf, itl=0.02, natural_length=200)
    expected = {
        True: {"a long answer whose client disconnects, streamed"},
        False: {"a long answer whose client disconnects"},
    }
    assert cases(result, "health.abandoned-work") == expected.get(deaf_when_streamed, set())


def test_abandoned_work_cannot_be_seen_without_metrics():
    no_metrics = on("/metrics", method="GET")(lambda request, answer: error(request, 404))
    assert run_of(planted(CHAT, "health.abandoned-work", no_metrics), "health.abandoned-work").status == "inconclusive"
