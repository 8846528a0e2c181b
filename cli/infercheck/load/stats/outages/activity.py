"""Keeps when each request to one target was waiting, and when the target made progress."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from infercheck.load.records.format import Record
from infercheck.load.stats.batched_gaps import longest_exact_gap_us
from infercheck.results.outcomes import Outcome

SHORTEST_SILENCE_S = 0.2
"""Shorter times without progress are not kept, so a busy stage needs only a few spans."""

_NOT_SENT = (Outcome.CLIENT, Outcome.DROPPED)
_UNAVAILABLE = (Outcome.HTTP_ERROR, Outcome.STREAM_ERROR, Outcome.TRUNCATED, Outcome.TIMEOUT, Outcome.CONNECTION)
ANSWERED = (Outcome.OK, Outcome.INVALID_OUTPUT, Outcome.UNEXPECTED, Outcome.SERVER_ENDED)
"""A wrong answer is a failure, but it shows that the server is up. Here it counts as a success."""
_OUTCOMES = list(Outcome)
_OUTCOME_NUMBERS = {outcome: number for number, outcome in enumerate(_OUTCOMES)}
_MOST_CAUSES = 1000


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
        first = bisect_left(self._ends, start_s - self._gap_s)
        beyond = bisect_right(self._starts, end_s + self._gap_s)
        if first < beyond:
            start_s, end_s = min(start_s, self._starts[first]), max(end_s, self._ends[beyond - 1])
        self._starts[first:beyond], self._ends[first:beyond] = [start_s], [end_s]

    def __iter__(self) -> Iterator[Span]:
        return map(Span, self._starts, self._ends)


class RequestTimes(NamedTuple):
    """One request, in seconds since the stage began. Every field is a number, so that it packs into an array."""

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
    part: float
    outcome_number: float
    cause_number: float
    batched: float
    """1 if it was read in batches, so that `max_stall_s` is only the longest gap that was seen."""

    @property
    def outcome(self) -> Outcome:
        return _OUTCOMES[int(self.outcome_number)]

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def failed(self) -> bool:
        """The server or the way to it failed. A request that outlasted the drain was ended by us."""
        return self.outcome in _UNAVAILABLE

    @property
    def abandoned(self) -> bool:
        return self.outcome in (Outcome.TIMEOUT, Outcome.UNFINISHED)

    @property
    def streamed(self) -> bool:
        return not math.isnan(self.max_stall_s)

    @property
    def first_wait_s(self) -> float:
        return self.first_progress_s - self.start_s


_WIDTH = len(RequestTimes._fields)


class Cause(NamedTuple):
    status: int | None
    message: str


class Activity:
    """Progress is any output of a stream, or the end of a reply that the server delivered."""

    def __init__(self) -> None:
        self.progress = Spans(SHORTEST_SILENCE_S)
        self.failures = 0
        self.last_end_s = 0.0
        self._packed = array("d")
        self._causes: dict[Cause, int] = {}

    def add(self, record: Record, end_s: float) -> None:
        if record.outcome in _NOT_SENT:
            return
        start_s = record.sent_s - (record.connect_ms or 0) / 1000
        first_s, last_s, stall_s, cause = math.inf, start_s, math.nan, 0
        if record.ttft_ms is not None:
            first_s, stall_s = record.sent_s + record.ttft_ms / 1000, max(record.gaps_us, default=0) / 1e6
            last_s = self._add_stream(first_s, record.gaps_us, stall_s)
            if not record.gap_weight:
                stall_s = longest_exact_gap_us(record.gaps_us) / 1e6
        outcome = Outcome.OK if record.outcome in ANSWERED else record.outcome
        if outcome == Outcome.OK:
            first_s, last_s = min(first_s, end_s), end_s
            self.progress.add(end_s, end_s)
        elif outcome != Outcome.CANCELLED:
            self.failures += 1
            key = Cause(record.status, record.message)
            if key not in self._causes and len(self._causes) >= _MOST_CAUSES:
                key = Cause(record.status, "")
            cause = self._causes.setdefault(key, len(self._causes))
        prompt = (record.prompt_tokens or record.asked_prompt_tokens or 0) - (record.cached_tokens or 0)
        output = 0 if record.ttft_ms is not None else record.output_tokens or record.asked_output_tokens or 0
        self.last_end_s = max(self.last_end_s, end_s)
        size = max(prompt, 0) or record.items or record.audio_s or 0
        self._packed.extend((start_s, first_s, last_s, end_s, stall_s, size, output))
        self._packed.extend((record.part, _OUTCOME_NUMBERS[outcome], cause, not record.gap_weight))

    def silences(self) -> list[Span]:
        """The times without progress, whether or not any request was waiting."""
        spans = list(self.progress)
        starts, ends = [0.0, *(span.end_s for span in spans)], [*(span.start_s for span in spans), self.last_end_s]
        return [span for span in map(Span, starts, ends) if span.length_s >= SHORTEST_SILENCE_S]

    def requests(self) -> "RequestLog":
        return RequestLog(self._packed, list(self._causes))

    def _add_stream(self, first_s: float, gaps_us: list[int], stall_s: float) -> float:
        """Returns the time of the stream's last output. A long batch shows progress only at its end."""
        if stall_s < SHORTEST_SILENCE_S:
            last_s = first_s + sum(gaps_us) / 1e6
        else:
            last_s = first_s
            for gap_us in filter(None, gaps_us):
                if gap_us >= SHORTEST_SILENCE_S * 1e6:
                    self.progress.add(first_s, last_s)
                    first_s = last_s + gap_us / 1e6
                last_s += gap_us / 1e6
        self.progress.add(first_s, last_s)
        return last_s


class RequestLog:
    """The requests in the order in which they began. They stay packed, since a stage may have millions."""

    def __init__(self, packed: "array[float]", causes: list[Cause]) -> None:
        starts = packed[::_WIDTH]
        self._order = array("q", sorted(range(len(starts)), key=starts.__getitem__))
        self._starts = array("d", map(starts.__getitem__, self._order))
        self._packed, self._causes = packed, causes

    def __len__(self) -> int:
        return len(self._order)

    def begun(self, from_s: float = -math.inf, until_s: float = math.inf) -> Iterator[RequestTimes]:
        return map(self._at, range(bisect_left(self._starts, from_s), bisect_left(self._starts, until_s)))

    def begun_before(self, until_s: float) -> Iterator[RequestTimes]:
        """The latest comes first."""
        return map(self._at, reversed(range(bisect_left(self._starts, until_s))))

    def count_begun(self, span: Span) -> int:
        return bisect_right(self._starts, span.end_s) - bisect_left(self._starts, span.start_s)

    def cause_of(self, request: RequestTimes) -> Cause:
        return self._causes[int(request.cause_number)]

    def overtaken_s(self, request: RequestTimes) -> float:
        """When the server first answered a request that began after this one's last progress; else its end."""
        earliest_s = request.end_s
        for later in self.begun(request.last_progress_s):
            if later.start_s >= earliest_s:
                break
            earliest_s = min(earliest_s, later.first_progress_s)
        return earliest_s

    def _at(self, position: int) -> RequestTimes:
        offset = self._order[position] * _WIDTH
        return RequestTimes(*self._packed[offset : offset + _WIDTH])
