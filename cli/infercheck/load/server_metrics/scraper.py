"""Fetches the metrics pages once a second, from a thread of its own."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from urllib.parse import urlsplit

from infercheck.load.server_metrics.history import History
from infercheck.load.server_metrics.series import Readings, SeriesHistory, added_up, read_series
from infercheck.protocols.core.exchange import Ending, Request
from infercheck.protocols.prometheus.page import Page, read_page, replica_of
from infercheck.protocols.prometheus.selection import Selection
from infercheck.results.base import Notice
from infercheck.results.load import ServerMetrics
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.redaction import excerpt
from infercheck.results.series_queries import SeriesQuery
from infercheck.threads import in_parallel
from infercheck.transport.endpoint import Endpoint, Tls
from infercheck.transport.http.client import HttpTransport

_TIMEOUT_S = 2.0
_MOST_REPLICAS = 256
_REQUEST = Request("GET", "", headers={"accept": "text/plain"})

_RESET = Notice(
    code=NoticeCode.METRICS_RESET,
    message="A counter of the server went down, so its rise during that stage is unknown.",
    remedy="The server restarted, or the metrics URL leads to several replicas; then list each replica's own URL.",
)
_STALE_GPUS = Notice(
    code=NoticeCode.METRICS_STALE,
    message="GPU power never changed during a stage, so its GPU figures may date from before the load.",
    remedy="The DCGM exporter samples every 30 s by default. Run longer stages, or lower its --collect-interval.",
)


@dataclass
class _Target:
    endpoint: Endpoint
    transport: HttpTransport
    optional: bool
    successes: int = 0
    failures: int = 0
    last_failure: str = ""
    readings: Readings = field(default_factory=dict)


class Scraper:
    """Scrapes without a key. An `optional` URL is only a guess, and is dropped silently if its first scrape fails."""

    def __init__(
        self,
        urls: Mapping[str, Tls],
        optional: Mapping[str, Tls] | None = None,
        interval_s: float = 1.0,
        selection: Selection | None = None,
        queries: Mapping[str, SeriesQuery] | None = None,
    ) -> None:
        self._queries = queries or {}
        self._series = SeriesHistory(self._queries)
        self._series_of_pages: defaultdict[str, SeriesHistory] = defaultdict(partial(SeriesHistory, self._queries))
        self._replicas: defaultdict[tuple[str, str], History] = defaultdict(History)
        """By URL, and by the labels that tell a page's engines apart."""
        self._selection = selection or Selection()
        self._targets: dict[str, _Target] = {}
        for url, tls in (*urls.items(), *(optional or {}).items()):
            endpoint = Endpoint.parse(url, tls=tls)
            if not urlsplit(endpoint.url).path:
                endpoint = replace(endpoint, url=f"{endpoint.url}/metrics")
            if endpoint.url not in self._targets:
                self._targets[endpoint.url] = _Target(endpoint, HttpTransport(endpoint), url not in urls)
        self._interval_s = interval_s
        self._history = History()
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._keep_sampling,), name="scraper", daemon=True
        )

    def __enter__(self) -> "Scraper":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        for target in self._targets.values():
            target.transport.close()

    def sample(self) -> None:
        """Scrapes now. Counters are exact for a stage with one call just before it and one just after."""
        with self._lock:
            live = {
                url: target
                for url, target in self._targets.items()
                if not target.optional or target.successes or not target.failures
            }
            if live:
                pages = dict(
                    zip(
                        live,
                        in_parallel(partial(_scrape, self._selection, self._queries), live.values(), len(live)),
                        strict=True,
                    )
                )
                self._history.add(at := time.monotonic(), pages)
                self._add_replicas(at, pages)
                self._add_series(at, pages)

    def _add_replicas(self, at: float, pages: Mapping[str, Page | None]) -> None:
        parts: defaultdict[tuple[str, str], Page] = defaultdict(dict)
        for url, page in pages.items():
            for figure, series in (page or {}).items():
                for identity, value in series.items():
                    if (labels := replica_of(identity)) is not None:
                        parts[url, labels].setdefault(figure, {})[identity] = value
        for key in list(dict.fromkeys([*self._replicas, *parts]))[:_MOST_REPLICAS]:
            self._replicas[key].add(at, {key[0]: parts.get(key)})

    def _add_series(self, at: float, pages: Mapping[str, Page | None]) -> None:
        readings = {url: self._targets[url].readings for url, page in pages.items() if page is not None}
        # A sum that lacks a page which answers at other times would be wrong.
        if readings and all(url in readings or not self._targets[url].successes for url in pages):
            self._series.add(at, added_up(readings.values()))
        for url, its in readings.items() if self._queries else ():
            self._series_of_pages[url].add(at, {key: its[key] for key in self._queries if key in its})

    def window(self, start: float, end: float) -> ServerMetrics | None:
        """Between two times of `time.monotonic()`; what came before `start` is forgotten."""
        with self._lock:
            metrics = self._history.window(start, end, all_gpus=self._selection.chose_gpus) or ServerMetrics()
            metrics.summary |= self._series.figures(start, end)
            metrics.growth, metrics.replicas = self._series.growth(start, end), self._replicas_between(start, end)
            return metrics if metrics.summary or metrics.growth else None

    def _replicas_between(self, start: float, end: float) -> dict[str, dict[str, float]]:
        """The target's own page is the router's, or any one replica's, unless it tells several engines apart."""
        windows = {key: window for key, history in self._replicas.items() if (window := history.window(start, end))}
        engines = Counter(url for url, labels in windows if labels)
        hosts = Counter(urlsplit(url).netloc for url in {url for url, _ in windows})
        replicas = {}
        for (url, labels), window in windows.items():
            place = urlsplit(url).netloc + (urlsplit(url).path if hosts[urlsplit(url).netloc] > 1 else "")
            if engines[url] > 1 and labels:
                replicas[excerpt(f"{place} {labels}" if len(hosts) > 1 or max(hosts.values()) > 1 else labels)] = (
                    window.summary
                )
            elif engines[url] <= 1 and not self._targets[url].optional:
                series = self._series_of_pages[url].figures(start, end)
                replicas[place] = replicas.get(place, {}) | window.summary | series
        return replicas if len(replicas) > 1 else {}

    def warnings(self) -> list[Notice]:
        warnings = [
            Notice(
                code=NoticeCode.METRICS_UNAVAILABLE,
                message=f"{target.failures} of {target.failures + target.successes} scrapes of {url} failed: "
                f"{target.last_failure}.",
                remedy=None
                if target.successes
                else "No key is sent to a metrics URL. llama.cpp needs --metrics, SGLang --enable-metrics, and "
                "Triton serves them on port 8002.",
            )
            for url, target in self._targets.items()
            if target.failures > target.successes // 10 and (target.successes or not target.optional)
        ]
        warnings += _unmatched(self._selection)
        return warnings + [_RESET] * self._history.saw_reset + [_STALE_GPUS] * self._history.saw_stale_gpus

    def _keep_sampling(self) -> None:
        while not self._stopping.wait(self._interval_s):
            self.sample()


def _unmatched(selection: Selection) -> Iterator[Notice]:
    if labels := ", ".join(sorted(selection.unmatched_labels)):
        yield Notice(
            code=NoticeCode.METRICS_UNMATCHED,
            message=f"No series on the metrics pages matched these labels of `metrics_labels`: {labels}.",
            remedy="Compare their names and values with the page. A value may have wildcards, as in `pod: llama-*`.",
        )
    if models := sorted(selection.other_models):
        yield Notice(
            code=NoticeCode.METRICS_UNMATCHED,
            message="A metrics page has series for several models, and none for the target's, so they were left out: "
            f"{excerpt(', '.join(models))}.",
            remedy="Choose one with `metrics_labels`, as in `metrics_labels: {model_name: NAME}`.",
        )


def _scrape(selection: Selection, queries: Mapping[str, SeriesQuery], target: _Target) -> Page | None:
    exchange = target.transport.send(target.endpoint, _REQUEST, _TIMEOUT_S)
    try:
        if exchange.ending is not Ending.COMPLETE:
            raise ValueError(exchange.detail)
        if not exchange.succeeded:
            raise ValueError(f"status {exchange.status}")
        page, target.readings = (
            read_page(target.endpoint.url, exchange.body, selection),
            read_series(exchange.body, queries),
        )
        if not (page or any(key in queries or "memory" in key for key in target.readings)):
            raise ValueError("the page holds no known metric about the target or its GPUs")
    except ValueError as error:
        target.failures += 1
        target.last_failure = excerpt(str(error))
        return None
    target.successes += 1
    return page
