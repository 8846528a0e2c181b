"""One request under way: its clock, its deadlines and its judge."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from infercheck.protocols.core.exchange import Ending, Request
from infercheck.protocols.core.judge import MAX_DOCUMENT_BYTES, Judge
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.reply_limit import ALWAYS_ALLOWED_BYTES, ReplyLimit
from infercheck.transport.timed.batching import NEXT_READ, ORDINARY_READS, StreamBatches

MAX_STREAM_BYTES = 128 << 20
MAX_OUTPUT_EVENTS = 250_000


@dataclass(frozen=True, slots=True)
class Deadlines:
    """Only output counts as progress: keep-alive comments and empty events reset nothing."""

    connect_s: float
    first_output_s: float
    idle_s: float
    total_s: float


class Ended(Exception):
    """The exchange cannot go on."""

    def __init__(self, ending: Ending, detail: str = "") -> None:
        self.ending, self.detail = ending, detail


class TimedRequest:
    """Times called `at` are seconds since the request was sent."""

    def __init__(
        self,
        protocol: Protocol,
        request: Request,
        deadlines: Deadlines,
        leave_after_s: float | None = None,
        content: bytes | None = None,
    ) -> None:
        """`content` is the request's, if it has been encoded already."""
        self.request = request
        self.content = content or request.content()
        self.deadlines = deadlines
        self.sent = time.monotonic()
        self.connect_s: float | None = None
        self.elapsed_s = 0.0
        self.resent = False
        """The server closed a kept-alive connection just as the request was written to it."""
        self.redirected = False
        self.status: int | None = None
        self.response_headers: Mapping[str, str] = {}
        self.batches: StreamBatches | None = None
        """Set this to allow the stream to be read in batches."""
        self._protocol = protocol
        self._leave_after_s = leave_after_s
        self._judge: Judge | None = None
        self._unjudged: tuple[list[float], list[bytes]] = [], []
        self._ending, self._detail = Ending.DISCONNECTED, ""
        self._reply: Reply | None = None
        self._size = 0
        self._measure_at = ALWAYS_ALLOWED_BYTES

    def now(self) -> float:
        return time.monotonic() - self.sent

    def begin_response(self, status: int | None, headers: Mapping[str, str]) -> None:
        self.status, self.response_headers = status, headers
        self._judge = Judge(self._protocol, self.request, status, headers)

    def follow_redirect(self) -> None:
        """Forgets the response but keeps the clock running, since a real client also waits for the redirect."""
        self.redirected, self.status, self.response_headers = True, None, {}
        self._judge, self._unjudged = None, ([], [])

    def feed(self, times: list[float], pieces: list[bytes], are_last: bool = False) -> None:
        assert self._judge is not None
        self._size += sum(map(len, pieces))
        if are_last and self._size <= self._measure_at:
            self._unjudged = times, pieces
            return
        self._judge.feed_many(times, pieces)
        if self._size > self._measure_at:
            self._require_within_limits()

    def _require_within_limits(self) -> None:
        assert self._judge is not None
        # Measuring takes longer as the reply grows, so it is done ever more rarely.
        self._measure_at = self._size + max(ALWAYS_ALLOWED_BYTES, self._size // 8)
        if self._protocol.task is Task.GENERATE:
            limit = ReplyLimit.of(self._protocol, self.request)
            if excess := limit.excess(self._judge.reply, self._judge.unparsed_bytes):
                raise Ended(Ending.TOO_LARGE, excess)
        if self._judge.too_large:
            raise Ended(Ending.TOO_LARGE, f"a body or event went on past {MAX_DOCUMENT_BYTES >> 20} MiB")
        if self._size > MAX_STREAM_BYTES:
            raise Ended(Ending.TOO_LARGE, f"the stream went on past {MAX_STREAM_BYTES >> 20} MiB")
        if len(self._judge.reply.output_times) > MAX_OUTPUT_EVENTS:
            raise Ended(Ending.TOO_LARGE, f"the stream went on past {MAX_OUTPUT_EVENTS:,} events")

    def next_batch_bytes(self) -> int:
        if self.batches is None:
            return ORDINARY_READS
        if self._judge is None:
            return NEXT_READ
        return self.batches.next_batch_bytes(self._judge.reply, self._size, self.now())

    def patience_s(self) -> float:
        """How long to sleep before asking again. Raises Ended once a deadline has passed."""
        limits, now = self.deadlines, self.now()
        outputs = self._judge.reply.output_times if self._judge else ()
        due, problem, limit = limits.total_s, "the response was not whole after", limits.total_s
        if outputs and outputs[-1] + limits.idle_s < due:
            due, problem, limit = outputs[-1] + limits.idle_s, "no further output for", limits.idle_s
        elif not outputs and self.request.stream and limits.first_output_s < due:
            due, problem, limit = limits.first_output_s, "no output after", limits.first_output_s
        leaving = self._leave_after_s is not None and self._leave_after_s < due
        if self._leave_after_s is not None and leaving:
            due = self._leave_after_s
        if now < due:
            # Output that comes meanwhile is not judged at once, yet it starts the idle timer.
            return min(due - now, limits.idle_s)
        if leaving:
            raise Ended(Ending.DISCONNECTED)
        raise Ended(Ending.TIMEOUT, f"{problem if self.status else 'no response after'} {limit:g} s")

    def end(self, ending: Ending, detail: str = "", at: float | None = None) -> None:
        self._ending, self._detail, self.elapsed_s = ending, detail, self.now() if at is None else at

    @property
    def reply(self) -> Reply:
        """Of a request that has ended. The last of the judging waits until this is asked for."""
        if self._reply is None:
            judge = self._judge or Judge(self._protocol, self.request, None, {})
            judge.feed_many(*self._unjudged)
            self._reply = judge.finish(self._ending, self.elapsed_s, self._detail)
            if self.batches:
                ran_its_course = self._ending in (Ending.COMPLETE, Ending.DROPPED)
                self.batches.end(len(self._reply.output_times) if ran_its_course else None)
        return self._reply
