from dataclasses import replace

import pytest

from infercheck.reports.html import render_html
from infercheck.reports.markdown import render_markdown
from infercheck.reports.terminal import render_terminal
from infercheck.results.load import ServerMetrics
from tests.load.figures import runs
from tests.load.planning.batching import Settings, cpu, experts, padded
from tests.load.planning.virtual import load

SLOTS = Settings(slots=10)
RESERVED = Settings(kv_tokens=10_500, reserves=True)
PREEMPTING = Settings(kv_tokens=10_500)


def kinds(result):
    return [stage.bottleneck.kind for stage in result.stages]


@pytest.mark.parametrize("prefill_first", [False, True])
@pytest.mark.parametrize(
    ("settings", "stages", "expected"),
    [
        (SLOTS, [(2, 100, 60), (40, 100, 60)], ["none", "slots"]),
        (SLOTS, [(40, (200, 1800), (30, 90))], ["slots"]),
        (SLOTS, [(40, 500, 100), (40, 900, 100)], ["slots", "slots"]),
        (SLOTS, [(5.0, 100, 60), (25.0, 100, 60)], ["none", "slots"]),
        (Settings(cpu, slots=1), [(1, 20, 20), (4, 20, 20)], ["none", "slots"]),
        (RESERVED, [(40, (200, 1800), (30, 90))], ["kv-cache"]),
        (RESERVED, [(40, 400, 100), (40, 900, 100)], ["kv-cache", "kv-cache"]),
        (PREEMPTING, [(2, 800, 200), (40, 800, 200)], ["none", "kv-cache"]),
        (Settings(padded, kv_tokens=10_500), [(40, (200, 1800), (30, 90))], ["kv-cache"]),
        (Settings(chunk=8192), [(1, 4000, 16), (32, 4000, 16)], ["none", "prefill"]),
        (Settings(experts, chunk=512), [(1, 3000, 16), (32, 3000, 16)], ["none", "prefill"]),
        (Settings(), [(1.0, 4000, 16), (8.0, 4000, 16)], ["none", "prefill"]),
        (Settings(experts), [(1, 32, 100), (64, 32, 100)], ["none", "decode"]),
        (Settings(padded), [(1.0, 32, 64), (30.0, 32, 64)], ["none", "decode"]),
        (Settings(), [(1, 32, 64), (4, 32, 64), (16, 32, 64)], ["none", "none", "none"]),
        (Settings(refuses_over_rate=5), [(2.0, 32, 16), (20.0, 32, 16)], ["none", "rate-limit"]),
        (Settings(refuses_over_in_flight=4), [(2, 32, 16), (16, 32, 16)], ["none", "rate-limit"]),
    ],
)
def test_each_limit_is_named_from_the_requests_alone(settings, stages, expected, prefill_first):
    assert kinds(load(replace(settings, prefill_first=prefill_first), *stages)) == expected


@pytest.mark.parametrize("server", [None, "vllm"])
def test_requests_of_one_length_do_not_tell_slots_from_a_reserved_cache(server):
    by_slots, by_cache = (load(each, (40, 900, 100), server=server).stages[0].bottleneck for each in (SLOTS, RESERVED))
    assert by_slots == by_cache
    assert by_slots.kind == "unknown"
    assert "--prompt-tokens 225,900" in by_slots.remedy


def metrics(queue=30, **figures):
    series = {"queue": [(1, queue)]} | (
        {"kv_cache": [(1, figures["kv_cache_max"])]} if "kv_cache_max" in figures else {}
    )
    return ServerMetrics(series=series, summary={"queue_max": queue, **figures})


@pytest.mark.parametrize(
    ("reported", "server", "explanation"),
    [
        (
            metrics(kv_cache_max=0.97),
            "vllm",
            "Limited by the KV cache: 10 requests run and 27 wait, with the cache 97% full. Raise --gpu-memory-util",
        ),
        (metrics(kv_cache_max=0.2), "sglang", "with the cache only 20% full. Raise --max-running-requests."),
        (metrics(slots_max=10), "dynamo", "Limited by the number of slots"),
        (metrics(slots_max=256), "dynamo", "though the server has 256 slots. Give the workers more KV blocks"),
        (metrics(queue=0, kv_cache_max=0.2), "vllm", "they wait in front of it. Raise the gateway's limit"),
        (None, "llama.cpp", "Raise --parallel"),
    ],
)
def test_metrics_decide_and_the_remedy_is_the_servers_own(reported, server, explanation):
    result = load(SLOTS, (40, 900, 100), server=server, metrics=reported)
    assert explanation in result.stages[0].bottleneck.explanation


def test_one_heavy_load_without_a_queue_asks_for_a_light_one():
    (stage,) = load(Settings(experts), (64, 32, 100)).stages
    assert stage.bottleneck.kind == "unknown"
    assert "--users 1,6" in stage.bottleneck.remedy


def test_one_load_whose_tokens_miss_a_gate_needs_no_light_one():
    assert kinds(load(Settings(experts), (64, 32, 100), gates=["tpot.p50 < 20ms"])) == ["decode"]


def test_every_report_of_a_sweep_names_the_limit_above_its_capacity():
    result = load(SLOTS, (8, 100, 60), (40, 100, 60), server="vllm", gates=["ttft.p50 < 200ms"])
    for report in (render_terminal(result, 400), render_markdown(result), render_html(result)):
        assert "At 40: limited by the number of slots: 10 requests run" in report
        assert "Raise --max-num-seqs." in report


def test_a_long_stage_is_said_to_run_as_many_requests_as_it_did():
    """Only its opening and its end are examined. 500 start each second, and each streams for two."""
    records = [runs.stream(number / 500, gaps=[500] * 4, number=number) for number in range(10_000)]
    (stage,) = runs.run(records).stages
    assert f"with {10_000 * 2 / 22.1:.0f} requests running" in stage.bottleneck.evidence
