"""What load reports, beside what the metronome logged."""

from statistics import median

import pytest

from infercheck.api import read_result
from tests.load.running.driving import codes, load, records
from tests.metronome import available, metronome

pytestmark = pytest.mark.skipif(not available(), reason="the metronome needs Linux and a C compiler")


def ttfts_ms(rows):
    return [(row["first_token_ns"] - row["arrived_ns"]) / 1e6 for row in rows if row["output_tokens"] > 1]


@pytest.mark.parametrize(
    ("fault", "outcome"), [("error_every", "stream_error"), ("cut_every", "truncated"), ("empty_every", "empty")]
)
def test_failures_hidden_in_a_200_are_counted(tmp_path, fault, outcome):
    with metronome(tmp_path, ttft_ms=2, itl_ms=1, **{fault: 4}) as server:
        code, result = load(tmp_path, target=server.url, stages={"users": 8, "requests": 32})
    assert result["stages"][0]["requests"] == {"total": 32, "ok": 24, "cancelled": 0, "failed": {outcome: 8}}
    assert (code, result["verdict"], result["recovered"]) == (1, "fail", True)


def test_an_early_role_and_batched_tokens_leave_ttft_and_tpot_true(tmp_path):
    with metronome(tmp_path, ttft_ms=100, itl_ms=20, early_role=1, tokens_per_chunk=4) as server:
        _, result = load(tmp_path, "--output-tokens", 21, target=server.url, stages={"users": 9, "requests": 9})
        rows = [row for row in server.stop() if row["output_tokens"] == 21]
    stage = result["stages"][0]
    assert stage["generator"]["timestamps"] == "kernel"
    assert stage["ttft_ms"]["p50"] == pytest.approx(median(ttfts_ms(rows)), rel=0.1)
    true_tpot_ms = median((row["last_token_ns"] - row["first_token_ns"]) / 20e6 for row in rows)
    assert stage["tpot_ms"]["p50"] == pytest.approx(true_tpot_ms, rel=0.1)


def test_two_workers_equal_the_log(tmp_path):
    stages = [
        {"users": 1, "requests": 3, "warmup": True},
        {"users": 5, "requests": 53},
        {"rate": 200, "requests": 41},
        {"users": 3, "duration": "0.2s"},
    ]
    with metronome(tmp_path, ttft_ms=2, itl_ms=1) as server:
        _, result = load(tmp_path, "--workers", 2, target=server.url, stages=stages)
        log = server.stop()
    counts = [stage["requests"]["ok"] for stage in result["stages"]]
    assert counts[:2] == [53, 41]
    assert sum(counts) + result["overhead"]["requests"] == len(log)
    for tokens in ("prompt_tokens", "output_tokens"):
        ours = sum(stage[tokens] for stage in result["stages"]) + result["overhead"][tokens]
        assert ours == sum(row[tokens] for row in log)
    closed = [record for record in records(tmp_path) if record["stage"] == 1]
    assert sorted(record["number"] for record in closed) == list(range(53))
    assert {record.get("worker", 0) for record in closed} == {0, 1}


def test_an_open_loop_above_capacity_keeps_its_rate_and_reports_the_queue(tmp_path):
    stage = {"rate": 80, "arrivals": "constant", "requests": 40}
    with metronome(tmp_path, ttft_ms=43, itl_ms=1, slots=2) as server:
        _, result = load(tmp_path, target=server.url, stages=stage)
        waits = ttfts_ms(server.stop())
    assert sorted(record["scheduled_s"] for record in records(tmp_path))[-1] == pytest.approx(0.5, abs=0.013)
    assert max(waits) > 200
    assert result["stages"][0]["ttft_ms"]["p50"] == pytest.approx(median(waits), rel=0.2)


def test_a_search_finds_the_number_of_slots(tmp_path):
    stage = {"search": "users", "start": 4, "requests": 8}
    with metronome(tmp_path, ttft_ms=200, itl_ms=1, slots=6) as server:
        _, result = load(tmp_path, target=server.url, stages=stage, gates=["ttft.max < 300ms"])
    assert result["capacity"][0]["value"] == 6


def test_cancels_drops_and_the_drain(tmp_path):
    """No answer ever comes in time, so each request ends in the way that the scenario planned."""
    mix = [{"workload": {"cancel": {"share": 1, "after": "50ms"}}}, {}]
    stages = [{"users": 8, "requests": 8}, {"rate": 500, "requests": 10, "max_in_flight": 1}]
    with metronome(tmp_path, ttft_ms=1, itl_ms=60_000) as server:
        _, result = load(tmp_path, target=server.url, mix=mix, stages=stages, drain="0.5s")
    closed, capped = result["stages"]
    cancelling, patient = (part["requests"] for part in closed["parts"])
    assert cancelling["cancelled"] == cancelling["total"] > 0
    assert patient["failed"] == {"unfinished": 8 - cancelling["total"]}
    assert capped["requests"]["total"] == 10
    assert capped["requests"]["failed"]["dropped"] >= 5


def test_hundreds_of_streams_are_read_in_batches_and_still_equal_the_log(tmp_path):
    stage = {"users": 400, "requests": 400, "ramp": "0.4s"}
    with metronome(tmp_path, ttft_ms=100, itl_ms=40, error_every=50) as server:
        _, result = load(tmp_path, "--output-tokens", 40, target=server.url, stages=stage)
        rows = server.stop()[result["overhead"]["requests"] - 1 : -1]  # The last one checks for recovery.
    stage, whole = result["stages"][0], [row for row in rows if row["outcome"] == "ok"]
    assert stage["requests"]["failed"] == {"stream_error": len(rows) - len(whole)}
    assert 200 < stage["itl_sample_requests"] < stage["requests"]["ok"] == len(whole)
    assert sum(len(record["gaps_us"]) + 1 for record in records(tmp_path)) == sum(row["output_tokens"] for row in rows)
    assert sorted(record["number"] for record in records(tmp_path)) == list(range(400))
    true_tpot_ms = median((row["last_token_ns"] - row["first_token_ns"]) / 39e6 for row in whole)
    batched = [sum(record["gaps_us"]) / 39e3 for record in records(tmp_path) if record.get("gap_weight") == 0]
    assert median(batched) == pytest.approx(true_tpot_ms, rel=0.05)
    assert stage["itl_ms"]["p50"] == pytest.approx(server.itl_ms(50), rel=0.1)
    assert not codes(result["warnings"]) & {"buffered-stream", "server-outage"}
    rebuilt = read_result(tmp_path / "requests.jsonl").stages[0]
    assert rebuilt.itl_ms.model_dump() == stage["itl_ms"]
