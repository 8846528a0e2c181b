"""Reads every ready socket in one loop, with no greenlet switch."""

import time
import typing
from collections import Counter
from typing import Any

from gevent import get_hub, monkey

TICK_S = 0.002
LATE_S = 0.005
"""A read that comes this long after the previous poll may hold events that arrived apart."""

_BUSY_REQUESTS = 256
"""From here on a wake-up for each arrival costs more than it gains, and the tick alone drives the polls."""

_READ = 1


class Reader(typing.Protocol):
    def read(self) -> None: ...

    def mark_late(self) -> None: ...


class Poller:
    """For systems without epoll: the event loop calls each reader."""

    def __init__(self) -> None:
        self.delays: Counter[float] = Counter()
        """Milliseconds by which polls were overdue, weighted by the reads that waited for them."""
        self._loop = get_hub().loop
        self._readers: dict[int, Reader] = {}
        self._watchers: dict[int, Any] = {}
        self._tick = self._loop.timer(TICK_S, TICK_S)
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

    def catch_up(self) -> None:
        """Call between pieces of work: gevent may run dozens of greenlets before it looks at a socket again."""

    def poll(self) -> None:
        self._note_absence(1)

    def _note_absence(self, reads: int) -> float:
        now = time.monotonic()
        absence, self._polled = now - self._polled, now
        if reads and self._requests:
            self.delays[round(max(absence - TICK_S, 0) * 1000, 1)] += reads
        return absence


class EpollPoller(Poller):
    def __init__(self) -> None:
        super().__init__()
        self._epoll = monkey.get_original("select", "epoll")()
        self._arrivals = self._loop.io(self._epoll.fileno(), _READ, ref=False)
        self._arrivals.start(self.poll)

    def add(self, descriptor: int, reader: Reader) -> None:
        self._epoll.register(descriptor, _READ)
        self._readers[descriptor] = reader

    def remove(self, descriptor: int) -> None:
        self._epoll.unregister(descriptor)
        del self._readers[descriptor]

    def request_began(self) -> None:
        super().request_began()
        if self._requests == _BUSY_REQUESTS:
            self._arrivals.stop()

    def request_ended(self) -> None:
        super().request_ended()
        if self._requests == _BUSY_REQUESTS - 1:
            self._arrivals.start(self.poll)

    def catch_up(self) -> None:
        if time.monotonic() - self._polled > TICK_S:
            self.poll()

    def poll(self) -> None:
        readers = self._readers
        ready = self._epoll.poll(0, len(readers) + 1)
        if self._note_absence(len(ready)) < LATE_S:
            for descriptor, _ in ready:
                readers[descriptor].read()
        else:
            for descriptor, _ in ready:
                reader = readers[descriptor]
                reader.read()
                reader.mark_late()


def best_poller() -> Poller:
    try:
        return EpollPoller()
    except AttributeError:
        return Poller()
