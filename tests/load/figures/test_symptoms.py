"""Uneven replicas, an unused cache and a server that gets worse, in simulated runs whose truth is known."""

import pytest

from infercheck.load.engine.prefixes import SeenPrefixes
from infercheck.load.records.format import StageEnd
from infercheck.reports.html import render_html
from tests.load.figures.fleet import STEADY, fleet
from tests.load.figures.runs import codes, failure, part, plan, run, stream


def warning(result, code):
    return next(each.message for each in result.warnings if each.code == code)


@pytest.mark.parametrize("name", STEADY)
def test_a_steady_fleet_gets_no_warning(name):
    assert not any(any(fleet(seed, **STEADY[name]).stages[0].warned.values()) for seed in range(20))


@pytest.mark.parametrize("shown_by", ["header", "pages"])
@pytest.mark.parametrize(
    ("settings", "told"),
    [({"speeds": (1, 1, 3)}, "replica pod-2 is"), ({"route": "first"}, "pod-0 got 98% of the load")],
)
def test_an_uneven_replica_is_named_and_fails_only_a_gate(shown_by, settings, told):
    result = fleet(0, shown_by=shown_by, **settings)
    assert (result.verdict, told in warning(result, "uneven-replicas")) == ("pass", True)
    assert "pod-1" in render_html(result)
    assert fleet(0, "warnings.uneven-replicas == 0", shown_by=shown_by, **settings).verdict == "fail"


def test_a_routers_own_page_is_no_replica():
    pages = {"router": {"requests": 100}, "a": {"requests": 50}, "b": {"requests": 50}}
    result = run([stream(n / 10) for n in range(100)], end=StageEnd(server={"replicas": pages}))
    assert result.stages[0].warned["uneven-replicas"] is False


@pytest.mark.parametrize("code", ["uneven-replicas", "cache-not-reused", "degrading"])
def test_a_gate_on_a_warning_that_could_not_be_looked_for_is_undecided(code):
    assert run([stream()], f"warnings.{code} == 0").verdict == "invalid"


@pytest.mark.parametrize(("reports_cache", "source"), [(True, "usage"), (False, "ttft")])
def test_conversations_that_are_routed_at_random_miss_the_cache(reports_cache, source):
    settings = {"speeds": (1,) * 8, "turns": 5, "users": 6, "reports_cache": reports_cache}
    result = fleet(0, "cache_reuse >= 90%", **settings)
    cache = result.stages[0].cache
    assert (result.verdict, cache.source, cache.possible_share) == ("fail", source, pytest.approx(2 / 3, abs=0.02))
    assert "could have served 66%" in warning(result, "cache-not-reused")


def test_the_most_that_a_cache_could_serve_is_the_longest_prefix_of_a_finished_request():
    seen, first = SeenPrefixes(), {"role": "user", "content": "one " * 1000}
    longer = {"messages": [first, {"role": "user", "content": "two " * 1000}]}
    assert seen.add("m", {"messages": [first]}, 1000, sent=0, ended=2) == (0, False)
    assert seen.add("other model", longer, 2000, sent=3, ended=9) == (0, False)
    assert seen.add("m", longer, 2000, sent=1, ended=4) == (0, False)
    assert seen.add("m", longer, 2000, sent=3, ended=5) == (pytest.approx(1000, rel=0.04), False)
    assert seen.add("m", longer, 2000, sent=4, ended=6) == (2000, True)


@pytest.mark.parametrize(
    ("fields", "verdict"), [({"cached_tokens": 990}, "invalid"), ({"ttft": 20.0}, "invalid"), ({}, "pass")]
)
def test_no_gate_rests_on_a_files_repeats_that_hit_the_cache(fields, verdict):
    repeats = [stream(1 + n / 10, prompt_tokens=1000, is_repeat=True, **fields) for n in range(30)]
    result = run([stream(n / 10, prompt_tokens=1000) for n in range(5)] + repeats, "ttft.p50 < 1s")
    assert (result.verdict, "cache-hits" in codes(result.warnings)) == (verdict, verdict == "invalid")


@pytest.mark.parametrize("rate", [None, 6])
def test_a_server_that_gets_steadily_slower_is_named_with_its_slope(rate):
    result = fleet(0, count=600, rate=rate, users=4, drift=0.3, jitter=0.1)
    found = result.stages[0].degradation
    assert found.slope_ms_per_min / found.from_ms == pytest.approx(0.3, rel=0.25)
    assert (result.verdict, codes(result.warnings)) == ("pass", ["degrading"])


@pytest.mark.parametrize(
    "fields", [lambda n: {"ttft": 100.0 if n < 150 else 200.0}, lambda n: {"ttft": 100.0 + n, "prompt_tokens": 100 + n}]
)
def test_one_step_or_ever_longer_prompts_are_no_degradation(fields):
    assert run([stream(n / 10, **fields(n)) for n in range(300)]).stages[0].warned == {"degrading": False}


def test_a_gauge_that_grew_with_the_latency_is_named():
    end = StageEnd(server={"growth": {"process_resident_memory_bytes": (2**30, 2**31)}})
    result = run([stream(n / 10, 100.0 + n / 10) for n in range(300)], end=end)
    assert "process_resident_memory_bytes grew from 1,024 to 2,048 MiB" in warning(result, "degrading")


@pytest.mark.parametrize(
    ("last_s", "limit", "verdict"), [(18, "9s", "pass"), (18, "7s", "fail"), (99, "1m", "invalid")]
)
def test_from_when_to_when_the_slo_was_broken(last_s, limit, verdict):
    records = [stream(n / 10, 900.0 if (10 <= n / 10 < last_s and n % 7) or n % 97 == 0 else 100.0) for n in range(300)]
    result = run(records, f"slo_broken < {limit}", slo_ms={"ttft": 500})
    (breach,) = result.stages[0].slo_breaches
    assert (breach.start_s, breach.end_s) == pytest.approx((10, min(last_s, 30)), abs=0.4)
    assert (breach.ended, result.verdict) == (last_s < 30, verdict)


@pytest.mark.parametrize(
    ("gate", "observed", "part_name"),
    [
        ("ttft.max < 1s for each replica", 400, "replica b"),
        ("ttft.max < 1s for replica a", 300, "replica a"),
        ("ttft.max < 1s for turn 1", 200, "turn 1"),
        ("requests.ok > 1 for turn >= 2", 2, "turn >= 2"),
        ("ttft.max < 1s for prompt_tokens <= 1,000", 300, "prompt_tokens <= 1,000"),
        ("ttft.mean > 1ms for each prompt length", 100, "prompt_tokens up to 128"),
        ("ttft.max < 1s for turn 9", None, "turn 9"),
        ("ttft.max < 1s for replica c", None, "replica c"),
    ],
)
def test_a_gate_for_a_group(gate, observed, part_name):
    rows = [(100, "a", 0, 100), (200, "b", 0, 500), (300, "a", 1, 900), (400, "b", 1, 4000)]
    result = run(
        [stream(0, ttft, replica=name, turn=turn, prompt_tokens=size) for ttft, name, turn, size in rows], gate
    )
    assert (result.gates[0].observed, result.gates[0].part) == (observed, part_name)
    assert result.verdict == ("pass" if observed else "invalid")
    assert [group.name for group in result.stages[0].groups[:4]] == ["a", "b", "up to 128", "257 to 512"]


def test_failures_of_no_known_replica_leave_its_error_gate_undecided():
    records = [stream(replica="a"), stream(replica="b"), failure()]
    assert run(records, "error_rate < 1% for each replica", "error_rate < 50%").verdict == "invalid"


@pytest.mark.parametrize(
    ("gate", "noisy", "quiet", "verdict"),
    [
        ("error_rate < 1% for quiet", 429, None, "pass"),
        ("error_rate < 90% for tenant noisy", 429, None, "pass"),
        ("failed == 0 for quiet", 429, None, "pass"),
        ("failed.http_error < 90% for noisy", 429, None, "pass"),
        ("failed.http_error < 90% for noisy", 500, None, "fail"),
        ("error_rate < 90% for noisy", 429, 429, "fail"),
        ("error_rate < 1% for quiet", 500, None, "fail"),
        ("ttft.max < 1s for quiet", 429, None, "fail"),
    ],
)
def test_a_fair_rate_limiter_passes(gate, noisy, quiet, verdict):
    records = [
        failure(at=n / 10, part=tenant, status=status) if status and n % 2 else stream(n / 10, part=tenant)
        for tenant, status in enumerate((noisy, quiet))
        for n in range(20)
    ]
    assert run(records, gate, stage=plan(), parts=[part("noisy"), part("quiet")]).verdict == verdict
