import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infercheck.results.gates import parse_gate
from infercheck.results.outcomes import FAILURE_CLASSES, Outcome


@pytest.mark.parametrize(
    ("text", "name", "operator", "threshold"),
    [
        ("ttft.p95 < 500ms", "ttft.p95", "<", 500),
        ("  TTFT.P95<500 MS ", "ttft.p95", "<", 500),
        ("ttft_ms.p95 < 500", "ttft.p95", "<", 500),
        ("e2e.p99.9 <= 1.1s", "e2e.p99.9", "<=", 1100),
        ("e2e.max ≤ 1m30s", "e2e.max", "<=", 90_000),
        ("tpot.median < 800us", "tpot.p50", "<", 0.8),
        ("itl.p(99) < 2 seconds", "itl.p99", "<", 2000),
        ("error_rate < 1%", "error_rate", "<", 0.01),
        ("error_rate <= 0.7 %", "error_rate", "<=", 0.007),
        ("error_rate = 0", "error_rate", "==", 0),
        ("attainment >= 1", "attainment", ">=", 1),
        ("output_tokens_per_s > 2,000", "output_tokens_per_s", ">", 2000),
        ("goodput >= 1.5k/s", "goodput_per_s", ">=", 1500),
        ("requests_per_s > 120/min", "requests_per_s", ">", 2),
        ("requests.failed.timeout == 0", "failed.timeout", "==", 0),
        ("failed.truncated < 0.5%", "failed.truncated", "<", 0.005),
        ("server.kv_cache.max < 90%", "server.kv_cache_max", "<", 0.9),
        ("server.gpu_memory_bytes_max < 2GiB", "server.gpu_memory_bytes_max", "<", 2**31),
        ("capacity >= 20", "capacity", ">=", 20),
    ],
)
def test_rules_as_people_write_them(text, name, operator, threshold):
    gate = parse_gate(text)
    assert (gate.name, gate.operator, gate.threshold) == (name, operator, threshold)


def test_part_and_abort():
    gate = parse_gate("e2e.p95 < 2 s for Llama:8b chat abort")
    assert (gate.threshold, gate.part, gate.abort) == (2000, "Llama:8b chat", True)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("ttft.p95", "as in 'ttft.p95 < 500ms'"),
        ("tfft.p99 < 1s", "did you mean 'ttft.p99'"),
        ("errorrate < 1%", "did you mean 'error_rate'"),
        ("ttft < 1s", "needs a statistic"),
        ("ttft.p950 < 1s", "no statistic 'p950'"),
        ("ttft.p95 < 500", "needs a unit: 500ms or 500s"),
        ("ttft.p95 < 5%", "a time such as"),
        ("ttft.p95 < 1,5s", "a time such as"),
        ("ttft.p95 < -1s", "a time such as"),
        ("ttft.p95 =< 1s", "not a comparison"),
        ("error_rate < 1", "did you mean 1%"),
        ("error_rate < 5", "did you mean 5%"),
        ("error_rate < 0%", "cannot be below 0"),
        ("error_rate < 1ms", "a share such as"),
        ("error_rate < nan", "a share such as"),
        ("failed.timeout < 0.01", "did you mean 1%"),
        ("server.queue_max < 3 for chat", "not reported for one part"),
        ("requests_per_s > 3 abort", "cannot abort"),
    ],
)
def test_mistakes_get_advice(text, advice):
    with pytest.raises(ValueError, match=advice):
        parse_gate(text)


@pytest.mark.parametrize(("statistic", "fewest"), [("p50", 2), ("p90", 10), ("p95", 20), ("p99.9", 1000), ("max", 1)])
def test_fewest_samples(statistic, fewest):
    assert parse_gate(f"e2e.{statistic} < 1s").fewest_samples == fewest


def test_every_failure_of_the_judge_can_be_gated():
    assert set(FAILURE_CLASSES) == set(Outcome) - {"ok", "cancelled"}


PIECES = [
    "ttft",
    "failed",
    "server",
    "error_rate",
    ".",
    "p",
    "95",
    "<",
    "=",
    " ",
    "1e",
    "_",
    ",",
    "%",
    "s",
    " for ",
    "٣",
]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join))
def test_any_text_is_a_gate_or_a_value_error(text):
    try:
        gate = parse_gate(text)
    except ValueError:
        return
    assert parse_gate(gate.rule) == gate
