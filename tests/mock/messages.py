"""What routes and faults pass to each other."""

import json
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field


class Refusal(Exception):
    """A request that a correct server turns down. The flavour picks the envelope, and the status by `kind`."""

    def __init__(self, status, message, kind="invalid", **details):
        super().__init__(message)
        self.status, self.message, self.kind, self.details = status, message, kind, details


class Disconnect(Exception):
    """Ends the connection on the spot, with the response unfinished."""


class Call:
    """What HTTP and gRPC requests share. The same object is the entry in the server's log."""

    def __init__(self, server, path, headers):
        self.server, self.engine = server, server.engine
        self.path, self.headers = path, headers
        self.json = {}
        self.status = None
        self.prompt_tokens = self.output_tokens = 0
        self.client_left = False
        self.cancellable = True
        self.finished = threading.Event()

    def wait(self, seconds=None):
        """Sleep, for ever by default; raise Disconnect once the client leaves or the server stops."""
        if self.cancellable:
            self.client_left = self.hangs_up_within(seconds) and not self.server.stopped.is_set()
        else:
            self.server.stopped.wait(seconds)
        if (self.client_left and self.cancellable) or self.server.stopped.is_set():
            raise Disconnect

    def __repr__(self):
        return f"<{self.path} {self.status} {str(self.json)[:200]}>"


class Request(Call):
    """`json` is always a dict, so faults need no guards; `problem` says why it is empty when the body was unusable."""

    def __init__(self, server, method, target, headers, raw, hangs_up_within):
        path, _, self.query = target.partition("?")
        super().__init__(server, path, headers)
        self.method, self.raw, self.hangs_up_within = method, raw, hangs_up_within

    @property
    def raw(self):
        return self._raw

    @raw.setter
    def raw(self, raw):
        self._raw, self.json, self.problem, self.binary = raw, {}, None, b""
        try:
            length = int(self.headers.get("inference-header-content-length", len(raw)))
            body = json.loads(raw[:length].decode(), parse_constant=_refuse_constant)
            json.dumps(body, ensure_ascii=False).encode()  # Fails on a lone surrogate.
        except (ValueError, RecursionError):
            self.problem = Refusal(400, "The request body is not valid JSON text", "json")
            return
        if isinstance(body, dict):
            self.json, self.binary = body, raw[length:]
        else:
            self.problem = Refusal(400, "The request body must be a JSON object", "schema")


def _refuse_constant(name):
    raise ValueError(name)


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def sse(event):
    return b"data: " + (event.encode() if isinstance(event, str) else encode(event)) + b"\n\n"


def named_sse(event):
    name = f"event: {event['type']}\n".encode() if isinstance(event, dict) and "type" in event else b""
    return name + sse(event)


def ndjson(event):
    return encode(event) + b"\n"


@dataclass
class Response:
    """Either `body` (a JSON value, text or bytes) or `events` (dicts and strings get framed, bytes do not)."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    events: Iterable | None = None
    frame: Callable = sse

    def __post_init__(self):
        self.headers = {name.lower(): value for name, value in self.headers.items()}
        if self.events is not None:
            media = "application/x-ndjson" if self.frame is ndjson else "text/event-stream; charset=utf-8"
            self.headers.setdefault("content-type", media)
        elif isinstance(self.body, str):
            self.headers.setdefault("content-type", "text/plain; charset=utf-8")
        elif not isinstance(self.body, bytes):
            self.headers.setdefault("content-type", "application/json")

    def content(self):
        if isinstance(self.body, bytes):
            return self.body
        return self.body.encode() if isinstance(self.body, str) else encode(self.body)

    def chunks(self):
        frame = self.frame
        return (event if isinstance(event, bytes) else frame(event) for event in self.events)
