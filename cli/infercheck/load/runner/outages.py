"""Notices from the records that the server has stopped answering."""

from collections.abc import Iterable
from dataclasses import dataclass

from infercheck.load.records.format import Record
from infercheck.results.outcomes import Outcome

PATIENCE_S = 10.0
"""How long a stage goes on with no answer at all. A restart that is quicker shows as failures within the stage."""

_FEWEST = 5
"""Fewer unanswered requests in a row may be chance, however long they took."""

_SHORTEST_WORTH_TELLING_S = 0.5
_ANSWERS = (
    Outcome.OK,
    Outcome.HTTP_ERROR,
    Outcome.STREAM_ERROR,
    Outcome.EMPTY,
    Outcome.SERVER_ENDED,
    Outcome.INVALID_OUTPUT,
    Outcome.UNEXPECTED,
)


@dataclass
class Outage:
    began_s: float
    latest_s: float
    message: str
    requests: int = 1


class OutageWatch:
    """For one target in one stage."""

    def __init__(self) -> None:
        self.current: Outage | None = None
        self.longest_past: Outage | None = None
        self._answered_s = 0.0

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            ended_s = record.sent_s + record.e2e_ms / 1000
            if record.outcome == Outcome.CONNECTION or (record.outcome == Outcome.TIMEOUT and record.ttft_ms is None):
                self._unanswered(record, ended_s)
            elif record.outcome in _ANSWERS:
                self._answered(ended_s)

    @property
    def has_lasted_too_long(self) -> bool:
        return self.current is not None and self.current.requests >= _FEWEST and _length_s(self.current) >= PATIENCE_S

    def _unanswered(self, record: Record, ended_s: float) -> None:
        if self.current:
            self.current.latest_s, self.current.message = max(self.current.latest_s, ended_s), record.message
            self.current.requests += 1
        elif ended_s >= self._answered_s:
            self.current = Outage(ended_s, ended_s, record.message)

    def _answered(self, ended_s: float) -> None:
        self._answered_s = max(self._answered_s, ended_s)
        if self.current and ended_s > self.current.began_s:
            if _length_s(self.current) > max(_length_s(self.longest_past), _SHORTEST_WORTH_TELLING_S):
                self.longest_past = self.current
            self.current = None


def _length_s(outage: Outage | None) -> float:
    return outage.latest_s - outage.began_s if outage else 0
