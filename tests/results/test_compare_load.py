import pytest

from infercheck.errors import InputError
from infercheck.load.records.format import StageEnd
from infercheck.results.compare import against_baseline
from infercheck.results.compare_noise import t_quantile
from infercheck.results.probe import ProbeResult
from tests.load.figures.runs import codes, failure, part, plan, run, run_stages, simulate, stream, streams, unstreamed


def simulated(seed, rate=None, count=200, **server):
    stage = plan(rate=rate, requests=count) if rate else plan(users=8, requests=count)
    return run(simulate(seed, count, rate, **server), stage=stage)


def judged(result, judgement="regression"):
    return [change.metric for change in result.comparison.changes if change.judgement == judgement]


@pytest.mark.parametrize(("rate", "jitter"), [(None, 0.1), (None, 0.6), (8, 0.1), (13, 0.3)])
def test_identical_runs_rarely_raise_an_alarm(rate, jitter):
    runs = [simulated(seed, rate, jitter=jitter) for seed in range(80)]
    verdicts = [against_baseline(a, b).verdict for a, b in zip(runs[::2], runs[1::2], strict=True)]
    assert verdicts.count("fail") == 0 and verdicts.count("invalid") <= len(verdicts) / 20


def test_a_server_that_lost_half_its_slots_never_passes():
    verdicts = [against_baseline(simulated(n, 9), simulated(n + 100, 9, slots=4)).verdict for n in range(10)]
    assert "pass" not in verdicts and verdicts.count("fail") >= 8


@pytest.mark.parametrize("rate", [None, 8])
def test_a_slowdown_of_a_fifth_is_always_caught(rate):
    pairs = [(simulated(seed, rate), simulated(seed + 100, rate, slowdown=1.2)) for seed in range(20)]
    assert [against_baseline(*pair).verdict for pair in pairs] == ["fail"] * 20


def test_a_sure_but_small_change_is_no_regression():
    baseline, current = run(streams(50)), run(streams(50, ttft=108.0))
    assert against_baseline(baseline, current).verdict == "pass"
    assert judged(against_baseline(baseline, current, min_effect=0.05)) == ["ttft.p50"]


def test_improvements_pass_and_comparing_again_starts_afresh():
    fast, slow = run(streams(50)), run(streams(50, ttft=130.0))
    assert "ttft.p50" in judged(against_baseline(slow, fast), "improvement")
    failed = against_baseline(fast, slow)
    assert "ttft.p50 +30% at stage 0" in failed.problems[0].message
    again = against_baseline(slow, failed)
    assert (slow.verdict, failed.verdict, again.verdict, again.problems) == ("pass", "fail", "pass", [])


@pytest.mark.parametrize(
    ("failures", "of", "regressions"), [(8, 32, ["error_rate"]), (2, 100, []), (30, 1000, ["error_rate"])]
)
def test_error_rate(failures, of, regressions):
    current = run(streams(of - failures) + [failure()] * failures, "error_rate < 50%", stage=plan(rate=10))
    assert judged(against_baseline(run(streams(of), stage=plan(rate=10)), current)) == regressions


def test_a_slow_part_of_a_mix_is_named():
    def mixed(ttft):
        return run(streams(90) + streams(10, part=1, ttft=ttft), parts=[part(), part("small")])

    changes = against_baseline(mixed(100.0), mixed(150.0)).comparison.changes
    assert {change.part for change in changes if change.judgement == "regression"} == {"small"}


def notes(result):
    return {change.metric: change.note for change in result.comparison.changes if change.note}


def test_shorter_answers_are_a_regression_and_not_a_speed_up():
    def answers(tokens):
        return run(streams(20, gaps=(20,) * (tokens - 1), asked_output_tokens=40), parts=[part(forces_length=False)])

    shorter, longer = against_baseline(answers(30), answers(10)), against_baseline(answers(10), answers(30))
    assert (shorter.verdict, "output_tokens_mean" in judged(shorter)) == ("fail", True)
    assert (judged(shorter, "improvement"), notes(shorter)["e2e.p50"]) == ([], "shorter answers")
    assert notes(longer)["output_tokens_mean"] == "longer answers"


def test_lengths_that_differ_by_chance_are_no_regression():
    def answers(*lengths):
        return run([stream(n / 10, output_tokens=tokens, gaps=()) for n, tokens in enumerate(lengths * 3)])

    assert "output_tokens_mean" not in judged(against_baseline(answers(10, 200, 90), answers(10, 140, 90)))


@pytest.mark.parametrize(
    ("current", "vanished"),
    [
        (streams(20, gaps=(), ttft=180.0, output_tokens=5, prompt_tokens=9), ["tpot.p50"]),
        ([unstreamed(n / 10, 180.0, output_tokens=5, prompt_tokens=9) for n in range(20)], ["ttft.p50", "tpot.p50"]),
        (streams(20, output_tokens=None), ["prompt_tokens_mean", "output_tokens_mean"]),
    ],
)
def test_a_figure_that_vanished_is_a_regression(current, vanished):
    result = against_baseline(run(streams(20, prompt_tokens=9)), run(current))
    assert [metric for metric, note in notes(result).items() if note == "no longer reported"] == vanished
    assert (result.verdict, f"{vanished[0]} is no longer reported" in result.problems[0].message) == ("fail", True)


def test_halved_throughput_is_never_within_noise():
    def one_user(*latencies):
        return run([unstreamed(sum(latencies[:n]) / 1000, ms) for n, ms in enumerate(latencies)])

    baseline, slower = one_user(100, 300, 120, 280, 200), one_user(200, 600, 240, 560, 400)
    result = against_baseline(baseline, slower)
    assert (result.verdict, notes(result)["requests_per_s"]) == ("invalid", "too few samples")
    assert "requests_per_s -50%" in result.problems[0].message
    assert against_baseline(slower, baseline).verdict == "pass"


@pytest.mark.parametrize(
    ("tokens", "verdict", "warnings"),
    [(32, "pass", []), (40, "pass", ["template-changed"]), (90, "fail", ["template-changed"])],
)
def test_a_template_that_grew_is_reported(tokens, verdict, warnings):
    def templated(size):
        return run(streams(20, prompt_tokens=128, asked_prompt_tokens=128), parts=[part(template_tokens=size)])

    result = against_baseline(templated(30), against_baseline(templated(30), templated(tokens)))
    assert (result.verdict, codes(result.warnings)) == (verdict, warnings)


def test_a_corrected_rate_is_no_change_against_an_older_baseline():
    waves = [unstreamed(wave * 3.0 + user / 1000, 3000.0) for wave in range(4) for user in range(8)]
    current = run(waves, stage=plan(users=8, duration_s=11), definitions=2)
    older = current.model_copy(deep=True, update={"definitions": 1})
    older.stages[0].requests_per_s = 1.5
    (change,) = [c for c in against_baseline(older, current).comparison.changes if c.metric == "requests_per_s"]
    assert current.stages[0].requests_per_s == pytest.approx(8 / 3, abs=0.02)
    assert (change.judgement, change.note) == ("unknown", "measured differently")
    assert "uncorrected_rates" not in current.model_dump_json()


@pytest.mark.parametrize(("outcome", "regressions"), [("empty", []), ("http_error", ["error_rate"])])
def test_a_new_kind_of_failure_is_no_change_against_an_older_baseline(outcome, regressions):
    current = run(streams(24) + [failure(outcome)] * 8, "error_rate < 50%", stage=plan(rate=10), definitions=2)
    assert judged(against_baseline(run(streams(32), stage=plan(rate=10)), current)) == regressions


def search(capacity, *users, gate="ttft.p50 < 200ms"):
    steps = [
        (plan(i, users=n, sweep=0), streams(10, ttft=100.0 if n <= capacity else 900.0)) for i, n in enumerate(users)
    ]
    return run_stages(steps, gate)


@pytest.mark.parametrize(
    ("current", "judgement"),
    [
        (search(30, 16, 30, 31), "regression"),
        (search(30, 16, 30, 50), "unchanged"),
        (search(30, 16, 30, 31, gate="ttft.p50 < 150ms"), "unknown"),
    ],
)
def test_capacity(current, judgement):
    change = against_baseline(search(40, 16, 40, 42), current).comparison.changes[-1]
    assert (change.metric, change.judgement) == ("capacity", judgement)


@pytest.mark.parametrize("baseline", [run(streams(2)), run(streams(50), end=StageEnd(stopped_s=1)), run_stages([])])
def test_an_unusable_baseline_is_no_pass(baseline):
    result = against_baseline(baseline, run(streams(50)))
    assert (result.verdict, codes(result.problems)) == ("invalid", ["not-compared"])


def test_a_run_that_could_not_begin_is_not_another_workload():
    whole = run(streams(50), workload={"model": "a"})
    for baseline, current, culprit in [(whole, run_stages([]), "this run"), (run_stages([]), whole, "the baseline")]:
        result = against_baseline(baseline, current)
        assert (result.verdict, result.problems[-1].message) == (
            "invalid",
            f"Not compared: {culprit} measured no stage.",
        )


def test_other_workloads_are_refused_by_name():
    baseline = run([], workload={"model": "a", "stages": [{"users": 8}], "range": [1, 2]})
    current = run([], workload={"model": "a", "stages": [{"users": 16}], "range": (1, 2)})
    with pytest.raises(InputError, match=r"workload: stages\[0\].users was 8, and is 16$"):
        against_baseline(baseline, current)
    with pytest.raises(InputError, match="is a probe result"):
        against_baseline(ProbeResult(verdict="pass", targets=[]), current)


@pytest.mark.parametrize(("chance", "freedom", "tabled"), [(0.005, 3, 5.841), (0.001, 9, 4.297), (0.001, 18, 3.610)])
def test_t_quantile(chance, freedom, tabled):
    assert t_quantile(chance, freedom) == pytest.approx(tabled, rel=0.02)


def test_a_model_that_no_longer_answers_the_canaries_is_a_regression():
    sound, broken = (run(streams(50), parts=[part(answers_canaries=answers)]) for answers in (True, False))
    assert [against_baseline(*pair).verdict for pair in ((sound, broken), (broken, broken))] == ["fail", "pass"]
