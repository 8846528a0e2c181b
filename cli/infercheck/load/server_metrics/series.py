"""Follows series under their own names: those that gates name, and every gauge, to see which of them grow."""

import math
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from statistics import StatisticsError, correlation, fmean

from infercheck.results.series_queries import SeriesQuery

Readings = dict[str, float]
"""By the text of a gate's query, or by the name of a gauge. Each is the sum of the series that it covers."""

_SAMPLE = re.compile(r"^([a-zA-Z_:][\w:]{0,199})(\{.{0,4000}\})?[ \t]+(\S+)(?:[ \t]+-?\d+)?[ \t\r]*$", re.M | re.ASCII)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_COUNTER_TYPE = re.compile(r"^# TYPE (\S+) counter", re.M)
_NO_GAUGE = re.compile(r"_(?:total|sum|count|bucket|created|info)$|uptime|timestamp|_time_seconds$|ENERGY")
_OF_A_GAUGE: dict[str, Callable[[list[float]], float]] = {"mean": fmean, "max": max, "min": min}
_MOST_GAUGES = 300
_MOST_POINTS = 600
_FEWEST_POINTS = 5
_STEADY_CORRELATION = 0.9
_LEAST_GROWTH = 1.05
_MOST_NAMED = 5


def read_series(body: bytes, queries: Mapping[str, SeriesQuery]) -> Readings:
    text, readings = body.decode(errors="replace"), Readings()
    counters, wanted = set(_COUNTER_TYPE.findall(text)), {query.name for query in queries.values()}
    for name, labels, written in _SAMPLE.findall(text):
        keys = [] if name in counters or _NO_GAUGE.search(name) or len(readings) >= _MOST_GAUGES else [name]
        if name in wanted:
            own = dict(_LABEL.findall(labels))
            for key, query in queries.items():
                # A series with other labels shows that the name is right, so the wanted one has yet to be counted.
                if query.name == name and query.statistic in ("increase", "rate"):
                    readings.setdefault(key, 0)
                if query.name == name and all(fnmatchcase(own.get(label, ""), value) for label, value in query.labels):
                    keys.append(key)
        with suppress(ValueError):
            for key in keys if keys and abs(value := float(written)) < 1e300 else ():
                readings[key] = readings.get(key, 0) + value
    return readings


def added_up(pages: Iterable[Readings]) -> Readings:
    total = Readings()
    for page in pages:
        for key, value in page.items():
            total[key] = total.get(key, 0) + value
    return total


class SeriesHistory:
    def __init__(self, queries: Mapping[str, SeriesQuery]) -> None:
        self._queries = queries
        self._times, self._gated = array("d"), {key: array("d") for key in queries}
        self._gauges: list[tuple[float, Readings]] = []
        """Thinned out as a stage goes on, since it may last for days."""
        self._interval_s = 0.0

    def add(self, at: float, readings: Readings) -> None:
        self._times.append(at)
        for key, values in self._gated.items():
            values.append(readings.get(key, math.nan))
        if not self._gauges or at - self._gauges[-1][0] >= self._interval_s:
            self._gauges.append((at, readings))
        if len(self._gauges) > _MOST_POINTS:
            self._gauges = self._gauges[::2]
            self._interval_s = (at - self._gauges[0][0]) / len(self._gauges)

    def figures(self, start: float, end: float) -> dict[str, float]:
        """What the gates ask for. A counter's rise needs a scrape on each side of the stage."""
        first, last = bisect_right(self._times, start) - 1, bisect_left(self._times, end)
        figures: dict[str, float] = {}
        for key, query in self._queries.items():
            inside = [value for value in self._gated[key][first + 1 : last] if not math.isnan(value)]
            around = self._gated[key][first : last + 1] if first >= 0 and last < len(self._times) else []
            if query.statistic in _OF_A_GAUGE:
                figures |= {key: _OF_A_GAUGE[query.statistic](inside)} if inside else {}
            elif around and not math.isnan(around[-1]):
                figures |= _change(key, query, around, end - start)
        return figures

    def growth(self, start: float, end: float) -> dict[str, tuple[float, float]]:
        """The gauges that rose steadily, the steepest first. Earlier scrapes are forgotten."""
        rounds = [each for each in self._gauges if start < each[0] < end]
        self._gauges, self._interval_s, grown = [], 0.0, {}
        for name in rounds[-1][1].keys() - self._queries.keys() if len(rounds) >= _FEWEST_POINTS else ():
            times, values = zip(*((at, readings[name]) for at, readings in rounds if name in readings), strict=True)
            with suppress(StatisticsError, OverflowError):
                is_steady = len(values) >= _FEWEST_POINTS and correlation(times, values) > _STEADY_CORRELATION
                if is_steady and values[-1] > _LEAST_GROWTH * values[0] >= 0:
                    grown[name] = (values[0], values[-1])
        steepest = sorted(grown, key=lambda name: ("memory" not in name, grown[name][0] / grown[name][1], name))
        return {name: grown[name] for name in steepest[:_MOST_NAMED]}


def _change(key: str, query: SeriesQuery, values: Iterable[float], seconds: float) -> dict[str, float]:
    # A counter appears with its first event, and goes down only when the server restarts.
    counts = [0.0 if math.isnan(value) else value for value in values]
    if query.statistic == "last":
        return {key: counts[-1]}
    if query.name.endswith(("_total", "_count", "_sum")) and counts != sorted(counts):
        return {}
    return {key: (counts[-1] - counts[0]) / (seconds if query.statistic == "rate" else 1)}
