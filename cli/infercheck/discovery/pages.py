"""Reads a server's informational routes, each once, without trusting what they hold."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from infercheck.protocols.error_bodies import parse_or_none
from infercheck.protocols.exchange import Ending, Exchange, Request
from infercheck.protocols.fields import get_field
from infercheck.transport.client import Transport
from infercheck.transport.endpoint import Endpoint

T = TypeVar("T")

# The first request may have to wake a gateway. Together these keep a silent server's cost under a minute.
_FIRST_TIMEOUT_S = 20.0
_LATER_TIMEOUT_S = 8.0


class Pages:
    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self.endpoint = endpoint
        self.exchanges: dict[str, Exchange] = {}
        self._transport = transport
        self._documents: dict[str, Any] = {}

    def get(self, path: str, body: Any = None) -> Exchange:
        if path not in self.exchanges:
            timeout_s = min(self.endpoint.timeout_s, _LATER_TIMEOUT_S if self.exchanges else _FIRST_TIMEOUT_S)
            request = Request("GET" if body is None else "POST", path, body)
            exchange = self._transport.send(self.endpoint, request, timeout_s)
            whole = exchange.succeeded and exchange.ending is Ending.COMPLETE
            self._documents[path] = parse_or_none(exchange.body) if whole else None
            self.exchanges[path] = exchange
        return self.exchanges[path]

    def get_all(self, paths: Iterable[str]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.get, paths))

    def document(self, path: str) -> Any:
        self.get(path)
        return self._documents[path]

    def value(self, path: str, field: str, kind: type[T]) -> T | None:
        return typed_field(self.document(path), field, kind)


def typed_field(document: Any, field: str, kind: type[T]) -> T | None:
    value = get_field(document, field)
    return value if type(value) is kind else None
