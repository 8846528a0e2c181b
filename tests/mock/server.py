"""A threaded HTTP/1.1 server that gives faults control of every byte."""

import contextlib
import functools
import http.client
import re
import select
import socket
import threading
import time
from urllib.parse import unquote

from tests.mock.engine import Engine
from tests.mock.flavours import FLAVOURS
from tests.mock.messages import Disconnect, Refusal, Request, Response


class MockServer:
    """Other keyword arguments are the fields of `Engine`. The first fault is the outermost."""

    def __init__(self, flavour="vllm", *, faults=(), tls=None, host="127.0.0.1", port=0, prefix="", **options):
        self.flavour = FLAVOURS[flavour]
        self.engine = Engine(self.flavour, **options)
        self.faults, self.log, self.connections = list(faults), [], 0
        self.stopped = threading.Event()
        self._tls, self._prefix = tls, prefix.rstrip("/")
        self._sockets, self._crashes, self._lock = set(), [], threading.Lock()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=4096)
        self.port = self._listener.getsockname()[1]
        authority = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{authority}:{self.port}{self._prefix}"

    def __enter__(self):
        self._alarm, self._bell = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self.stop()
        if self._crashes:
            raise AssertionError("a fault or a route of the mock server raised") from self._crashes[0]

    def stop(self):
        """Refuse new connections and cut the open ones."""
        self.stopped.set()
        self._bell.close()
        self._acceptor.join()
        with self._lock:
            for connection in self._sockets:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def posts(self, suffix=""):
        return [request for request in self.log if request.method == "POST" and request.path.endswith(suffix)]

    def _accept(self):
        with self._listener, self._alarm:
            self._listener.setblocking(False)
            poller = select.poll()
            poller.register(self._listener, select.POLLIN)
            poller.register(self._alarm, select.POLLIN)
            while poller.poll() and not self.stopped.is_set():
                with contextlib.suppress(OSError):
                    self._adopt(self._listener.accept()[0])

    def _adopt(self, connection):
        connection.setblocking(True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        with self._lock:
            self._sockets.add(connection)
            self.connections += 1
        threading.Thread(target=self._converse, args=(connection,), daemon=True).start()

    def _converse(self, connection):
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException), connection.makefile("rb") as reader:
            while self._exchange(connection, reader):
                pass
        with self._lock:
            self._sockets.discard(connection)
            connection.close()

    def _exchange(self, connection, reader):
        """Serve one request, and say whether the connection stays open."""
        if not reader.peek(1)[:1].isalpha():
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n" if reader.peek(1) else b"")
            return False
        method, target, version = reader.readline().decode("latin-1").split()
        headers = {name.lower(): value for name, value in http.client.parse_headers(reader).items()}
        if headers.get("expect") == "100-continue":
            connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        watch = functools.partial(_hangs_up_within, connection)
        request = Request(self, method, target, headers, _read_body(reader, headers), watch)
        self.log.append(request)
        try:
            response = self._answer(request, tuple(self.faults))
            request.status = response.status
            _send(connection, request, response)
            return version == "HTTP/1.1" and "close" not in (
                headers.get("connection"),
                response.headers.get("connection"),
            )
        except Disconnect:
            pass
        except OSError:
            request.client_left = not self.stopped.is_set()
        except Exception as crash:
            self._crashes.append(crash)
        finally:
            self.engine.release(request)
            request.finished.set()
        return False

    def _answer(self, request, faults):
        try:
            if faults:
                return faults[0](request, functools.partial(self._answer, faults=faults[1:]))
            response = self._route(request)
        except Refusal as refusal:
            response = self.flavour.error(request, refusal)
        response = response if isinstance(response, Response) else Response(response)
        cross_origin = {"access-control-allow-origin": "*"} if "origin" in request.headers else {}
        response.headers = self.flavour.headers | cross_origin | response.headers
        return response

    def _route(self, request):
        path = request.path.removeprefix(self._prefix) if request.path.startswith(self._prefix) else "?"
        refusal = Refusal(404, "Not Found", "route")
        for route, handler in self.flavour.routes.items():
            method, pattern = _compile(route)
            if not (match := pattern.fullmatch(unquote(path or "/"))):
                continue
            if request.method == "OPTIONS" and "origin" in request.headers:
                return Response(b"", headers={"access-control-allow-headers": "authorization, content-type"})
            if method != request.method.replace("HEAD", "GET"):
                refusal = Refusal(405, "Method Not Allowed", "route")
                continue
            if method == "POST" or path.startswith(self.flavour.guarded_gets):
                self.engine.authorise(request.headers)
            return handler(request, **match.groupdict())
        raise refusal


@functools.cache
def _compile(route):
    method, template = route.split()
    return method, re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template))


def _read_body(reader, headers):
    if headers.get("transfer-encoding") != "chunked":
        return reader.read(int(headers.get("content-length", 0)))
    body = b""
    while size := int(reader.readline(), 16):
        body += reader.read(size + 2)[:-2]
    reader.readline()
    return body


def _hangs_up_within(connection, seconds):
    """Clients do not pipeline, so a socket that turns readable during a response has been closed."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    if seconds is None:
        return bool(poller.poll())
    due = time.monotonic() + seconds
    if poller.poll(int(seconds * 1000)):
        return True
    if (remainder := due - time.monotonic()) > 0:
        time.sleep(remainder)
    return False


def _send(connection, request, response):
    streamed = response.events is not None
    content = b"" if streamed else response.content()
    headers = ({"transfer-encoding": "chunked"} if streamed else {"content-length": len(content)}) | response.headers
    lines = [f"HTTP/1.1 {response.status} {http.client.responses.get(response.status, 'Unknown')}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    connection.sendall("\r\n".join([*lines, "", ""]).encode() + (b"" if request.method == "HEAD" else content))
    if not streamed:
        return
    chunks = response.chunks()
    try:
        for chunk in filter(None, chunks):
            connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
    except OSError:
        if not request.cancellable:
            request.client_left = True
            list(chunks)
        raise
    connection.sendall(b"0\r\n\r\n")
