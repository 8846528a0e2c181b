"""Follows one response to its end."""

import time

import gevent

from infercheck.protocols.core.exchange import Ending
from infercheck.protocols.core.framing import joined_by_time, repeated_times
from infercheck.transport.http.compression import Decompressor, UndecodableBody, decompressor_for
from infercheck.transport.timed.batching import LONGEST_BATCH_S, NEXT_READ, ORDINARY_READS
from infercheck.transport.timed.connection import TIMESPEC, Connection
from infercheck.transport.timed.poller import Poller
from infercheck.transport.timed.request import Ended, TimedRequest
from infercheck.transport.timed.response import Response

_CLOCK_STEP_S = 0.25


class Reading:
    """Passes a response's pieces to the judge, with timestamps converted to seconds since the request was sent."""

    def __init__(self, timed: TimedRequest, connection: Connection, poller: Poller) -> None:
        self.response = Response()
        self._timed, self._connection, self._poller = timed, connection, poller
        self._decompressor: Decompressor | None = None
        self._latest = 0.0
        self._batch_timer = poller.timer(LONGEST_BATCH_S)
        connection.serve(self.response)
        if timed.batches:
            timed.batches.wake, connection.on_batch = self.response.needs_attention.set, self._take_batch
            connection.resume(NEXT_READ)
        if timed.redirected:
            self._sent_ns = time.time_ns() - round(timed.now() * 1e9)
        else:
            self._sent_ns, timed.sent = time.time_ns(), time.monotonic()

    def follow(self) -> None:
        response, connection, patience_s = self.response, self._connection, self._timed.patience_s()
        while True:
            if response.ending or connection.has_unread:
                gevent.sleep(0)
            else:
                # The event's own timeout would cost as much as judging twenty tokens.
                with self._poller.timer(patience_s) as timer:
                    timer.start(self._lose_patience, update=True)
                    response.needs_attention.wait()
            response.needs_attention.clear()
            self.judge_pending()
            has_ended = response.ending is not None
            self._plan_next_read()
            self._poller.catch_up()
            if has_ended:
                return
            patience_s = self._timed.patience_s()

    def judge_pending(self) -> None:
        self._connection.read_partial_batch()
        self._parse()
        self._judge_parsed()

    def close(self) -> None:
        self._batch_timer.close()
        self.response.end(Ending.DISCONNECTED)

    def finish(self) -> None:
        response = self.response
        assert response.ending is not None
        at = self._times([response.stamp])[0] if response.ending is Ending.COMPLETE else None
        self._timed.end(response.ending, response.detail, at)

    def _lose_patience(self) -> None:
        self._poller.catch_up()
        self.response.needs_attention.set()

    def _take_batch(self, is_overdue: bool = False) -> None:
        """Runs in the poller, so it must not wait.

        If this were left to the request's greenlet, a busy generator would go on reading single tokens until that
        greenlet had its turn, and would stay too busy to give it one.
        """
        response = self.response
        if not self._decompressor:
            self._parse()
        if not (response.ending or self._decompressor or self._connection.has_unread):
            try:
                if self._judge_parsed() or is_overdue:
                    self._plan_next_read()
                return
            except Ended as end:
                response.end(end.ending, end.detail)
        response.needs_attention.set()

    def _take_overdue_batch(self) -> None:
        judged_until = self._latest
        self._connection.read_partial_batch()
        if self._latest == judged_until:
            self._take_batch(is_overdue=True)

    def _plan_next_read(self) -> None:
        # The size of a compressed event says too little about the size of the next.
        batch_bytes = ORDINARY_READS if self.response.ending or self._decompressor else self._timed.next_batch_bytes()
        if batch_bytes > NEXT_READ:
            self._batch_timer.again(self._take_overdue_batch)
        else:
            self._batch_timer.stop()
        self._connection.resume(batch_bytes)

    def _parse(self) -> None:
        response = self.response
        response.parse()
        if response.status and not self._timed.status:
            self._timed.begin_response(response.status, response.headers)
            self._decompressor = decompressor_for(response.headers)

    def _judge_parsed(self) -> bool:
        """Returns whether there was anything to judge."""
        stamps, counts, pieces = self.response.take()
        if not pieces:
            return False
        times = self._times(stamps)
        if times[0] < self._latest or times[-1] > self._timed.now():
            times = self._after_clock_step(stamps)
        self._latest = times[-1]
        if len(counts) == 1:
            times *= len(pieces)
        elif counts.count(1) < len(counts):
            times = repeated_times(times, counts)
        del times[len(pieces) :]
        if self._decompressor:
            self._feed_decompressed(self._decompressor, times, pieces)
        else:
            self._timed.feed(times, pieces, are_last=self.response.ending is not None)
        return True

    def _times(self, stamps: list[bytes]) -> list[float]:
        sent_s, sent_ns = divmod(self._sent_ns, 1_000_000_000)
        return [s - sent_s + (ns - sent_ns) * 1e-9 for s, ns in TIMESPEC.iter_unpack(b"".join(stamps))]

    def _after_clock_step(self, stamps: list[bytes]) -> list[float]:
        """Follows a change of the wall clock, which kernel timestamps use, and keeps the times in order."""
        now = self._timed.now()
        sent_ns = time.time_ns() - round(now * 1e9)
        if abs(sent_ns - self._sent_ns) > _CLOCK_STEP_S * 1e9:
            self._sent_ns = sent_ns
        return sorted(min(max(at, self._latest), now) for at in self._times(stamps))

    def _feed_decompressed(self, decompressor: Decompressor, times: list[float], pieces: list[bytes]) -> None:
        try:
            for at, piece in joined_by_time(times, pieces):
                for position, plain in enumerate(decompressor.decompress(piece)):
                    self._timed.feed([at], [plain])
                    if position:
                        # A small piece can expand a thousandfold, and other streams must not wait for all of it.
                        gevent.sleep(0)
                        self._poller.catch_up()
                        self._timed.patience_s()
        except UndecodableBody as error:
            raise Ended(Ending.UNDECODABLE, str(error)) from None
