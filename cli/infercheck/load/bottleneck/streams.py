"""The streams of a stage, and how full they made the engine over time.

A request that has begun to stream is running. Before that it waits, or its prompt is being read.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from infercheck.load.stats.table import RequestTable

MOST_STREAMS = 5000
"""This many show what a longer stage would."""
_OPENING = 1000


class Stream(NamedTuple):
    """Times are seconds since the stage began."""

    sent: float
    first: float
    last: float
    prompt: int
    cached: int
    output: int
    longest_gap: float
    """NaN if the stream was read in batches, which hide short stalls."""

    @property
    def ttft(self) -> float:
        return self.first - self.sent

    @property
    def tpot(self) -> float:
        return (self.last - self.first) / max(self.output - 1, 1)

    @property
    def uncached(self) -> int:
        return max(self.prompt - self.cached, 1)

    @property
    def tokens(self) -> int:
        return self.prompt + self.output


def streams_of(table: RequestTable, in_a_row: bool = False) -> list[Stream]:
    """In the order of sending. Empty if replies came whole, since their times then say nothing about the engine.

    Of a long stage it takes the opening, when the engine was empty, and the end, when a rising load is highest.
    """
    successes = table.successes()
    every = range(len(successes))
    kept = every[:MOST_STREAMS] if in_a_row else [*every[:_OPENING], *every[_OPENING:][_OPENING - MOST_STREAMS :]]
    rows = [row for row in map(successes.__getitem__, kept) if row.ttft >= 0]
    if 2 * sum(row.is_burst == 1 for row in rows) > len(rows):
        return []
    return sorted(
        Stream(
            row.sent_s,
            row.sent_s + row.ttft / 1000,
            row.sent_s + (row.ttft + row.streaming) / 1000,
            _count(row.prompt_tokens) or _count(row.asked_prompt_tokens) or 1,
            _count(row.cached_tokens),
            _count(row.output_tokens) or 1,
            row.longest_gap / 1000 if row.gap_weight else math.nan,
        )
        for row in rows
    )


def _count(value: float) -> int:
    return 0 if math.isnan(value) else int(value)


class Fill(NamedTuple):
    """The engine from `start` until the next change."""

    start: float
    end: float
    running: int
    whole_tokens: int
    """What the running requests will hold when they end."""
    held_tokens: float
    """What they hold in the middle of this stretch."""


class Fills:
    def __init__(self, streams: Sequence[Stream]) -> None:
        changes = sorted([(each.first, 1, each) for each in streams] + [(each.last, -1, each) for each in streams])
        self.all: list[Fill] = []
        running, whole, at_zero, growth = 0, 0, 0.0, 0.0
        for (start, sign, stream), (end, _, _) in pairwise(changes):
            pace = stream.output / max(stream.last - stream.first, 1e-3)
            running, whole, growth = running + sign, whole + sign * stream.tokens, growth + sign * pace
            at_zero += sign * (stream.prompt - pace * stream.first)
            if end > start:
                self.all.append(Fill(start, end, running, whole, max(at_zero + growth * (start + end) / 2, 0)))
        self._starts = [fill.start for fill in self.all]

    def index_at(self, moment: float) -> int:
        return bisect_right(self._starts, moment) - 1

    def at(self, moment: float) -> Fill:
        index = self.index_at(moment)
        return self.all[index] if index >= 0 and moment < self.all[index].end else Fill(moment, moment, 0, 0, 0)


def union(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        elif end > start:
            merged.append((start, end))
    return merged


def weighted_quantile(pairs: Iterable[tuple[float, float]], share: float) -> float:
    """Of (value, weight) pairs. 0 if there are none."""
    ordered = sorted(pairs)
    left = share * sum(weight for _, weight in ordered)
    for value, weight in ordered:
        if (left := left - weight) <= 0:
            return value
    return ordered[-1][0] if ordered else 0
