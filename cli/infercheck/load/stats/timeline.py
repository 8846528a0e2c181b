"""What happened in each second of a stage."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

from infercheck.load.records.format import Record
from infercheck.load.stats.batched_gaps import events_before
from infercheck.load.stats.percentiles import nearest_rank
from infercheck.load.stats.table import RequestTable, defined
from infercheck.results.load import Second
from infercheck.results.outcomes import Outcome


@dataclass(slots=True)
class _Counts:
    sent: int = 0
    ok: int = 0
    failed: int = 0
    tokens: float = 0
    in_flight_change: int = 0
    """Requests that began in this second, less those that ended in it."""
    in_flight_correction: float = 0
    """Corrects the mean for requests that were in flight for only part of this second."""


class Timeline:
    def __init__(self, window_s: float) -> None:
        self._window_s = window_s
        self._seconds: defaultdict[int, _Counts] = defaultdict(_Counts)

    def add_request(self, record: Record, end_s: float) -> None:
        last = self._seconds[int(end_s)]
        if record.outcome == Outcome.OK:
            last.ok += 1
        elif record.outcome != Outcome.CANCELLED:
            last.failed += 1
        if record.outcome != Outcome.DROPPED:
            first = self._seconds[int(record.sent_s)]
            first.sent += 1
            first.in_flight_change += 1
            first.in_flight_correction -= record.sent_s - int(record.sent_s)
            last.in_flight_change -= 1
            last.in_flight_correction += end_s - int(end_s)

    def add_tokens(self, record: Record, tokens: int) -> float:
        """Spreads the tokens evenly over the output events, and returns how many arrived within the window."""
        first_us = round(record.sent_s * 1e6 + (record.e2e_ms if record.ttft_ms is None else record.ttft_ms) * 1000)
        times_us = list(accumulate(record.gaps_us, initial=first_us))
        count_before = bisect_left if record.gap_weight else events_before
        each, done = tokens / len(times_us), 0
        for second in range(first_us // 1_000_000, times_us[-1] // 1_000_000 + 1):
            reached = count_before(times_us, (second + 1) * 1_000_000)
            self._seconds[max(0, second)].tokens += (reached - done) * each
            done = reached
        return tokens * count_before(times_us, self._window_s * 1e6) / len(times_us)

    def seconds(self, successes: RequestTable) -> list[Second]:
        by_second = successes.grouped(map(int, successes.column("scheduled_s")))

        def median(second: int, column: str) -> float | None:
            return nearest_rank(defined(by_second[second].column(column)), 50) if second in by_second else None

        timeline = []
        in_flight = 0
        for second in range(max(self._seconds, default=-1) + 1):
            counts = self._seconds[second]
            in_flight += counts.in_flight_change
            timeline.append(
                Second(
                    t_s=second,
                    sent=counts.sent,
                    ok=counts.ok,
                    failed=counts.failed,
                    in_flight=abs(round(in_flight + counts.in_flight_correction, 3)),
                    output_tokens=round(counts.tokens, 1),
                    ttft_p50_ms=median(second, "ttft"),
                    e2e_p50_ms=median(second, "e2e"),
                )
            )
        return timeline
