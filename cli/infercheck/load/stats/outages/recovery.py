"""Measures how long latency stayed high after an outage."""

import math
from collections import deque
from collections.abc import Callable
from itertools import islice
from statistics import fmean, pstdev

from infercheck.load.stats.outages.activity import RequestLog, RequestTimes, Span

_SAMPLES_BEFORE = 200
_FEWEST_BEFORE = 3
_RUN_LENGTH = 8
_TOLERANCE = 1.25
_NOISE_S = 0.01

_LATENCIES: tuple[Callable[[RequestTimes], float], ...] = (
    lambda request: request.first_wait_s,
    lambda request: request.end_s - request.start_s,
)


def latency_recovery_s(log: RequestLog, outage: Span, until_s: float) -> float | None:
    """The time from the outage's end until a run of requests was as quick as those before it.

    It is infinite if that never happened before `until_s`, and None if there are too few requests to tell.
    """
    earlier = (each for each in log.begun_before(outage.start_s) if each.ok and each.end_s <= outage.start_s)
    before = list(islice(earlier, _SAMPLES_BEFORE))
    if len(before) < _FEWEST_BEFORE:
        return None
    limits = [_limit_s([latency(each) for each in before]) for latency in _LATENCIES]
    run: deque[RequestTimes] = deque(maxlen=_RUN_LENGTH)
    had_enough = False
    for request in log.begun(outage.end_s, until_s):
        if request.ok:
            run.append(request)
        elif request.failed or request.abandoned:
            run.clear()
        if len(run) == _RUN_LENGTH:
            had_enough = True
            if all(fmean(map(latency, run)) <= limit for latency, limit in zip(_LATENCIES, limits, strict=True)):
                return run[0].start_s - outage.end_s
    return math.inf if had_enough else None


def _limit_s(latencies: list[float]) -> float:
    """The highest mean of a run of requests that still counts as normal."""
    mean = fmean(latencies)
    return max(_TOLERANCE * mean, mean + 2 * pstdev(latencies) / math.sqrt(_RUN_LENGTH)) + _NOISE_S
