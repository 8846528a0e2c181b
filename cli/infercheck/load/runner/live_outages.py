"""Watches a running stage for an outage, to show it in the progress and to stop sending to a server that is gone.

The result's outages come from the records instead.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from infercheck.load.plan import StagePlan
from infercheck.load.records.format import Record
from infercheck.results.gates import parse_gate
from infercheck.results.metrics import LONGEST_OUTAGE
from infercheck.results.outcomes import ANSWERED, Outcome, is_turned_away

DEFAULT_OUTAGE_TIMEOUT_S = 10.0

_RECENT_REQUESTS = 50
_FEWEST_FAILURES = 5
"""Fewer in a row may be chance, however long they took."""
_SHORTEST_FAILING_S = 0.5
_SHORTEST_SILENCE_S = 1.5
_NOT_THE_SERVERS = (Outcome.CANCELLED, Outcome.CLIENT, Outcome.DROPPED, Outcome.UNFINISHED)
_RESPONSES = (*ANSWERED, Outcome.HTTP_ERROR, Outcome.STREAM_ERROR, Outcome.EMPTY)


def outage_timeout_s(plan: StagePlan, scenario_gates: Iterable[str]) -> float:
    """Unless the stage says otherwise, it waits out any outage that its gates allow."""
    gates = map(parse_gate, (*scenario_gates, *plan.gates))
    allowed_s = [gate.threshold / 1000 for gate in gates if gate.metric == LONGEST_OUTAGE]
    return plan.outage_timeout_s or max([DEFAULT_OUTAGE_TIMEOUT_S, *allowed_s])


@dataclass
class Unanswered:
    """Requests in a row that got no response at all."""

    began_s: float
    latest_s: float
    message: str
    requests: int = 1


class _TargetWatch:
    """For one target in one stage."""

    def __init__(self) -> None:
        self.current: Unanswered | None = None
        self._answered_s = 0.0

    def add(self, record: Record) -> None:
        ended_s = record.sent_s + record.e2e_ms / 1000
        if record.outcome == Outcome.CONNECTION or (record.outcome == Outcome.TIMEOUT and record.ttft_ms is None):
            self._unanswered(record, ended_s)
        elif record.outcome in _RESPONSES:
            self._answered_s = max(self._answered_s, ended_s)
            if self.current and ended_s > self.current.began_s:
                self.current = None

    def has_lasted(self, seconds: float) -> bool:
        run = self.current
        return run is not None and run.requests >= _FEWEST_FAILURES and run.latest_s - run.began_s >= seconds

    def _unanswered(self, record: Record, ended_s: float) -> None:
        if self.current:
            self.current.latest_s, self.current.message = max(self.current.latest_s, ended_s), record.message
            self.current.requests += 1
        elif ended_s >= self._answered_s:
            self.current = Unanswered(ended_s, ended_s, record.message)


class LiveOutageWatch:
    def __init__(self) -> None:
        self._targets: defaultdict[int, _TargetWatch] = defaultdict(_TargetWatch)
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
            self._targets[record.part].add(record)
            if is_turned_away(record.outcome, record.status):
                self._failures, self._waiting_since_s = 0, now_s
            elif record.outcome in ANSWERED:
                self._failures, self._waiting_since_s, self._answered_s = 0, now_s, now_s
                first_ms = record.e2e_ms if record.ttft_ms is None else record.ttft_ms
                self._first_waits_s.append(first_ms / 1000)
                self._durations_s.append(record.e2e_ms / 1000)
            elif record.outcome not in _NOT_THE_SERVERS:
                if not self._failures:
                    self._failing_since_s = now_s
                self._failures, self._failed_at_s = self._failures + 1, now_s
                self._cause = f"status {record.status}" if record.outcome == Outcome.HTTP_ERROR else record.outcome

    @property
    def unanswered(self) -> list[Unanswered]:
        """For each target that has stopped responding."""
        return [target.current for target in self._targets.values() if target.current]

    def all_unanswered_for(self, seconds: float) -> bool:
        return bool(self._targets) and all(target.has_lasted(seconds) for target in self._targets.values())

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
