"""The demo's HTTP side. All five planted faults are in this file, each marked PLANTED FAULT."""

import json
import re
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import urlsplit

from infercheck.demo.completion import CONTEXT_TOKENS, MODEL, Json, streamed, whole
from infercheck.demo.validation import Refusal, check_model, overflow, read_job

MAX_BODY_BYTES = 16 << 20
TRAINED_TOKENS = 1024
MODEL_CARD = {"id": MODEL, "object": "model", "created": 0, "owned_by": "infercheck", "max_model_len": CONTEXT_TOKENS}
PAGES: dict[str, Json] = {
    "/health": {"status": "ok"},
    "/v1/models": {"object": "list", "data": [MODEL_CARD]},
    f"/v1/models/{MODEL}": MODEL_CARD,
}


class DemoServer:
    """Serves on loopback, in threads, for the length of a `with` block. Raises OSError if the port is taken."""

    def __init__(self, port: int = 0) -> None:
        self._listener = _Listener(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._listener.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown()
        self._listener.server_close()


class _Listener(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def version_string(self) -> str:
        return "infercheck-demo"

    def log_message(self, format: str, *args: Any) -> None:
        """Stays silent, since the terminal belongs to the command."""

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def _answer(self) -> None:
        allowed = None
        try:
            body = self._read_body()
            allowed, respond = self._route(urlsplit(self.path).path, body)
            if self.command == "OPTIONS" and "Origin" in self.headers:
                return self._send(200, {})
            if self.command not in allowed.split(", "):
                raise Refusal(f"This route takes {allowed}.", 405)
            respond()
        except Refusal as refusal:
            self._send(refusal.status, refusal.body, allow=allowed)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _answer

    def _route(self, path: str, body: bytes) -> tuple[str, Callable[[], None]]:
        if path in PAGES:
            return "GET, HEAD", partial(self._send, 200, PAGES[path])
        if path in ("/v1/chat/completions", "/v1/completions"):
            return "POST", partial(self._complete, body, chat="chat" in path)
        if predict := re.fullmatch(r"/v1/models/([^/]+):predict", path):
            return "POST", partial(self._predict, predict[1])
        raise Refusal("There is no such route.", 404)

    def _read_body(self) -> bytes:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not re.fullmatch(r"[0-9]{1,18}", length):
            refusal = Refusal("The request needs a Content-Length.", 411)
        elif int(length) > MAX_BODY_BYTES:
            refusal = Refusal(f"The request body is over {MAX_BODY_BYTES} bytes.", 413)
        else:
            return self.rfile.read(int(length))
        self.close_connection = True  # or the unread body would be taken for the next request
        raise refusal

    def _predict(self, model: str) -> None:
        check_model(model)
        # PLANTED FAULT: a chat model called through KServe V1 crashes, where a 400 is due.
        self._send(500, {"error": "TypeError : 'ChatModel' object is not callable"})

    def _complete(self, body: bytes, *, chat: bool) -> None:
        if self.headers.get_content_type() != "application/json":
            raise Refusal("The Content-Type must be application/json.", 415)
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError) as error:
            # PLANTED FAULT: on the chat route, the client's malformed JSON is a 500.
            raise Refusal(f"The body is not valid JSON: {error}", 500 if chat else 400) from None
        job = read_job(fields, chat=chat)
        if too_long := overflow(job):
            if not chat:
                # PLANTED FAULT: completions cuts an over-long prompt and tells nobody.
                job = replace(job, prompt_tokens=CONTEXT_TOKENS // 2)
            elif job.stream:
                # PLANTED FAULT: streamed chat answers 200, and hides its refusal in an event.
                return self._stream([too_long.body])
            else:
                raise too_long
        if chat and job.prompt_tokens > TRAINED_TOKENS:
            # PLANTED FAULT: chat serves more context than its model was trained on, and past that it babbles.
            job = replace(job, answer="the " * CONTEXT_TOKENS)
        return self._stream(streamed(job)) if job.stream else self._send(200, whole(job))

    def end_headers(self) -> None:
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Access-Control-Allow-Headers", "authorization, content-type")
        super().end_headers()

    def _send(self, status: int, body: Json, allow: str | None = None) -> None:
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        if allow:
            self.send_header("Allow", allow)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def _stream(self, events: Iterable[Json]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Cache-Control", "no-cache")
        # HTTP/1.0, which some proxies speak to their upstream, has no chunks: there, closing ends the stream.
        chunked = self.request_version != "HTTP/1.0"
        self.send_header(*(("Transfer-Encoding", "chunked") if chunked else ("Connection", "close")))
        self.end_headers()

        def write(data: bytes) -> None:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if chunked else data)

        for event in events:
            write(f"data: {json.dumps(event)}\n\n".encode())
        write(b"data: [DONE]\n\n")
        write(b"")
