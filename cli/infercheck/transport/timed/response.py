"""Parses one HTTP response as it is read, and holds its stamped pieces until they are judged."""

import httptools
from gevent.event import Event

from infercheck.protocols.exchange import Ending

_WAKE_BYTES = 32 << 10
"""About a hundred tokens: a short slice of judging, and little memory for each stream."""

_MAX_FRAMING_BYTES = 256 << 10


class Response:
    def __init__(self) -> None:
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.pieces: list[bytes] = []
        self.stamps: list[bytes] = []
        """For each piece, a packed timespec on the wall clock."""
        self.late_stamps: list[bytes] = []
        self.stamp = b""
        """Of the latest read; empty until a byte has come."""
        self.ending: Ending | None = None
        self.detail = ""
        self.reusable = False
        self.needs_attention = Event()
        self._unjudged_bytes = 0
        self._framing_bytes = 0
        self._keep_alive = False
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)

    def receive(self, stamp: bytes, data: bytes) -> None:
        if self._parser is None:
            self.reusable = False
            return
        self.stamp = stamp
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.reusable = False
            self.end(Ending.DROPPED, f"the server's answer is not valid HTTP: {error}")
        self._unjudged_bytes += len(data)
        if self._unjudged_bytes > _WAKE_BYTES:
            self.needs_attention.set()

    def take(self) -> tuple[list[bytes], list[bytes]]:
        stamps, pieces = self.stamps, self.pieces
        self.stamps, self.pieces = [], []
        self._framing_bytes = 0 if pieces else self._framing_bytes + self._unjudged_bytes
        self._unjudged_bytes = 0
        if self._framing_bytes > _MAX_FRAMING_BYTES:
            self.end(Ending.TOO_LARGE, f"the headers went on past {_MAX_FRAMING_BYTES >> 10} KiB")
        return stamps, pieces

    def closed(self, error: str | None) -> None:
        self.reusable = False
        delimited = "content-length" in self.headers or "chunked" in self.headers.get("transfer-encoding", "").lower()
        if self.status and not delimited and not error:
            self.end(Ending.COMPLETE)
        else:
            self.end(Ending.DROPPED, error or "the server closed the connection without a response")

    def end(self, ending: Ending, detail: str = "") -> None:
        if self.ending is None:
            # The parser refers back to this object; letting it go spares the garbage collector a cycle.
            self.ending, self.detail, self._parser = ending, detail, None
            self.needs_attention.set()

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status is None:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if self._parser and (status := self._parser.get_status_code()) >= 200:
            self.status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        if self.ending is None:
            self.pieces.append(piece)
            self.stamps.append(self.stamp)

    def on_message_complete(self) -> None:
        if self.status is None:
            self.headers.clear()  # An interim response, such as 100 Continue.
        else:
            self.reusable = self._keep_alive and self.ending is None
            self.end(Ending.COMPLETE)
