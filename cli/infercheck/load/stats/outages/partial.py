"""Finds bursts of failures during which other requests were still answered, as when one replica restarts."""

from collections.abc import Sequence

from infercheck.load.stats.outages.activity import RequestLog, RequestTimes, Span
from infercheck.load.stats.outages.chance import is_beyond_chance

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
        return is_beyond_chance(failures, failures, all_failures, len(log), odds=3)
    return is_beyond_chance(failures, exposed, all_failures, len(log))
