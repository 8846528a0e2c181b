"""Turns successive scrapes into the server figures of a stage."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from infercheck.protocols.prometheus.names import COUNTERS, GAUGES, RATIOS
from infercheck.protocols.prometheus.page import Page, gpu_of
from infercheck.results.load import ServerMetrics
from infercheck.results.metrics import SERVER_SUMMARY

_ACROSS_SERIES: dict[str, Callable[[Iterable[float]], float]] = {
    "kv_cache": max,
    "gpu_temperature_c": max,
    "gpu_utilization": fmean,
    "draft_acceptance": fmean,
}
_ENERGY = "gpu_energy_j"
_GPU_FIGURES = (*(name for name in GAUGES if name.startswith("gpu_")), _ENERGY)
_BUSY_SHARE = 0.05
"""A GPU whose utilisation stayed below this for the whole stage took no part in it."""
_EDGE_S = 0.25
"""How far inside a stage a scrape may lie and still stand for its start or end."""


class _Round(NamedTuple):
    at: float
    gauges: dict[str, float]
    counters: dict[str, float]
    """The rise since the first scrape."""
    gpus: Page
    """The GPU figures for each GPU, since only the end of a stage shows which GPUs were in use."""
    unknown: frozenset[str]
    """Figures from a URL that did not answer this time. A sum without them would be wrong."""
    reset: frozenset[str]


class History:
    def __init__(self) -> None:
        self.saw_reset = False
        self.saw_stale_gpus = False
        self._rounds: list[_Round] = []
        self._latest: dict[str, Page] = {}
        self._risen: dict[str, float] = {}

    def add(self, at: float, pages: Mapping[str, Page | None]) -> None:
        """`pages` is by URL, with None for a scrape that failed."""
        before = self._merged(pages)
        unknown = {figure for url, page in pages.items() if page is None for figure in self._latest.get(url, ())}
        newcomers = {url: page for url, page in pages.items() if page and url not in self._latest}
        self._latest |= {url: page for url, page in pages.items() if page}
        now = self._merged(pages)
        # What a URL's counters rose before its first answer is unknown, just as after a restart.
        reset = {figure for page in newcomers.values() for figure in page}
        for figure in COUNTERS.keys() & now.keys():
            rises = _rises(figure, before.get(figure, {}), now[figure])
            if min(rises) < 0:
                reset.add(figure)
                self.saw_reset = True
            self._risen[figure] = self._risen.get(figure, 0) + (0 if figure in reset else sum(rises))
        gpus = {name: now.pop(name) for name in _GPU_FIGURES if name in now}
        self._rounds.append(_Round(at, _gauges(now), dict(self._risen), gpus, frozenset(unknown), frozenset(reset)))

    def window(self, start: float, end: float, all_gpus: bool = False) -> ServerMetrics | None:
        """Returns the figures between two times, and drops the scrapes before `start`. Idle GPUs are left out."""
        times = [each.at for each in self._rounds]
        first = max(0, bisect_right(times, start) - 1)
        rounds = self._rounds[first : bisect_left(times, end) + 1]
        del self._rounds[:first]
        metrics = ServerMetrics()
        if gpus := _gpus_in_use([each for each in rounds if start < each.at < end], all_gpus):
            metrics.summary["gpus_in_use"] = len(gpus)
        rounds = [_with_gpu_figures(each, gpus) for each in rounds]
        for name in GAUGES:
            known = [each for each in rounds if name in each.gauges and name not in each.unknown]
            if points := [(round(each.at - start, 3), each.gauges[name]) for each in known if start < each.at < end]:
                metrics.series[name] = points
                metrics.summary[f"{name}_mean"] = round(fmean(value for _, value in points), 6)
                metrics.summary[f"{name}_max"] = max(value for _, value in points)
        if len(rounds) > 1 and rounds[0].at < start + _EDGE_S and rounds[-1].at > end - _EDGE_S:
            metrics.summary |= _counter_figures(rounds)
        if power_w := _counted_power_w(rounds) or self._sampled_power_w(metrics):
            metrics.summary[_ENERGY] = round(power_w * (end - start), 3)
        return metrics if metrics.summary else None

    def _merged(self, urls: Iterable[str]) -> Page:
        merged: Page = {}
        for url in urls:
            for figure, series in self._latest.get(url, {}).items():
                merged[figure] = series | merged.get(figure, {})
        return merged

    def _sampled_power_w(self, metrics: ServerMetrics) -> float | None:
        if len({value for _, value in metrics.series.get("gpu_power_w", ())}) == 1:
            self.saw_stale_gpus = True
        return metrics.summary.get("gpu_power_w_mean")


def _gauges(page: Page) -> dict[str, float]:
    return {name: _ACROSS_SERIES.get(name, sum)(page[name].values()) for name in GAUGES if page.get(name)}


def _gpus_in_use(rounds: list[_Round], all_gpus: bool) -> set[str]:
    """An exporter covers its whole node. If no GPU was busy, nothing shows which are the target's, so all count."""
    busy = {
        gpu_of(series)
        for each in rounds
        for series, share in each.gpus.get("gpu_utilization", {}).items()
        if share >= _BUSY_SHARE
    }
    if busy and not all_gpus:
        return busy
    return {gpu_of(series) for each in rounds for figure in each.gpus.values() for series in figure}


def _with_gpu_figures(scrape: _Round, gpus: set[str]) -> _Round:
    page = {
        name: {series: value for series, value in figure.items() if gpu_of(series) in gpus}
        for name, figure in scrape.gpus.items()
    }
    return scrape._replace(gauges=scrape.gauges | _gauges(page), gpus=page)


def _rises(figure: str, before: Mapping[str, float], now: Mapping[str, float]) -> list[float]:
    # A labelled counter appears with its first event, but a GPU's energy has been rising since it was powered on.
    return [value - before.get(series, value if figure == _ENERGY else 0) for series, value in now.items()]


def _counter_figures(rounds: list[_Round]) -> dict[str, float]:
    first, last = rounds[0], rounds[-1]
    spoiled = first.unknown.union(last.unknown, [_ENERGY], *(each.reset for each in rounds[1:]))
    rises = {name: total - first.counters.get(name, 0) for name, total in last.counters.items() if name not in spoiled}
    figures = {name: rise for name, rise in rises.items() if name in SERVER_SUMMARY}
    for name, (amount, over) in RATIOS.items():
        if amount in rises and rises.get(over):
            figures[name] = round(rises[amount] / rises[over], 6)
    return figures


def _counted_power_w(rounds: list[_Round]) -> float | None:
    """An exporter refreshes its energy counter at its own pace, so only the time between two changes is known."""
    counters = [each.gpus.get(_ENERGY) or {} for each in rounds]
    if any(_ENERGY in each.reset or _ENERGY in each.unknown for each in rounds[1:]):
        return None
    if any(counter.keys() != counters[-1].keys() for counter in counters[1:]):
        return None
    readings = [(each.at, sum(counter.values())) for each, counter in zip(rounds, counters, strict=True)]
    changes = [later for earlier, later in pairwise(readings) if later[1] != earlier[1]]
    if len(changes) < 3:
        return None
    (first_at, first_j), (last_at, last_j) = changes[0], changes[-1]
    return (last_j - first_j) / (last_at - first_at)
