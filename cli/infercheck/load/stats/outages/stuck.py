"""Finds the requests that a server stopped working on, as opposed to those that were merely slow."""

from collections import defaultdict
from collections.abc import Sequence

from infercheck.load.stats.outages.activity import RequestLog, RequestTimes, Span
from infercheck.load.stats.outages.usual_waits import UsualWaits, touches

_SHORTEST_WAIT_S = 2.0
_MARGIN = 3
_MOST_SAMPLES = 10_000


def stuck_requests(log: RequestLog, failures: Sequence[RequestTimes], outages: Sequence[Span]) -> list[RequestTimes]:
    """Those that we gave up on after a wait several times as long as that of any success, allowing for their size."""
    suspects = [each for each in failures if each.abandoned and _idle_s(each) >= _SHORTEST_WAIT_S]
    longest_s: defaultdict[float, float] = defaultdict(float)
    samples: defaultdict[float, list[RequestTimes]] = defaultdict(list)
    for request in log.begun() if suspects else ():
        if request.ok and not touches(request, outages):
            stall_s = request.max_stall_s if request.streamed else 0
            longest_s[request.part] = max(longest_s[request.part], request.first_wait_s, stall_s)
            if len(samples[request.part]) < _MOST_SAMPLES:
                samples[request.part].append(request)
    usual = {part: UsualWaits(successes) for part, successes in samples.items()}
    return [
        each
        for each in suspects
        if each.part in usual and _idle_s(each) > _MARGIN * longest_s[each.part] * usual[each.part].relative_size(each)
    ]


def _idle_s(request: RequestTimes) -> float:
    return request.end_s - request.last_progress_s
