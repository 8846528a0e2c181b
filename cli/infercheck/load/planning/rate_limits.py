"""Works out a rate limiter's rule from which requests it refused."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from infercheck.load.planning.measurement import Attempt
from infercheck.results.plan import RateLimit

_LEAST_SPAN_S = 4.0
_FEWEST_LET_THROUGH = 4


def rate_limit_of(stages: Sequence[Sequence[Attempt]]) -> RateLimit | None:
    """None if nothing was refused. A limit with no number means that the refusals fit no rule that a plan can use."""
    in_flight = [pair for stage in stages for pair in _in_flight_at_each(stage)]
    if not (at_refusals := [others for attempt, others in in_flight if attempt.was_refused]):
        return None
    # A refusal is seen a moment after it was decided, when a request may already have ended.
    most = max((others + 1 for attempt, others in in_flight if not attempt.was_refused), default=0)
    usual = sorted(at_refusals)[len(at_refusals) // 2]
    if (
        usual
        and usual >= 0.9 * most - 1
        and sum(others >= 0.9 * usual for others in at_refusals) > 0.9 * len(at_refusals)
    ):
        return RateLimit(in_flight=usual)
    span_s, let_through = max(map(_while_refusing, stages))
    if span_s < _LEAST_SPAN_S or let_through < _FEWEST_LET_THROUGH:
        return RateLimit()
    rate = let_through / span_s
    return RateLimit(rate=rate, burst=max(_burst(stage, rate) for stage in stages))


def _in_flight_at_each(stage: Sequence[Attempt]) -> list[tuple[Attempt, int]]:
    served = [each for each in stage if not each.was_refused]
    starts, ends = sorted(each.sent for each in served), sorted(each.ended for each in served)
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
