"""One way to send a request, over HTTP or gRPC."""

import typing

from infercheck.protocols.core.exchange import Exchange, Request
from infercheck.results.redaction import redacting_logger
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.http.client import HttpTransport, Watcher

_log = redacting_logger(__name__)


class Transport(typing.Protocol):
    """Safe to share between threads. Whatever the network or the server does is recorded, never raised."""

    def send(
        self, endpoint: Endpoint, request: Request, timeout_s: float, watch: Watcher | None = None
    ) -> Exchange: ...

    def can_encode(self, request: Request) -> bool:
        """False for an invalid request that the wire format cannot express."""

    def close(self) -> None: ...


class _LoggedTransport:
    def __init__(self, inner: Transport) -> None:
        self._inner = inner

    def send(self, endpoint: Endpoint, request: Request, timeout_s: float, watch: Watcher | None = None) -> Exchange:
        exchange = self._inner.send(endpoint, request, timeout_s, watch)
        ending = " ".join(filter(None, (exchange.status_name, exchange.ending, exchange.detail)))
        _log.debug("%s %s%s: %s in %.3f s", request.method, endpoint.url, request.path, ending, exchange.elapsed_s)
        return exchange

    def can_encode(self, request: Request) -> bool:
        return self._inner.can_encode(request)

    def close(self) -> None:
        self._inner.close()


def open_transport(endpoint: Endpoint) -> Transport:
    if endpoint.is_grpc:
        from infercheck.transport.grpc.client import GrpcTransport

        return _LoggedTransport(GrpcTransport(endpoint))
    return _LoggedTransport(HttpTransport(endpoint))
