"""Detects that a stage can no longer meet a gate marked `abort`."""

from math import isnan

from infercheck.load.plan import StagePlan
from infercheck.load.records.format import Record
from infercheck.load.stats.table import Row
from infercheck.results.gates import Gate
from infercheck.results.outcomes import Outcome

_MARGIN = 1.5
"""A safety factor for when the stage's number of requests is only an estimate."""
_FEWEST_MISSES = 5


class AbortBudget:
    """Counts the bad requests that a gate allows in the whole stage. Once they are used up, the gate cannot be met.

    Judging only the requests finished so far would abort good runs: failures finish sooner than successes, and the
    first wave of a closed loop is the slowest.
    """

    def __init__(self, gate: Gate, plan: StagePlan, part: int | None) -> None:
        self.gate = gate
        self._plan = plan
        self._part = part
        self._misses = 0
        self._total_ms = 0.0

    def add(self, record: Record, row: Row | None, within_slo: bool) -> None:
        gate = self.gate
        if record.outcome in (Outcome.CANCELLED, Outcome.CLIENT) or self._part not in (None, record.part):
            return
        if gate.metric == "attainment":
            self._misses += not within_slo
        elif gate.counts_failures:
            self._misses += row is None and gate.metric.partition(".")[2] in ("", record.outcome)
        elif row is not None and not isnan(value := getattr(row, gate.metric)):
            self._misses += not gate.holds(round(value, 3))
            self._total_ms += value

    def is_spent(self, begun: int, elapsed_s: float) -> bool:
        gate = self.gate
        if not self._misses:
            return False
        if gate.unit == "count":
            return not gate.holds(self._misses)
        if gate.statistic == "max" or gate.threshold == (1 if gate.metric == "attainment" else 0):
            return True
        expected = self._plan.requests or self._estimate(begun, elapsed_s)
        if not expected:
            return False
        if gate.percentile:
            return self._misses > (1 - gate.percentile) * expected
        if gate.statistic == "mean":
            return not gate.holds(self._total_ms / expected)
        return not gate.holds((expected - self._misses if gate.metric == "attainment" else self._misses) / expected)

    def _estimate(self, begun: int, elapsed_s: float) -> float | None:
        plan = self._plan
        if not plan.duration_s or self._misses < _FEWEST_MISSES:
            return None
        if plan.rate is not None:
            planned = plan.duration_s * (plan.rate + (plan.end_rate or plan.rate)) / 2
            return _MARGIN * max(planned, begun)
        if elapsed_s <= (plan.ramp_s or 0):
            return None
        return _MARGIN * begun * max(1, plan.duration_s / elapsed_s)
