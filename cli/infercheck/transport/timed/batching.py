"""Decides which streams are read in batches, and how large each batch may be.

Reading each token by itself is most of the cost of a load run, and only `itl` and `max_stall` need it. With many
streams, a random sample gives those two. The other streams are read token by token only at their start and near their
end, so their `ttft`, `tpot` and `e2e` stay exact.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from random import Random

from infercheck.protocols.core.reply import Reply

FEWEST_STREAMS = 256
"""Batching starts when this many streams are sending output at once, and stops below half as many."""
SAMPLED_STREAMS = 16
"""About this many streams are in the sample at any time."""
LONGEST_BATCH_S = 1.0
"""A batch that has not filled is read after this long, in case its stream has ended, failed or stalled."""

ORDINARY_READS = 0
NEXT_READ = 1

_FEWEST_BATCH_EVENTS = 8
_MOST_BATCH_BYTES = 12 << 10
_TAIL_EVENTS = 3
_TAIL_S = 0.06
"""Unread bytes are acknowledged up to 40 ms late, and Nagle's algorithm may make a server wait for that."""
_SHORTEST_STALL_S = 0.1
_REPLIES_PER_ROUND = 200
_MARGIN = 0.9


class BatchPolicy:
    """For the streams of one part of the mix, in one stage and one worker.

    A stream is expected to get as far towards its `max_tokens` as the shortest recent reply did, counted in events.
    That covers models that stop by themselves, events with several tokens, and streams that fail.
    """

    def __init__(
        self, forces_length: bool, seed: str, fewest_streams: int = FEWEST_STREAMS, times_answer: bool = False
    ) -> None:
        self.times_answer = times_answer
        """Reasoning is read token by token, so that the first token of the answer has a time of its own."""
        self.event_bytes = self.gap_s = 0.0
        """As last measured on any stream, to size another's first batch. 0 until then."""
        self._fewest_streams = fewest_streams
        self._random = Random(seed)
        self._streaming = self._replies = 0
        self._batched: set[StreamBatches] = set()
        self._lowest_share_before, self._lowest_share = float(forces_length), math.inf

    @property
    def expected_share(self) -> float:
        """The number of events that a stream will have at least, as a share of its `max_tokens`."""
        return min(self._lowest_share_before, self._lowest_share)

    @property
    def has_enough_streams(self) -> bool:
        return 2 * self._streaming >= self._fewest_streams

    def stream_began(self, stream: "StreamBatches") -> int:
        """Returns the stream's weight in the sample: 0 if it is to be read in batches."""
        self._streaming += 1
        is_long = self.expected_share * stream.max_tokens >= 2 * _FEWEST_BATCH_EVENTS
        if self._streaming < self._fewest_streams or not is_long:
            return 1
        weight = max(self._streaming, FEWEST_STREAMS) // SAMPLED_STREAMS
        if self._random.random() * weight < 1:
            return weight
        self._batched.add(stream)
        return 0

    def stream_ended(self, stream: "StreamBatches", events: int | None) -> None:
        """`events` is None if we ended the stream ourselves, which says nothing about the length of others."""
        had_enough_streams, expected_share = self.has_enough_streams, self.expected_share
        self._streaming -= 1
        self._batched.discard(stream)
        if events:
            self._learn_length(events, stream.max_tokens)
        if self.expected_share < _MARGIN * expected_share or had_enough_streams > self.has_enough_streams:
            self.read_all_batches()

    def read_all_batches(self) -> None:
        for stream in self._batched:
            stream.wake()

    def _learn_length(self, events: int, max_tokens: int) -> None:
        is_full = abs(events - max_tokens) <= 1
        self._lowest_share = min(self._lowest_share, events / max_tokens * (1 if is_full else _MARGIN))
        self._replies += 1
        if self._replies % _REPLIES_PER_ROUND == 0:
            self._lowest_share_before, self._lowest_share = self._lowest_share, math.inf


class StreamBatches:
    """Plans the reads of one stream."""

    def __init__(self, policy: BatchPolicy, max_tokens: int | None) -> None:
        self.max_tokens = max_tokens or 1
        self.weight = 1
        """How many streams this one's gaps stand for: 1 without sampling, and 0 if it is read in batches."""
        self.wake: Callable[[], None] = lambda: None
        """Makes the reader read what has come, and plan again."""
        self._policy = policy
        self._has_begun = False
        self._baseline: tuple[int, int, float] | None = None
        """The events, the bytes and the time when the answer began."""

    def next_batch_bytes(self, reply: Reply, body_bytes: int, now: float) -> int:
        """How many bytes may arrive before this is asked again, or ORDINARY_READS to time each token from here on."""
        times, policy = reply.output_times, self._policy
        if not times:
            return NEXT_READ
        if not self._has_begun:
            self._has_begun, self.weight = True, policy.stream_began(self)
        if self.weight or (policy.times_answer and reply.first_answer_at is None) or not policy.has_enough_streams:
            return ORDINARY_READS
        self._baseline = events_before, bytes_before, began = self._baseline or (len(times), body_bytes, times[-1])
        if (events := len(times) - events_before) >= _TAIL_EVENTS and times[-1] > began:
            policy.event_bytes, policy.gap_s = (body_bytes - bytes_before) / events, (times[-1] - began) / events
        # The token that ends a stall is read alone, so that the stall has its true length.
        if not policy.gap_s or now - times[-1] > max(_SHORTEST_STALL_S, 3 * policy.gap_s):
            return NEXT_READ
        tail = max(_TAIL_EVENTS, _TAIL_S / policy.gap_s)
        batch = policy.expected_share * self.max_tokens - len(times) - tail
        if min(batch, LONGEST_BATCH_S / policy.gap_s) < _FEWEST_BATCH_EVENTS:
            return ORDINARY_READS
        # HTTP and TLS add to the body's bytes, so a batch fills a little early, which is the safe side.
        return min(int(batch * policy.event_bytes), _MOST_BATCH_BYTES)

    def end(self, events: int | None) -> None:
        if self._has_begun:
            self._has_begun = False
            self._policy.stream_ended(self, events)


def first_answer_at(reply: Reply) -> float | None:
    """For a stream that was read in batches. If reasoning ended within one, its events share its time evenly."""
    at, times, position = reply.first_answer_at, reply.output_times, len(reply.reasoning)
    if at is None:
        return None
    first, beyond = bisect_left(times, at), bisect_right(times, at)
    if not 0 < first <= position < beyond:
        return at
    return times[first - 1] + (at - times[first - 1]) * (position - first + 1) / (beyond - first)
