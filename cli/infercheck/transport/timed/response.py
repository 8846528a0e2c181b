"""One HTTP response: the reads that wait to be parsed, and what parsing has made of them."""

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
        self._chunks: list[bytes] = []
        """The body's bytes in the read that is being parsed."""
        self.on_body = self._chunks.append  # The parser calls this for each token, so it is no Python function.
        self._pieces: list[bytes] = []
        self._stamps: list[bytes] = []
        self._framing_bytes = 0
        self._keep_alive = self._ends_by_closing = False
        self._parser = httptools.HttpResponseParser(self)

    def parse(self) -> None:
        if self.ending:
            return
        reads, feed = self.reads.copy(), self._parser.feed_data
        self.reads.clear()
        try:
            for self.stamp, data in zip(reads[::2], reads[1::2], strict=True):
                feed(data)
                self._keep_chunks()
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._keep_chunks()
            self.reusable = False
            self.end(Ending.DROPPED, f"the server's answer is not valid HTTP: {error}")
        self._framing_bytes = 0 if self._pieces else self._framing_bytes + sum(map(len, reads[1::2]))
        if self._framing_bytes > _MAX_FRAMING_BYTES:
            self.end(Ending.TOO_LARGE, f"the headers went on past {_MAX_FRAMING_BYTES >> 10} KiB")
        if self.hang_up == "" and self._ends_by_closing:
            self.end(Ending.COMPLETE)
        elif self.hang_up is not None:
            self.end(Ending.DROPPED, self.hang_up or "the server closed the connection without a response")

    def take(self) -> tuple[list[bytes], list[bytes]]:
        """Returns the timestamps and the pieces of the body, one for each read, parsed since the last call."""
        taken, self._stamps, self._pieces = (self._stamps, self._pieces), [], []
        return taken

    def end(self, ending: Ending, detail: str = "") -> None:
        if self.ending is None:
            self.ending, self.detail = ending, detail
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
            self._keep_chunks()
            self.end(Ending.COMPLETE)

    def _keep_chunks(self) -> None:
        if (chunks := self._chunks) and self.ending is None:
            self._pieces.append(b"".join(chunks))
            self._stamps.append(self.stamp)
        chunks.clear()
