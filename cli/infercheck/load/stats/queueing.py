"""Tells whether an open loop was above the server's capacity."""

import math
from statistics import correlation, fmean, linear_regression, variance

from infercheck.load.stats.percentiles import nearest_rank
from infercheck.load.stats.summary import blocks_of
from infercheck.load.stats.table import RequestTable, defined

_FEWEST_REQUESTS = 20
_SETTLING_BLOCKS = 2
"""Every server begins empty, and slows down until it is as full as the load makes it."""
_LEAST_GROWTH_MS_PER_S = 20
"""With 2% more work arriving than leaving, each second adds 20 ms to the wait."""
_LEAST_LATE_RISE_MS_PER_S = 30
_STEEP_GROWTH_MS_PER_S = 80
_STEEP_FACTOR = 2
_LEAST_RISE_MS = 50
_LEAST_RISE_SHARE = 0.25
_LEAST_T_STATISTIC = 4.0


def queue_growth_ms_per_s(successes: RequestTable) -> float | None:
    """How fast latency rose with the time of arrival, if chance and settling do not explain it."""
    times = successes.column("scheduled_s")
    if len(times) < _FEWEST_REQUESTS:
        return None
    moments = [fmean(block) for block in blocks_of(times)[_SETTLING_BLOCKS:]]
    # A server with slots queues before the first token; one that admits everything slows every token instead.
    for latency in ("ttft", "e2e"):
        medians = [
            nearest_rank(defined(block), 50) for block in blocks_of(successes.column(latency))[_SETTLING_BLOCKS:]
        ]
        known = [median for median in medians if median is not None]
        if len(known) == len(moments) and (slope := _steady_rise(moments, known)):
            return round(slope, 1)
    return None


def late_rise_ms_per_s(successes: RequestTable) -> float | None:
    """How fast latency rose from the second fifth of a stage to the last. It is a weaker sign of a growing queue."""
    times, size = successes.column("scheduled_s"), len(successes) // 5
    if size < 2 or (span_s := fmean(times[-size:]) - fmean(times[size : 2 * size])) <= 0:
        return None
    for latency in ("ttft", "e2e"):
        values = successes.column(latency)
        early, late = list(defined(values[size : 2 * size])), list(defined(values[-size:]))
        if min(len(early), len(late)) < 2:
            continue
        rise, chance = fmean(late) - fmean(early), 2.5 * math.sqrt((variance(early) + variance(late)) / size)
        if rise > max(chance, _LEAST_RISE_MS, _LEAST_RISE_SHARE * fmean(early), _LEAST_LATE_RISE_MS_PER_S * span_s):
            return round(rise / span_s, 1)
    return None


def _steady_rise(moments_s: list[float], medians_ms: list[float]) -> float | None:
    if len(set(moments_s)) < 2 or len(set(medians_ms)) < 2:
        return None
    slope = linear_regression(moments_s, medians_ms).slope
    fit = correlation(moments_s, medians_ms)
    t_statistic = fit * math.sqrt((len(moments_s) - 2) / max(1 - fit**2, 1e-12))
    rise = slope * (moments_s[-1] - moments_s[0])
    late_rise = fmean(medians_ms[-2:]) - fmean(medians_ms[-4:-2])
    matters = slope > _LEAST_GROWTH_MS_PER_S and rise > max(_LEAST_RISE_MS, _LEAST_RISE_SHARE * min(medians_ms))
    steady = t_statistic > _LEAST_T_STATISTIC and late_rise > rise / 20
    # Random arrivals make a short stage's queue rise by fits; one that grew steeply and ended high counts too.
    steep = slope > _STEEP_GROWTH_MS_PER_S and fmean(medians_ms[-2:]) > _STEEP_FACTOR * medians_ms[0]
    return slope if matters and (steady or (steep and t_statistic > _LEAST_T_STATISTIC / 2)) else None
