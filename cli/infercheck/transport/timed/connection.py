"""A socket whose reads carry the time at which the kernel received them."""

import _socket  # gevent's own socket class would wrap every read in Python.
import os
import socket
import ssl
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from errno import EINPROGRESS, EWOULDBLOCK
from typing import Any

from gevent.socket import wait_read, wait_write

from infercheck.transport.timed.poller import Poller
from infercheck.transport.timed.response import Response

TIMESPEC = struct.Struct("@ll" if sys.platform == "linux" else "@qq")

_SO_TIMESTAMPNS = 35
_STAMP_ROOM = 32
_READ_BYTES = 64 << 10
_WRITE_BYTES = 64 << 10


def keep_kernel_stamping() -> _socket.socket | None:
    """Linux starts stamping a moment after the first socket asks, and stops when the last one closes: hold one open."""
    if sys.platform != "linux":
        return None
    holder = _socket.socket()
    try:
        holder.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    except OSError:
        holder.close()
        return None
    return holder


def _stamp_now() -> bytes:
    return TIMESPEC.pack(*divmod(time.time_ns(), 1_000_000_000))


class Connection:
    def __init__(self, poller: Poller, family: int, kernel_stamps: bool) -> None:
        self.response: Response | None = None
        """None while the connection is idle."""
        self.alive = False
        self.round_trip_s = 0.0
        self._poller = poller
        self._socket = _socket.socket(family, socket.SOCK_STREAM)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if kernel_stamps:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._receive = self._socket.recvmsg if kernel_stamps else self._receive_unstamped
        self._tls: _Tls | None = None

    def open(self, address: Any, context: ssl.SSLContext | None, host: str) -> None:
        started = time.monotonic()
        code = self._socket.connect_ex(address)
        if code in (EINPROGRESS, EWOULDBLOCK):
            wait_write(self._socket.fileno())
            code = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
        self.round_trip_s = time.monotonic() - started
        if context:
            self._tls = _Tls(context, host)
            self._shake_hands(self._tls)
        self._poller.add(self._socket.fileno(), self)
        self.alive = True

    def read(self) -> None:
        """The hot path: it runs once for each token."""
        try:
            data, ancillary, _, _ = self._receive(_READ_BYTES, _STAMP_ROOM)
            if data and self._tls:
                data = self._tls.decrypt(data)
        except (BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError as error:
            self._hung_up(error.strerror or str(error))
            return
        if data and self.response:
            self.response.receive(ancillary[0][2] if ancillary else _stamp_now(), data)
        else:
            # Bytes on an idle connection are a farewell, such as a 408.
            self._hung_up(None)

    def mark_late(self) -> None:
        if self.response and self.response.stamp:
            self.response.late_stamps.append(self.response.stamp)

    def write(self, data: bytes, patience_s: Callable[[], float]) -> None:
        """Gives up quietly if the peer stops listening: its answer, or its leaving, is there to be read."""
        assert self.response is not None
        with suppress(OSError):
            for start in range(0, len(data), _WRITE_BYTES):
                piece = data[start : start + _WRITE_BYTES]
                unsent = self._tls.encrypt(piece) if self._tls else piece
                while (unsent := self._send(unsent)) and not self.response.ending:
                    with suppress(TimeoutError):
                        wait_write(self._socket.fileno(), min(patience_s(), 0.1))
                self._poller.catch_up()
                if self.response.ending:
                    self.response.reusable &= not unsent and start + _WRITE_BYTES >= len(data)
                    return

    def close(self) -> None:
        self._stop_reading()
        self._socket.close()

    def _send(self, data: bytes) -> bytes:
        try:
            return data[self._socket.send(data) :]
        except BlockingIOError:
            return data

    def _receive_unstamped(self, size: int, _room: int) -> tuple[bytes, list[Any], int, None]:
        return self._socket.recv(size), [], 0, None

    def _shake_hands(self, tls: "_Tls") -> None:
        while True:
            done, unsent = tls.handshake()
            while unsent and (unsent := self._send(unsent)):
                wait_write(self._socket.fileno())
            self._poller.catch_up()
            if done:
                return
            wait_read(self._socket.fileno())
            if not (data := self._socket.recv(_READ_BYTES)):
                raise ConnectionError("the server closed the connection during the TLS handshake")
            tls.incoming.write(data)

    def _hung_up(self, error: str | None) -> None:
        if self.response:
            # The request's greenlet may be waiting to write, so closing is left to it.
            self._stop_reading()
            self.response.closed(error)
        else:
            self.close()

    def _stop_reading(self) -> None:
        if self.alive:
            self.alive = False
            self._poller.remove(self._socket.fileno())


class _Tls:
    """TLS in memory, because an SSLSocket does its own reading and would hide the kernel's stamps."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self.incoming, self._outgoing, server_hostname=host)

    def handshake(self) -> tuple[bool, bytes]:
        try:
            self._session.do_handshake()
        except ssl.SSLWantReadError:
            return False, self._outgoing.read()
        return True, self._outgoing.read()

    def encrypt(self, data: bytes) -> bytes:
        self._session.write(data)
        return self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        """Empty at the peer's goodbye. Raises SSLWantReadError if no whole record of the response has come."""
        self.incoming.write(data)
        plain = self._session.read(_READ_BYTES)
        try:
            while self.incoming.pending and (more := self._session.read(_READ_BYTES)):
                plain += more
        except ssl.SSLWantReadError:
            pass
        return plain
