"""The one table of a stage's requests. Figures are computed from it, and it can be grouped by any column."""

import math
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import compress, filterfalse
from typing import NamedTuple, TypeVar

from infercheck.load.records.format import Record
from infercheck.load.stats.batched_gaps import longest_exact_gap_us
from infercheck.results.outcomes import Outcome

K = TypeVar("K", bound=Hashable)

NAN = math.nan
OUTCOMES = list(Outcome)
_OUTCOME_NUMBERS = {outcome: number for number, outcome in enumerate(OUTCOMES)}
_OK = _OUTCOME_NUMBERS[Outcome.OK]
_MOST_CAUSES = 1000
_MOST_REPLICAS = 256
_BURST_US = 200
"""A mean gap between events below this is too short for any model: the stream arrived all at once."""
_BURST_EVENTS = 8
_JOINED_TOKENS = 16


class Row(NamedTuple):
    """One request. Every field is a number, and NaN where it is undefined.

    Names that end in `_s` are seconds since the stage began, but for `audio_s`. Latencies are in milliseconds.
    """

    scheduled_s: float
    sent_s: float
    ttft: float
    ttfo: float
    ttfa: float
    tpot: float
    max_stall: float
    e2e: float
    e2e_from_schedule: float
    connect: float
    send_lag: float
    streaming: float
    """From the first output to the last."""
    longest_gap: float
    """Unlike `max_stall`, a stream that was read in batches has one too: the longest that was seen."""
    audio_s: float
    tokens_in_window: float
    """The output tokens that arrived before a timed stage's window closed."""
    # The columns from here on are small whole numbers, which take half the room.
    outcome_number: float
    cause_number: float
    part: float
    turn: float
    prompt_tokens: float
    cached_tokens: float
    output_tokens: float
    asked_prompt_tokens: float
    asked_output_tokens: float
    hidden_reasoning_tokens: float
    items: float
    events: float
    streamed_tokens: float
    """The tokens in the stream's timed text, where the server's count gives them."""
    gap_weight: float
    is_estimated: float
    """1 if `output_tokens` counts events, for lack of a count from the server."""
    is_undercounted: float
    """1 if it counts events, although they plainly held several tokens each."""
    expect_undecided: float
    is_repeat: float
    reusable_tokens: float
    replica_number: float
    is_burst: float
    """1 if the stream arrived all at once. NaN if it is too short to tell."""
    is_untimed: float
    """1 if the stream's text holds an unknown share of the tokens that the server counted."""

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES[int(self.outcome_number)]


COLUMNS = {name: position for position, name in enumerate(Row._fields)}
_WIDE = COLUMNS["outcome_number"]
_NARROW = len(COLUMNS) - _WIDE


class Cause(NamedTuple):
    status: int | None
    message: str


def output_tokens(record: Record) -> int | None:
    """The server's count, or else the number of output events."""
    return record.output_tokens or (None if record.ttft_ms is None else len(record.gaps_us) + 1)


def row_of(
    record: Record, tokens_in_window: float = 0, cause_number: int = 0, replica_number: int | None = None
) -> Row:
    gaps_us, weight, tokens, streamed = (
        record.gaps_us,
        record.gap_weight,
        output_tokens(record),
        record.ttft_ms is not None,
    )
    streaming_us = sum(gaps_us)
    gap_ms = (max(gaps_us, default=0) if weight else longest_exact_gap_us(gaps_us)) / 1000
    timed_tokens = (tokens or 0) if record.streamed_tokens is None else record.streamed_tokens
    # A gateway that holds a stream back may also join it into one event.
    is_long = streamed and max(len(gaps_us) + 1, timed_tokens * (timed_tokens >= _JOINED_TOKENS)) >= _BURST_EVENTS
    lag_ms = (record.sent_s - record.scheduled_s) * 1000
    # The time that a failed attempt to connect took is not the generator's lag.
    was_sent = record.outcome == Outcome.OK or record.status is not None or record.e2e_ms > 0
    values = (
        record.scheduled_s,
        record.sent_s,
        record.ttft_ms,
        record.ttfo_ms,
        record.ttfa_ms,
        _tpot_ms(record, timed_tokens, streaming_us),
        gap_ms if gaps_us and weight else None,
        record.e2e_ms,
        record.e2e_ms + lag_ms,
        record.connect_ms,
        max(0.0, lag_ms - (record.connect_ms or 0)) if was_sent else None,
        streaming_us / 1000,
        gap_ms if streamed or gaps_us else None,
        record.audio_s,
        tokens_in_window,
        _OUTCOME_NUMBERS[record.outcome],
        cause_number,
        record.part,
        record.turn,
        record.prompt_tokens,
        record.cached_tokens,
        tokens,
        record.asked_prompt_tokens,
        record.asked_output_tokens,
        record.hidden_reasoning_tokens,
        record.items,
        len(gaps_us) + 1 if streamed else None,
        timed_tokens if streamed and record.output_tokens and timed_tokens else None,
        weight,
        bool(tokens) and not record.output_tokens,
        record.several_tokens_per_event,
        record.expect_undecided,
        record.is_repeat,
        record.reusable_tokens,
        replica_number,
        streaming_us < min(_BURST_US * max(len(gaps_us), 1), record.e2e_ms * 50) if is_long else None,
        record.streamed_tokens == 0 and not record.hidden_reasoning_tokens,
    )
    return Row._make([NAN if value is None else value for value in values])


def _tpot_ms(record: Record, tokens: int, streaming_us: int) -> float | None:
    streaming_ms = streaming_us / 1000
    if record.hidden_reasoning_tokens:
        # A summary of the reasoning may come first, and its pace is not the model's.
        if record.ttfo_ms is None or record.ttft_ms is None:
            return None
        streaming_ms -= record.ttfo_ms - record.ttft_ms
    return max(streaming_ms, 0) / (tokens - 1) if record.gaps_us and tokens > 1 else None


def defined(values: Iterable[float]) -> Iterator[float]:
    return filterfalse(math.isnan, values)


class RequestStore:
    """Keeps the rows packed, since a stage may have millions."""

    def __init__(self) -> None:
        self.wide, self.narrow = array("d"), array("f")
        self.causes = {Cause(None, ""): 0}
        self.replicas: dict[str, int] = {}

    def add(self, record: Record, tokens_in_window: float = 0) -> Row:
        cause = 0 if record.outcome == Outcome.OK else self._number_of_cause(record)
        if record.replica and len(self.replicas) <= _MOST_REPLICAS:
            self.replicas.setdefault(record.replica, len(self.replicas))
        row = row_of(record, tokens_in_window, cause, self.replicas.get(record.replica or ""))
        self.wide.extend(row[:_WIDE])
        self.narrow.extend(row[_WIDE:])
        return row

    def table(self) -> "RequestTable":
        """All requests so far, in the order of their schedule."""
        unordered = RequestTable(self, array("I", range(len(self.wide) // _WIDE)))
        return unordered.sorted_by(unordered.column("scheduled_s"))

    def _number_of_cause(self, record: Record) -> int:
        cause = Cause(record.status, record.message)
        if cause not in self.causes and len(self.causes) >= _MOST_CAUSES:
            cause = Cause(record.status, "")
        return self.causes.setdefault(cause, len(self.causes))


class RequestTable:
    """Some of a stage's requests, in some order. Filtering, sorting and grouping copy no row."""

    def __init__(self, store: RequestStore, positions: "array[int]") -> None:
        self._store, self._positions = store, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int) -> Row:
        at, store = self._positions[index], self._store
        return Row(*store.wide[at * _WIDE : (at + 1) * _WIDE], *store.narrow[at * _NARROW : (at + 1) * _NARROW])

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def column(self, name: str) -> "array[float]":
        offset, store = COLUMNS[name], self._store
        packed, start, step = (store.wide, offset, _WIDE) if offset < _WIDE else (store.narrow, offset - _WIDE, _NARROW)
        with memoryview(packed)[start::step] as values:
            return array("d", map(values.__getitem__, self._positions))

    def where(self, is_wanted: Iterable[object]) -> "RequestTable":
        """`is_wanted` has a value for each row."""
        return RequestTable(self._store, array("I", compress(self._positions, is_wanted)))

    def successes(self) -> "RequestTable":
        return self.where(number == _OK for number in self.column("outcome_number"))

    def sorted_by(self, keys: "array[float]") -> "RequestTable":
        order = sorted(range(len(keys)), key=keys.__getitem__)
        return RequestTable(self._store, array("I", map(self._positions.__getitem__, order)))

    def grouped(self, keys: Iterable[K]) -> dict[K, "RequestTable"]:
        """`keys` has one for each row: a column, or something computed from columns."""
        groups: defaultdict[K, array[int]] = defaultdict(lambda: array("I"))
        for key, position in zip(keys, self._positions, strict=True):
            groups[key].append(position)
        return {key: RequestTable(self._store, positions) for key, positions in groups.items()}

    def causes(self) -> list[Cause]:
        """By `cause_number`."""
        return list(self._store.causes)

    def replicas(self) -> list[str]:
        """By `replica_number`. A header with ever new values names something else, such as requests."""
        return list(self._store.replicas) if len(self._store.replicas) <= _MOST_REPLICAS else []
