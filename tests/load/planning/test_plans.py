"""Plans against the batching engine on a virtual clock. The truth is a long run on the same engine."""

from dataclasses import replace
from functools import cache

import pytest

from infercheck.load.planning.asking import read_flags
from infercheck.load.planning.least_squares import solve_non_negative
from infercheck.load.planning.saved import plan_again
from infercheck.load.planning.sizing import size
from infercheck.results.plan import Coverage, Engine, Fit
from tests.load.planning.batching import Settings, cpu, experts, padded
from tests.load.planning.virtual import between, carries, plan

SLOTS, GATE = Settings(slots=8), "ttft.p95 < 800ms"


@cache
def plan_for_slots():
    return plan(SLOTS, GATE, rate=100, prompt_tokens=512, output_tokens=32, gpus=2, gpu_hour_price=3)[0]


def assert_holds_the_capacity(result, settings, lengths):
    rates = result.rate_per_replica
    assert rates.high / rates.low < 1.4
    assert carries(settings, rates.low, lengths, result.gates)
    assert not carries(settings, rates.high, lengths, result.gates)


@pytest.mark.parametrize(
    ("settings", "prompt", "output", "gate", "kind"),
    [
        (Settings(kv_tokens=8000), 900, 48, GATE, "kv-cache"),
        (Settings(padded, kv_tokens=9000, reserves=True), (400, 1200), (8, 40), "e2e.p90 < 2s", "kv-cache"),
        (Settings(experts, chunk=512), 2000, 8, "ttft.p95 < 1s", "prefill"),
        (Settings(experts), 32, 32, "tpot.p50 < 25ms", "decode"),
        (Settings(cpu, slots=4, prefill_first=True), 24, 16, "ttft.p95 < 2s", "slots"),
        (Settings(refuses_over_rate=10), 128, 16, GATE, "rate-limit"),
        (Settings(refuses_over_in_flight=12), 128, 16, GATE, "rate-limit"),
    ],
)
def test_the_interval_holds_the_capacity_of_each_kind_of_engine(settings, prompt, output, gate, kind):
    spreads = (
        each if isinstance(each, int) else dict(zip(("min", "max"), each, strict=True)) for each in (prompt, output)
    )
    result, seconds = plan(settings, gate, **dict(zip(("prompt_tokens", "output_tokens"), spreads, strict=True)))
    assert (result.verdict, result.confirmed, result.bottleneck.kind) == ("pass", True, kind)
    assert seconds < 120
    assert_holds_the_capacity(result, settings, between(prompt, output))


def test_replicas_cost_and_concurrency_follow_from_the_planned_rate():
    result = plan_for_slots()
    low, run = result.rate_per_replica.low, result.measured[-1]
    assert (result.fit.engine.slots, result.fit.engine.kv_tokens, run.rate) == (8, None, low)
    assert (result.replicas - 1) * low < 100 <= result.replicas * low
    assert result.cost_per_hour == result.replicas * 6
    assert result.cost_per_million_output_tokens == pytest.approx(result.cost_per_hour / (100 * 32 * 3600 / 1e6))
    assert result.concurrency_per_replica == pytest.approx(low * run.measured.e2e_ms / 1000, rel=0.25)
    assert_holds_the_capacity(result, SLOTS, between(512, 32))


def test_a_saved_plan_answers_for_other_lengths_and_gates():
    asked = read_flags({"prompt_tokens": 1400, "output_tokens": 16}, ["e2e.p95 < 1s"], None, {})
    result = plan_again(plan_for_slots(), asked)
    assert (result.confirmed, result.rate, result.warnings) == (None, 100, [])
    assert_holds_the_capacity(result, SLOTS, between(1400, 16))


def test_another_total_rate_keeps_the_rate_that_was_confirmed():
    saved = plan_for_slots()
    result = plan_again(saved, read_flags({"rate": 1}, [], None, {}))
    assert (result.confirmed, result.rate_per_replica, result.replicas) == (True, saved.rate_per_replica, 1)


def test_lengths_far_beyond_the_measured_ones_widen_the_interval_and_say_so():
    result = plan_again(plan_for_slots(), read_flags({"prompt_tokens": 12_000}, ["e2e.p95 < 5s"], None, {}))
    assert [warning.code for warning in result.warnings] == ["beyond-measured"]
    assert result.rate_per_replica.high > 1.5 * result.rate_per_replica.low


def test_a_gate_that_an_idle_replica_misses_fails():
    result = plan_again(plan_for_slots(), read_flags({}, ["tpot.p50 < 5ms"], None, {}))
    assert (result.verdict, result.replicas, result.rate_per_replica) == ("fail", None, None)
    assert "even an idle one misses 'tpot.p50 < 5ms' with 7" in result.problems[0].message


def test_the_bursts_of_a_log_need_more_replicas_than_its_mean_rate(tmp_path):
    def replicas(time_of):
        rows = (f"{time_of(number):.3f},512,32\n" for number in range(1200))
        (log := tmp_path / "log.csv").write_text("timestamp,prompt_tokens,output_tokens\n" + "".join(rows))
        return plan_again(plan_for_slots(), read_flags({}, [], log, {}))

    even, bursty = replicas(lambda n: n / 40), replicas(lambda n: n // 400 * 14 + n % 400 / 200)
    assert even.rate == pytest.approx(bursty.rate, rel=0.01) == pytest.approx(40, rel=0.01)
    assert even.replicas == 2
    # Each burst brings 200 a second for 2 s, and a replica serves about 26 a second.
    assert 6 <= bursty.replicas <= 8


def test_a_target_of_several_replicas_is_planned_as_one_of_them():
    result, _ = plan(SLOTS, GATE, prompt_tokens=512, output_tokens=32, replicas=2)
    assert result.rate_per_replica.estimate == pytest.approx(plan_for_slots().rate_per_replica.estimate, rel=0.05)
    assert result.measured[-1].rate == pytest.approx(2 * result.rate_per_replica.low)


def test_a_run_that_misses_the_gates_is_never_called_confirmed():
    result, _ = plan(SLOTS, GATE, prompt_tokens=64, output_tokens=32, truly=lambda _: replace(SLOTS, slots=6))
    assert result.verdict != "pass"
    assert not result.confirmed
    assert result.confirmations[0].verdict == "fail"


def test_a_server_that_was_never_filled_gets_a_lower_bound():
    result, _ = plan(Settings(lambda *_: 20), GATE, prompt_tokens=64, output_tokens=32, most_users=16)
    assert (result.bottleneck.kind, result.warnings[0].code) == ("unknown", "beyond-measured")
    assert result.concurrency_per_replica <= result.fit.coverage.running


def test_least_squares_keeps_every_unknown_at_zero_or_above():
    line = [([1, x, -x * x], 2 + 3 * x) for x in range(5)]
    assert solve_non_negative(line) == pytest.approx([2, 3, 0], abs=1e-3)
    assert solve_non_negative([([1, x], 10 - x) for x in range(5)]) == pytest.approx([8, 0], abs=1e-3)


def test_a_bend_in_the_step_time_is_not_extended_until_throughput_collapses():
    engine = Engine(step_ms=4, per_squared_request_ms=0.08)
    seen = Coverage(running=8, tokens=2176, prompt_tokens=(64, 256), output_tokens=(16, 16), has_range=True)
    question = read_flags({"prompt_tokens": 64, "output_tokens": 16}, ["e2e.p99 < 20s"], None, {}).about_a_server()
    rates = size(Fit(fits=True, error=0.02, engine=engine, coverage=seen), question.traffic, question.gates).rates
    eight_at_once = 8 / (16 * (4 + 0.08 * 8**2) / 1000)
    assert rates.estimate == pytest.approx(eight_at_once, rel=0.1)
