"""One way to send a request, over HTTP or gRPC."""

import typing

from infercheck.protocols.core.exchange import Exchange, Request
from infercheck.results.redaction import redacting_logger
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.http.client import HttpTransport, Watcher
from infercheck.transport.renewed_key import KEY_REFUSALS

_log = redacting_logger(__name__)


class Transport(typing.Protocol):
    """Safe to share between threads. Whatever the network or the server does is recorded, never raised."""

    def send(
        self, endpoint: Endpoint, request: Request, timeout_s: float, watch: Watcher | None = None
    ) -> Exchange: ...

    def can_encode(self, request: Request) -> bool:
        """False for an invalid request that the wire format cannot express."""

    def close(self) -> None: ...


class _RenewingTransport:
    """Logs each request, and sends it again if its key was refused and a new one can be had."""

    def __init__(self, inner: Transport) -> None:
        self._inner = inner

    def send(self, endpoint: Endpoint, request: Request, timeout_s: float, watch: Watcher | None = None) -> Exchange:
        request = endpoint.marked(request)
        changing, key = endpoint.changing_key, endpoint.current_key
        if not (changing and key):
            return self._send(endpoint, request, timeout_s, watch)

        def watch_unless_refused(exchange: Exchange) -> bool:
            return watch is not None and exchange.status not in KEY_REFUSALS and watch(exchange)

        exchange = self._send(endpoint, request, timeout_s, watch_unless_refused)
        if exchange.status in KEY_REFUSALS and changing.replace_refused(key):
            return self._send(endpoint, request, timeout_s, watch)
        return exchange

    def _send(self, endpoint: Endpoint, request: Request, timeout_s: float, watch: Watcher | None) -> Exchange:
        exchange = self._inner.send(endpoint, request, timeout_s, watch)
        ending = " ".join(
            filter(None, ("HTTP/2" * exchange.http2, exchange.status_name, exchange.ending, exchange.detail))
        )
        _log.debug("%s %s%s: %s in %.3f s", request.method, endpoint.url, request.path, ending, exchange.elapsed_s)
        return exchange

    def can_encode(self, request: Request) -> bool:
        return self._inner.can_encode(request)

    def close(self) -> None:
        self._inner.close()


def open_transport(endpoint: Endpoint, allow_http2: bool = False) -> Transport:
    """Load sends only HTTP/1.1, so the requests that prepare it must not succeed over HTTP/2."""
    if endpoint.is_grpc:
        from infercheck.transport.grpc.client import GrpcTransport

        return _RenewingTransport(GrpcTransport(endpoint))
    return _RenewingTransport(HttpTransport(endpoint, allow_http2))
