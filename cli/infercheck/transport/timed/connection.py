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
from infercheck.transport.timed.tls import TlsSession

TIMESPEC = struct.Struct("@ll" if sys.platform == "linux" else "@qq")

_SO_TIMESTAMPNS = 35
_STAMP_ROOM = 32
_TOKEN_BYTES = 448
"""Holds a usual token, and fits Python's allocator for small objects, which makes a read a sixth cheaper."""
_READ_BYTES = 64 << 10
_FLOOD_BYTES = 16 << 10
_LONGEST_BACKLOG = 2 * 32
"""32 reads. Judging a stream as it goes leaves little work for its end, when its user is waiting to send again."""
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


def _receive_unstamped(source: _socket.socket, size: int, _room: int) -> tuple[bytes, list[Any], int, None]:
    return source.recv(size), [], 0, None


class Connection:
    # With a thousand streams, each object that a read touches is a miss in the processor's cache. So a read finds all
    # that it needs here, and leaves parsing for later, when a whole batch can be done at once.
    __slots__ = (
        "_batch_bytes", "_closing", "_poller", "_quiet_endings", "_read_bytes", "_reads", "_receive", "_response",
        "_socket", "_tls", "alive", "on_batch", "round_trip_s",
    )  # fmt: skip

    def __init__(self, poller: Poller, family: int, kernel_stamps: bool) -> None:
        self.alive = False
        self.round_trip_s = 0.0
        self._poller = poller
        self._closing = False
        self._batch_bytes = 0
        self.serve(None)
        self._socket = _socket.socket(family, socket.SOCK_STREAM)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if kernel_stamps:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._receive = _socket.socket.recvmsg if kernel_stamps else _receive_unstamped
        self._tls: TlsSession | None = None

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
            self._tls = TlsSession(context, host)
            self._shake_hands(self._tls)
        self._poller.add(self._socket.fileno(), self)
        self.alive = True

    def serve(self, response: Response | None) -> None:
        """Assigns the response that reads go to. None makes the connection idle."""
        self._set_low_water_mark(0)
        self.on_batch: Callable[[], None] | None = None
        """Called by the poller after each read of a batch."""
        self._response, self._reads = response, response.reads if response else []
        self._quiet_endings: tuple[bytes, ...] = ()
        self._read_bytes = _TOKEN_BYTES

    def read(self) -> None:
        """The hot path: it runs once for each token, or for each batch."""
        if not (size := self._read_bytes):
            return
        try:
            data, ancillary, _, _ = self._receive(self._socket, size, _STAMP_ROOM)
            received = len(data)
            if self._tls and data:
                data = self._tls.decrypt(data)
        except BlockingIOError:
            return
        except OSError as error:
            self._hung_up(error.strerror or str(error))
            return
        reads = self._reads
        reads += ancillary[0][2] if ancillary else _stamp_now(), data
        if not (0 < received < _TOKEN_BYTES and data.endswith(self._quiet_endings) and len(reads) <= _LONGEST_BACKLOG):
            self._after_unusual_read(received, size)

    def expect_close(self) -> None:
        self._closing = True
        if self._response:
            self._response.needs_attention.set()
        else:
            self.close()

    @property
    def has_unread(self) -> bool:
        """The poller has left something for `resume` to read."""
        return self.alive and (self._closing or not self._read_bytes)

    @property
    def is_sound(self) -> bool:
        return self.alive and not self._closing

    def resume(self, batch_bytes: int) -> None:
        """Call after parsing. With `batch_bytes`, the next read waits for that many, and then calls `on_batch`."""
        response = self._response
        assert response is not None
        self._quiet_endings = () if batch_bytes else response.quiet_endings
        is_new_size = self._batch_bytes != batch_bytes
        self._set_low_water_mark(batch_bytes)
        if self.has_unread:
            self._read_bytes = _READ_BYTES
            self.read()
        elif is_new_size:
            self._read_bytes = _READ_BYTES if batch_bytes else _TOKEN_BYTES

    def read_partial_batch(self) -> None:
        """Reads what has come without filling the batch. It still has the time at which its last byte arrived."""
        if self._batch_bytes > 1 and self.alive:
            self.read()

    def write(self, data: bytes, patience_s: Callable[[], float]) -> None:
        """Writes the request. If the peer stops listening, this returns quietly, since its answer may be waiting to be
        read.
        """
        response = self._response
        assert response is not None
        with suppress(OSError):
            for start in range(0, len(data), _WRITE_BYTES):
                if start:
                    self._poller.catch_up()
                piece = data[start : start + _WRITE_BYTES]
                unsent = self._tls.encrypt(piece) if self._tls else piece
                while unsent := self._send(unsent):
                    response.parse()
                    if response.ending:
                        response.reusable = False
                        return
                    with suppress(TimeoutError):
                        wait_write(self._socket.fileno(), min(patience_s(), 0.1))

    def close(self) -> None:
        self.on_batch = None
        self._stop_reading()
        self._socket.close()

    def _set_low_water_mark(self, batch_bytes: int) -> None:
        if (batch_bytes or 1) != (self._batch_bytes or 1):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, batch_bytes or 1)
        self._batch_bytes = batch_bytes

    def _after_unusual_read(self, received: int, size: int) -> None:
        reads, response = self._reads, self._response
        if not reads[-1]:
            del reads[-2:]  # The end of the file, or TLS's own business, such as a session ticket.
        if not received or (reads and not response):
            # Bytes on an idle connection are a farewell, such as a 408.
            self._hung_up("")
            return
        if response and received >= _FLOOD_BYTES:
            self._read_bytes = 0  # Nothing more is read until this much has been judged.
            response.needs_attention.set()
        elif self._batch_bytes and self.on_batch and received < size:
            self.on_batch()
            return
        elif response and reads and (len(reads) > _LONGEST_BACKLOG or not reads[-1].endswith(self._quiet_endings)):
            response.needs_attention.set()
        if received == size and self._read_bytes:
            self._read_bytes = _READ_BYTES
            self.read()

    def _send(self, data: bytes) -> bytes:
        try:
            return data[self._socket.send(data) :]
        except BlockingIOError:
            return data

    def _shake_hands(self, tls: TlsSession) -> None:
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

    def _hung_up(self, error: str) -> None:
        if self._response:
            # The request's greenlet may be waiting to write, so closing is left to it.
            self._stop_reading()
            self._response.hang_up = error
            self._response.needs_attention.set()
        else:
            self.close()

    def _stop_reading(self) -> None:
        if self.alive:
            self.alive = False
            self._poller.remove(self._socket.fileno())
