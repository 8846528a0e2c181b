"""Nearest-rank statistics, over raw values or over a histogram."""

import heapq
import math
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate, islice

from infercheck.results.load import Distribution

_MOST_DISTINCT_GAPS = 150_000
_RUN_LENGTH = 250_000


class Samples:
    """Sorted values in milliseconds. For a histogram, `ranks` has the cumulative weight at each value."""

    def __init__(self, ordered: Sequence[float], total: float, largest: float, ranks: Sequence[int] = ()) -> None:
        self._ordered = ordered
        self._ranks = ranks
        self._total = total
        self._largest = largest
        self._weight = self.count = ranks[-1] if ranks else len(ordered)

    @classmethod
    def weighted(cls, weights: Mapping[float, int], total: float, largest: float, count: int) -> "Samples":
        """`count` values were measured, and each stands for as many as its weight. `total` is the weighted sum."""
        ordered = sorted(weights)
        samples = cls(ordered, total, largest, list(accumulate(map(weights.__getitem__, ordered))))
        samples.count = count
        return samples

    @classmethod
    def of(cls, values: Iterable[float]) -> "Samples":
        # Sorted in runs, because a float in a list takes four times the memory of a packed one.
        stream, runs = iter(values), []
        while run := sorted(islice(stream, _RUN_LENGTH)):
            runs.append(array("d", run))
        ordered = array("d", heapq.merge(*runs))
        return cls(ordered, math.fsum(ordered), ordered[-1] if ordered else 0)

    def percentile(self, share: Fraction | float) -> float:
        rank = max(1, math.ceil(share * self._weight))
        if rank >= self._weight:
            return round(self._largest, 3)
        value = self._ordered[bisect_left(self._ranks, rank) if self._ranks else rank - 1]
        return round(min(value, self._largest), 3)

    def distribution(self) -> Distribution:
        if not self.count:
            return Distribution()
        p50, p90, p95, p99, largest = (self.percentile(Fraction(p, 100)) for p in (50, 90, 95, 99, 100))
        mean = round(self._total / self._weight, 3)
        return Distribution(count=self.count, mean=mean, p50=p50, p90=p90, p95=p95, p99=p99, max=largest)

    def quantiles(self) -> list[float]:
        return [self.percentile(Fraction(p, 100)) for p in range(101)]


class GapHistogram:
    """Gaps between output events, to within 0.05%; their mean and maximum stay exact.

    A Counter takes a whole stream's gaps in one call to C. Rounding waits until there are many distinct values, so
    that it costs nothing for each token.
    """

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._measured = self._total_us = 0
        self._largest_us = 0

    def add(self, gaps_us: list[int], total_us: int, largest_us: int, weight: int = 1) -> None:
        """Gaps with a weight of 0 count only towards the maximum."""
        if weight == 1:
            self._counts.update(gaps_us)
        elif weight:
            for gap in gaps_us:
                self._counts[gap] = self._counts.get(gap, 0) + weight
        self._measured += len(gaps_us) if weight else 0
        self._total_us += total_us * weight
        self._largest_us = max(self._largest_us, largest_us)
        if len(self._counts) > _MOST_DISTINCT_GAPS:
            self._counts = _rounded(self._counts.items())

    def merge(self, other: "GapHistogram") -> None:
        self._counts.update(other._counts)
        self._measured += other._measured
        self.add([], other._total_us, other._largest_us)

    def samples(self) -> Samples:
        weights = {gap / 1000: weight for gap, weight in _rounded(self._counts.items()).items()}
        return Samples.weighted(weights, self._total_us / 1000, self._largest_us / 1000, self._measured)


def _rounded(counts: Iterable[tuple[int, int]]) -> Counter[int]:
    rounded: Counter[int] = Counter()
    for gap, count in counts:
        step = 10 if gap < 100_000 else 100 if gap < 1_000_000 else 10 ** (len(str(gap)) - 4)
        key = gap if gap < 10_000 else (gap + step // 2) // step * step
        rounded[key] = rounded.get(key, 0) + count
    return rounded


def nearest_rank(values: Iterable[float], percent: int) -> float | None:
    ordered = sorted(values)
    return round(ordered[-(-percent * len(ordered) // 100) - 1], 3) if ordered else None


def rank_excess(values: Sequence[float], others: Sequence[float]) -> float:
    """By how many standard errors the values rank above the others, by the test of Mann and Whitney."""
    ordered, pairs = sorted(others), len(values) * len(others)
    wins = sum(bisect_left(ordered, value) + bisect_right(ordered, value) for value in values) / 2
    return (wins - pairs / 2) / math.sqrt(pairs * (len(values) + len(others) + 1) / 12) if pairs else 0
