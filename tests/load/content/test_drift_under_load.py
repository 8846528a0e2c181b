"""The canaries' log probabilities under load, beside those given alone."""

import math
from types import SimpleNamespace

import pytest

from infercheck.load.rebuild import rebuild
from infercheck.load.verdict.canaries import canary_warnings
from infercheck.results.content import CanaryResult
from tests.load.running.driving import load
from tests.mock import MockServer, edit_events, error, on


def moves_once_loaded(share):
    loaded = []

    def edit(event):
        for choice in event.get("choices", ()) if loaded else ():
            for position in (choice.get("logprobs") or {}).get("content", ()):
                for entry, change in zip(position["top_logprobs"], (-share, share), strict=False):
                    entry["logprob"] = math.log(math.exp(entry["logprob"]) + change)

    @on("/chat/completions")
    def fault(request, answer):
        loaded.extend([True] * (request.json["max_tokens"] == 150))
        return edit_events(answer(request), edit)

    return fault


def run(tmp_path, fault, requests):
    # The opening canary may arrive just ahead of the other users' requests, so its first token has to wait for them.
    with MockServer("vllm", faults=[fault], ttft=0.1, itl=0.0002) as server:
        workload = {"prompt_tokens": 64, "output_tokens": 150}
        return load(tmp_path, target=server.url, workload=workload, stages={"users": 4, "requests": requests})


def test_the_distance_under_load_stands_beside_the_distance_alone(tmp_path):
    code, result = run(tmp_path, moves_once_loaded(0.2), requests=8)
    canaries = result["stages"][0]["canaries"]
    assert (code, canaries["wrong"], canaries["distance_alone"]) == (0, 0, 0)
    assert canaries["distance"] == pytest.approx(0.2, abs=0.03)
    assert rebuild(tmp_path / "requests.jsonl").stages[0].canaries.distance == canaries["distance"]


@pytest.mark.parametrize(
    ("distance", "alone", "tokens", "warns"),
    [(0.2, 0.001, 8, True), (0.2, 0.001, 2, False), (0.2, 0.1, 80, False), (0.03, 0, 80, False)],
)
def test_only_a_clear_distance_over_enough_tokens_is_a_warning(distance, alone, tokens, warns):
    canaries = CanaryResult(sent=8, answered=8, distance=distance, distance_alone=alone, distance_tokens=tokens)
    warnings = canary_warnings(SimpleNamespace(name="8 users", canaries=canaries))
    assert [each.code for each in warnings] == ["drift-under-load"] * warns


def test_a_server_that_fails_on_log_probabilities_still_gets_canaries(tmp_path):
    fails = on()(lambda request, answer: error(request, 500) if request.json.get("logprobs") else answer(request))
    code, result = run(tmp_path, fails, requests=8)
    canaries = result["stages"][0]["canaries"]
    assert (code, canaries["answered"] > 0, canaries["distance"]) == (0, True, None)
