"""What changed while a stage ran: latency that rose under a steady load, and the times in which the SLO was broken."""

import math
from array import array
from collections.abc import Mapping, Sequence
from random import Random
from statistics import correlation, fmean, linear_regression, median

from infercheck.load.plan import StagePlan
from infercheck.load.stats.percentiles import nearest_rank, rank_excess
from infercheck.load.stats.request_stats import meets_slo
from infercheck.load.stats.summary import blocks_of
from infercheck.load.stats.table import RequestTable, defined
from infercheck.results.outcomes import Outcome
from infercheck.results.symptoms import Degradation, SloBreach

_FEWEST_REQUESTS, _MOST_REQUESTS = 40, 10_000
_SHORTEST_S, _FEWEST_ROUNDS = 5.0, 10
_SETTLING_SHARE = 0.1
_LEAST_RISE = 0.1
_LEAST_RISE_MS = {"tpot": 0.2, "ttft": 5.0, "e2e": 5.0}
_LEAST_T_STATISTIC = 7.0
_LEAST_RISE_IN_A_HALF = 0.15
"""As a share of the whole rise. A single step is no steady worsening."""
_HEAVIER_WORK = 1.1

_BROKEN_SHARE = 0.25
_FEWEST_MISSES = 5
_CALM_S, _CALM_REQUESTS = 3.0, 10
_MOST_BREACHES = 20


def settled_requests(successes: RequestTable, plan: StagePlan) -> RequestTable | None:
    """Those that met a steady load. None if there was none, or too little of it to show a trend."""
    times = successes.column("scheduled_s")
    if plan.arrivals == "trace" or plan.end_rate not in (None, plan.rate) or len(times) < _FEWEST_REQUESTS:
        return None
    if len(times) > _MOST_REQUESTS:
        # At random, since every nth request might always be the same turn or the same replica.
        draw = Random(0).random
        successes = successes.where(draw() * len(times) < _MOST_REQUESTS for _ in times)
        times = successes.column("scheduled_s")
    reply_s = median(successes.column("e2e")) / 1000
    from_s = (plan.ramp_s or 0) + max(_SETTLING_SHARE * times[-1], 2 * reply_s)
    settled = successes.where(at >= from_s for at in times)
    is_long = times[-1] - from_s >= max(_SHORTEST_S, _FEWEST_ROUNDS * reply_s)
    return settled if is_long and len(settled) >= _FEWEST_REQUESTS * (1 - _SETTLING_SHARE) else None


def degradation(settled: RequestTable, is_open_loop: bool) -> Degradation | None:
    """For requests of one part of the mix. It is about `e2e`, unless another latency rose twice as much."""
    moments = [fmean(block) for block in blocks_of(settled.column("scheduled_s"))]
    span_s, found = settled[len(settled) - 1].scheduled_s, []
    if _got_heavier(settled, "prompt_tokens"):
        return None
    for latency in ("tpot", "ttft") if _got_heavier(settled, "output_tokens") else ("tpot", "ttft", "e2e"):
        blocks = [list(defined(block)) for block in blocks_of(_like_for_like(settled, latency))]
        if not all(blocks) or not _rose_steadily(moments, medians := list(map(median, blocks)), latency):
            continue
        # Near capacity a queue wanders by chance, which the quickest requests do not feel.
        if is_open_loop and not _rose_steadily(moments, [nearest_rank(block, 10) or 0 for block in blocks], latency):
            continue
        slope, start_ms = linear_regression(moments, medians)
        start_ms = max(start_ms, medians[0] / 2)
        found.append(
            Degradation(
                latency=latency,
                from_ms=round(start_ms, 3),
                to_ms=round(start_ms + slope * span_s, 3),
                slope_ms_per_min=round(60 * slope, 3),
            )
        )
    return max(found, key=lambda each: (each.to_ms / each.from_ms - 1) * (1 + (each.latency == "e2e")), default=None)


def _like_for_like(table: RequestTable, column: str) -> "array[float]":
    """Later turns have longer prompts, and users who began together reach them together. This takes that out."""
    values, turns = table.column(column), table.column("turn")
    if not any(turns) or not (overall := nearest_rank(defined(values), 50)):
        return values
    usual = {turn: nearest_rank(defined(its.column(column)), 50) for turn, its in table.grouped(turns).items()}
    return array("d", (value * overall / (usual[turn] or math.nan) for value, turn in zip(values, turns, strict=True)))


def _got_heavier(table: RequestTable, column: str) -> bool:
    """As it does with a file that is sorted by length."""
    sizes = list(defined(_like_for_like(table, column)))
    if not (third := len(sizes) // 3):
        return False
    early, late = sizes[:third], sizes[-third:]
    return fmean(late) > _HEAVIER_WORK * fmean(early) and rank_excess(late, early) > 2


def _rose_steadily(moments_s: Sequence[float], values_ms: Sequence[float], latency: str) -> bool:
    half = len(moments_s) // 2
    if min(values_ms) <= 0 or len(set(values_ms)) < 2 or len(set(moments_s)) < len(moments_s):
        return False
    rise, *halves = (
        linear_regression(moments_s[part], values_ms[part]).slope * (moments_s[part][-1] - moments_s[part][0])
        for part in (slice(None), slice(half + 1), slice(half - 1, None))
    )
    fit = correlation(moments_s, values_ms)
    t_statistic = fit * math.sqrt((len(moments_s) - 2) / max(1 - fit**2, 1e-12))
    matters = rise > max(_LEAST_RISE_MS[latency], _LEAST_RISE * min(values_ms))
    return matters and t_statistic > _LEAST_T_STATISTIC and min(halves) > _LEAST_RISE_IN_A_HALF * rise


def slo_breaches(table: RequestTable, limits_ms: Mapping[str, float]) -> list[SloBreach]:
    """Each miss adds to a score and each success takes from it. A breach lasts from its start to its peak."""
    times, misses = array("d"), bytearray()
    for row in table:
        if row.outcome not in (Outcome.CANCELLED, Outcome.CLIENT):
            times.append(row.scheduled_s)
            misses.append(row.outcome is not Outcome.OK or not meets_slo(row, limits_ms))
    breaches, start = [], misses.find(1)
    while start >= 0:
        score, peak_score, peak = 0.0, 0.0, start
        for position in range(start, len(misses)):
            score += misses[position] - _BROKEN_SHARE
            if score > peak_score:
                peak_score, peak = score, position
            elif score <= 0 or (position - peak >= _CALM_REQUESTS and times[position] - times[peak] >= _CALM_S):
                break
        if (missed := misses.count(1, start, peak + 1)) >= _FEWEST_MISSES and peak_score >= _FEWEST_MISSES / 2:
            after = min(peak + 1, len(times) - 1)
            ended = len(misses) - peak > _FEWEST_MISSES
            start_s, end_s = round(times[start], 3), round(times[after if ended else -1], 3)
            breaches.append(
                SloBreach(start_s=start_s, end_s=end_s, ended=ended, requests=peak + 1 - start, missed=missed)
            )
        start = misses.find(1, peak + 1)
    longest = sorted(breaches, key=lambda each: each.start_s - each.end_s)[:_MOST_BREACHES]
    return sorted(longest, key=lambda each: each.start_s)
