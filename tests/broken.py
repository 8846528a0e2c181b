"""Servers that break HTTP itself, which the mock cannot."""

import contextlib
import json
import socket
import struct
import threading
import time
import zlib

_SSE = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
_JSON = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n"
_TOKEN = b'data: {"choices":[{"index":0,"delta":{"content":" a"},"text":" a"}]}\n\n'


def whole(body, status="200 OK", headers="content-type: application/json"):
    return f"HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body


def _forever(head, piece, pause_s=0.0):
    def behave(connection):
        connection.sendall(head)
        while True:
            connection.sendall(piece)
            time.sleep(pause_s)

    return behave


def _sends(data):
    return lambda connection: connection.sendall(data)


def _resets(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _bomb(connection):
    packer = zlib.compressobj(wbits=31)
    connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-encoding: gzip\r\n\r\n")
    connection.sendall(packer.compress(b" " * (1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH))
    megabyte = packer.compress(b" " * (1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    while True:
        connection.sendall(megabyte * 64)


BEHAVIOURS = {
    "silent": lambda connection: connection.recv(1),
    "drips its headers": _forever(b"HTTP/1.1 200 OK\r\nx: ", b"a", 0.05),
    "drips its body": _forever(_JSON, b" ", 0.05),
    "only keep-alive comments": _forever(_SSE, b": keep-alive\n\n", 0.05),
    "endless header": _forever(b"HTTP/1.1 200 OK\r\nx: ", b"a" * 65536),
    "endless line": _forever(_SSE + b"data: ", b"a" * 65536),
    "endless stream": _forever(_SSE, _TOKEN * 50, 0.001),
    "compression bomb": _bomb,
    "deep nesting": _sends(whole(b"[" * 200_000)),
    "millions of objects": lambda connection: connection.sendall(whole(b'{"choices":[%b{}]}' % (b"{}," * 2_000_000))),
    "invalid UTF-8": _sends(whole(b'{"choices":[{"text":"\xff\xfe","message":{"content":"\xff"}}]}')),
    "NaN": _sends(whole(b'{"choices":[{"index":NaN}]}')),
    "wrong types": _sends(whole(b'{"choices":7,"data":[7,{"id":[]}],"models":{},"name":3,"usage":"x"}')),
    "not HTTP": _sends(b"SSH-2.0-OpenSSH_9.2\r\n"),
    "resets": _resets,
    "web page": _sends(whole(b"<html><body>Sign in</body></html>", headers="content-type: text/html")),
    "redirect loop": _sends(whole(b"", "307 Temporary Redirect", "location: /v1/models")),
}

_MODELS = whole(json.dumps({"object": "list", "data": [{"id": "m", "max_model_len": 512}]}).encode())


@contextlib.contextmanager
def broken_server(behave, only_inference=False):
    """With `only_inference` it lists a model properly, and misbehaves only on OpenAI's two completion routes."""

    def converse(connection):
        with connection, contextlib.suppress(OSError):
            head = _read_request(connection)
            if only_inference and head.startswith(b"GET /v1/models "):
                connection.sendall(_MODELS)
            elif only_inference and not head.startswith((b"POST /v1/chat/completions ", b"POST /v1/completions ")):
                connection.sendall(whole(b"{}", "404 Not Found"))
            else:
                behave(connection)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=converse, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def _read_request(connection):
    with connection.makefile("rb") as reader:
        lines = []
        while (line := reader.readline()).strip():
            lines.append(line)
        lengths = [int(line.partition(b":")[2]) for line in lines if line.lower().startswith(b"content-length:")]
        reader.read(sum(lengths))
    return b"".join(lines)
