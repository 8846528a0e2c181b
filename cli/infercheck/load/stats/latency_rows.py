"""Stores the latencies of successful requests compactly, in the order of their schedule."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse
from typing import NamedTuple

from infercheck.load.records.format import Record

NAN = math.nan


class Row(NamedTuple):
    """Milliseconds; NaN where a figure is undefined."""

    scheduled_s: float
    ttft: float
    ttfo: float
    ttfa: float
    tpot: float
    max_stall: float
    e2e: float
    e2e_from_schedule: float


COLUMNS = {name: position for position, name in enumerate(Row._fields)}
_WIDTH = len(COLUMNS)


def output_tokens(record: Record) -> int | None:
    """The server's count, or else the number of output events."""
    return record.output_tokens or (None if record.ttft_ms is None else len(record.gaps_us) + 1)


def row_of(record: Record, tokens: int | None, streaming_us: int, stall_us: int) -> Row:
    return Row(
        record.scheduled_s,
        NAN if record.ttft_ms is None else record.ttft_ms,
        NAN if record.ttfo_ms is None else record.ttfo_ms,
        NAN if record.ttfa_ms is None else record.ttfa_ms,
        _tpot_ms(record, tokens, streaming_us),
        stall_us / 1000 if record.gaps_us and record.gap_weight else NAN,
        record.e2e_ms,
        record.e2e_ms + (record.sent_s - record.scheduled_s) * 1000,
    )


def _tpot_ms(record: Record, tokens: int | None, streaming_us: int) -> float:
    streaming_ms = streaming_us / 1000
    if record.hidden_reasoning_tokens:
        # A summary of the reasoning may come first, and its pace is not the model's.
        if record.ttfo_ms is None or record.ttft_ms is None:
            return NAN
        streaming_ms -= record.ttfo_ms - record.ttft_ms
    if record.streamed_tokens is not None:
        tokens = record.streamed_tokens
    return max(streaming_ms, 0) / (tokens - 1) if record.gaps_us and tokens and tokens > 1 else NAN


def send_lag_ms(record: Record) -> float:
    return max(0.0, (record.sent_s - record.scheduled_s) * 1000 - (record.connect_ms or 0))


def defined(values: Iterable[float]) -> Iterator[float]:
    return filterfalse(math.isnan, values)


class Rows:
    """Rows are grouped by scheduled second, so that sorting and the timeline handle one second at a time."""

    def __init__(self) -> None:
        self._by_second: defaultdict[int, array[float]] = defaultdict(lambda: array("d"))
        self._unordered: set[int] = set()

    def add(self, row: Row) -> None:
        second = int(row.scheduled_s)
        self._by_second[second].extend(row)
        self._unordered.add(second)

    def in_second(self, second: int, column: str) -> Iterable[float]:
        return self._by_second[second][COLUMNS[column] :: _WIDTH] if second in self._by_second else ()

    def column(self, name: str) -> "array[float]":
        for second in self._unordered:
            values = iter(self._by_second[second])
            self._by_second[second] = array("d", chain.from_iterable(sorted(zip(*[values] * _WIDTH, strict=True))))
        self._unordered.clear()
        column = array("d")
        for second in sorted(self._by_second):
            column.extend(self.in_second(second, name))
        return column
