"""One bad replica behind an address that otherwise works."""

import itertools
import random

import pytest

from infercheck.probe.client import intermittent
from tests.mock import MockServer, Response, drop, error, hang
from tests.probe.breaking import CHAT, answering, cases, crash
from tests.probe.probing import found, run, states

CHECKS = ("health", "context", "response", "mismatch", "concurrency.overlap-failure")


def status(code):
    return lambda request: error(request, code)


def round_robin(replicas, bad=0):
    turns = itertools.count()
    return lambda: next(turns) % replicas == bad


def at_random(replicas, seed=1):
    chance = random.Random(seed)
    return lambda: chance.randrange(replicas) == 0


def bad_replica(failure, is_its_turn):
    """It also gets its share of discovery's reads."""
    return lambda request, answer: failure(request) if is_its_turn() else answer(request)


@pytest.mark.parametrize(
    ("failure", "balancer"),
    [
        (status(502), round_robin(2)),
        (status(503), round_robin(2, bad=1)),
        (status(503), at_random(3)),
        (status(404), at_random(2)),
        (status(400), round_robin(10, bad=4)),
        (status(401), round_robin(3)),
        (status(500), at_random(10)),
        (lambda request: drop(), round_robin(2)),
        (lambda request: Response({"error": {"message": "no backend"}}), round_robin(4)),
    ],
)
def test_a_bad_replica_is_reported_once_and_the_rest_is_still_probed(failure, balancer):
    with MockServer("generic", faults=[bad_replica(failure, balancer)]) as server:
        result = run(server.url, *CHECKS, protocols=[CHAT, "tgi"])
    assert [each.check for each in result.findings] == ["health.intermittent"]
    assert states(result) == {("m", CHAT): "working", ("m", "tgi"): "not-offered"}


def test_a_run_of_bad_luck_at_the_model_list_is_not_taken_for_a_server_that_is_down():
    turns = itertools.count()
    with MockServer("generic", faults=[bad_replica(status(502), lambda: next(turns) < 12)]) as server:
        result = run(server.url, "health.not-ready", protocols=[CHAT])
    assert (found(result), states(result)) == (set(), {("m", CHAT): "working"})


def test_a_503_replica_that_the_first_samples_miss_is_not_waited_out():
    turns, later = itertools.count(), round_robin(4)
    with MockServer("generic", faults=[bad_replica(status(503), lambda: next(turns) > 70 and later())]) as server:
        result = run(server.url, "health.intermittent", "output", "template", protocols=[CHAT])
    assert [each.check for each in result.findings] == ["health.intermittent"]


def test_a_replica_whose_answers_are_empty():
    choice = {"index": 0, "message": {"role": "assistant", "content": ""}, "finish_reason": "stop"}
    is_its_turn = round_robin(3, bad=2)
    fault = answering(lambda request: Response({"choices": [choice]}), lambda request: is_its_turn())
    with MockServer("generic", faults=[fault]) as server:
        assert found(run(server.url, "health.intermittent", protocols=[CHAT])) == {"health.intermittent"}


def test_a_replica_that_hangs(monkeypatch):
    monkeypatch.setattr(intermittent, "_SHORTEST_TIMEOUT_S", 0.1)
    is_its_turn = round_robin(3, bad=2)
    with MockServer("generic", faults=[answering(hang, lambda request: is_its_turn())]) as server:
        result = run(server.url, "health", "response", protocols=[CHAT], level="gentle", timeout_s=0.7)
    assert found(result) == {"health.intermittent"}


@pytest.mark.parametrize("code", [404, 500])
def test_a_fault_of_the_good_replicas_is_still_found(code):
    faults = [bad_replica(status(code), round_robin(2)), answering(crash, lambda r: r.json.get("top_p") == 2)]
    with MockServer("generic", faults=faults) as server:
        result = run(server.url, "health", "status", protocols=[CHAT])
    assert found(result) == {"health.intermittent", "status.server-error"}
    assert cases(result, "status.server-error") == {"top_p 2", "top_p 2, streamed"}


def test_a_server_that_refuses_a_single_token_has_no_bad_replica():
    with MockServer(faults=[answering(status(400), lambda request: request.json.get("max_tokens") == 1)]) as server:
        result = run(server.url, "health", protocols=[CHAT])
    assert (found(result), result.verdict) == (set(), "pass")


@pytest.mark.parametrize(("code", "verdict", "findings"), [(404, "fail", {"health.died"}), (401, "invalid", set())])
def test_a_request_that_worked_and_is_now_always_refused(code, verdict, findings):
    turns = itertools.count()
    with MockServer("generic", faults=[answering(status(code), lambda request: next(turns) > 5)]) as server:
        result = run(server.url, "health.died", "health.intermittent", protocols=[CHAT])
    assert (result.verdict, found(result)) == (verdict, findings)
