"""Replicas that disagree, and adapters that do nothing, with no reference."""

import itertools
import random

import pytest

from tests.mock import MockServer, on
from tests.probe.drift.changed_models import dropping, editing_the_prompt, findings, probe, run_of, shift, shifted


def probe_replicas(*faults):
    with MockServer("vllm", faults=faults) as server:
        return probe(server, "drift.replicas")


@pytest.mark.parametrize(
    ("shares", "reported"),
    [
        ((0, 0, 0.2), "67% (16), 33% (8)"),
        ((0, 0.1, 0, 0.25), "50% (12), 25% (6), 25% (6)"),
        ((0,) * 11 + (0.2,), "8% (2)"),
    ],
)
def test_each_group_is_reported_with_its_share(shares, reported):
    finding = findings(probe_replicas(shifted(*shares)))["drift.replicas"]
    assert finding.severity == "error"
    assert reported in finding.observed


def test_without_log_probabilities_it_is_a_warning():
    edits = itertools.cycle([str, str, str.upper])
    faults = dropping("logprobs", "top_logprobs"), editing_the_prompt(lambda text: next(edits)(text))
    assert findings(probe_replicas(*faults))["drift.replicas"].severity == "warning"


def cold_caches(replicas):
    """Each replica computes a prompt differently the first time that it sees it."""
    seen, turns = set(), itertools.count()

    @on("/chat/completions")
    def computes(request, answer):
        key = (next(turns) % replicas, str(request.json["messages"]))
        is_cold = key not in seen
        seen.add(key)
        return shift(answer(request), 0.1 * is_cold)

    return computes


def one_near_tie():
    return shifted(0, 0.2, when=lambda request: b"bakery" in request.raw)


def scatter(seed):
    chance = random.Random(seed)
    return shifted(*(chance.uniform(0, 0.2) for _ in range(97)))


@pytest.mark.parametrize("noise", [cold_caches(7), one_near_tie(), *map(scatter, range(5)), shifted(0, 0.02)])
def test_noise_is_not_taken_for_replicas(noise):
    assert findings(probe_replicas(noise)) == {}


@pytest.mark.parametrize(
    ("parent", "share", "status"), [("base", 0, "found"), ("base", 0.01, "passed"), (None, 0, None)]
)
def test_an_adapter_must_differ_from_its_base_but_an_alias_need_not(parent, share, status):
    @on("/models", method="GET")
    def lists_the_parent(request, answer):
        response = answer(request)
        response.body["data"][1]["parent"] = parent
        return response

    faults = [lists_the_parent, shifted(share, when=lambda request: request.json["model"] == "tuned")]
    with MockServer("vllm", models={"base": "chat", "tuned": "chat"}, faults=faults) as server:
        result = probe(server, "drift", model="tuned")
    assert set(findings(result)) == ({"drift.adapter"} if status == "found" else set())
    assert status is None or run_of(result, "drift.adapter").status == status


@pytest.mark.parametrize(("usual_share", "verdict"), [(0.01, "pass"), (0.09, "fail")])
def test_replicas_are_judged_on_all_inputs_as_a_reference_is(usual_share, verdict):
    turns, prompts = itertools.cycle((0, 1)), []

    @on("/chat/completions")
    def two_kinds(request, answer):
        prompt = str(request.json["messages"])
        prompts.extend([prompt] if request.json.get("logprobs") and prompt not in prompts else [])
        return shift(answer(request), next(turns) * (0.1 if prompt in prompts[:2] else usual_share))

    assert probe_replicas(two_kinds).verdict == verdict


def test_a_target_that_is_too_noisy_to_compare_cannot_pass():
    chance = random.Random(0)
    noise = editing_the_prompt(lambda text: f"{chance.random()}{text}")
    without_logprobs = dropping("logprobs", "top_logprobs")
    with (
        MockServer("vllm", faults=[without_logprobs]) as trusted,
        MockServer("vllm", faults=[without_logprobs, noise]) as target,
    ):
        result = probe(target, reference=trusted.url)
    assert (result.verdict, [each.code for each in result.problems]) == ("invalid", ["no-drift-verdict"])
