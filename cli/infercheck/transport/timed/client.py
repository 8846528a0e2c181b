"""Sends requests over pooled connections, and has each response judged in slices between polls."""

import socket
import time
from contextlib import suppress
from typing import Any

import gevent
import httpx
from gevent.pool import Pool
from gevent.socket import getaddrinfo

from infercheck.protocols.core.exchange import Ending, Request
from infercheck.transport.endpoint import LOCAL_ERRNOS, Endpoint
from infercheck.transport.http.redirects import MAX_REDIRECTS, redirect_target
from infercheck.transport.timed.connection import Connection
from infercheck.transport.timed.poller import Poller
from infercheck.transport.timed.reading import Reading
from infercheck.transport.timed.request import Ended, TimedRequest

_OPENED_AT_ONCE = 32
_CROSSING_S = 0.1
"""A reused connection that closes within this time, plus the round trip, was already closing when we wrote to it."""


class TimedClient:
    def __init__(self, endpoint: Endpoint, poller: Poller, kernel_stamps: bool, reuse: bool = True) -> None:
        self._endpoint = endpoint
        self._poller = poller
        self._kernel_stamps = kernel_stamps
        self._reuse = reuse
        self._context = endpoint.tls.context() if endpoint.uses_tls else None
        self._addresses: list[tuple[int, Any]] = []
        self._idle: list[Connection] = []
        self._opening_s: dict[Connection, float] = {}
        """How long each connection took that was opened ahead and is still unused."""
        self._heads: dict[tuple[Any, ...], bytes] = {}

    def send(self, timed: TimedRequest) -> None:
        """Whatever the network or the server does is in `timed.reply`, never raised."""
        self._poller.request_began()
        try:
            self._send_message(timed)
            if "location" in timed.response_headers:
                self._follow_redirects(timed)
        except Ended as end:
            timed.end(end.ending, end.detail)
        finally:
            self._poller.request_ended()

    def open_ahead(self, count: int) -> None:
        """Hundreds of handshakes at a stage's start would hold up the first tokens, here and in the server's proxy.

        A failure is left for the stage's own requests to meet and report.
        """

        def open_one(_: int) -> None:
            started = time.monotonic()
            with suppress(OSError):
                self._idle.append(connection := self._open_any_address())
                self._opening_s[connection] = time.monotonic() - started

        self._idle = [each for each in self._idle if each.alive]
        self._opening_s.clear()
        pool = Pool(_OPENED_AT_ONCE)
        try:
            pool.map(open_one, range(count - len(self._idle) if self._context and self._reuse else 0))
        finally:
            pool.kill()

    def look_up_host(self) -> None:
        """The first look-up can take a second, which must not count as the server's. A failure shows on sending."""
        with suppress(OSError):
            self._addresses = self._looked_up()

    def _looked_up(self) -> list[tuple[int, Any]]:
        return [(each[0], each[4]) for each in getaddrinfo(*self._endpoint.address, type=socket.SOCK_STREAM)]

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _send_message(self, timed: TimedRequest, redirected_to: httpx.URL | None = None) -> None:
        self._poller.catch_up()
        head, connection = self._head(timed.request, redirected_to), self._take_idle()
        if connection and self._opening_s:
            timed.connect_s = self._opening_s.pop(connection, timed.connect_s)
        if not (connection and self._exchange(connection, head, timed, reused=True)):
            timed.resent = timed.resent or connection is not None
            self._exchange(self._connect(timed), head, timed, reused=False)

    def _follow_redirects(self, timed: TimedRequest) -> None:
        request = timed.request
        url = httpx.URL(self._endpoint.url_for(request.path))
        for _ in range(MAX_REDIRECTS):
            if (target := redirect_target(request.method, url, timed.status, timed.response_headers)) is None:
                break
            timed.follow_redirect()
            self._send_message(timed, url := target)

    def _head(self, request: Request, redirected_to: httpx.URL | None) -> bytes:
        target = redirected_to or request.path
        key = (request.method, target, request.body is None, request.key_header, *request.headers.items())
        key += (self._endpoint.current_key,)
        if key not in self._heads:
            url = redirected_to or httpx.URL(self._endpoint.url_for(request.path))
            headers = {"host": url.netloc.decode(), "accept": "*/*", "accept-encoding": "identity"}
            headers |= self._endpoint.headers_for(request) | ({} if self._reuse else {"connection": "close"})
            lines = [f"{request.method} {url.raw_path.decode()} HTTP/1.1", *map(": ".join, headers.items())]
            if len(self._heads) > 1000:
                self._heads.clear()
            self._heads[key] = "\r\n".join(lines).encode()
        return self._heads[key]

    def _take_idle(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).alive:
                return connection
        return None

    def _connect(self, timed: TimedRequest) -> Connection:
        started, limit_s = time.monotonic(), timed.deadlines.connect_s
        try:
            with gevent.Timeout(limit_s, Ended(Ending.UNREACHABLE, f"no connection after {limit_s:g} s")):
                return self._open_any_address()
        except OSError as error:
            ending = Ending.LOCAL_FAULT if error.errno in LOCAL_ERRNOS else Ending.UNREACHABLE
            raise Ended(ending, error.strerror or str(error)) from None
        finally:
            if not timed.redirected:
                timed.sent = time.monotonic()
                timed.connect_s = timed.sent - started

    def _open_any_address(self) -> Connection:
        """Connects to the host's addresses in turn, as many separate clients would."""
        addresses = self._addresses or self._looked_up()
        for tried, (family, address) in enumerate(addresses, 1):
            try:
                connection = self._open(family, address)
            except OSError as error:
                failure = error
            else:
                self._addresses = [each for each in addresses[tried:] + addresses[:tried] if each[0] == family]
                return connection
        self._addresses = []  # The server may come back at another address.
        raise failure

    def _open(self, family: int, address: Any) -> Connection:
        connection = Connection(self._poller, family, self._kernel_stamps)
        try:
            connection.open(address, self._context, self._endpoint.address[0])
        except BaseException:
            connection.close()
            raise
        return connection

    def _exchange(self, connection: Connection, head: bytes, timed: TimedRequest, reused: bool) -> bool:
        """False if the connection turned out to be closing."""
        message = b"%b\r\ncontent-length: %d\r\n\r\n%b" % (head, len(timed.content), timed.content)
        reading = Reading(timed, connection, self._poller)
        response, written_at = reading.response, timed.now()
        try:
            connection.write(message, timed.patience_s)
            del message  # With a long prompt in each of a thousand streams, this copy would count.
            reading.follow()
        except gevent.GreenletExit:
            # The drain has run out. Without the output that has arrived, a slow stream would look like a stuck one.
            with suppress(Ended):
                reading.judge_pending()
            raise
        finally:
            reading.close()
            if self._reuse and response.reusable and connection.is_sound and not response.reads:
                connection.serve(None)
                self._idle.append(connection)
            else:
                connection.close()
        if reused and not response.stamp and timed.now() - written_at < _CROSSING_S + 2 * connection.round_trip_s:
            return False
        reading.finish()
        return True
