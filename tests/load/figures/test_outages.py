"""Outages and stuck requests, in made-up runs whose truth is known."""

import random

import pytest

from infercheck.load.aggregator import RunAggregator
from infercheck.load.records.format import StageEnd
from infercheck.reports.html import render_html
from infercheck.reports.markdown import render_markdown
from tests.load.figures.runs import codes, failure, header, part, plan, run, run_stages, simulate, stream, unstreamed

GATE = "longest_outage < 2s"
LENIENT = "error_rate < 99%"


def closed_loop(answer, users=4, seconds=12.0, think=0.0):
    """`answer(at)` gives the record of a request sent at that time."""
    records = []
    for user in range(users):
        at = user / 100
        while at < seconds:
            records.append(record := answer(at))
            at += record.e2e_ms / 1000 + think + (0.25 if record.outcome == "connection" else 0.0001)
    return records


def away(during):
    """A quick server that is away from 3 s to 8 s."""
    return lambda at: during(at) if 3 < at < 8 else stream(at)


def stalled(at):
    return stream(at, ttft=(8 - at) * 1000 + 100)


def refused(at):
    return failure("connection", at, e2e=0.0, message="connection refused")


def proxied(at):
    return failure("http_error", at, status=503, message="no upstream")


@pytest.mark.parametrize(("during", "kind"), [(stalled, "stalled"), (refused, "silent"), (proxied, "errors")])
@pytest.mark.parametrize("loop", ["closed", "one user", "open"])
def test_an_outage_is_named_and_gated(during, kind, loop):
    if loop == "open":
        records = [away(during)(n / 10) for n in range(120)]
    else:
        records = closed_loop(away(during), users=4 if loop == "closed" else 1)
    result = run(records, GATE, LENIENT)
    (outage,) = result.stages[0].outages
    assert (outage.kind, outage.ended, outage.streams_cut) == (kind, True, 0)
    assert (outage.start_s, outage.duration_s) == pytest.approx((3.1, 4.9), abs=0.3)
    assert outage.requests_lost == sum(record.outcome != "ok" for record in records)
    assert (result.verdict, result.gates[0].observed) == ("fail", pytest.approx(outage.duration_s * 1000, abs=1))
    assert "server-outage" in codes(result.warnings)
    assert run(records, "longest_outage < 6s", LENIENT).verdict == "pass"


def test_streams_that_pause_together_are_an_outage_even_behind_a_long_queue():
    def answer(at):
        times = [at + 4 + token / 10 for token in range(40)]
        pause = next((token for token, time in enumerate(times) if at < 30 < time), None)
        if pause == 0:
            return stream(at, 7000, (100,) * 39)
        return stream(at, 4000, [3100 if token + 1 == pause else 100 for token in range(39)])

    (outage,) = run([answer(n / 2) for n in range(120)]).stages[0].outages
    assert (outage.kind, outage.start_s, outage.duration_s) == (
        "stalled",
        pytest.approx(30, abs=0.2),
        pytest.approx(3.1),
    )


def healthy_but_slow(shape, rng):
    def lengths(at):
        tokens = round(rng.lognormvariate(4, 1)) + 1
        return unstreamed(at, 50 + 30.0 * tokens, output_tokens=tokens)

    def prefill(at):
        tokens = 30_000 if rng.random() < 0.05 else 100
        return stream(at, 30 + tokens / 5, prompt_tokens=tokens)

    return {
        "long unstreamed answers": lambda at: unstreamed(at, rng.uniform(7000, 9000)),
        "answers of any length": lengths,
        "long prefill": lambda at: stream(at, rng.uniform(5000, 6000)),
        "a rare long prompt": prefill,
        "slow tokens": lambda at: stream(at, 1500, (1500,) * 5),
        "a cold prefix cache": lambda at: stream(at, 6000 if at < 1 else 100),
    }[shape]


@pytest.mark.parametrize("users", [1, 4])
@pytest.mark.parametrize(
    "shape",
    [
        "long unstreamed answers",
        "answers of any length",
        "long prefill",
        "a rare long prompt",
        "slow tokens",
        "a cold prefix cache",
    ],
)
def test_a_slow_server_has_no_outage(shape, users):
    for seed, seconds in enumerate((1, 20, 60)):
        records = closed_loop(healthy_but_slow(shape, random.Random(seed)), users, seconds)
        result = run(records, GATE, parts=[part(shares_prefixes="cache" in shape)])
        assert (result.verdict, result.stages[0].longest_outage_ms) == ("pass", 0)


@pytest.mark.parametrize("rate", [0.2, 4, 40])
def test_idle_times_and_queues_are_no_outage(rate):
    assert run(simulate(1, 300, rate, jitter=0.3), stage=plan(rate=rate)).stages[0].outages == []


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
def test_scattered_failures_are_rarely_called_an_outage(share):
    def outages(rng):
        return run([proxied(n / 2) if rng.random() < share else stream(n / 2) for n in range(200)]).stages[0].outages

    assert sum(bool(outages(random.Random(seed))) for seed in range(100)) <= 1


@pytest.mark.parametrize(("elsewhere", "kinds"), [((), ["partial"]), ((10, 40, 70, 140, 170), [])])
def test_three_failures_close_together_are_a_partial_outage_only_if_others_are_rare(elsewhere, kinds):
    records = [proxied(n / 2) if n in (100, 102, 104, *elsewhere) else stream(n / 2) for n in range(200)]
    assert [outage.kind for outage in run(records).stages[0].outages] == kinds


@pytest.mark.parametrize("status", [400, 429])
def test_requests_that_are_turned_away_are_no_outage(status):
    result = run(closed_loop(away(lambda at: failure(at=at, status=status))), GATE)
    assert (result.stages[0].outages, [gate.passed for gate in result.gates]) == ([], [True, False])
    assert codes(result.warnings) == ["rate-limited"] * (status == 429)


@pytest.mark.parametrize("gate", [GATE, "ttft.max < 1s"])
def test_a_pause_of_the_load_generator_is_not_held_against_the_server(gate):
    records = closed_loop(away(lambda at: stream(at, (8 - at) * 1000, (0,) * 4)))
    assert run(records, gate).verdict == "fail"
    result = run(records, gate, end=StageEnd(pauses=[(3.2, 8.0)]))
    assert (result.verdict, result.stages[0].outages) == ("pass" if gate == GATE else "invalid", [])


def test_a_full_server_that_refuses_requests_is_not_down():
    records = [unstreamed(n / 10, 4950.0) if n % 50 == 0 else proxied(n / 10) for n in range(300)]
    assert run(records, LENIENT).stages[0].outages == []


def test_a_restart_cuts_streams_and_leaves_latency_high_for_a_while():
    def answer(at):
        if at < 10 < at + 1:
            return stream(at, 10, (10,) * int((10 - at) * 99), outcome="truncated", e2e_ms=(10 - at) * 1000)
        return proxied(at) if 9.9 < at < 14 else stream(at, 900 if 14 <= at < 20 else 10, (10,) * 99)

    result = run(closed_loop(answer, seconds=30), LENIENT)
    (outage,) = result.stages[0].outages
    assert (outage.kind, outage.status, outage.streams_cut, outage.latency_recovered) == ("errors", 503, 4, True)
    assert (outage.duration_s, outage.latency_recovery_s) == pytest.approx((4.9, 6), abs=1)
    for report in (render_html(result), render_markdown(result)):
        assert "streams cut" in report
        assert f"{outage.latency_recovery_s:.1f} s later" in report


def test_one_replicas_restart_is_a_partial_outage():
    cut = [stream(at, 100, (20, 20), outcome="truncated", e2e_ms=(5 - at) * 1000) for at in (4.8, 4.85)]
    result = run(closed_loop(lambda at: stream(at, 100 if at < 5 else 400)) + cut, GATE, LENIENT)
    (outage,) = result.stages[0].outages
    assert (outage.kind, outage.streams_cut, outage.latency_recovered) == ("partial", 2, False)
    assert (result.verdict, codes(result.warnings)) == ("pass", ["partial-outage"])


def test_an_outage_of_one_model_of_a_mix():
    other = part("other")
    other.model = "another"
    steady = closed_loop(lambda at: stream(at, part=1))
    result = run(closed_loop(away(stalled)) + steady, f"{GATE} for other", GATE, parts=[part(), other])
    assert [outage.parts for outage in result.stages[0].outages] == [["chat"]]
    assert [gate.passed for gate in result.gates] == [True, False, True]


def test_an_outage_that_outlasts_the_stage_has_no_known_length():
    result = run(closed_loop(away(proxied), seconds=4.5), GATE, LENIENT)
    assert (result.verdict, result.stages[0].outages[0].ended) == ("invalid", False)


def deadlock(outcome="unfinished"):
    return closed_loop(stream, 8, 30) + [failure(outcome, 30 + user / 100, e2e=9000.0) for user in range(8)]


@pytest.mark.parametrize("outcome", ["unfinished", "timeout"])
def test_a_deadlock_fails_the_run_however_small_its_share(outcome):
    result = run(deadlock(outcome))
    assert (result.verdict, codes(result.problems), result.gates[0].passed) == ("fail", ["stuck-requests"], True)
    assert (result.stages[0].stuck, result.stages[0].outages[0].ended) == ({outcome: 8}, False)
    assert run(deadlock(outcome), f"failed.{outcome} < 1%").verdict == "pass"


def test_one_hung_request_is_stuck_but_no_outage():
    records = [stream(n / 2) for n in range(200)] + [failure("unfinished", 20.4, e2e=140_000.0)]
    result = run(records, GATE, stage=plan(rate=2))
    assert (codes(result.problems), result.gates[0].passed, result.stages[0].outages) == (["stuck-requests"], True, [])


@pytest.mark.parametrize(
    "last",
    [
        stream(30, 100, (20,) * 400, outcome="unfinished"),
        failure("unfinished", 30, e2e=8000.0, asked_output_tokens=2000),
        failure("unfinished", 30, e2e=8000.0, asked_prompt_tokens=50_000),
    ],
)
def test_a_long_reply_that_outlasts_the_drain_is_not_stuck(last):
    result = run([*closed_loop(lambda at: unstreamed(at, 200.0, output_tokens=10, prompt_tokens=50), 1, 30), last])
    assert (result.verdict, result.stages[0].outages) == ("pass", [])


def test_a_sweep_may_overload_a_server_that_recovers():
    steps = [(plan(0, sweep=0), closed_loop(stream)), (plan(1, users=8, sweep=0), deadlock())]
    result = run_stages(steps)
    assert (result.verdict, result.capacity[0].sentence.endswith("at 8 users, requests got stuck.")) == ("pass", True)
    assert "stuck-requests" in codes(result.warnings)


def test_a_failed_recovery_check_fails_the_run():
    aggregator = RunAggregator(header())
    aggregator.begin_stage(plan(), 0)
    aggregator.add([stream()])
    aggregator.end_stage(StageEnd())
    result = aggregator.result(recovered=False)
    assert (result.verdict, codes(result.problems)) == ("fail", ["not-recovered"])
