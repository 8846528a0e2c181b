"""Reads a server's informational routes, each once, without trusting what they hold."""

import threading
import time
from collections.abc import Iterable
from typing import Any, TypeVar

from infercheck.protocols.core.dialect import Dialect
from infercheck.protocols.core.error_bodies import is_error, parse_or_none
from infercheck.protocols.core.exchange import Ending, Exchange, Request
from infercheck.protocols.core.fields import get_field
from infercheck.threads import in_parallel
from infercheck.transport.client import Transport
from infercheck.transport.endpoint import Endpoint

T = TypeVar("T")

# The first request may have to wake a server that was scaled to zero, so it is also repeated after a timeout.
_FIRST_TIMEOUT_S = 20.0
_LATER_TIMEOUT_S = 8.0

_MOST_VALUES = 500_000
"""Room for a list of 10,000 models. Every page is kept, so larger ones could fill the memory."""

_MORE_TRIES = 7
"""A read that fails may have met one bad replica of several."""
_MORE_TRIES_OF_THE_MODEL_LIST = 16
"""Without the list nothing can be probed. With 7, a pool that is half dead is called not ready once in 256 runs."""

_RATE_LIMIT_PAUSE_S = 0.5
_RATE_LIMIT_PATIENCE_S = 15.0


class Pages:
    def __init__(self, endpoint: Endpoint, transport: Transport, dialect: Dialect | None = None) -> None:
        self.endpoint = endpoint
        self.dialect = dialect or Dialect()
        self.exchanges: dict[str, Exchange] = {}
        self._transport = transport
        self._documents: dict[str, Any] = {}
        self._chance_statuses: set[int] = set()
        self._turn = threading.RLock()
        self._patience_s = _RATE_LIMIT_PATIENCE_S

    def get(self, path: str, body: Any = None) -> Exchange:
        if path not in self.exchanges:
            method, dialect = "GET" if body is None else "POST", self.dialect
            exchange = self._read(Request(method, path, body, dialect.headers, key_header=dialect.key_header))
            whole = exchange.succeeded and exchange.ending is Ending.COMPLETE
            is_page = whole and exchange.body.count(b",") < _MOST_VALUES
            self._documents[path] = parse_or_none(exchange.body) if is_page else None
            self.exchanges[path] = exchange
        return self.exchanges[path]

    def get_all(self, paths: Iterable[str]) -> None:
        fetched = in_parallel(self.get, paths, 8)
        # A server that takes one request at a time turns the others away. They are asked for again when needed.
        for exchange in fetched:
            if exchange.status == 503:
                del self.exchanges[exchange.request.path]

    def document(self, path: str) -> Any:
        self.get(path)
        return self._documents[path]

    def value(self, path: str, field: str, kind: type[T]) -> T | None:
        return typed_field(self.document(path), field, kind)

    def _read(self, request: Request) -> Exchange:
        is_first = not self.exchanges
        timeout_s = min(self.endpoint.timeout_s, _FIRST_TIMEOUT_S if is_first else _LATER_TIMEOUT_S)
        exchange = first = self._send(request, timeout_s)
        if is_first and exchange.ending is Ending.TIMEOUT and exchange.status is None:
            exchange = self._send(request, self.endpoint.timeout_s)
        for _ in range(_MORE_TRIES_OF_THE_MODEL_LIST if is_first and _is_server_failure(first) else _MORE_TRIES):
            # Most pages are absent from most servers, so a 4xx is doubted only for the first page, the model list.
            is_doubtful = (is_first and exchange.status != 429) or exchange.status in self._chance_statuses
            is_refusal = (exchange.status or 0) // 100 == 4
            if not (_is_server_failure(exchange) or (is_refusal and is_doubtful)):
                break
            exchange = self._send(request, timeout_s)
        if exchange.succeeded and first.status and not first.succeeded:
            self._chance_statuses.add(first.status)
        return exchange

    def _send(self, request: Request, timeout_s: float) -> Exchange:
        exchange = self._transport.send(self.endpoint, request, timeout_s)
        if exchange.status != 429:
            return exchange
        with self._turn:
            asked = exchange.headers.get("retry-after", "")
            pause_s = float(asked) if asked.isdecimal() else _RATE_LIMIT_PAUSE_S
            if pause_s > self._patience_s:
                return exchange
            self._patience_s -= max(pause_s, _RATE_LIMIT_PAUSE_S)
            time.sleep(pause_s)
            return self._send(request, timeout_s)


def _is_server_failure(exchange: Exchange) -> bool:
    hides_an_error = exchange.succeeded and len(exchange.body) < 10_000 and is_error(parse_or_none(exchange.body))
    return exchange.status in (500, 502, 503, 504) or exchange.ending is Ending.DROPPED or hides_an_error


def typed_field(document: Any, field: str, kind: type[T]) -> T | None:
    value = get_field(document, field)
    return value if type(value) is kind else None
