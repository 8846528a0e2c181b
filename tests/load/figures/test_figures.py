import math
import random

import pytest

from infercheck.load.aggregator import RunAggregator
from infercheck.load.records.format import StageEnd
from infercheck.load.stats import percentiles
from infercheck.protocols.core.reply import Reply
from tests.load.figures.runs import failure, header, part, plan, run, run_stages, stream, unstreamed


def test_one_request():
    record = stream(
        1.0, 100, (10, 50, 30), scheduled_s=0.99, connect_ms=4.0, ttfo_ms=160.0, e2e_ms=200.0, output_tokens=10
    )
    stage = run([record]).stages[0]
    latencies = ("ttft", "ttfo", "tpot", "itl", "max_stall", "e2e", "e2e_from_schedule", "connect", "send_lag")
    assert [getattr(stage, f"{name}_ms").p50 for name in latencies] == [100, 160, 10, 30, 50, 200, 210, 4, 6]
    assert (stage.tokens_per_event, stage.output_tokens_per_s, stage.requests_per_s) == (2.5, 50, 5)


def test_percentiles_are_nearest_rank_over_successes():
    records = [stream(ttft=float(ms)) for ms in range(20, 0, -1)] + [failure(ttft_ms=999.0)]
    stage = run(records).stages[0]
    assert dict(stage.ttft_ms) == {"count": 20, "mean": 10.5, "p50": 10, "p90": 18, "p95": 19, "p99": 20, "max": 20}
    assert [stage.quantiles_ms["ttft"][p] for p in (0, 5, 6, 35, 100)] == [1, 1, 2, 7, 20]


def test_undefined_figures_are_null():
    stage = run([unstreamed(items=8), unstreamed(items=2)], parts=[part(item_name="texts")]).stages[0]
    assert (stage.ttft_ms.p50, stage.tpot_ms.mean, stage.itl_ms.max, stage.attainment) == (None,) * 4
    assert (stage.output_tokens, stage.output_tokens_per_s, stage.prompt_tokens, stage.cached_tokens) == (None,) * 4
    assert (stage.items_per_s, stage.item_name) == (200, "texts")


def test_tpot_needs_two_tokens_and_two_events():
    stage = run([stream(gaps=(), output_tokens=9), stream(gaps=(5,), output_tokens=1)]).stages[0]
    assert (stage.ttft_ms.count, stage.tpot_ms.count) == (2, 0)


def test_without_usage_events_are_counted_and_labelled():
    stage = run([stream(output_tokens=None, asked_output_tokens=100)]).stages[0]
    assert (stage.output_tokens, stage.output_tokens_estimated, stage.tokens_per_event) == (5, True, None)


def test_error_rate_leaves_cancellations_out():
    others = [failure(outcome) for outcome in ("cancelled", "cancelled", "unfinished", "dropped", "truncated")]
    stage = run([stream(), *others]).stages[0]
    assert dict(stage.requests) == {
        "total": 6,
        "ok": 1,
        "cancelled": 2,
        "failed": {"truncated": 1, "unfinished": 1, "dropped": 1},
    }
    assert (stage.error_rate, stage.output_tokens) == (0.75, 5)


def test_window_against_whole_run():
    def records():
        return [
            stream(0.5, 100, (200, 200), output_tokens=6, prompt_tokens=10),
            stream(1.5, 300, (100, 600, 500), output_tokens=8, prompt_tokens=30),
            failure("stream_error", 0.5, e2e_ms=250.0, output_tokens=99),
        ]

    window = run(records(), stage=plan(duration_s=2)).stages[0]
    assert (window.rate_basis, window.duration_s, window.output_tokens, window.e2e_ms.max) == ("window", 2, 14, 1500)
    assert (window.requests_per_s, window.output_tokens_per_s, window.prompt_tokens_per_s) == (0.5, (6 + 4) / 2, 5)
    assert (window.sent_per_s, window.mean_concurrency) == (1.5, (0.5 + 0.5 + 0.25) / 2)
    seconds = [(s.sent, s.ok, s.failed, s.in_flight, s.output_tokens, s.ttft_p50_ms) for s in window.timeline]
    assert seconds == [(2, 0, 1, 0.75, 4, 100), (1, 1, 0, 0.5, 6, 300), (0, 0, 0, 1, 2, None), (0, 1, 0, 0, 2, None)]

    whole = run(records(), stage=plan(requests=3)).stages[0]
    assert (whole.rate_basis, whole.duration_s) == ("whole-run", 2.5)
    assert (whole.requests_per_s, whole.output_tokens_per_s, whole.mean_concurrency) == (0.8, 5.6, 0.9)


def test_a_window_may_end_within_a_second():
    stage = run([stream(0.2, 100, (100, 100, 100))], stage=plan(duration_s=0.5)).stages[0]
    assert stage.output_tokens_per_s == 2 / 0.5


def test_a_window_cut_short_is_not_divided_by_its_planned_length():
    stage = run([stream(ttft=420)], stage=plan(duration_s=60), end=StageEnd(stopped_s=1)).stages[0]
    assert (stage.rate_basis, stage.output_tokens_per_s) == ("whole-run", 10)


def test_attainment_and_goodput():
    good = [stream(ttft=200), stream(gaps=()), unstreamed(e2e=150)]
    bad = [stream(ttft=201), stream(gaps=(31,)), stream(ttfo_ms=None), unstreamed(e2e=250), failure()]
    slo_ms = {"ttft": 200, "ttfo": 900, "tpot": 30}
    stage = run([*good, *bad, failure("cancelled")], stage=plan(duration_s=2), slo_ms=slo_ms).stages[0]
    assert (stage.attainment, stage.goodput_per_s) == (3 / 8, 1.5)


def test_parts_apart_and_together():
    records = [stream(gaps=(100,) * 4), unstreamed(part=1, items=4), failure(part=1, message="no")]
    stage = run(records, parts=[part(), part("embed", item_name="texts")]).stages[0]
    chat, embed = stage.parts
    assert (chat.e2e_ms.max, chat.error_rate, chat.output_tokens_per_s, chat.items_per_s) == (500, 0, 10, None)
    assert (embed.e2e_ms.max, embed.error_rate, embed.output_tokens, embed.items_per_s) == (50, 0.5, None, 8)
    assert (stage.e2e_ms.mean, stage.itl_ms.count, stage.error_rate, stage.output_tokens) == (275, 4, 1 / 3, 5)
    assert stage.failures == embed.failures


def test_failure_groups_keep_the_message_and_stay_few():
    alike = [failure(status=503, message=f"request cmpl-{n:x}a7 waited {n}.5 s") for n in range(300)]
    unlike = [failure(status=500, message="x" * n) for n in range(1, 201)]
    groups = run([*alike, *unlike, failure("timeout", message="no first token")]).stages[0].failures
    assert (groups[0].message, groups[0].count) == ("request cmpl-0a7 waited 0.5 s", 300)
    assert (len(groups), sum(group.count for group in groups)) == (7, 501)
    assert "no first token" in [group.message for group in groups]


def test_itl_histogram_is_close_and_its_mean_and_max_exact(monkeypatch):
    monkeypatch.setattr(percentiles, "_MOST_DISTINCT_GAPS", 500)
    rng = random.Random(1)
    records = [stream(gaps=[rng.lognormvariate(3, 2) for _ in range(100)]) for _ in range(30)]
    gaps = sorted(gap / 1000 for record in records for gap in record.gaps_us)
    itl = run(records).stages[0].itl_ms
    assert (itl.count, itl.max, itl.mean) == (3000, gaps[-1], round(math.fsum(gaps) / 3000, 3))
    assert [itl.p50, itl.p90, itl.p99] == pytest.approx([gaps[1499], gaps[2699], gaps[2969]], rel=0.0005)


def test_warm_up_is_overhead():
    result = run_stages([(plan(0, warmup=True), [stream(prompt_tokens=7), failure()]), (plan(1), [stream()])])
    assert dict(result.overhead) == {"requests": 2, "prompt_tokens": 7, "output_tokens": 5}
    assert [(stage.requests.total, stage.journal_stage) for stage in result.stages] == [(1, 1)]
    assert [gate.stage for gate in result.gates] == [0]


def test_preflight_is_overhead():
    aggregator = RunAggregator(header())
    aggregator.add_overhead([Reply(prompt_tokens=3, output_tokens=2), Reply(output_times=[0.1], document={"data": []})])
    assert dict(aggregator.result().overhead) == {"requests": 2, "prompt_tokens": 3, "output_tokens": 2}


def test_progress_line():
    aggregator = RunAggregator(header())
    aggregator.begin_stage(plan(requests=10), 0)
    aggregator.add([stream(), stream(), failure()])
    assert aggregator.progress_line(2) == "stage 0: 3/10, 2 ok, 1 failed, 5 tok/s, ttft 100 ms"
