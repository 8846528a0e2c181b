import statistics
from itertools import pairwise

import pytest

from infercheck.load.plan import StagePlan, Undecided
from infercheck.load.scenario import Scenario
from infercheck.load.stages import plans
from infercheck.load.workload.arrivals import arrival_offsets


def run(stages, meets=lambda plan: True):
    steps = plans(Scenario.model_validate({"target": "h", "stages": stages, "gates": ["e2e.p50 < 1s"]}))
    ran = [next(steps)]
    try:
        while True:
            ran.append(steps.send(meets(ran[-1])))
    except StopIteration:
        return ran


def test_stages_unroll_in_order():
    stages = [{"users": 1, "warmup": True}, {"users": [2, 4], "name": "a"}, {"rate": 1, "end_rate": 2.5}]
    ran = run([stage | {"requests": 4} for stage in stages])
    assert [(plan.index, plan.name, plan.sweep) for plan in ran] == [
        (0, "warm-up, 1 user", None),
        (1, "a, 2 users", 0),
        (2, "a, 4 users", 0),
        (3, "1 to 2.5 req/s", None),
    ]


@pytest.mark.parametrize("unit", ["users", "rate"])
@pytest.mark.parametrize("start", [1, 8])
@pytest.mark.parametrize("capacity", [1, 3, 19, 64, 777, 5000])
def test_a_search_lands_just_under_the_capacity(unit, start, capacity):
    ran = run([{"search": unit, "start": start, "duration": 1}], lambda plan: getattr(plan, unit) <= capacity)
    loads = [getattr(plan, unit) for plan in ran]
    assert max(load for load in loads if load <= capacity) >= 0.95 * capacity
    assert len(set(loads)) == len(loads) <= 20


def test_a_search_ends_when_everything_or_nothing_passes():
    assert [plan.users for plan in run([{"search": "users", "max": 6, "duration": 1}])] == [1, 2, 4, 6]
    assert [plan.rate for plan in run([{"search": "rate", "start": 8, "duration": 1}], lambda _: False)] == [8, 4, 2, 1]
    assert len(run([{"search": "rate", "max_steps": 5, "duration": 1}])) == 5


def test_a_slow_step_is_lengthened_until_its_gates_have_samples():
    ran = run([{"search": "rate", "max": 4, "duration": 8, "gates": ["e2e.p95 < 1s"]}])
    assert [(plan.rate, plan.duration_s) for plan in ran] == [(1, 20), (2, 10), (4, 8)]


def offsets(seed=0, **settings):
    return list(arrival_offsets(StagePlan(index=0, name="", **settings), seed))


def test_constant_arrivals():
    assert offsets(rate=4, duration_s=1, arrivals="constant") == [0, 0.25, 0.5, 0.75]
    assert offsets(rate=2, requests=3, arrivals="constant") == pytest.approx([0, 0.5, 1])


@pytest.mark.parametrize(("shape", "variation"), [(1, 1), (0.25, 2), (4, 0.5)])
def test_random_gaps_have_their_distributions_spread_and_the_exact_rate(shape, variation):
    times = offsets(rate=100, duration_s=100, arrivals="gamma", burstiness=shape)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert len(times) == 10_000 and min(gaps) >= 0 and times[-1] < 100
    assert statistics.stdev(gaps) / statistics.mean(gaps) == pytest.approx(variation, rel=0.05)


@pytest.mark.parametrize(("rate", "end_rate", "in_first_half"), [(0, 100, 125), (100, 0, 375), (20, 80, 175)])
def test_a_ramp_follows_a_straight_line(rate, end_rate, in_first_half):
    times = offsets(rate=rate, end_rate=end_rate, duration_s=10, arrivals="constant")
    assert (len(times), sum(time < 4.9999 for time in times)) == (500, in_first_half)


@pytest.mark.parametrize("requests", [1, 2, 5])
def test_a_counted_stage_spans_what_its_rate_implies(requests):
    times = offsets(rate=2, requests=requests)
    assert (len(times), times[0], times[-1]) == (requests, 0, pytest.approx((requests - 1) / 2))


def test_the_seed_decides_arrivals():
    assert offsets(1, rate=5, requests=9) == offsets(1, rate=5, requests=9) != offsets(2, rate=5, requests=9)


def test_stages_of_one_shape_get_names_of_their_own():
    ran = run([{"rate": 5, "requests": 3}, {"rate": 5, "requests": 3, "arrivals": "constant"}])
    assert [plan.name for plan in ran] == ["5 req/s", "5 req/s #2"]


def test_a_search_adds_no_users_that_would_have_nothing_to_send():
    assert [plan.users for plan in run([{"search": "users", "start": 2, "requests": 6}])] == [2, 4, 6]


@pytest.mark.parametrize(("reason", "seconds"), [(Undecided.DISTURBED, 2), (Undecided.TOO_FEW_SAMPLES, 6)])
def test_an_undecided_step_is_repeated_and_does_not_turn_a_search_back(reason, seconds):
    ran = run([{"search": "users", "max": 8, "duration": 2}], lambda plan: reason if plan.index == 1 else True)
    assert [(plan.users, plan.duration_s) for plan in ran] == [(1, 2), (2, 2), (2, seconds), (4, 2), (8, 2)]


def test_a_sweep_repeats_once_a_step_that_was_too_short():
    ran = run([{"rate": [1, 2], "requests": 5}], lambda plan: Undecided.TOO_SHORT if plan.rate == 2 else True)
    assert [(plan.rate, plan.requests) for plan in ran] == [(1, 5), (2, 5), (2, 15)]
