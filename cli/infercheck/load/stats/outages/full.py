"""Finds the times in which a target had requests to answer, and answered none."""

import math
from collections.abc import Container, Sequence

from infercheck.load.stats.outages.activity import SHORTEST_SILENCE_S, RequestLog, RequestTimes, Span, Spans
from infercheck.load.stats.outages.chance import is_beyond_chance
from infercheck.load.stats.outages.usual_waits import UsualWaits, usual_waits
from infercheck.results.outcomes import Outcome

_FEWEST_FAILURES = 3
_TURNAROUND_S = 0.05
"""A gap this short between two requests does not mean that the target was idle."""
_RECENT_OUTAGES = 20
_RELEARN_AFTER_REQUESTS = 25
_EARLY_SHARE = 0.25
"""Only a request that was waiting within this first part of a silence can explain it."""


class FullOutageFinder:
    """Goes through the silences in order. One is an outage if requests failed in a row, or waited unusually long."""

    def __init__(self, log: RequestLog, failures: int, cached_parts: Container[float]) -> None:
        self._log, self._failures, self._cached_parts = log, failures, cached_parts
        self._found: list[Span] = []
        self._usual: dict[float, tuple[float, UsualWaits | None]] = {}
        self._overtaken_s: dict[RequestTimes, float] = {}

    def find(self, silences: Sequence[Span]) -> list[Span]:
        open_requests: list[RequestTimes] = []
        seen_until_s = -math.inf
        for silence in silences:
            open_requests += self._log.begun(seen_until_s, silence.end_s)
            open_requests = [each for each in open_requests if each.end_s > silence.start_s]
            seen_until_s = silence.end_s
            self._found += self._outages_in(silence, open_requests)
        return self._found

    def _outages_in(self, silence: Span, requests: list[RequestTimes]) -> list[Span]:
        busy, outages = Spans(_TURNAROUND_S), Spans(_TURNAROUND_S)
        waits = [(each, wait) for each in requests if (wait := self._wait(each, silence)).length_s >= 0]
        for _, wait in waits:
            busy.add(*wait)
        refusing = self._run_of_failures(silence, requests)
        if refusing:
            outages.add(*refusing)
        for span in busy:
            early_s = span.start_s + _EARLY_SHARE * span.length_s
            if refusing and span.start_s <= refusing.end_s and span.end_s >= refusing.start_s:
                outages.add(*span)
            elif span.length_s >= SHORTEST_SILENCE_S:
                waiting = [each for each, wait in waits if wait.start_s <= early_s and wait.end_s > span.start_s]
                if span.length_s > self._longest_healthy_s(silence, span, waiting):
                    outages.add(*span)
        return [span for span in outages if span.length_s >= SHORTEST_SILENCE_S]

    def _wait(self, request: RequestTimes, silence: Span) -> Span:
        """A hung request stops counting once later ones are answered, or it would make every idle time an outage."""
        end_s = request.end_s
        if request.abandoned:
            if request not in self._overtaken_s:
                self._overtaken_s[request] = self._log.overtaken_s(request)
            end_s = self._overtaken_s[request]
        return Span(max(request.start_s, silence.start_s), min(end_s, silence.end_s))

    def _run_of_failures(self, silence: Span, requests: list[RequestTimes]) -> Span | None:
        failed = [each for each in requests if _is_refusal(each) and each.end_s <= silence.end_s]
        if len(failed) < _FEWEST_FAILURES:
            return None
        is_all = len(failed) == len(self._log)
        if not (is_all or is_beyond_chance(len(failed), len(failed), self._failures, len(self._log))):
            return None
        span = Span(max(silence.start_s, failed[0].start_s), max(each.end_s for each in failed))
        # A full server refuses new requests while it works on those that it took.
        middle_s = span.start_s + span.length_s / 2
        return None if any(each.ok and each.start_s <= middle_s for each in requests) else span

    def _longest_healthy_s(self, silence: Span, span: Span, waiting: list[RequestTimes]) -> float:
        """How long a healthy server could have been silent with these requests waiting."""
        any_limit_s = pause_limit_s = 0.0
        has_paused_stream = False
        for request in waiting:
            usual = self._usual_waits(request.part, silence)
            if usual is None:
                # With nothing to compare with, only a request that failed shows that something was wrong.
                if not request.failed:
                    return math.inf
            elif request.first_progress_s <= span.start_s:
                has_paused_stream = True
                any_limit_s, pause_limit_s = (max(usual.stall_limit_s, each) for each in (any_limit_s, pause_limit_s))
            elif silence.start_s == 0 and request.part in self._cached_parts and request.ok:
                # The first requests fill the prefix cache, which makes all later ones quicker.
                return math.inf
            else:
                # A stage's first requests arrive together, and a server may read all their prompts before it answers.
                together = len(waiting) if silence.start_s == 0 else 1
                any_limit_s = max(any_limit_s, usual.first_wait_limit_s(request) * max(1, together / 2))
                pause_limit_s = max(pause_limit_s, usual.pause_limit_s(request))
        return min(any_limit_s, pause_limit_s) if has_paused_stream else any_limit_s

    def _usual_waits(self, part: float, silence: Span) -> UsualWaits | None:
        learned_s, usual = self._usual.get(part, (-math.inf, None))
        if learned_s == silence.start_s:
            return usual
        is_recent = self._log.count_begun(Span(learned_s, silence.start_s)) < _RELEARN_AFTER_REQUESTS
        if not (is_recent and self._log.count_begun(Span(0, learned_s)) > 4 * _RELEARN_AFTER_REQUESTS):
            usual = usual_waits(self._log, part, silence, self._found[-_RECENT_OUTAGES:])
            self._usual[part] = silence.start_s, usual
        return usual


def _is_refusal(request: RequestTimes) -> bool:
    return request.outcome not in (Outcome.OK, Outcome.CANCELLED, Outcome.UNFINISHED)
