"""Works out a rate limiter's rule from which requests it refused."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from infercheck.load.planning.measurement import Attempt
from infercheck.results.plan import RateLimit

_READ_LATE_S = 0.005
"""We count a request as in flight for a moment longer than the server does."""
_LEAST_SPAN_S = 4.0
_FEWEST_LET_THROUGH = 4


def rate_limit_of(stages: Sequence[Sequence[Attempt]]) -> RateLimit | None:
    """None if nothing was refused. A limit with no number means that the refusals fit no rule that a plan can use."""
    refusing = [stage for stage in stages if any(attempt.was_refused for attempt in stage)]
    if not refusing:
        return None
    in_flight = [pair for stage in refusing for pair in _in_flight_at_each(stage)]
    refused, served = (sorted(n for each, n in in_flight if each.was_refused == was) for was in (True, False))
    # Under a limit on concurrency, requests are refused at one number in flight and served below it.
    limit = refused[len(refused) // 5]
    if limit and served and served[int(0.95 * len(served))] < limit + limit // 20:
        return RateLimit(in_flight=limit)
    span_s, let_through = max(map(_while_refusing, stages))
    if span_s < _LEAST_SPAN_S or let_through < _FEWEST_LET_THROUGH:
        return RateLimit()
    rate = let_through / span_s
    return RateLimit(rate=rate, burst=max(_burst(stage, rate) for stage in stages))


def _in_flight_at_each(stage: Sequence[Attempt]) -> list[tuple[Attempt, int]]:
    served = [each for each in stage if not each.was_refused]
    starts, ends = sorted(each.sent for each in served), sorted(each.ended - _READ_LATE_S for each in served)
    return [(each, bisect_left(starts, each.sent) - bisect_right(ends, each.sent)) for each in stage]


def _while_refusing(stage: Sequence[Attempt]) -> tuple[float, int]:
    """The time from the first refusal to the last, and the requests that were let through in it."""
    refusals = [each.sent for each in stage if each.was_refused] or [0]
    start, end = min(refusals), max(refusals)
    return end - start, sum(start < each.sent < end for each in stage if not each.was_refused)


def _burst(stage: Sequence[Attempt], rate: float) -> float:
    """The smallest bucket that would have let these requests through."""
    drawn, most, before = 0.0, 1.0, 0.0
    for sent in sorted(each.sent for each in stage if not each.was_refused):
        drawn, before = max(drawn - (sent - before) * rate, 0) + 1, sent
        most = max(most, drawn)
    return most
