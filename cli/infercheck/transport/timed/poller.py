"""Reads every ready socket in one loop, with no greenlet switch."""

import select
import time
import typing
from bisect import bisect
from collections import Counter, deque
from typing import Any

from gevent import get_hub, monkey

_TICK_S = 0.002
_LATE_S = 0.005
"""If the poller is away this long, one read may hold events that arrived separately."""

_PAUSE_S = 0.05
_MOST_PAUSES = 1000

_BUSY_REQUESTS = 256
"""With this many requests in flight, polling on a timer is cheaper than waking for each arrival."""

_READ = 1
_MOST_ABSENCE_MARKS = 100_000


class Reader(typing.Protocol):
    def read(self) -> None: ...

    def expect_close(self) -> None: ...


class Poller:
    """For systems without epoll: the event loop calls each reader."""

    def __init__(self) -> None:
        self.delays: Counter[float] = Counter()
        """Milliseconds by which polls were overdue, weighted by the reads that waited for them."""
        self.pauses: deque[tuple[float, float]] = deque(maxlen=_MOST_PAUSES)
        """From when to when this process stood still with requests in flight."""
        self.last_arrival: float | None = None
        """When bytes last arrived, or the wait for them began. None unless this poller counts its reads."""
        self._loop = get_hub().loop
        self._absences: list[float] = []
        """The start and end times of the poller's long absences, alternating."""
        self._watchers: dict[int, Any] = {}
        self._tick = self._loop.timer(_TICK_S, _TICK_S)
        self._polled = 0.0
        self._requests = 0

    def add(self, descriptor: int, reader: Reader) -> None:
        self._watchers[descriptor] = self._loop.io(descriptor, _READ)
        self._watchers[descriptor].start(reader.read)

    def remove(self, descriptor: int) -> None:
        watcher = self._watchers.pop(descriptor)
        watcher.stop()
        watcher.close()

    def request_began(self) -> None:
        self._requests += 1
        if self._requests == 1:
            self._polled = time.monotonic()
            self._tick.start(self.poll, update=True)

    def request_ended(self) -> None:
        self._requests -= 1
        if not self._requests:
            self._tick.stop()

    def timer(self, seconds: float) -> Any:
        """Its `again(callback)` starts the wait anew, for far less than a greenlet's timeout costs."""
        return self._loop.timer(seconds, seconds)

    def catch_up(self) -> None:
        """Call between pieces of work: gevent may run dozens of greenlets before it looks at a socket again."""

    def poll(self) -> None:
        # Reads are not counted here, so an absence weighs as much as the ticks that it spans.
        self._note_absence(max(1, round((time.monotonic() - self._polled) / _TICK_S)))

    def was_away(self, moment: float) -> bool:
        return bisect(self._absences, moment) % 2 == 1

    def _note_absence(self, reads: int) -> None:
        before, self._polled = self._polled, time.monotonic()
        if self._polled - before > _PAUSE_S and self._requests:
            self.pauses.append((before, self._polled))
        if reads and self._requests:
            absence_s = self._polled - before
            self.delays[round(max(absence_s - _TICK_S, 0) * 1000, 1)] += reads
            if absence_s > _LATE_S:
                self._absences += before, self._polled
                if len(self._absences) > _MOST_ABSENCE_MARKS:
                    del self._absences[: _MOST_ABSENCE_MARKS // 2]


class EpollPoller(Poller):
    """Edge-triggered, which spares the kernel a second look at each socket: a reader is told of an arrival once."""

    def __init__(self) -> None:
        super().__init__()
        self._readers: list[Any] = []
        """By descriptor."""
        self._epoll = monkey.get_original("select", "epoll")()
        self._arrivals = self._loop.io(self._epoll.fileno(), _READ, ref=False)
        self._arrivals.start(self.poll)

    def add(self, descriptor: int, reader: Reader) -> None:
        self._epoll.register(descriptor, select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLET)
        self._readers += [None] * (descriptor + 1 - len(self._readers))
        self._readers[descriptor] = reader

    def remove(self, descriptor: int) -> None:
        self._epoll.unregister(descriptor)
        self._readers[descriptor] = None

    def request_began(self) -> None:
        super().request_began()
        if self._requests == 1:
            self.last_arrival = self._polled
        if self._requests == _BUSY_REQUESTS:
            self._arrivals.stop()

    def request_ended(self) -> None:
        super().request_ended()
        if self._requests == _BUSY_REQUESTS - 1:
            self._arrivals.start(self.poll)

    def catch_up(self) -> None:
        if time.monotonic() - self._polled > _TICK_S:
            self.poll()

    def poll(self) -> None:
        readers = self._readers
        ready = self._epoll.poll(0, len(readers) + 1)
        self._note_absence(len(ready))
        if ready:
            self.last_arrival = self._polled
        for descriptor, events in ready:
            if events == _READ:
                readers[descriptor].read()
            else:
                readers[descriptor].expect_close()


def best_poller() -> Poller:
    try:
        return EpollPoller()
    except AttributeError:
        return Poller()
