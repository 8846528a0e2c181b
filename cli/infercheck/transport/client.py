"""One way to send a request, over HTTP or gRPC."""

import typing

from infercheck.protocols.exchange import Exchange, Request
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.http import HttpTransport, Watcher


class Transport(typing.Protocol):
    """Safe to share between threads. Whatever the network or the server does is recorded, never raised."""

    def send(
        self, endpoint: Endpoint, request: Request, timeout_s: float, watch: Watcher | None = None
    ) -> Exchange: ...

    def can_encode(self, request: Request) -> bool:
        """False for a mistake that the wire format cannot express."""

    def close(self) -> None: ...


def open_transport(endpoint: Endpoint) -> Transport:
    if endpoint.is_grpc:
        from infercheck.transport.grpc_calls import GrpcTransport

        return GrpcTransport(endpoint)
    return HttpTransport(endpoint)
