"""Counts Ctrl-C and SIGTERM while stages run, because an exception at any moment could lose records."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class Interrupts:
    def __init__(self) -> None:
        self.count = 0
        self._handlers: dict[int, Any] = {}
        self._raising = False

    @contextmanager
    def held(self) -> Iterator[None]:
        if threading.current_thread() is threading.main_thread():
            numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(number))]
            self._handlers = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)

    @contextmanager
    def breaking(self) -> Iterator[None]:
        """A block within `held` that an interrupt ends at once."""
        try:
            self._raising = True
            yield
        except KeyboardInterrupt:
            pass
        finally:
            self._raising = False

    def _receive(self, number: int, frame: FrameType | None) -> None:
        try:
            self._handlers[number](number, frame)
        except KeyboardInterrupt:
            self.count += 1
            if self._raising:
                raise
