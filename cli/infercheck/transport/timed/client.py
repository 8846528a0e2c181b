"""Sends requests over pooled connections, and has each response judged in slices between polls."""

import socket
import time
import zlib
from typing import Any

import gevent
import httpx
from gevent.socket import getaddrinfo

from infercheck.protocols.exchange import Ending, Request
from infercheck.protocols.reply import Reply
from infercheck.transport.endpoint import LOCAL_ERRNOS, Endpoint
from infercheck.transport.timed.attempt import Attempt, Ended
from infercheck.transport.timed.connection import TIMESPEC, Connection
from infercheck.transport.timed.poller import Poller
from infercheck.transport.timed.response import Response

_CROSSING_S = 0.1
"""A reused connection that closes this soon, beyond the round trip, was closing before the request reached it."""

_CLOCK_STEP_S = 0.25
_INFLATE_BYTES = 64 << 10


class TimedClient:
    def __init__(self, endpoint: Endpoint, poller: Poller, kernel_stamps: bool, reuse: bool = True) -> None:
        self._endpoint = endpoint
        self._poller = poller
        self._kernel_stamps = kernel_stamps
        self._reuse = reuse
        self._context = endpoint.tls.context() if endpoint.uses_tls else None
        self._addresses: list[tuple[int, Any]] = []
        self._idle: list[Connection] = []
        self._heads: dict[tuple[Any, ...], bytes] = {}

    def send(self, attempt: Attempt) -> Reply:
        """Whatever the network or the server does is in the reply, never raised."""
        message = self._encode(attempt.request)
        self._poller.request_began()
        try:
            self._poller.catch_up()
            connection = self._take_idle()
            if connection and (reply := self._exchange(connection, message, attempt, reused=True)):
                return reply
            attempt.resent = connection is not None
            reply = self._exchange(self._connect(attempt), message, attempt, reused=False)
            assert reply is not None
            return reply
        except Ended as end:
            return attempt.finish(end.ending, end.detail)
        finally:
            self._poller.request_ended()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _encode(self, request: Request) -> bytes:
        key = (request.method, request.path, request.body is None, request.key_header, *request.headers.items())
        if key not in self._heads:
            url = httpx.URL(self._endpoint.url_for(request.path))
            headers = {"host": url.netloc.decode(), "accept": "*/*", "accept-encoding": "identity"}
            headers |= self._endpoint.headers_for(request) | ({} if self._reuse else {"connection": "close"})
            lines = [f"{request.method} {url.raw_path.decode()} HTTP/1.1", *map(": ".join, headers.items())]
            if len(self._heads) > 1000:
                self._heads.clear()
            self._heads[key] = "\r\n".join(lines).encode()
        body = request.content()
        return b"%b\r\ncontent-length: %d\r\n\r\n%b" % (self._heads[key], len(body), body)

    def _take_idle(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).alive:
                return connection
        return None

    def _connect(self, attempt: Attempt) -> Connection:
        started, limit_s = time.monotonic(), attempt.deadlines.connect_s
        try:
            with gevent.Timeout(limit_s, Ended(Ending.UNREACHABLE, f"no connection after {limit_s:g} s")):
                return self._open_any_address()
        except OSError as error:
            ending = Ending.LOCAL_FAULT if error.errno in LOCAL_ERRNOS else Ending.UNREACHABLE
            raise Ended(ending, error.strerror or str(error)) from None
        finally:
            attempt.sent = time.monotonic()
            attempt.connect_s = attempt.sent - started

    def _open_any_address(self) -> Connection:
        """A name's addresses take turns, as they would among many clients."""
        host, port = self._endpoint.address
        addresses = self._addresses or [(a[0], a[4]) for a in getaddrinfo(host, port, type=socket.SOCK_STREAM)]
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

    def _exchange(self, connection: Connection, message: bytes, attempt: Attempt, reused: bool) -> Reply | None:
        """None if the connection turned out to be closing."""
        connection.serve(response := Response())
        reading = _Reading(attempt, response, self._poller)
        try:
            connection.write(message, attempt.patience_s)
            reading.follow(connection)
        finally:
            response.end(Ending.LEFT)
            if self._reuse and response.reusable and connection.is_sound and not response.reads:
                connection.serve(None)
                self._idle.append(connection)
            else:
                connection.close()
        if reused and not response.stamp and attempt.now() < _CROSSING_S + 2 * connection.round_trip_s:
            return None
        return reading.finish()


class _Reading:
    """Carries a response's pieces to the judge, with stamps turned into seconds since the request was sent."""

    def __init__(self, attempt: Attempt, response: Response, poller: Poller) -> None:
        self._attempt, self._response, self._poller = attempt, response, poller
        self._inflater: Any = None
        self._latest = 0.0
        self._sent_ns, attempt.sent = time.time_ns(), time.monotonic()

    def follow(self, connection: Connection) -> None:
        response, patience_s = self._response, self._attempt.patience_s()
        while True:
            if response.ending or connection.has_unread:
                gevent.sleep(0)
            elif not response.needs_attention.wait(patience_s):
                self._poller.catch_up()
            response.needs_attention.clear()
            self._judge_pending()
            connection.resume()
            if response.ending:
                return
            patience_s = self._attempt.patience_s()

    def finish(self) -> Reply:
        response = self._response
        assert response.ending is not None
        at = self._times([response.stamp])[0] if response.ending is Ending.COMPLETE else None
        return self._attempt.finish(response.ending, response.detail, at)

    def _judge_pending(self) -> None:
        attempt, response = self._attempt, self._response
        response.parse()
        stamps, pieces = response.take()
        if response.status and not attempt.answered:
            attempt.begin_response(response.status, response.headers)
            if response.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate"):
                self._inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
        if not pieces:
            return
        times = self._times(stamps)
        if times[0] < self._latest or times[-1] > attempt.now():
            times = self._after_clock_step(stamps)
        self._latest = times[-1]
        if self._inflater:
            self._inflate(times, pieces)
        else:
            attempt.feed(times, pieces)
        self._poller.catch_up()

    def _times(self, stamps: list[bytes]) -> list[float]:
        sent_s, sent_ns = divmod(self._sent_ns, 1_000_000_000)
        return [s - sent_s + (ns - sent_ns) * 1e-9 for s, ns in TIMESPEC.iter_unpack(b"".join(stamps))]

    def _after_clock_step(self, stamps: list[bytes]) -> list[float]:
        """Stamps are on the wall clock, which can be set. Follow it, and keep the times in order and in the past."""
        now = self._attempt.now()
        sent_ns = time.time_ns() - round(now * 1e9)
        if abs(sent_ns - self._sent_ns) > _CLOCK_STEP_S * 1e9:
            self._sent_ns = sent_ns
        return sorted(min(max(at, self._latest), now) for at in self._times(stamps))

    def _inflate(self, times: list[float], pieces: list[bytes]) -> None:
        for at, piece in zip(times, pieces, strict=True):
            try:
                while plain := self._inflater.decompress(piece, _INFLATE_BYTES):
                    self._attempt.feed([at], [plain])
                    if piece := self._inflater.unconsumed_tail:
                        gevent.sleep(0)
                        self._poller.catch_up()
                        self._attempt.patience_s()
            except zlib.error:
                raise Ended(Ending.TOO_LARGE, "the compressed body is corrupt") from None
