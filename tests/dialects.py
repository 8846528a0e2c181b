"""Small servers that speak a hosted API's dialect, or have one JSON route of their own."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

NOT_FOUND = 404, {"detail": "Not Found"}
NOT_JSON = object()


@dataclass
class Seen:
    method: str
    path: str
    query: str
    headers: dict[str, str]
    body: Any


@dataclass
class Served:
    url: str
    seen: list[Seen] = field(default_factory=list)

    def posts(self, path=None):
        return [each for each in self.seen if each.method == "POST" and path in (None, each.path)]


@contextmanager
def serving(answer):
    """`answer` takes a `Seen`, and returns a status and a JSON value, or a status, bytes and their content type."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self):
            raw = self.rfile.read(int(self.headers.get("content-length") or 0))
            try:
                body = json.loads(raw)
            except ValueError:
                body = NOT_JSON
            path, _, query = self.path.partition("?")
            seen = Seen(self.command, path, query, {name.lower(): text for name, text in self.headers.items()}, body)
            served.seen.append(seen)
            try:
                status, content, *label = answer(seen)
            except (LookupError, TypeError, ValueError, AttributeError):
                status, content, label = 500, b"Internal Server Error", ["text/plain"]
            data = content if label else json.dumps(content).encode()
            self.send_response(status)
            self.send_header("content-type", label[0] if label else "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128
        block_on_close = False

    with Server(("127.0.0.1", 0), Handler) as server:
        served = Served(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield served
        finally:
            server.shutdown()


def refusal(message, status=400, **fields):
    return status, {"error": {"message": message, **fields}}


def chat(refuse=lambda body: None, thinking=0, declares=True, path="/v1/chat/completions", models=("m",)):
    """An unstreamed chat route. `refuse` returns the answer to a request that it does not take."""

    def answer(seen):
        body = seen.body
        if seen.path == "/v1/models" and path.startswith("/v1/"):
            return 200, {"object": "list", "data": [{"id": "m", "max_model_len": 4096}]}
        if seen.path != path or seen.method != "POST":
            return NOT_FOUND
        if not isinstance(body, dict) or "messages" not in body or body.get("stream"):
            return refusal("invalid request")
        if body.get("model") not in models:
            return refusal("no such model", 404)
        if refused := refuse(body):
            return refused
        limit = body.get("max_completion_tokens", body.get("max_tokens", 500))
        words, hidden = max(0, limit - thinking), min(limit, thinking)
        usage = {"prompt_tokens": 12, "completion_tokens": limit, "total_tokens": 12 + limit}
        usage |= {"completion_tokens_details": {"reasoning_tokens": hidden}} if declares else {}
        message = {"role": "assistant", "content": "".join(f" w{number}" for number in range(words))}
        choice = {"index": 0, "message": message, "finish_reason": "length"}
        return 200, {
            "id": "a",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [choice],
            "usage": usage,
        }

    return answer


def sums(seen):
    """A correct service that adds up rows of four numbers at /predict."""
    if (seen.method, seen.path) == ("GET", "/ping"):
        return 200, {}
    if (seen.method, seen.path) == ("GET", "/openapi.json"):
        return 200, {"paths": {"/ping": {"get": {}}, "/predict": {"post": {}}}}
    if (seen.method, seen.path) != ("POST", "/predict"):
        return NOT_FOUND
    rows = seen.body.get("rows") if isinstance(seen.body, dict) else None
    if not (isinstance(rows, list) and rows and all(map(_is_row, rows))):
        return 422, {"detail": "rows must be lists of four numbers"}
    return 200, {"predictions": [sum(row) for row in rows]}


def _is_row(row):
    return isinstance(row, list) and len(row) == 4 and all(isinstance(each, int | float) for each in row)
