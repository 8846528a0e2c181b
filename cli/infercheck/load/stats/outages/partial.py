"""Finds bursts of failures during which other requests were still answered, as when one replica restarts."""

import math
from collections.abc import Sequence

from infercheck.load.stats.outages.activity import RequestLog, RequestTimes, Span
from infercheck.load.stats.outages.full import FALSE_ALARM_CHANCE

_GAP_S = 3.0
"""Failures that end further apart than this belong to different bursts."""
_FEWEST_FAILURES = 2


def partial_outages(log: RequestLog, failed: Sequence[RequestTimes], stage_s: float) -> list[list[RequestTimes]]:
    """Groups the failures, and keeps the groups that the failure rate in the rest of the stage does not explain."""
    bursts: list[list[RequestTimes]] = []
    for request in sorted(failed, key=lambda each: each.end_s):
        if not bursts or request.end_s - bursts[-1][-1].end_s > _GAP_S:
            bursts.append([])
        bursts[-1].append(request)
    return [
        burst
        for burst in bursts
        if len(burst) >= _FEWEST_FAILURES
        and burst[-1].end_s - burst[0].end_s < stage_s / 2
        and _is_unlikely(log, burst, len(failed))
    ]


def _is_unlikely(log: RequestLog, burst: list[RequestTimes], all_failures: int) -> bool:
    failures, first = len(burst), burst[0]
    # The requests that could have failed with it: those open at its first failure, and those sent until its last.
    exposed = max(failures, log.count_begun(Span(min(each.start_s for each in burst), burst[-1].end_s)))
    if burst[-1].end_s - first.end_s < 0.1 and first.streamed:
        # Streams that were cut in the same moment had one cause, however many others were open.
        exposed = failures
    # A few failures elsewhere give only a rough rate, so each failure of the burst raises the estimate for the next.
    failed_elsewhere, elsewhere = all_failures - failures, len(log) - exposed
    log_all_fail = sum(math.log((failed_elsewhere + seen + 0.5) / (elsewhere + seen + 1)) for seen in range(failures))
    log_ways = math.lgamma(exposed + 1) - math.lgamma(failures + 1) - math.lgamma(exposed - failures + 1)
    log_chance = log_ways + log_all_fail + math.log(len(log) / exposed)
    return log_chance < math.log(FALSE_ALARM_CHANCE)
