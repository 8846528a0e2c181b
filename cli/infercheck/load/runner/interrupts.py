"""Counts Ctrl-C while stages run, because an exception at an arbitrary moment could lose records.

Python raises KeyboardInterrupt only in the main thread. So the stages run in another one, and the caller's thread only
waits and counts. No signal handler is needed.
"""

from collections.abc import Callable
from typing import TypeVar

from infercheck.threads import Background

T = TypeVar("T")

_POLL_INTERVAL_S = 0.1


class Interrupts:
    def __init__(self) -> None:
        self.count = 0
        """After the first, requests in flight get a short time to end. After the second they are abandoned."""

    def shield(self, work: Callable[[], T]) -> T:
        """Runs `work` to its end. It is expected to watch `count`, and to end early if that rises."""
        running = Background(work)
        while True:
            try:
                if running.wait(_POLL_INTERVAL_S):
                    break
            except KeyboardInterrupt:
                self.count += 1
            except BaseException:
                # The caller's own signal handler raised, as a test's timeout does.
                self.count += 2
                running.wait()
                raise
        result = running.result()
        if self.count:
            # It came too late for `work` to notice, but the caller still wants to stop.
            raise KeyboardInterrupt
        return result

    def unless_interrupted(self, work: Callable[[], T]) -> T | None:
        """Returns what `work` does, or None as soon as there is an interrupt."""
        if self.count:
            return None
        running = Background(work)
        while not running.wait(_POLL_INTERVAL_S):
            if self.count:
                return None
        return running.result()
