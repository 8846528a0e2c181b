"""Keeps when each request to one target was waiting, and when the target made progress."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from infercheck.load.records.format import Record
from infercheck.load.stats.table import OUTCOMES, Cause, RequestTable
from infercheck.results.outcomes import ANSWERED, NOT_SENT, UNAVAILABLE, Outcome, is_turned_away

SHORTEST_SILENCE_S = 0.2
"""Shorter times without progress are not kept, so a busy stage needs only a few spans."""


class Span(NamedTuple):
    start_s: float
    end_s: float

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


class Spans:
    """A union of spans of time, in order. Spans that lie within `gap_s` of each other are joined."""

    def __init__(self, gap_s: float) -> None:
        self._gap_s = gap_s
        self._starts: list[float] = []
        self._ends: list[float] = []

    def add(self, start_s: float, end_s: float) -> None:
        if self._ends and self._starts[-1] <= start_s and end_s <= self._ends[-1]:
            return
        first = bisect_left(self._ends, start_s - self._gap_s)
        beyond = bisect_right(self._starts, end_s + self._gap_s)
        if first < beyond:
            start_s, end_s = min(start_s, self._starts[first]), max(end_s, self._ends[beyond - 1])
        self._starts[first:beyond], self._ends[first:beyond] = [start_s], [end_s]

    def __iter__(self) -> Iterator[Span]:
        return map(Span, self._starts, self._ends)


class RequestTimes(NamedTuple):
    """One request, in seconds since the stage began."""

    start_s: float
    first_progress_s: float
    """Its first output, or the end of an unstreamed success. Infinite if it had neither."""
    last_progress_s: float
    """Its start, if it made no progress."""
    end_s: float
    max_stall_s: float
    """NaN unless it streamed some output."""
    input_size: float
    """Prompt tokens that were not cached, or else items; 0 if unknown."""
    output_size: float
    """Tokens that the server may generate before it sends anything; 0 for a stream, or if unknown."""
    part: int
    outcome: Outcome
    """A wrong answer counts as a success here, since it shows that the server is up."""
    cause_number: int
    batched: bool
    """It was read in batches, so that `max_stall_s` is only the longest gap that was seen."""

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def failed(self) -> bool:
        """The server or the way to it failed. A request that outlasted the drain was ended by us."""
        return self.outcome in UNAVAILABLE

    @property
    def abandoned(self) -> bool:
        return self.outcome in (Outcome.TIMEOUT, Outcome.UNFINISHED)

    @property
    def streamed(self) -> bool:
        return not math.isnan(self.max_stall_s)

    @property
    def first_wait_s(self) -> float:
        return self.first_progress_s - self.start_s


class Activity:
    """Progress is any output of a stream, or the end of a reply that the server delivered."""

    def __init__(self) -> None:
        self.progress = Spans(SHORTEST_SILENCE_S)
        self.failures = 0
        self.last_end_s = 0.0

    def add(self, record: Record, end_s: float) -> None:
        if not _tests_availability(record.outcome, record.status):
            return
        if record.ttft_ms is not None:
            self._add_stream(record.sent_s + record.ttft_ms / 1000, record.gaps_us)
        if record.outcome in ANSWERED:
            self.progress.add(end_s, end_s)
        elif record.outcome != Outcome.CANCELLED:
            self.failures += 1
        self.last_end_s = max(self.last_end_s, end_s)

    def silences(self) -> list[Span]:
        """The times without progress, whether or not any request was waiting."""
        spans = list(self.progress)
        starts, ends = [0.0, *(span.end_s for span in spans)], [*(span.start_s for span in spans), self.last_end_s]
        return [span for span in map(Span, starts, ends) if span.length_s >= SHORTEST_SILENCE_S]

    def _add_stream(self, first_s: float, gaps_us: list[int]) -> None:
        """A long batch shows progress only at its end."""
        if max(gaps_us, default=0) < SHORTEST_SILENCE_S * 1e6:
            last_s = first_s + sum(gaps_us) / 1e6
        else:
            last_s = first_s
            for gap_us in filter(None, gaps_us):
                if gap_us >= SHORTEST_SILENCE_S * 1e6:
                    self.progress.add(first_s, last_s)
                    first_s = last_s + gap_us / 1e6
                last_s += gap_us / 1e6
        self.progress.add(first_s, last_s)


class RequestLog:
    """The requests in the order in which they began."""

    def __init__(self, table: RequestTable) -> None:
        self._causes = causes = table.causes()
        endings = zip(table.column("outcome_number"), table.column("cause_number"), strict=True)
        sent = table.where(_tests_availability(OUTCOMES[int(how)], causes[int(why)].status) for how, why in endings)
        self._table = sent.sorted_by(_starts_s(sent))
        self._starts = _starts_s(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def begun(self, from_s: float = -math.inf, until_s: float = math.inf) -> Iterator[RequestTimes]:
        return map(self._at, range(bisect_left(self._starts, from_s), bisect_left(self._starts, until_s)))

    def begun_before(self, until_s: float) -> Iterator[RequestTimes]:
        """The latest comes first."""
        return map(self._at, reversed(range(bisect_left(self._starts, until_s))))

    def count_begun(self, span: Span) -> int:
        return bisect_right(self._starts, span.end_s) - bisect_left(self._starts, span.start_s)

    def cause_of(self, request: RequestTimes) -> Cause:
        return self._causes[request.cause_number]

    def overtaken_s(self, request: RequestTimes) -> float:
        """When the server first answered a request that began after this one's last progress; else its end."""
        earliest_s = request.end_s
        for later in self.begun(request.last_progress_s):
            if later.start_s >= earliest_s:
                break
            earliest_s = min(earliest_s, later.first_progress_s)
        return earliest_s

    def _at(self, position: int) -> RequestTimes:
        row, start_s = self._table[position], self._starts[position]
        end_s, streamed = row.sent_s + row.e2e / 1000, not math.isnan(row.ttft)
        first_s = row.sent_s + row.ttft / 1000 if streamed else math.inf
        last_s = first_s + row.streaming / 1000 if streamed else start_s
        outcome = Outcome.OK if row.outcome in ANSWERED else row.outcome
        if outcome is Outcome.OK:
            first_s, last_s = min(first_s, end_s), end_s
        prompt = _first_known(row.prompt_tokens, row.asked_prompt_tokens) - _first_known(row.cached_tokens)
        return RequestTimes(
            start_s,
            first_s,
            last_s,
            end_s,
            row.longest_gap / 1000,
            input_size=_first_known(prompt, row.items, row.audio_s),
            output_size=0 if streamed else _first_known(row.output_tokens, row.asked_output_tokens),
            part=int(row.part),
            outcome=outcome,
            cause_number=int(row.cause_number),
            batched=not row.gap_weight,
        )


def _tests_availability(outcome: Outcome, status: int | None) -> bool:
    return outcome not in NOT_SENT and not is_turned_away(outcome, status)


def _starts_s(table: RequestTable) -> "array[float]":
    times = zip(table.column("sent_s"), table.column("connect"), strict=True)
    return array("d", (sent_s - _first_known(connect_ms) / 1000 for sent_s, connect_ms in times))


def _first_known(*amounts: float) -> float:
    return next((amount for amount in amounts if amount > 0), 0)
