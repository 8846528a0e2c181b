"""Cuts a response body into events, wherever the reads happened to end.

Framing is done on bytes: text methods would also break lines at U+2028, which is legal inside a JSON string.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, repeat
from operator import itemgetter

from infercheck.protocols.core.reply import Event

ERROR_FIELD = "an `error:` field, which SSE clients skip"

_BARE_LINE = "a bare line outside any event"
_CR, _LF = b"\r\n"


def repeated_times(times: list[float], counts: Iterable[int]) -> list[float]:
    return list(chain.from_iterable(map(repeat, times, counts)))


def joined_by_time(times: list[float], pieces: list[bytes]) -> Iterator[tuple[float, bytes]]:
    for at, together in groupby(zip(times, pieces, strict=True), itemgetter(0)):
        yield at, b"".join(map(itemgetter(1), together))


class Splitter:
    """For transports that deliver whole messages."""

    media_types: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.dropped: list[tuple[str, bytes]] = []
        """The data that a standard client would discard, with its kind. Errors often hide here."""
        self.irregularities: set[str] = set()
        self.pending_bytes = 0

    def feed(self, at: float, data: bytes) -> list[Event]:
        return [Event(at, "", data)]

    def close(self, at: float) -> list[Event]:
        return []

    def whole_events(self, times: list[float], pieces: list[bytes]) -> tuple[list[float], list[bytes]] | None:
        """The time and the data of each event, if the pieces are only whole, unnamed events. Otherwise feed them."""
        return None


class _LineSplitter(Splitter):
    def __init__(self) -> None:
        super().__init__()
        self._partial = bytearray()
        self._after_cr = False

    def _lines(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        rest = data[1:] if self._after_cr and data.startswith(b"\n") else data
        self._after_cr = data.endswith(b"\r")
        lines = rest.splitlines()
        tail = lines.pop() if lines and not rest.endswith((b"\n", b"\r")) else b""
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += tail
        self.pending_bytes = len(self._partial)
        return lines


class NdjsonSplitter(_LineSplitter):
    media_types = ("application/x-ndjson", "application/ndjson", "application/jsonl", "application/json")

    def feed(self, at: float, data: bytes) -> list[Event]:
        return [Event(at, "", line) for line in self._lines(data) if line.strip()]

    def close(self, at: float) -> list[Event]:
        return self.feed(at, b"\n")


class SseSplitter(_LineSplitter):
    """Server-sent events by the WHATWG rules."""

    media_types = ("text/event-stream",)
    _MOST_DROPPED = 100

    def __init__(self) -> None:
        super().__init__()
        self._name = ""
        self._data = bytearray()
        self._at_start = True

    def feed(self, at: float, data: bytes) -> list[Event]:
        events = []
        for line in self._lines(data):
            if self._at_start:
                self._at_start = False
                if line.startswith(BOM_UTF8):
                    self.irregularities.add("the stream starts with a byte-order mark")
                    line = line.removeprefix(BOM_UTF8)
            if line:
                self._read_field(line)
                continue
            if self._data:
                events.append(Event(at, self._name, bytes(self._data[:-1])))
                self._data.clear()
            self._name = ""
        self.pending_bytes += len(self._data)
        return events

    def close(self, at: float) -> list[Event]:
        if self._partial:
            self._read_field(bytes(self._partial))
        if self._data:
            self.dropped.append(("a last event that no blank line closes", bytes(self._data[:-1])))
        return []

    def whole_events(self, times: list[float], pieces: list[bytes]) -> tuple[list[float], list[bytes]] | None:
        data = b"".join(pieces)
        if self.pending_bytes or self._name or self._after_cr or data[:6] != b"data: " or data[-2:] != b"\n\n":
            return None
        events = data[6:-2].split(b"\n\ndata: ")
        if _CR in data or _LF in b"".join(events):
            return None
        if len(pieces) == 1:
            times = times * len(events)
        elif not all(map(bytes.endswith, pieces, repeat(b"\n\n"))):
            return None
        elif len(events) > len(pieces):
            times = repeated_times(times, map(bytes.count, pieces, repeat(b"\n\n")))
        self._at_start = False
        return times, events

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            if self._data:
                self.irregularities.add("an event has several `data:` lines")
            self._data += value + b"\n"
        elif name == b"event":
            self._name = value.decode(errors="replace")
        elif name == b"error":
            self.dropped.insert(0, (ERROR_FIELD, value))
            del self.dropped[self._MOST_DROPPED :]
        elif name not in (b"", b"id", b"retry") and len(self.dropped) < self._MOST_DROPPED:
            self.dropped.append((_BARE_LINE, line))
