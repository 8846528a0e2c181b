"""One HTTP/2 request on a connection of its own.

httpx's own HTTP/2 would blame the server for two things that the standard allows and nginx does: answering before an
upload has ended, and announcing with GOAWAY that the current request is the last.
"""

import socket
import ssl
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.exceptions
import h2.settings
import httpx

_STREAM = 1
_FRAME_HEADER = 9
_SETTINGS, _GOAWAY = 4, 7
_WINDOW = 1 << 24


class NotOffered(Exception):
    """The TLS handshake chose HTTP/1.1, or the server's first bytes are not HTTP/2."""


def start_tls(connected: socket.socket, context: ssl.SSLContext, host: str) -> socket.socket:
    with _as_httpx_errors(httpx.ConnectError, httpx.ConnectTimeout):
        secured = context.wrap_socket(connected, server_hostname=host)
    if secured.selected_alpn_protocol() != "h2":
        # The caller's deadline holds a copy of the socket, so closing alone would leave the server waiting.
        with secured, suppress(OSError):
            secured.shutdown(socket.SHUT_RDWR)
        raise NotOffered
    return secured


def connect(address: tuple[str, int], timeout_s: float) -> socket.socket:
    with _as_httpx_errors(httpx.ConnectError, httpx.ConnectTimeout):
        connected = socket.create_connection(address, timeout_s)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connected


def send(connected: socket.socket, request: httpx.Request) -> httpx.Response:
    """Returns once the headers have come. Closing the response closes the connection."""
    stream = _Stream(connected)
    try:
        with _as_httpx_errors():
            headers = stream.begin(request)
        ordinary = [(name, value) for name, value in headers if not name.startswith(b":")]
        return httpx.Response(int(dict(headers)[b":status"]), headers=ordinary, stream=stream)
    except BaseException:
        stream.close()
        raise


class _Stream(httpx.SyncByteStream):
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(validate_inbound_headers=False))
        self._events: deque[h2.events.Event] = deque()
        self._unparsed = b""
        self._upload: memoryview | None = None
        self._greeted = False

    def begin(self, request: httpx.Request) -> list[tuple[bytes, bytes]]:
        self._h2.initiate_connection()
        codes = h2.settings.SettingCodes
        self._h2.update_settings({codes.ENABLE_PUSH: 0, codes.INITIAL_WINDOW_SIZE: _WINDOW})
        self._h2.increment_flow_control_window(_WINDOW)
        headers = [
            (":method", request.method),
            (":scheme", request.url.scheme),
            (":authority", request.headers["host"]),
            (":path", request.url.raw_path.decode()),
            *((name, value) for name, value in request.headers.multi_items() if name != "host"),
        ]
        self._upload = memoryview(request.content) if request.content else None
        self._h2.send_headers(_STREAM, headers, end_stream=self._upload is None)
        while not isinstance(event := self._next_event(), h2.events.ResponseReceived):
            pass
        received = [(bytes(name), bytes(value)) for name, value in event.headers]
        status = dict(received).get(b":status", b"")
        if not (status.isdigit() and len(status) == 3):
            raise httpx.RemoteProtocolError("the HTTP/2 response has no valid status")
        return received

    def __iter__(self) -> Iterator[bytes]:
        with _as_httpx_errors():
            while not isinstance(event := self._next_event(), h2.events.StreamEnded):
                if isinstance(event, h2.events.DataReceived):
                    self._h2.acknowledge_received_data(event.flow_controlled_length, _STREAM)
                    if event.data:
                        yield event.data

    def close(self) -> None:
        self._socket.close()

    def _next_event(self) -> h2.events.Event:
        while not self._events:
            if not self._parse_frame():
                self._write()
                if not (data := self._socket.recv(1 << 16)):
                    raise httpx.RemoteProtocolError("the server closed the connection before the response was whole")
                self._unparsed += data
        event = self._events.popleft()
        if isinstance(event, h2.events.StreamReset):
            raise httpx.RemoteProtocolError(f"the server reset the HTTP/2 stream ({_name(event.error_code)})")
        if isinstance(event, h2.events.ConnectionTerminated):
            raise httpx.RemoteProtocolError(f"the server ended the HTTP/2 connection ({_name(event.error_code)})")
        return event

    def _parse_frame(self) -> bool:
        data = self._unparsed
        if len(data) < _FRAME_HEADER:
            return False
        if not self._greeted and data[3] != _SETTINGS:
            raise NotOffered
        self._greeted = True
        end = _FRAME_HEADER + int.from_bytes(data[:3])
        if len(data) < end:
            return False
        frame, self._unparsed = data[:end], data[end:]
        # After any GOAWAY h2 refuses further frames, even if it names no error and lets our stream finish.
        is_graceful = frame[3] == _GOAWAY and int.from_bytes(frame[9:13]) >= _STREAM and not any(frame[13:17])
        if not is_graceful:
            self._events += self._h2.receive_data(frame)
        return True

    def _write(self) -> None:
        """Sends as much of the upload as the server has room for."""
        while self._upload and (room := self._h2.local_flow_control_window(_STREAM)) > 0:
            size = min(room, self._h2.max_outbound_frame_size)
            piece, self._upload = self._upload[:size], self._upload[size:]
            self._h2.send_data(_STREAM, bytes(piece), end_stream=not self._upload)
        try:
            self._socket.sendall(self._h2.data_to_send())
        except (ConnectionError, ssl.SSLEOFError):
            # The server may have answered before it closed, and the next read will show.
            self._upload = None


def _name(code: int | None) -> str:
    return code.name if isinstance(code, h2.errors.ErrorCodes) else f"error {code}"


@contextmanager
def _as_httpx_errors(
    failure: type[httpx.TransportError] = httpx.ReadError, timeout: type[httpx.TransportError] = httpx.ReadTimeout
) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise timeout(str(error)) from error
    except (OSError, UnicodeError) as error:
        raise failure(str(error)) from error
    except h2.exceptions.H2Error as error:
        raise httpx.RemoteProtocolError(f"not valid HTTP/2: {error}") from error
