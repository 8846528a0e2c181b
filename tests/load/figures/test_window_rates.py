"""The rates of a timed stage, against servers whose true rate is known."""

import heapq
import random

import pytest

from tests.load.figures.runs import failure, part, plan, run, stream
from tests.load.figures.test_outages import closed_loop


def served(arrivals, slots, seconds_each):
    """First come, first served. A reply has 10 tokens, in the second half of its time."""
    free_at, records = [0.0] * slots, []
    for at in arrivals:
        begun, ms = max(at, heapq.heappop(free_at)), seconds_each() * 1000
        heapq.heappush(free_at, begun + ms / 1000)
        records.append(stream(at, (begun - at) * 1000 + ms / 2, (ms / 18,) * 9, prompt_tokens=7))
    return records


@pytest.mark.parametrize("seed", range(4))
def test_a_server_that_answers_everything_reads_the_offered_rate(seed):
    rng = random.Random(seed)
    arrivals = sorted(rng.uniform(0, 16) for _ in range(160)) if seed else [n / 10 for n in range(160)]
    records = served(arrivals, 1000, lambda: rng.uniform(1, 5) if seed else 3)
    stage = run(records, stage=plan(rate=10, duration_s=16)).stages[0]
    assert (stage.requests_per_s, stage.output_tokens_per_s, stage.prompt_tokens_per_s) == (10, 100, 70)


@pytest.mark.parametrize("slots", [3, 15, 27])
@pytest.mark.parametrize("seconds", [16, 17.5, 40])
def test_an_overloaded_server_reads_its_true_rate(slots, seconds):
    records = served([n / 10 for n in range(int(seconds * 10))], slots, lambda: 3)
    stage = run(records, stage=plan(rate=10, duration_s=seconds), slo_ms={"e2e": 1e6}).stages[0]
    rates = (stage.requests_per_s, stage.output_tokens_per_s / 10, stage.goodput_per_s)
    assert rates == pytest.approx((slots / 3,) * 3, rel=0.04)


@pytest.mark.parametrize("seconds", [10, 11.9, 30])
def test_users_in_lockstep_read_their_true_rate(seconds):
    records = closed_loop(lambda at: stream(at, 2920), 8, seconds)
    stage = run(records, stage=plan(users=8, duration_s=seconds)).stages[0]
    assert stage.requests_per_s == pytest.approx(8 / 3, rel=0.02)


def test_an_outage_at_the_end_of_the_window_lowers_the_rate():
    records = [stream(n / 10) if n < 50 else failure(at=n / 10) for n in range(100)]
    assert run(records, stage=plan(rate=10, duration_s=10)).stages[0].requests_per_s == 5


def test_the_rates_of_a_mix_add_up():
    records = [stream(n / 10, 3000 if n % 2 else 50, part=n % 2) for n in range(160)]
    stage = run(records, stage=plan(rate=10, duration_s=16), parts=[part(), part("slow")]).stages[0]
    assert [figures.requests_per_s for figures in (stage, *stage.parts)] == [10, 5, 5]


@pytest.mark.parametrize("seconds", [1, 2.9, 5])
def test_users_whose_replies_outlast_half_the_stage_read_their_true_rate(seconds):
    records = closed_loop(lambda at: stream(at, 2920), 8, seconds)
    stage = run(records, stage=plan(users=8, duration_s=seconds)).stages[0]
    assert (stage.requests_per_s, stage.unreliable) == (pytest.approx(8 / 3, rel=0.03), {})


def test_no_gate_rests_on_the_rate_of_an_open_loop_that_is_too_short():
    records = served([n / 10 for n in range(40)], 1000, lambda: 3)
    result = run(records, "output_tokens_per_s > 80", stage=plan(rate=10, duration_s=4))
    assert (result.verdict, result.problems[0].code) == ("invalid", "unreliable-figure")
