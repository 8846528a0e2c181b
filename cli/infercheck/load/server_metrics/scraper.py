"""Fetches the metrics pages once a second, from a thread of its own."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlsplit

from infercheck.load.server_metrics.history import History
from infercheck.protocols.core.exchange import Ending, Request
from infercheck.protocols.prometheus.page import Page, read_page
from infercheck.protocols.prometheus.selection import Selection
from infercheck.results.base import Notice
from infercheck.results.load import ServerMetrics
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.redaction import excerpt
from infercheck.threads import in_parallel
from infercheck.transport.endpoint import Endpoint, Tls
from infercheck.transport.http.client import HttpTransport

_TIMEOUT_S = 2.0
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


class Scraper:
    """Scrapes without a key. An `optional` URL is only a guess, and is dropped silently if its first scrape fails."""

    def __init__(
        self,
        urls: Mapping[str, Tls],
        optional: Mapping[str, Tls] | None = None,
        interval_s: float = 1.0,
        selection: Selection | None = None,
    ) -> None:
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
                    zip(live, in_parallel(partial(_scrape, self._selection), live.values(), len(live)), strict=True)
                )
                self._history.add(time.monotonic(), pages)

    def window(self, start: float, end: float) -> ServerMetrics | None:
        """Between two times of `time.monotonic()`; what came before `start` is forgotten."""
        with self._lock:
            return self._history.window(start, end, all_gpus=self._selection.chose_gpus)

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


def _scrape(selection: Selection, target: _Target) -> Page | None:
    exchange = target.transport.send(target.endpoint, _REQUEST, _TIMEOUT_S)
    try:
        if exchange.ending is not Ending.COMPLETE:
            raise ValueError(exchange.detail)
        if not exchange.succeeded:
            raise ValueError(f"status {exchange.status}")
        if not (page := read_page(target.endpoint.url, exchange.body, selection)):
            raise ValueError("the page holds no known metric about the target or its GPUs")
    except ValueError as error:
        target.failures += 1
        target.last_failure = excerpt(str(error))
        return None
    target.successes += 1
    return page
