"""One HTTP response: the reads that wait to be parsed, and what parsing has made of them."""

from operator import sub

import httptools
from gevent.event import Event

from infercheck.protocols.core.exchange import Ending

_MAX_FRAMING_BYTES = 256 << 10

# A chunk that ends an SSE event or a JSON line, which cannot be the last bytes of a chunked body.
_CHUNK_ENDINGS = (b"\n\n\r\n", b"}\n\r\n", b"\r\n\r\n\r\n")


class Response:
    def __init__(self) -> None:
        self.reads: list[bytes] = []
        """Each read's stamp, a packed timespec on the wall clock, and then its data."""
        self.hang_up: str | None = None
        """Set once the peer has closed the connection: the error, or empty for an orderly close."""
        self.needs_attention = Event()
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.quiet_endings: tuple[bytes, ...] = ()
        """A read that ends with one of these cannot have completed the response."""
        self.stamp = b""
        """The timestamp of the latest parsed read; empty until a byte has come."""
        self.ending: Ending | None = None
        self.detail = ""
        self.reusable = False
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # The parser calls this for each token, so it is no Python function.
        self._stamps: list[bytes] = []
        """For each parsed read."""
        self._totals = [0]
        """The number of pieces before each parsed read, and after the last."""
        self._pieces_at_end: int | None = None
        self._framing_bytes = 0
        self._keep_alive = self._ends_by_closing = False
        self._parser = httptools.HttpResponseParser(self)

    def parse(self) -> None:
        if self.ending:
            return
        reads, feed, pieces, totals = self.reads.copy(), self._parser.feed_data, self._pieces, self._totals
        self.reads.clear()
        try:
            for self.stamp, data in zip(reads[::2], reads[1::2], strict=True):
                feed(data)
                totals.append(len(pieces))
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            totals.append(len(pieces))
            self.reusable = False
            self.end(Ending.DROPPED, f"the server's answer is not valid HTTP: {error}")
        self._stamps += reads[::2]
        self._framing_bytes = 0 if pieces else self._framing_bytes + sum(map(len, reads[1::2]))
        if self._framing_bytes > _MAX_FRAMING_BYTES:
            self.end(Ending.TOO_LARGE, f"the headers went on past {_MAX_FRAMING_BYTES >> 10} KiB")
        if self.hang_up == "" and self._ends_by_closing:
            self.end(Ending.COMPLETE)
        elif self.hang_up is not None:
            self.end(Ending.DROPPED, self.hang_up or "the server closed the connection without a response")

    def take(self) -> tuple[list[bytes], list[int], list[bytes]]:
        """What was parsed since the last call: each read's timestamp, its number of pieces of the body, and those."""
        counts = list(map(sub, self._totals[1:], self._totals))
        taken = self._stamps[: len(counts)], counts, self._pieces[: self._pieces_at_end]
        self._stamps, self._totals = [], [0]
        self._pieces.clear()
        return taken

    def end(self, ending: Ending, detail: str = "") -> None:
        if self.ending is None:
            self.ending, self.detail, self._pieces_at_end = ending, detail, len(self._pieces)
            del self._parser  # It refers back to this object, and the cycle would wait for the garbage collector.

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status is None:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if self.ending or (status := self._parser.get_status_code()) < 200:
            return
        self.status, self._keep_alive = status, self._parser.should_keep_alive()
        if "chunked" in self.headers.get("transfer-encoding", "").lower():
            self.quiet_endings = _CHUNK_ENDINGS
        elif "content-length" not in self.headers:
            self.quiet_endings, self._ends_by_closing = (b"",), True

    def on_message_complete(self) -> None:
        if self.status is None:
            self.headers.clear()  # An interim response, such as 100 Continue.
        else:
            self.reusable = self._keep_alive and self.ending is None
            self.end(Ending.COMPLETE)
