"""Notices an outage while a stage runs, for its progress. The result's outages come from the records instead."""

from collections import deque
from collections.abc import Iterable

from infercheck.load.records.format import Record
from infercheck.results.outcomes import ANSWERED, Outcome

_RECENT_REQUESTS = 50
_FEWEST_FAILURES = 5
_SHORTEST_FAILING_S = 0.5
_SHORTEST_SILENCE_S = 1.5
_NOT_THE_SERVERS = (Outcome.CANCELLED, Outcome.CLIENT, Outcome.DROPPED, Outcome.UNFINISHED)


class LiveOutageWatch:
    def __init__(self) -> None:
        self._first_waits_s: deque[float] = deque(maxlen=_RECENT_REQUESTS)
        self._durations_s: deque[float] = deque(maxlen=_RECENT_REQUESTS)
        self._waiting_since_s = 0.0
        """When a request last succeeded, or none was in flight."""
        self._failing_since_s = self._failed_at_s = 0.0
        self._answered_s = 0.0
        self._failures = 0
        self._cause = ""

    def add(self, records: Iterable[Record], now_s: float) -> None:
        for record in records:
            if record.outcome in ANSWERED:
                self._failures, self._waiting_since_s, self._answered_s = 0, now_s, now_s
                first_ms = record.e2e_ms if record.ttft_ms is None else record.ttft_ms
                self._first_waits_s.append(first_ms / 1000)
                self._durations_s.append(record.e2e_ms / 1000)
            elif record.outcome not in _NOT_THE_SERVERS:
                if not self._failures:
                    self._failing_since_s = now_s
                self._failures, self._failed_at_s = self._failures + 1, now_s
                self._cause = f"status {record.status}" if record.outcome == Outcome.HTTP_ERROR else record.outcome

    def has_answered_since(self, moment_s: float) -> bool:
        return self._answered_s >= moment_s

    def symptom(self, now_s: float, in_flight: int, silent_s: float) -> str | None:
        """What is wrong now, if anything. `silent_s` is how long no worker has received a byte."""
        if self._failures >= _FEWEST_FAILURES and self._failed_at_s - self._failing_since_s >= _SHORTEST_FAILING_S:
            return f"only failures for {now_s - self._failing_since_s:.0f} s ({self._cause})"
        if not in_flight:
            self._waiting_since_s = now_s
        # Until a request has succeeded, nothing shows how long a healthy server would take.
        if not self._durations_s:
            return None
        if silent_s > _limit_s(self._first_waits_s):
            return f"no output for {silent_s:.0f} s"
        # A hung engine may still send headers and keep-alive comments.
        waited_s = now_s - self._waiting_since_s
        return f"no reply for {waited_s:.0f} s" if in_flight and waited_s > 2 * _limit_s(self._durations_s) else None


def _limit_s(recent_s: deque[float]) -> float:
    return max(_SHORTEST_SILENCE_S, 2 * sorted(recent_s)[len(recent_s) * 9 // 10])
