"""The figures of a stage in which most streams were read in batches, beside those with every token timed."""

import pytest

from infercheck.load.engine.token_timing import needs_every_token
from infercheck.load.scenario import Scenario
from infercheck.reports.html import render_html
from tests.load.figures.runs import codes, plan, run, stream

BATCH = 45


def in_batches(gaps):
    """As the reader records them: two batches, and then single tokens."""
    first, second, tail = gaps[:BATCH], gaps[BATCH : 2 * BATCH], gaps[2 * BATCH :]
    return [sum(first), *[0] * (BATCH - 1), sum(second), *[0] * (BATCH - 1), *tail]


def both_ways(gaps_at, **settings):
    """160 streams a second, of which each 16th is in the sample."""
    timed, sampled = [], []
    for number in range(1600):
        at, weight = number / 160, 0 if number % 16 else 16
        gaps = gaps_at(at)
        timed.append(stream(at, gaps=gaps, number=number))
        sampled.append(stream(at, gaps=gaps if weight else in_batches(gaps), number=number, gap_weight=weight))
    return run(timed, **settings), run(sampled, **settings)


def test_a_healthy_stage_has_the_same_figures_and_warnings():
    timed, sampled = both_ways(lambda at: [20] * 99, stage=plan(rate=160, duration_s=10))
    whole, sample = timed.stages[0], sampled.stages[0]
    differing = {"itl_ms": {"count"}, "max_stall_ms": {"count"}, "itl_sample_requests": True}
    assert sample.model_dump(exclude=differing) == whole.model_dump(exclude=differing)
    assert (sample.itl_sample_requests, sample.itl_ms.count, sample.max_stall_ms.count) == (100, 9900, 100)
    assert (whole.itl_sample_requests, sample.longest_outage_ms, codes(sampled.warnings)) == (None, 0, ["short-window"])
    assert "a sample of 100 among 1,600 streams" in render_html(sampled)


@pytest.mark.parametrize("pause_ms", [400, 3000])
def test_batches_do_not_hide_a_pause_of_the_whole_server(pause_ms):
    def gaps_at(at):
        token = int((6 - at - 0.1) / 0.02)
        return [20 + pause_ms * (position == token and at < 5.9) for position in range(99)]

    def after_the_pause(result):
        return result.stages[0].longest_outage_ms

    def record(number, sampled):
        at = number / 160
        gaps, weight = gaps_at(at), 0 if number % 16 else 16
        at += pause_ms / 1000 * (at >= 5.9)
        if not sampled:
            return stream(at, gaps=gaps)
        return stream(at, gaps=gaps if weight else in_batches(gaps), gap_weight=weight)

    timed, sampled = (run([record(number, sampled) for number in range(1600)]) for sampled in (False, True))
    assert after_the_pause(timed) == pytest.approx(pause_ms, abs=30)
    assert after_the_pause(sampled) == pytest.approx(after_the_pause(timed), abs=30)


def test_the_sample_outweighs_the_streams_that_were_timed_under_low_load():
    quiet = [stream(number, gaps=[10] * 99) for number in range(20)]
    busy = [stream(20 + number, gaps=[30] * 99, gap_weight=16) for number in range(5)]
    batched = [stream(20 + number / 15, gaps=in_batches([30] * 99), gap_weight=0) for number in range(75)]
    stage = run(quiet + busy + batched).stages[0]
    assert (stage.itl_ms.p50, stage.itl_ms.mean, stage.itl_ms.count) == (30, 26, 25 * 99)
    assert (stage.max_stall_ms.p50, stage.max_stall_ms.mean, stage.itl_sample_requests) == (30, 26, 25)


def test_a_long_stall_outside_the_sample_is_the_maximum():
    stalled = stream(gaps=in_batches([20] * 95 + [5000, 20, 20, 20]), gap_weight=0)
    stage = run([stalled, *(stream(gaps=[20] * 99, gap_weight=16) for _ in range(3))]).stages[0]
    assert (stage.itl_ms.p99, stage.itl_ms.max, stage.max_stall_ms.max) == (20, 5000, 5000)


@pytest.mark.parametrize(
    ("settings", "needed"),
    [
        ({"gates": ["itl.p99 < 50ms", "itl.mean < 30ms", "ttft.max < 1s"], "slo": {"tpot": "30ms"}}, False),
        ({"gates": ["itl.max < 1s"]}, True),
        ({"gates": ["max_stall.p95 < 1s"]}, True),
        ({"gates": ["longest_outage < 5s"]}, True),
        ({"slo": {"max_stall": "1s"}}, True),
        ({"time_every_token": True}, True),
    ],
)
def test_what_needs_every_token_timed(settings, needed):
    scenario = Scenario.model_validate({"target": "localhost:8000", "stages": {"users": 1, "requests": 1}} | settings)
    assert needs_every_token(scenario, plan()) is needed
    assert needs_every_token(scenario, plan(gates=("itl.p100 < 1s",)))
