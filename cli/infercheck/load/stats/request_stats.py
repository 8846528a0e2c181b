"""The totals and latencies of any set of a stage's requests: all of them, one part of the mix, or another group."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import isnan

from infercheck.load.records.format import Record
from infercheck.load.stats.failures import FailureGroups
from infercheck.load.stats.percentiles import GapHistogram, Samples
from infercheck.load.stats.table import OUTCOMES, RequestTable, Row, defined
from infercheck.results.outcomes import RATE_LIMITED, Outcome

# An unstreamed answer is all delivered at its end; a reply with no gaps has no stall and no tpot to break a limit.
_FIRST_OUTPUTS = ("ttft", "ttfo")
_OF_FAILURES_TOO = ("connect", "send_lag")


def meets_slo(row: Row, slo_ms: Mapping[str, float]) -> bool:
    for latency, limit in slo_ms.items():
        value = getattr(row, latency)
        if isnan(value) and latency in _FIRST_OUTPUTS:
            if not isnan(row.ttft):
                return False
            value = row.e2e
        if value > limit:
            return False
    return True


class Tallies:
    """What does not fit in a row of numbers: every gap between tokens, and the server's words."""

    def __init__(self) -> None:
        self.gaps = GapHistogram()
        self.failures = FailureGroups()
        self.finishes: Counter[str] = Counter()
        self.usage_faults: Counter[str] = Counter()
        """How many counts were not believed, for the prompt and for the output."""
        self.first_usage_faults: dict[str, str] = {}

    @classmethod
    def together(cls, parts: Sequence["Tallies"]) -> "Tallies":
        whole = cls()
        for part in parts:
            whole.gaps.merge(part.gaps)
            whole.failures.merge(part.failures.by_count())
            whole.finishes.update(part.finishes)
            whole.usage_faults.update(part.usage_faults)
        return whole

    def add(self, record: Record, row: Row) -> None:
        if record.finish:
            self.finishes[record.finish.value] += 1
        if record.outcome == Outcome.OK:
            if record.gaps_us:
                total_us, largest_us = round(row.streaming * 1000), round(row.longest_gap * 1000)
                self.gaps.add(record.gaps_us, total_us, largest_us, record.gap_weight)
            for side, fault in (("prompt", record.prompt_usage_fault), ("output", record.output_usage_fault)):
                if fault:
                    self.usage_faults[side] += 1
                    self.first_usage_faults.setdefault(side, fault)
        elif record.outcome != Outcome.CANCELLED:
            self.failures.add(record)


class Total:
    """Of one column, over the rows in which it is defined."""

    def __init__(self, values: Iterable[float]) -> None:
        self.count = 0
        self.sum = self._squares = 0.0
        for value in defined(values):
            self.count += 1
            self.sum += value
            self._squares += value * value

    @property
    def stddev(self) -> float | None:
        if self.count < 2:
            return None
        spread = max(self._squares * self.count - self.sum**2, 0) / (self.count * (self.count - 1))
        return round(float(spread**0.5), 3)


class RequestStats:
    def __init__(self, table: RequestTable, window_s: float, tallies: Tallies | None = None) -> None:
        """Without `tallies`, which are kept only for each part of the mix, there is no `itl` and no message."""
        self.table, self.tallies = table, tallies or Tallies()
        self.successes = ok = table.successes()
        self.outcomes: Counter[str] = Counter(OUTCOMES[int(number)] for number in table.column("outcome_number"))
        ends_s = (at + ms / 1000 for at, ms in zip(ok.column("sent_s"), ok.column("e2e"), strict=True))
        self.in_window = ok.where(end_s < window_s for end_s in ends_s)
        """The successes that ended before a timed stage's window closed."""
        self.batched_streams = ok.column("gap_weight").count(0)
        self._totals: dict[tuple[str, bool], Total] = {}

    @property
    def generates(self) -> bool:
        return any(any(defined(self.table.column(name))) for name in ("asked_output_tokens", "output_tokens"))

    @property
    def rate_limited(self) -> int:
        limits = {number for number, cause in enumerate(self.table.causes()) if cause.status == RATE_LIMITED}
        return sum(number in limits for number in self.table.column("cause_number")) if limits else 0

    def total(self, column: str, in_window: bool = False) -> Total:
        """Over the successes."""
        if (column, in_window) not in self._totals:
            self._totals[column, in_window] = Total((self.in_window if in_window else self.successes).column(column))
        return self._totals[column, in_window]

    def samples(self, latency: str) -> Samples:
        if latency == "itl":
            return self.tallies.gaps.samples()
        if latency == "max_stall" and self.batched_streams:
            return self._sampled_stalls()
        return Samples.of(defined((self.table if latency in _OF_FAILURES_TOO else self.successes).column(latency)))

    def _sampled_stalls(self) -> Samples:
        stalls, columns = GapHistogram(), map(self.successes.column, ("longest_gap", "gap_weight", "events"))
        for gap_ms, weight, events in zip(*columns, strict=True):
            if events > 1:
                gap_us = round(gap_ms * 1000)
                stalls.add([gap_us], gap_us, gap_us, int(weight))
        return stalls.samples()
