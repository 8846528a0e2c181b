import pytest

from infercheck.load.aggregator import RunAggregator
from infercheck.load.records.format import StageEnd
from infercheck.results.base import Notice
from infercheck.results.gates import parse_gate
from infercheck.results.metrics import LATENCIES, SCALARS
from tests.load.figures.runs import (
    codes,
    failure,
    header,
    part,
    plan,
    run,
    simulate,
    stream,
    streams,
    unstreamed,
)


def test_a_clean_run_passes_without_a_word():
    result = run(streams(100), "ttft.p95 < 500ms")
    assert (result.verdict, result.problems, result.warnings) == ("pass", [], [])
    assert [(g.rule, g.observed, g.passed) for g in result.gates] == [
        ("ttft.p95 < 500ms", 100, True),
        ("error_rate <= 1%", 0, True),
    ]


@pytest.mark.parametrize(
    ("failures", "gates", "verdict"),
    [
        (1, (), "pass"),
        (2, (), "fail"),
        (2, ("error_rate < 5%",), "pass"),
        (1, ("failed.timeout == 0",), "pass"),
        (1, ("failed.http_error == 0",), "fail"),
        (1, ("failed.http_error < 1%",), "fail"),
    ],
)
def test_gates_on_failures(failures, gates, verdict):
    assert run(streams(100 - failures) + [failure()] * failures, *gates).verdict == verdict


@pytest.mark.parametrize("name", [*SCALARS, *(f"{latency}.p50" for latency in LATENCIES)])
def test_every_metric_can_be_gated_and_none_passes_on_no_data(name):
    rule = f"{name} >= 0" + ("ms" if SCALARS.get(name, "ms") == "ms" else "")
    assert not any(gate.passed for gate in run([], rule).gates)
    assert run([], rule).verdict == "invalid"
    assert parse_gate(rule).name in [gate.metric for gate in run(streams(2), rule).gates]


@pytest.mark.parametrize(
    ("count", "verdict", "warnings"), [(19, "invalid", []), (20, "pass", ["wide-bounds"]), (59, "pass", [])]
)
def test_too_few_samples(count, verdict, warnings):
    result = run(streams(count), "ttft.p95 < 1s")
    assert (result.verdict, codes(result.warnings)) == (verdict, warnings)


def test_writing_out_the_default_gate_adds_no_warning():
    assert run(streams(20), "error_rate <= 1%").warnings == []
    assert codes(run(streams(20), "error_rate < 0.1%").warnings) == ["wide-bounds"]


def test_any_percentile():
    records = [unstreamed(e2e=float(ms)) for ms in range(1, 1001)]
    assert run(records, "e2e.p99.9 <= 999ms").gates[0].observed == 999


def test_a_streaming_gate_on_unstreamed_replies_says_so():
    (problem,) = run([unstreamed()] * 30, "ttft.p50 < 1s").problems
    assert "not streamed" in problem.message


def test_fail_outranks_invalid():
    result = run([failure()] * 30, "ttft.p50 < 1s")
    assert (result.verdict, result.gates[0].note) == ("fail", "no request succeeded")


def test_gates_on_a_part_a_stage_and_the_server():
    end = StageEnd(server={"summary": {"queue_max": 3, "gpu_energy_j": 2}})
    stage = plan(gates=("server.queue_max < 3", "tokens_per_joule > 2"))
    records = [stream(), unstreamed(part=1)]
    result = run(records, "e2e.max < 60ms for embed", stage=stage, end=end, parts=[part(), part("embed")])
    assert [(g.observed, g.passed) for g in result.gates] == [(50, True), (3, False), (2.5, True), (0, True)]


@pytest.mark.parametrize(
    ("lag_ms", "connect_ms", "e2e_ms", "verdict"),
    [(11, None, 100, "invalid"), (9, None, 20, "pass"), (50, None, 600, "pass"), (80, 75.0, 100, "pass")],
)
def test_an_open_loop_that_sends_late(lag_ms, connect_ms, e2e_ms, verdict):
    records = [unstreamed(n + lag_ms / 1000, e2e_ms, scheduled_s=n, connect_ms=connect_ms) for n in range(30)]
    result = run(records, stage=plan(rate=1, requests=30))
    assert (result.verdict, codes(result.problems)) == (verdict, ["generator-behind"] * (verdict == "invalid"))


@pytest.mark.parametrize(
    ("turnaround_ms", "end", "verdict"),
    [
        (3.0, StageEnd(cpu_share=0.95, loop_delay_p99_ms=4), "pass"),
        (3.0, StageEnd(cpu_share=0.5, loop_delay_p99_ms=40), "pass"),
        (3.0, StageEnd(cpu_share=0.95, loop_delay_p99_ms=40), "invalid"),
        (60.0, StageEnd(cpu_share=0.5), "invalid"),
    ],
)
def test_a_saturated_closed_loop(turnaround_ms, end, verdict):
    records = streams(100, turnaround_ms=turnaround_ms)
    assert run(records, end=end).verdict == verdict
    assert run(records, "requests_per_s > 1000", end=end).verdict == ("fail" if verdict == "pass" else "invalid")


@pytest.mark.parametrize(
    ("rule", "timestamps", "merged", "verdict"),
    [
        ("ttft.p95 < 97ms", "user-space", 0, "invalid"),
        ("ttft.p95 < 90ms", "user-space", 0, "fail"),
        ("ttft.p95 < 101ms", "user-space", 0, "pass"),
        ("ttft.p95 < 97ms", "kernel", 0.6, "fail"),
        ("itl.p50 < 22ms", "kernel", 0.6, "invalid"),
        ("itl.p50 < 22ms", "kernel", 0.01, "pass"),
        ("itl.p50 < 30ms", "kernel", 0.6, "pass"),
        ("max_stall.max < 18ms", "kernel", 0.3, "invalid"),
        ("max_stall.max < 18ms", "kernel", 0.01, "fail"),
    ],
)
def test_our_own_error_against_a_gates_margin(rule, timestamps, merged, verdict):
    end = StageEnd(timestamps=timestamps, loop_delay_p99_ms=5, merged_read_share=merged)
    assert run(streams(100), rule, end=end).verdict == verdict


def test_failures_on_this_machine_are_not_the_servers():
    ours = [failure("client", message="Too many open files")] * 10
    result = run(streams(30) + ours)
    assert (result.verdict, codes(result.problems)) == ("invalid", ["client-failures"])
    assert run(streams(30) + ours + [failure()] * 5).verdict == "fail"


def test_a_lost_worker_excuses_throughput_but_not_latency():
    end = StageEnd(lost_workers=1)
    result = run(streams(30), "requests_per_s > 1000", end=end)
    assert (result.verdict, codes(result.problems)) == ("invalid", ["worker-lost"])
    assert run(streams(30), "ttft.p50 < 1ms", end=end).verdict == "fail"


@pytest.mark.parametrize(("code", "verdict"), [("server-gone", "fail"), ("crashed", "invalid")])
def test_problems_that_the_runner_saw(code, verdict):
    assert RunAggregator(header()).result(problems=[Notice(code=code, message="")]).verdict == verdict


def test_requests_cut_by_an_interrupt_do_not_fail_the_server():
    aggregator = RunAggregator(header())
    aggregator.begin_stage(plan(duration_s=60), 0)
    aggregator.add([stream(), failure("unfinished")])
    result = aggregator.result(interrupted=True, recovered=False)
    assert (result.verdict, result.stages[0].requests.total) == ("invalid", 2)
    assert (codes(result.problems), codes(result.warnings)) == (["interrupted"], ["not-recovered"])


@pytest.mark.parametrize(
    ("fields", "of_part", "warnings"),
    [
        ({"asked_output_tokens": 50}, {}, ["short-outputs"]),
        ({"asked_output_tokens": 50}, {"forces_length": False}, []),
        ({"asked_prompt_tokens": 1000, "prompt_tokens": 1030}, {}, ["prompt-lengths"]),
        ({"asked_prompt_tokens": 10, "prompt_tokens": 12}, {}, []),
        ({"prompt_tokens": 1000, "cached_tokens": 500}, {}, ["cache-hits"]),
        ({"prompt_tokens": 1000, "cached_tokens": 500}, {"shares_prefixes": True}, []),
        ({"prompt_tokens": 40, "cached_tokens": 25}, {}, []),
        ({"ttft": 900, "gaps": (0.01,) * 30}, {}, ["buffered-stream"]),
        ({"ttft": 2, "gaps": (0.01,) * 30}, {}, []),
        ({"output_tokens": None}, {}, ["tokens-estimated"]),
    ],
)
def test_warnings(fields, of_part, warnings):
    result = run(streams(5, **fields), parts=[part(**of_part)])
    assert (result.verdict, codes(result.warnings)) == ("pass", warnings)


@pytest.mark.parametrize(("utilisation", "least", "most"), [(0.5, 0, 0), (0.8, 0, 0), (1.2, 19, 20), (2, 20, 20)])
def test_a_growing_queue_is_told_from_a_busy_one(utilisation, least, most):
    rate = 16 * utilisation
    results = [run(simulate(seed, 400, rate), stage=plan(rate=rate, requests=400)) for seed in range(20)]
    assert least <= sum("queue-growing" in codes(result.warnings) for result in results) <= most


def aborts_after(rule, stage, records):
    aggregator = RunAggregator(header(rule))
    aggregator.begin_stage(stage, 0)
    for count, record in enumerate(records, start=1):
        aggregator.add([record])
        if aggregator.should_abort(record.sent_s):
            aggregator.end_stage(StageEnd(stopped_s=record.sent_s))
            assert aggregator.result().verdict == "fail"
            return count
    return None


@pytest.mark.parametrize(
    ("rule", "count"),
    [("ttft.p95 < 50ms", 11), ("ttft.max < 50ms", 1), ("ttft.mean < 50ms", 100), ("ttft.p95 < 500ms", None)],
)
def test_abort_once_a_gate_cannot_be_met(rule, count):
    assert aborts_after(f"{rule} abort", plan(requests=200), streams(200)) == count


def test_early_failures_within_the_allowance_do_not_abort():
    stage = plan(rate=100, duration_s=10)
    assert aborts_after("error_rate <= 1% abort", stage, [failure()] * 10 + streams(990)) is None
    assert aborts_after("error_rate <= 1% abort", stage, [failure()] * 100) == 16


def test_a_hiccup_in_a_tiny_run_is_no_alarm():
    records = [unstreamed(n * 0.03, 15.0, turnaround_ms=15.0) for n in range(6)]
    result = run(records)
    assert (result.verdict, result.warnings) == ("pass", [])
    assert run(records, "requests_per_s > 50").verdict == "invalid"


@pytest.mark.parametrize(
    ("duration_s", "verdict", "warnings"),
    [(1, "invalid", ["short-window"]), (4, "fail", ["short-window"]), (20, "fail", [])],
)
def test_a_stage_that_is_short_beside_its_replies(duration_s, verdict, warnings):
    result = run([unstreamed(e2e=2000.0)], "requests_per_s > 1", stage=plan(duration_s=duration_s))
    assert (result.verdict, codes(result.warnings)) == (verdict, warnings)


def test_stopping_for_a_dead_server_excuses_nothing():
    end = StageEnd(stopped_s=12, server_gone=True)
    (gate,) = run([stream(), failure("connection")], stage=plan(duration_s=60), end=end).gates
    assert (gate.observed, gate.passed, gate.note) == (0.5, False, None)


def test_a_ramp_from_zero_does_not_abort_on_its_first_few_failures():
    stage = plan(rate=0, end_rate=200, duration_s=10)
    records = [failure(at=1.0)] * 10 + [stream(at=9.0)] * 990
    assert aborts_after("error_rate <= 1% abort", stage, records) is None


def test_users_that_had_nothing_to_send_are_reported():
    assert codes(run(streams(4), stage=plan(users=64, requests=4)).warnings) == ["idle-users"]


def test_pauses_after_refused_connections_do_not_make_the_generator_look_slow():
    refused = [failure("connection", at=n / 4, e2e=0.0, turnaround_ms=20.0) for n in range(200)]
    result = run(streams(5, turnaround_ms=0.1) + refused)
    assert (result.verdict, result.problems, codes(result.warnings)) == ("fail", [], ["server-outage"])


@pytest.mark.parametrize(("cpu_share", "remedy"), [(0.03, "only 3% of a core"), (0.8, "Add workers")])
def test_the_remedy_for_late_sends_depends_on_whose_work_took_the_time(cpu_share, remedy):
    records = [unstreamed(n + 0.1, scheduled_s=n) for n in range(30)]
    (problem,) = run(records, stage=plan(rate=1, requests=30), end=StageEnd(cpu_share=cpu_share)).problems
    assert remedy in problem.remedy


def test_requests_sent_again_are_mentioned_once_but_each_outage_is():
    kinds = ["requests-resent", "server-outage"]
    warnings = [Notice(code=code, message=f"{users} users.") for users in (1, 2) for code in kinds]
    assert codes(RunAggregator(header()).result(warnings=warnings).warnings) == [*kinds, "server-outage"]


@pytest.mark.parametrize(("share", "warned"), [(0.004, False), (0.02, True)])
def test_a_pause_that_can_move_the_tail_is_mentioned(share, warned):
    end = StageEnd(timestamps="kernel", merged_read_share=share, loop_delay_p99_ms=5)
    result = run(streams(400, gaps=(20,) * 99), end=end)
    assert (result.verdict, "generator-busy" in codes(result.warnings)) == ("pass", warned)
