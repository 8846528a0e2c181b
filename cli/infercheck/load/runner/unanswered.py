"""Decides when a stage should stop sending to a server that cannot be reached."""

from collections.abc import Iterable
from dataclasses import dataclass

from infercheck.load.plan import StagePlan
from infercheck.load.records.format import Record
from infercheck.results.gates import parse_gate
from infercheck.results.metrics import LONGEST_OUTAGE
from infercheck.results.outcomes import ANSWERED, Outcome

DEFAULT_OUTAGE_TIMEOUT_S = 10.0

_FEWEST = 5
"""Fewer unanswered requests in a row may be chance, however long they took."""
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


class UnansweredWatch:
    """For one target in one stage."""

    def __init__(self) -> None:
        self.current: Unanswered | None = None
        self._answered_s = 0.0

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            ended_s = record.sent_s + record.e2e_ms / 1000
            if record.outcome == Outcome.CONNECTION or (record.outcome == Outcome.TIMEOUT and record.ttft_ms is None):
                self._unanswered(record, ended_s)
            elif record.outcome in _RESPONSES:
                self._answered_s = max(self._answered_s, ended_s)
                if self.current and ended_s > self.current.began_s:
                    self.current = None

    def has_lasted(self, seconds: float) -> bool:
        run = self.current
        return run is not None and run.requests >= _FEWEST and run.latest_s - run.began_s >= seconds

    def _unanswered(self, record: Record, ended_s: float) -> None:
        if self.current:
            self.current.latest_s, self.current.message = max(self.current.latest_s, ended_s), record.message
            self.current.requests += 1
        elif ended_s >= self._answered_s:
            self.current = Unanswered(ended_s, ended_s, record.message)
