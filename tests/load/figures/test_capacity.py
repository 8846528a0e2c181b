import pytest

from infercheck.load.aggregator import RunAggregator
from infercheck.load.plan import Undecided
from infercheck.load.records.format import StageEnd
from tests.load.figures.runs import codes, header, plan, run_stages, simulate, streams

GATE = "ttft.p50 < 300ms"
SATURATED = StageEnd(cpu_share=1, loop_delay_p99_ms=500)


def sweep(*users, saturated=(), gates=(GATE,)):
    """Each user adds 50 ms."""
    steps = [
        (plan(index, users=count, sweep=0), streams(64, ttft=50.0 * count), SATURATED if count in saturated else None)
        for index, count in enumerate(users)
    ]
    return run_stages(steps, *gates)


def test_gates_define_capacity():
    result = sweep(2, 8, 4, 6)
    (capacity,) = result.capacity
    assert (result.verdict, capacity.value, capacity.stage, capacity.unit) == ("pass", 4, 2, "users")
    assert capacity.sentence == (
        "Capacity is 4 users (49 output tokens/s): at 6 users, 'ttft.p50 < 300ms' was missed with 300 ms."
    )


def test_a_sweep_that_never_fails_gives_a_floor():
    assert sweep(1, 2).capacity[0].sentence.startswith("Capacity is at least 2 users")


def test_the_run_fails_only_if_no_step_passes():
    result = sweep(8, 16)
    assert (result.verdict, result.capacity[0].value, codes(result.problems)) == ("fail", None, ["no-capacity"])


def test_a_step_whose_generator_fell_behind_is_not_capacity():
    result = sweep(1, 2, 4, saturated=[4])
    assert (result.verdict, result.capacity[0].value, codes(result.problems)) == ("invalid", 2, ["generator-behind"])


def test_falling_behind_far_above_capacity_does_not_matter():
    result = sweep(4, 8, 64, saturated=[64])
    assert (result.verdict, result.capacity[0].value, codes(result.warnings)) == ("pass", 4, ["generator-behind"])


def test_a_rate_above_capacity_is_not_capacity_even_if_the_gates_hold():
    steps = [(plan(n, rate=rate, sweep=0, requests=400), simulate(1, 400, rate)) for n, rate in enumerate((10, 24))]
    result = run_stages(steps)
    assert all(gate.passed for gate in result.gates)
    assert result.capacity[0].value == 10
    assert result.capacity[0].sentence.endswith("at 24 requests/s, the queue kept growing.")


@pytest.mark.parametrize(
    ("users", "least", "verdict"), [((4, 8), 4, "pass"), ((4, 8), 8, "fail"), ((1, 2), 4, "invalid")]
)
def test_a_gate_on_capacity(users, least, verdict):
    result = sweep(*users, gates=(GATE, f"capacity >= {least}"))
    assert (result.verdict, result.gates[-1].stage) == (verdict, None)


def test_a_stages_own_gate_on_capacity_judges_its_sweep_alone():
    own = ("capacity >= 8",)
    steps = [
        (plan(index, users=users, sweep=index // 2, gates=own if index < 2 else ()), streams(10, ttft=50.0 * users))
        for index, users in enumerate((4, 8, 1, 2))
    ]
    result = run_stages(steps, GATE)
    assert result.verdict == "fail"
    assert [(gate.observed, gate.passed) for gate in result.gates if gate.stage is None] == [(4, False)]


def test_a_burst_shorter_than_one_reply_is_not_a_rate_that_the_server_sustains():
    steps = [(plan(n, rate=rate, sweep=0, requests=10), streams(10)) for n, rate in enumerate((10, 1000))]
    result = run_stages(steps, GATE)
    assert (result.verdict, result.capacity[0].value, codes(result.problems)) == ("invalid", 10, ["step-too-short"])


@pytest.mark.parametrize(
    ("count", "ttft", "goes_up"),
    [(5, 100, True), (5, 900, Undecided.TOO_FEW_SAMPLES), (0, 100, Undecided.TOO_FEW_SAMPLES), (20, 900, False)],
)
def test_a_search_adds_users_to_a_step_that_lacks_only_samples(count, ttft, goes_up):
    aggregator = RunAggregator(header("ttft.p95 < 300ms"))
    aggregator.begin_stage(plan(sweep=0, duration_s=10), 0)
    aggregator.add(streams(count, ttft=ttft))
    assert aggregator.end_stage(StageEnd()) == goes_up


@pytest.mark.parametrize(("failing", "capacity"), [((1, 2), None), ((2,), 1)])
def test_a_step_that_passed_does_not_clear_a_lower_one_that_failed(failing, capacity):
    steps = [(plan(n, users=n, sweep=0), streams(20, ttft=900.0 if n in failing else 100.0)) for n in (1, 2, 4)]
    result = run_stages(steps, GATE)
    assert (result.verdict, result.capacity[0].value, codes(result.problems)) == (
        "invalid",
        capacity,
        ["unsteady-sweep"],
    )


def test_light_steps_may_miss_a_gate_on_throughput():
    steps = [(plan(n, users=n, sweep=0), streams(20) * n) for n in (1, 2, 4)]
    result = run_stages(steps, "requests_per_s > 30")
    assert (result.verdict, result.capacity[0].value) == ("pass", 4)


def test_a_step_that_was_repeated_no_longer_counts():
    steps = [
        (plan(0, users=2, sweep=0), streams(64), SATURATED),
        (plan(1, users=2, sweep=0, is_repeat=True), streams(64)),
        (plan(2, users=4, sweep=0), streams(64, ttft=900.0), SATURATED),
        (plan(3, users=4, sweep=0, is_repeat=True), streams(64, ttft=900.0)),
    ]
    result = run_stages(steps, GATE)
    assert (result.verdict, result.capacity[0].stage, result.warnings) == ("pass", 1, [])


@pytest.mark.parametrize(("rate", "outcomes"), [(10, [True, True]), (20, [Undecided.TOO_SHORT, False])])
def test_a_short_step_above_capacity_does_not_pass(rate, outcomes):
    """The server does 16 requests a second."""
    aggregator, found = RunAggregator(header("ttft.p50 < 2s")), []
    for is_repeat, count in ((False, 18 if rate == 20 else 40), (True, 120)):
        aggregator.begin_stage(plan(rate=rate, sweep=0, requests=count, is_repeat=is_repeat), 0)
        aggregator.add(simulate(3, count, rate))
        found.append(aggregator.end_stage(StageEnd()))
    assert found == outcomes
