"""The one judge: decides for both commands whether a response was a real answer."""

from collections.abc import Mapping
from itertools import repeat

from infercheck.protocols.core.error_bodies import PARSE_ERRORS, is_error, message_of, parse_or_none
from infercheck.protocols.core.exchange import UNPARSED_MESSAGE, Ending, Exchange, Request, media_type
from infercheck.protocols.core.framing import ERROR_FIELD, joined_by_time
from infercheck.protocols.core.lookalikes import texts_of_lookalikes
from infercheck.protocols.core.privacy import plain_opening
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.reply import Deviation, DeviationKind, Event, Reply
from infercheck.protocols.core.request_ids import request_id
from infercheck.results.outcomes import Outcome
from infercheck.results.redaction import excerpt

MAX_DOCUMENT_BYTES = 32 << 20
"""For an unstreamed body, or one event of a stream."""

_UNREADABLE = (*PARSE_ERRORS, ValueError, OverflowError)
_INVISIBLE_OPENING_TOKENS = 3
"""A correct reply may begin with this many tokens that show no text: a `<think>` tag, or part of a character."""
_STREAM_HEAD_BYTES = 1 << 16
_FEWEST_LOOKALIKES = 10
"""Fewer events are cheaper to decode one by one."""
_MOST_MISSES = 2
_LARGEST_FAILURE_KEPT_BYTES = 1 << 16
"""The probe keeps every reply, and parsed JSON takes many times the room of its text."""

_IN_THE_SERVERS_WORDS = (Outcome.HTTP_ERROR, Outcome.STREAM_ERROR, Outcome.MALFORMED)

_TRANSPORT_OUTCOMES = {
    Ending.DISCONNECTED: Outcome.CANCELLED,
    Ending.DROPPED: Outcome.CONNECTION,
    Ending.TIMEOUT: Outcome.TIMEOUT,
    Ending.TOO_LARGE: Outcome.MALFORMED,
    Ending.UNDECODABLE: Outcome.MALFORMED,
    Ending.UNREACHABLE: Outcome.CONNECTION,
    Ending.LOCAL_FAULT: Outcome.CLIENT,
}


class Judge:
    """Reads one response as its bytes come, and never raises on what a server sends."""

    def __init__(
        self,
        protocol: Protocol,
        request: Request,
        status: int | None,
        headers: Mapping[str, str],
        keep_events: bool = False,
    ) -> None:
        self.reply = Reply(status=status, is_private=request.private is not None)
        self._protocol = protocol
        self._request = request
        self._headers = headers
        self._keep_events = keep_events
        self._succeeded = status is not None and 200 <= status < 300
        streamed = request.stream and self._succeeded
        self._splitter = protocol.splitter() if streamed and protocol.splitter else None
        # Of a stream only the head is kept: it may turn out to be a plain document instead.
        self._body = bytearray()

    @property
    def too_large(self) -> bool:
        """The reader should stop, and finish with Ending.TOO_LARGE."""
        return self.unparsed_bytes > MAX_DOCUMENT_BYTES

    @property
    def unparsed_bytes(self) -> int:
        return self._splitter.pending_bytes if self._splitter else len(self._body)

    def feed(self, at: float, data: bytes) -> None:
        if self._splitter is None or len(self._body) < _STREAM_HEAD_BYTES:
            self._body += data
        if self._splitter is not None:
            self._read_events(self._splitter.feed(at, data))
        elif self._protocol.task is Task.SPEAK:
            self.reply.arrivals.append((at, len(self._body)))

    def feed_many(self, times: list[float], pieces: list[bytes]) -> None:
        """The same as feeding each in turn, with shortcuts for the usual pieces: whole events of text or reasoning."""
        done = misses = 0
        # The role, or a clock in the events, breaks a run. Many short runs mean that the server varies every event.
        while len(pieces) - done >= _FEWEST_LOOKALIKES and misses <= _MOST_MISSES:
            alike = self._feed_lookalikes(times[done:], pieces[done:])
            done, misses = done + 1 + alike, misses + (alike < _FEWEST_LOOKALIKES)
        if done < len(pieces):
            self._feed_events(times[done:], pieces[done:])

    def finish(self, ending: Ending, at: float, detail: str = "") -> Reply:
        reply = self.reply
        if self._splitter is not None:
            self._close_stream(ending, at)
        elif self._succeeded and ending is Ending.COMPLETE and self._body.strip():
            self._read_body(at)
        reply.request_id = request_id(self._headers, reply.document, self._body)
        reply.outcome, message = self._decide(ending, detail)
        reply.message = excerpt(message, 500) if message else ""
        if self._request.private and reply.outcome in _IN_THE_SERVERS_WORDS:
            reply.message = plain_opening(reply.message, self._request)
        return reply

    def _feed_lookalikes(self, times: list[float], pieces: list[bytes]) -> int:
        """Feeds the first piece, and the following ones that differ from it only in their text. Returns how many."""
        reply = self.reply
        answers, thoughts = len(reply.pieces), len(reply.reasoning)
        plain_events = self._feed_events(times[:1], pieces[:1])
        answers, thoughts = len(reply.pieces) - answers, len(reply.reasoning) - thoughts
        if plain_events != 1 or answers + thoughts != 1:
            return 0
        texts = reply.pieces if answers else reply.reasoning
        texts += (more := texts_of_lookalikes(pieces[0], texts[-1], pieces[1:]))
        reply.output_times += times[1 : 1 + len(more)]
        return len(more)

    def _feed_events(self, times: list[float], pieces: list[bytes]) -> int:
        """Returns the number of events, if the pieces are whole events that hold only text or reasoning, or else 0."""
        whole = self._splitter.whole_events(times, pieces) if self._splitter and not self._keep_events else None
        if whole is None:
            # Each piece of a gRPC stream is a message.
            arrivals = zip(times, pieces, strict=True) if self._protocol.is_grpc else joined_by_time(times, pieces)
            for at, data in arrivals:
                self.feed(at, data)
            return 0
        if not self.reply.output_times and len(self._body) < _STREAM_HEAD_BYTES:
            self._body += b"".join(pieces)
        times, events = whole
        done = self._protocol.read_plain_events(events, times, self.reply)
        if done == len(events):
            return done
        self._read_events(list(map(Event, times[done:], repeat(""), events[done:])))
        return 0

    def _read_events(self, events: list[Event]) -> None:
        if self._keep_events:
            self.reply.events += events
        for event in events:
            if not event.data.strip():
                self.reply.malformed = self.reply.malformed or "an event has no data"
                continue
            try:
                self._protocol.read_event(event, self.reply)
            except _UNREADABLE as error:
                self.reply.malformed = self.reply.malformed or _unreadable(error, event.data)

    def _read_body(self, at: float) -> None:
        body = bytes(self._body)
        try:
            self._protocol.read_response(self._request, body, self._headers, at, self.reply)
        except _UNREADABLE as error:
            self.reply.malformed = _unreadable(error, body)

    def _close_stream(self, ending: Ending, at: float) -> None:
        assert self._splitter is not None
        reply, splitter = self.reply, self._splitter
        if ending is Ending.COMPLETE:
            self._read_events(splitter.close(at))
            reply.ended = reply.ended or not self._protocol.reports_finish
        head = bytes(self._body)
        if not reply.output_times and is_error(parse_or_none(head)):
            reply.add_error(message_of(head), "an error body in place of the stream")
        for kind, data in splitter.dropped:
            if kind == ERROR_FIELD or is_error(parse_or_none(data)):
                reply.add_error(message_of(data), kind)
            splitter.irregularities.add(f"the stream has {kind}")
        reply.deviations += [Deviation(DeviationKind.FRAMING, detail) for detail in sorted(splitter.irregularities)]
        label = media_type(self._headers)
        if splitter.media_types and label not in splitter.media_types and head.strip():
            problem = f"the content type is {label or 'missing'}, not {splitter.media_types[0]}"
            reply.deviations.append(Deviation(DeviationKind.CONTENT_TYPE, problem))
            reply.malformed = reply.malformed or problem

    def _decide(self, ending: Ending, detail: str) -> tuple[Outcome, str]:
        reply = self.reply
        if reply.status is not None and not self._succeeded:
            location = self._headers.get("location")
            return Outcome.HTTP_ERROR, f"redirected to {location}" if location else message_of(bytes(self._body))
        if reply.error_form:
            return Outcome.STREAM_ERROR, reply.message
        if ending is Ending.DROPPED and self._succeeded:
            return Outcome.TRUNCATED, "the connection broke before the response was whole"
        if ending is not Ending.COMPLETE:
            return _TRANSPORT_OUTCOMES[ending], detail
        if reply.malformed:
            return Outcome.MALFORMED, reply.malformed
        if reply.server_ended:
            return Outcome.SERVER_ENDED, f"the server ended the reply with the finish reason {reply.server_ended}"
        if not (reply.has_output or self._explains_missing_text()):
            counted = f", though its usage counts {reply.output_tokens} output tokens" if reply.output_tokens else ""
            return Outcome.EMPTY, f"the response holds no output{counted}"
        if self._splitter is not None and not reply.ended:
            return Outcome.TRUNCATED, "the stream stopped before its ending"
        return Outcome.OK, ""

    def _explains_missing_text(self) -> bool:
        """Whether `max_tokens` was spent on tokens that a correct server does not show."""
        reply = self.reply
        if self._protocol.task is not Task.GENERATE:
            return False
        if reply.declares_reasoning:
            return True
        max_tokens = self._protocol.max_tokens_in(self._request)
        return bool(reply.output_tokens) and max_tokens is not None and max_tokens <= _INVISIBLE_OPENING_TOKENS


def judge(protocol: Protocol, exchange: Exchange) -> Reply:
    """Judges a recorded exchange, and also checks a successful reply against its protocol's format."""
    reader = Judge(protocol, exchange.request, exchange.status, exchange.headers, keep_events=True)
    for at, data in exchange.chunks:
        reader.feed(at, data)
    reply = reader.finish(exchange.ending, exchange.elapsed_s, exchange.detail)
    if reply.ok:
        reply.deviations += dict.fromkeys(protocol.deviations(exchange.request, reply))
    elif len(exchange.body) > _LARGEST_FAILURE_KEPT_BYTES:
        reply.document = None
    return reply


def _unreadable(error: Exception, data: bytes) -> str:
    if data.startswith(UNPARSED_MESSAGE):
        return excerpt(data)
    reason = "JSON is nested too deeply" if isinstance(error, RecursionError) else error
    return f"{reason}, in: {excerpt(data, 120)}"
