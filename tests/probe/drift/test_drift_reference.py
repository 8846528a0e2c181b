"""A model against a saved or a live reference, and against a baseline."""

import json
from datetime import timedelta

import pytest

from infercheck import api
from infercheck.errors import CouldNotTell, InputError
from tests.mock import MockServer
from tests.probe.drift.changed_models import (
    dropping,
    editing_the_prompt,
    editing_the_reply,
    findings,
    probe,
    run_of,
    shifted,
)

BOTH = "openai-chat,openai-completions"
NO_LOGPROBS = dropping("logprobs", "top_logprobs")
INJECTS = editing_the_prompt(lambda text: f"Be brief and polite. {text}")


def probe_mock(*faults, flavour="vllm", model="m", **keywords):
    with MockServer(flavour, context=4096, model=model, faults=faults) as server:
        return probe(server, **keywords)


@pytest.fixture(scope="module")
def saved():
    return probe_mock(only="drift", protocol=BOTH)


def test_a_fingerprint_is_small_and_cheap(saved):
    target = saved.targets[0]
    assert [(each.protocol, len(each.answers)) for each in target.fingerprints] == [
        ("openai-chat", 12),
        ("openai-completions", 6),
    ]
    assert sum(len(each.model_dump_json(exclude_defaults=True)) for each in target.fingerprints) < 8000
    assert target.spent.prompt_tokens < 5000


def test_the_same_model_under_another_name_passes(saved):
    result = probe_mock(model="renamed", reference=saved)
    assert (result.verdict, findings(result), run_of(result, "drift.reference").status) == ("pass", {}, "passed")


@pytest.mark.parametrize(
    ("share", "limit", "severity"),
    [(0.02, None, "warning"), (0.1, None, "error"), (0.1, 0.2, None), (0.02, 0.01, "error")],
)
def test_the_distance_decides_the_severity(saved, share, limit, severity):
    finding = findings(probe_mock(shifted(share), reference=saved, drift_limit=limit)).get("drift.reference")
    assert (finding and finding.severity) == severity
    if finding:
        assert f"log probabilities is {share} " in finding.observed
        assert "8.2%" in finding.expected
        assert f"{8.2 + 100 * share:.1f}%" in finding.observed


@pytest.mark.parametrize(
    ("faults", "title", "severity"),
    [
        ([INJECTS], "a different prompt", "error"),
        ([INJECTS, NO_LOGPROBS], "a different prompt", "error"),
        ([editing_the_prompt(str.upper), NO_LOGPROBS], "different answers", "error"),
        ([shifted(0.3, when=lambda request: len(request.raw) > 1000)], "Long prompts", "error"),
        ([editing_the_prompt(lambda text: text[-2000:])], "Long prompts", "error"),
        ([editing_the_reply(lambda body: body["usage"].update(prompt_tokens=99))], "token counts", "warning"),
    ],
)
def test_the_finding_says_what_moved(saved, faults, title, severity):
    finding = findings(probe_mock(*faults, reference=saved))["drift.reference"]
    assert (title in finding.title, finding.severity) == (True, severity)
    assert ("weaker evidence" in finding.observed) == (NO_LOGPROBS in faults)


def test_a_template_that_may_hold_the_date_is_only_a_warning_on_another_day(saved):
    today = findings(probe_mock(shifted(0.1), reference=saved, protocol=BOTH))["drift.reference"]
    older = saved.model_copy(deep=True)
    for fingerprint in older.targets[0].fingerprints:
        fingerprint.day -= timedelta(days=2)
    later = findings(probe_mock(shifted(0.1), reference=older, protocol=BOTH))["drift.reference"]
    assert (today.severity, later.severity) == ("error", "warning")
    assert "today's date" in later.why


def test_too_much_noise_is_inconclusive(saved):
    # Only repeats carry a stop string, so every repeat differs from its first answer, in whatever order they arrive.
    result = probe_mock(shifted(0.1, 0.15, 0.2, when=lambda request: "stop" in request.json), reference=saved)
    assert (findings(result), run_of(result, "drift.reference").status) == ({}, "inconclusive")


def without_fingerprints(result):
    result = result.model_copy(deep=True)
    result.targets[0].fingerprints = []
    return result


def of_another_version(result):
    result = result.model_copy(deep=True)
    result.targets[0].fingerprints[0].version = 99
    return result


@pytest.mark.parametrize(
    ("spoil", "reason"), [(without_fingerprints, "no fingerprint"), (of_another_version, "version 99")]
)
def test_an_unusable_result_gives_no_verdict_on_drift(saved, spoil, reason):
    result = probe_mock(shifted(0.3), reference=spoil(saved))
    assert (result.verdict, findings(result)) == ("invalid", {})
    assert reason in result.problems[0].message
    compared = api.compare(spoil(saved), probe_mock(shifted(0.3), only="drift.replicas"))
    assert (compared.verdict, findings(compared)) == ("pass", {})
    assert reason in compared.warnings[0].message


def test_drift_from_a_baseline_is_a_warning_and_compare_agrees(saved):
    result = probe_mock(shifted(0.2, when=lambda request: b"bakery" in request.raw), only="drift", baseline=saved)
    finding = findings(result)["drift.baseline"]
    assert (result.verdict, finding.severity, finding.baseline) == ("pass", "warning", "new")
    assert "bakery" in finding.curl
    assert findings(api.compare(saved, result)) == findings(result)
    assert findings(api.compare(result, result)) == {}


@pytest.mark.parametrize("check", ["reference", "baseline"])
def test_drift_can_be_waived(saved, check):
    config = {"waivers": [{"check": f"drift.{check}", "reason": "quantized on purpose"}]}
    result = probe_mock(shifted(0.2), only=f"drift.{check}", config=config, fail_on="warning", **{check: saved})
    assert (result.verdict, result.warnings) == ("pass", [])
    assert findings(result)[f"drift.{check}"].waived


def test_a_live_reference_gets_only_its_own_key_and_small_valid_requests(monkeypatch):
    monkeypatch.setenv("INFERCHECK_API_KEY", "key-of-the-target")
    with (
        MockServer("vllm", api_key="key-of-the-reference", model="direct") as reference,
        MockServer("vllm", api_key="key-of-the-target") as target,
    ):
        with pytest.raises(CouldNotTell, match="the reference cannot be used"):
            probe(target, reference=reference.url)
        keys = {"reference_key": "key-of-the-reference", "header": "x-token: header-of-the-target"}
        result = probe(
            target, only="drift", skip="drift.added-latency", level="disruptive", reference=reference.url, **keys
        )
    assert (result.verdict, findings(result)) == ("pass", {})
    assert {run.status for run in result.targets[0].surfaces[0].checks} == {"passed"}
    assert "of-the-target" not in json.dumps([each.headers for each in reference.log])
    assert "of-the-reference" not in json.dumps([each.headers for each in target.log]) + result.model_dump_json()
    assert {each.status for each in reference.log if each.method == "POST"} == {200}


def test_a_reference_with_several_models_needs_the_name():
    with MockServer("vllm", models={"a": "chat", "b": "chat"}) as reference:
        assert "(it has a, b)" in probe_mock(reference=reference.url).problems[0].message
        assert probe_mock(reference=reference.url, reference_model="b").verdict == "pass"


@pytest.mark.parametrize("typed", ["missing", "out/result.json", "v1.2.json", ""])
def test_a_mistyped_file_is_not_taken_for_a_host(typed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        probe_mock(reference=typed)


def halve_vectors(body):
    body["data"][0]["embedding"] = [value / 2 for value in body["data"][0]["embedding"]]


def invert_scores(body):
    for each in body["results"]:
        each["relevance_score"] = 1 - each["relevance_score"]


@pytest.mark.parametrize(
    ("flavour", "protocol", "model", "edit"),
    [
        ("vllm-pooling", "openai-embeddings", "m", halve_vectors),
        ("vllm-pooling", "rerank", "m", invert_scores),
        ("kserve", "kserve-v2", "sum", lambda body: body["outputs"][0].update(data=[123.5])),
        ("kserve", "kserve-v1", "sum", lambda body: body.update(predictions=[123.5])),
    ],
)
def test_other_models_are_compared_by_their_outputs(flavour, protocol, model, edit):
    with MockServer(flavour) as server:
        recorded = probe(server, only="drift", protocol=protocol, model=model)
        assert probe(server, protocol=protocol, model=model, reference=recorded).verdict == "pass"
        server.faults.append(editing_the_reply(edit))
        finding = findings(probe(server, protocol=protocol, model=model, reference=recorded))["drift.reference"]
    assert (finding.severity, finding.title) == ("error", "The model gives different outputs from the reference")
