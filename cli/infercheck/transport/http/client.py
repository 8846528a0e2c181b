"""HTTP for probing, discovery, and load through a proxy."""

import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import httpx

from infercheck.errors import InputError
from infercheck.protocols.core.exchange import Ending, Exchange, Request, media_type
from infercheck.protocols.core.judge import MAX_DOCUMENT_BYTES
from infercheck.results.redaction import redacting_logger
from infercheck.transport.endpoint import LOCAL_ERRNOS, Endpoint
from infercheck.transport.http import http2
from infercheck.transport.http.compression import UndecodableBody, decompressor_for
from infercheck.transport.http.redirects import MAX_REDIRECTS, redirect_target

Watcher = Callable[[Exchange], bool]
"""Called after each chunk is added to the exchange. True closes the connection."""

ONLY_HTTP2 = "the server speaks only HTTP/2"

_Sender = Callable[[httpx.Request], httpx.Response]

_MOST_CHUNKS = 200_000
_VERSION_REFUSALS = (426, 505)
_VERSION_TIMEOUT_S = 3.0

# These libraries log URLs and headers, which a program that calls the API may be collecting.
for _library in ("httpx", "hpack.hpack", "hpack.table"):
    redacting_logger(_library)


class HttpTransport:
    """Each request gets a new connection, so that a stale or poisoned one is never blamed on the next request."""

    def __init__(self, endpoint: Endpoint, allow_http2: bool = False) -> None:
        self._tls, self._allow_http2 = endpoint.tls, allow_http2
        self._use_http2 = allow_http2 and endpoint.uses_tls and not endpoint.is_proxied
        self._version_is_settled = endpoint.is_proxied
        # Loading the system's certificates takes tens of milliseconds, which plain HTTP can skip.
        context = endpoint.tls.context() if endpoint.uses_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        try:
            # Clients ask for gzip by default, and a gateway that obliges may hold the stream back.
            self._client = httpx.Client(verify=context, limits=limits, headers={"accept-encoding": "gzip"})
        except (ValueError, ImportError, httpx.InvalidURL) as error:
            raise InputError("cannot use the proxy named in the environment", "Only HTTP proxies work.") from error

    def can_encode(self, request: Request) -> bool:
        return True

    def close(self) -> None:
        self._client.close()

    def send(self, endpoint: Endpoint, request: Request, timeout_s: float, watch: Watcher | None = None) -> Exchange:
        if self._use_http2:
            try:
                return self._send(endpoint, request, timeout_s, watch, use_http2=True)
            except http2.NotOffered:
                # Without TLS, HTTP/2 was chosen because the server speaks nothing else, so it stays chosen.
                self._use_http2 = not endpoint.uses_tls
        exchange = self._send(endpoint, request, timeout_s, watch)
        if not self._version_is_settled and request.method == "GET" and _may_refuse_http1(exchange):
            return self._try_http2(endpoint, exchange, timeout_s)
        self._version_is_settled |= exchange.status is not None
        return exchange

    def _try_http2(self, endpoint: Endpoint, refused: Exchange, timeout_s: float) -> Exchange:
        """Finds out whether a server that has not yet answered in HTTP/1.1 speaks only HTTP/2."""
        # Repeated at once: under round robin, any request in between would send it to the same bad replica.
        if not _may_refuse_http1(again := self._send(endpoint, refused.request, timeout_s)):
            return again
        try:
            answer = self._send(endpoint, refused.request, min(timeout_s, _VERSION_TIMEOUT_S), use_http2=True)
        except http2.NotOffered:
            return refused
        if answer.status is None or "grpc-status" in answer.headers or "grpc" in media_type(answer.headers):
            return refused
        # A server that speaks both may have dropped both connections by chance.
        if not _may_refuse_http1(again := self._send(endpoint, refused.request, timeout_s)):
            return again
        if not self._allow_http2:
            return Exchange(refused.request, ending=Ending.UNREACHABLE, detail=ONLY_HTTP2)
        self._use_http2 = True
        return answer

    @cached_property
    def _http2_context(self) -> ssl.SSLContext:
        context = self._tls.context()
        context.set_alpn_protocols(["h2", "http/1.1"])
        return context

    def _send(
        self,
        endpoint: Endpoint,
        request: Request,
        timeout_s: float,
        watch: Watcher | None = None,
        use_http2: bool = False,
    ) -> Exchange:
        exchange = Exchange(request, http2=use_http2)
        started = time.monotonic()

        def over_http1(outgoing: httpx.Request) -> httpx.Response:
            outgoing.extensions["trace"] = trace
            return self._client.send(outgoing, stream=True)

        def over_http2(outgoing: httpx.Request) -> httpx.Response:
            deadline.cover(connected := http2.connect(endpoint.address, timeout_s))
            if endpoint.uses_tls:
                connected = http2.start_tls(connected, self._http2_context, endpoint.address[0])
            exchange.connect_s = exchange.connect_s or time.monotonic() - started
            return http2.send(connected, outgoing)

        def trace(event: str, info: dict[str, Any]) -> None:
            if event.endswith("connect_tcp.complete"):
                deadline.cover(info["return_value"].get_extra_info("socket"))
            elif event.endswith("send_request_headers.started") and info["request"].method != b"CONNECT":
                exchange.connect_s = exchange.connect_s or time.monotonic() - started

        with _Deadline(timeout_s) as deadline:
            try:
                response = self._open(endpoint, exchange, timeout_s, over_http2 if use_http2 else over_http1)
                try:
                    _read(response, exchange, started, watch)
                finally:
                    response.close()
            except UndecodableBody as error:
                exchange.ending, exchange.detail = Ending.UNDECODABLE, str(error)
            except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
                exchange.ending, exchange.detail = _classify(error)
        if exchange.ending is Ending.TIMEOUT or (deadline.passed and exchange.ending is not Ending.UNREACHABLE):
            awaited = "the response was not whole" if exchange.status else "no response"
            exchange.ending, exchange.detail = Ending.TIMEOUT, f"{awaited} after {timeout_s:.3g} s"
        exchange.elapsed_s = time.monotonic() - started
        return exchange

    def _open(self, endpoint: Endpoint, exchange: Exchange, timeout_s: float, send: _Sender) -> httpx.Response:
        request = exchange.request
        url = httpx.URL(endpoint.url_for(request.path))
        while True:
            # A cookie from a keyed request must not let a keyless one in.
            self._client.cookies = httpx.Cookies()
            outgoing = self._client.build_request(
                request.method,
                url,
                content=None if request.body is None else request.content(),
                headers=endpoint.headers_for(request),
                timeout=timeout_s,
            )
            response = send(outgoing)
            target = redirect_target(request.method, url, response.status_code, response.headers)
            if target is None or exchange.redirects == MAX_REDIRECTS:
                return response
            response.close()
            url = target
            exchange.redirects += 1


class _Deadline:
    """httpx times each read, so a server that drips bytes could hold a request for ever. This cuts the socket."""

    def __init__(self, seconds: float) -> None:
        self.passed = False
        self._sockets: list[socket.socket] = []
        self._timer = threading.Timer(seconds, self._cut)
        self._timer.daemon = True

    def __enter__(self) -> "_Deadline":
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        for held in self._sockets:
            held.close()

    def cover(self, connected: socket.socket) -> None:
        # A duplicate, because TLS takes the descriptor away from the original.
        self._sockets.append(connected.dup())
        if self.passed:
            self._cut()

    def _cut(self) -> None:
        self.passed = True
        for held in self._sockets:
            with suppress(OSError):
                held.shutdown(socket.SHUT_RDWR)


def _may_refuse_http1(exchange: Exchange) -> bool:
    if exchange.status is not None:
        return exchange.status in _VERSION_REFUSALS
    in_handshake = "application protocol" in exchange.detail.lower().replace("_", " ")
    return exchange.ending is Ending.DROPPED or in_handshake


def _read(response: httpx.Response, exchange: Exchange, started: float, watch: Watcher | None) -> None:
    exchange.status, exchange.headers = response.status_code, dict(response.headers)
    size = 0
    for data in _decoded(response):
        exchange.chunks.append((time.monotonic() - started, data))
        size += len(data)
        if size > MAX_DOCUMENT_BYTES or len(exchange.chunks) > _MOST_CHUNKS:
            limit = f"{MAX_DOCUMENT_BYTES >> 20} MiB" if size > MAX_DOCUMENT_BYTES else f"{_MOST_CHUNKS:,} pieces"
            exchange.ending, exchange.detail = Ending.TOO_LARGE, f"the response went on past {limit}"
            return
        if watch and watch(exchange):
            exchange.ending = Ending.DISCONNECTED
            return


def _decoded(response: httpx.Response) -> Iterator[bytes]:
    # httpx would decompress too, but without a bound on the size.
    decompressor = decompressor_for(response.headers)
    for data in response.iter_raw():
        yield from decompressor.decompress(data) if decompressor else (data,)


def _classify(error: Exception) -> tuple[Ending, str]:
    cause: BaseException = error
    while not isinstance(cause, OSError) and (inner := cause.__cause__ or cause.__context__):
        cause = inner
    detail = str(getattr(cause, "strerror", None) or error) or type(error).__name__
    if isinstance(cause, OSError) and cause.errno in LOCAL_ERRNOS:
        return Ending.LOCAL_FAULT, detail
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return Ending.UNREACHABLE, detail
    return (Ending.TIMEOUT if isinstance(error, httpx.TimeoutException) else Ending.DROPPED), detail
