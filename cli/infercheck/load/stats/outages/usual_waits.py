"""Learns how long a server usually keeps requests waiting, so that slow work is not mistaken for a stall."""

import math
from bisect import bisect
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from statistics import median

from infercheck.load.stats.outages.activity import RequestLog, RequestTimes, Span

_SAMPLES = 50
_FEWEST_SAMPLES = 10
_MOST_SEARCHED = 20_000


class UsualWaits:
    """The waits of some successful requests of one part of the mix. It needs at least one."""

    def __init__(self, successes: Sequence[RequestTimes]) -> None:
        self._input_size = max(1, median(each.input_size for each in successes))
        self._output_size = median(each.output_size for each in successes)
        waits = [each.first_wait_s for each in successes]
        stalls = [each.max_stall_s for each in successes if each.streamed]
        self._first_wait_s = _upper_limit(waits)
        self.stall_limit_s = _upper_limit(stalls) if stalls else math.inf
        # If streams usually ran while other prompts were read, their stalls already show what that costs them.
        firsts = sorted(each.first_progress_s for each in successes)
        overlaps = sum(bisect(firsts, each.end_s) > bisect(firsts, each.first_progress_s + 0.05) for each in successes)
        self._pause_s = self.stall_limit_s
        if overlaps < max(_FEWEST_SAMPLES, len(successes) / 2):
            self._pause_s = max(self._pause_s, 3 * min(waits))

    def first_wait_limit_s(self, request: RequestTimes) -> float:
        """The longest that a healthy server would keep a request of this size waiting for its first output."""
        return self._first_wait_s * self.relative_size(request)

    def pause_limit_s(self, waiting: RequestTimes) -> float:
        """The longest that streams would pause for this request. Many servers pause them to read a new prompt."""
        return self._pause_s * self.relative_size(waiting)

    def relative_size(self, request: RequestTimes) -> float:
        output = request.output_size / self._output_size if self._output_size else 0
        return max(1, request.input_size / self._input_size, output)


def usual_waits(log: RequestLog, part: float, silence: Span, outages: Sequence[Span]) -> UsualWaits | None:
    """From the latest successes before the silence, and the next ones after it if those are few."""

    def clean(requests: Iterable[RequestTimes]) -> Iterable[RequestTimes]:
        searched = islice(requests, _MOST_SEARCHED)
        timed = (each for each in searched if each.part == part and each.ok and not each.batched)
        return (each for each in timed if not touches(each, [silence, *outages]))

    successes = list(islice(clean(log.begun_before(silence.start_s)), _SAMPLES))
    if len(successes) < _FEWEST_SAMPLES:
        successes = list(islice(chain(successes, clean(log.begun(silence.end_s))), _SAMPLES))
    return UsualWaits(successes) if successes else None


def touches(request: RequestTimes, spans: Iterable[Span]) -> bool:
    return any(request.start_s < span.end_s and request.end_s > span.start_s for span in spans)


def _upper_limit(waits: list[float]) -> float:
    """Twice the median, or more if the waits vary. An exponential distribution exceeds it once in a thousand."""
    waits = sorted(waits)
    if len(waits) < _FEWEST_SAMPLES:
        return 3 * waits[-1]
    middle, high = median(waits), waits[len(waits) * 9 // 10]
    return max(2 * middle, middle + 4 * (high - middle))
