import json

import pytest

from infercheck import api
from infercheck.load.records.writer import RecordWriter
from infercheck.reports.files import render_json
from infercheck.results.load import Distribution, LoadResult, RequestCounts, StageResult
from tests.load.planning.batching import Settings
from tests.load.planning.virtual import between, carries, load
from tests.mock import MockServer, all_at_once

SLOTS, GATE = Settings(slots=8), "ttft.p95 < 800ms"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with RecordWriter(folder / "requests.jsonl") as writer:
        result = load(SLOTS, (1, 200, 32), (4, 200, 32), (32, 200, 32), gates=[GATE], writer=writer)
    (folder / "result.json").write_text(render_json(result))
    return folder


def test_a_saved_sweep_gives_a_plan_that_can_be_shown_and_asked_again(sweep, cli, tmp_path):
    outcome = cli("plan", sweep, "--rate", 100, "--out", tmp_path)
    saved = json.loads((tmp_path / "result.json").read_text())
    assert (outcome.code, saved["confirmed"], saved["bottleneck"]["kind"]) == (0, None, "slots")
    assert "4 replicas for 100 requests/s" in outcome.out
    assert "not tested" in (tmp_path / "summary.md").read_text()
    assert "The model over the measurements" in (tmp_path / "report.html").read_text()
    assert cli("report", tmp_path, "--format", "csv").out.count("\n") == 2
    needed = api.plan(tmp_path, rate=200).replicas
    assert [carries(SLOTS, 200 / count, between(200, 32), [GATE]) for count in (needed, needed - 1)] == [True, False]
    assert cli("compare", tmp_path, tmp_path).code == 2


def test_figures_alone_are_enough(sweep):
    rates = api.plan(api.read_result(sweep)).rate_per_replica
    assert [carries(SLOTS, rate, between(200, 32), [GATE]) for rate in (rates.low, rates.high)] == [True, False]


def test_one_measured_length_does_not_rule_out_that_longer_prompts_are_nearly_as_quick(sweep):
    measured, longer = (api.plan(sweep, prompt_tokens=tokens).rate_per_replica for tokens in (200, 3200))
    assert longer.estimate < 0.8 * measured.estimate < longer.high


def sweep_of(tpots):
    def stage(users, tpot):
        times = {"ttft_ms": 50, "tpot_ms": tpot, "e2e_ms": 50 + 99 * tpot}
        times = {name: Distribution(count=100, mean=ms, p95=ms) for name, ms in times.items()}
        counts = {"requests": RequestCounts(total=100, ok=100), "prompt_tokens_mean": 100, "output_tokens_mean": 100}
        return StageResult(
            name=str(users), users=users, error_rate=0, requests_per_s=users * 10 / tpot, **times, **counts
        )

    return LoadResult(verdict="pass", stages=list(map(stage, tpots, tpots.values())))


def test_erratic_results_do_not_fit_and_only_what_was_measured_is_given():
    result = api.plan(sweep_of({1: 10, 4: 30, 8: 14, 16: 60, 32: 25}), rate=10, gate="tpot.p95 < 20ms")
    assert (result.verdict, result.rate_per_replica, result.replicas, result.curve) == ("invalid", None, None, [])
    assert [problem.code for problem in result.problems] == ["no-fit"]
    assert "within the gates was 5.71 requests/s (8)" in api.render(result, "markdown").replace("`", "")
    assert "does not fit" in api.render(result, "html")


def test_one_light_load_is_not_enough():
    assert "about the same load" in api.plan(sweep_of({4: 10})).problems[0].message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rate", "0"], "--rate: should be greater than 0"),
        (["--rate", "nan"], "--rate: should be a finite number"),
        (["--rate", "1,000"], "--rate takes one value"),
        (["--prompt-tokens", "many"], "--prompt-tokens: expected a number"),
        (["--gate", "requests_per_s > 5"], "cannot predict the gate"),
        (["--gate", "ttft.p95 < 5"], "needs a unit"),
        (["--gpu-hour-price", "3"], "Add --gpus"),
        (["--column", "time=ts"], "Add --replay"),
        (["--model", "other"], "would have no effect"),
        (["127.0.0.1:9"], "not both"),
        (["missing.json"], "there is no such file"),
    ],
)
def test_bad_input_is_refused_in_words(sweep, cli, flags, message):
    outcome = cli("plan", sweep, *flags)
    assert outcome.code == 2
    assert message in outcome.err


def test_requests_that_do_not_fit_the_context_are_refused_before_any_load():
    with MockServer("vllm", context=256) as mock, pytest.raises(api.InputError, match="do not fit the context of 256"):
        api.plan(mock.url, prompt_tokens=300)


def test_a_server_that_holds_its_streams_back_gets_no_plan_and_no_heavy_load(cli, tmp_path):
    with MockServer("vllm", context=1024, faults=[lambda request, answer: all_at_once(answer(request))]) as mock:
        outcome = cli("plan", mock.url, "--output-tokens", 32, "--out", tmp_path)
        assert len(mock.posts()) < 25
    assert outcome.code == 3
    assert "does not hold streams back" in " ".join(outcome.out.split())
    assert [stage.requests.ok for stage in api.read_result(tmp_path / "requests.jsonl").stages] == [5]
