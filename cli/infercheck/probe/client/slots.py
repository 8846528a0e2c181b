"""Limits how many of a probe's requests are in flight, and lets one be sent with no other."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_IN_FLIGHT = 4
"""Requests in flight at once, unless the model has shown that it takes more."""


class Slots:
    def __init__(self) -> None:
        self._widths: dict[str, int] = {}
        self._changed = threading.Condition()
        self._taken = self._waiting_to_be_alone = 0
        self._is_alone = False

    def batches(self, model: str) -> bool:
        """Whether the model has answered several requests at once in about the time of one."""
        return model in self._widths

    def width(self, model: str) -> int:
        return self._widths.get(model, MAX_IN_FLIGHT)

    def widen(self, model: str, width: int) -> None:
        self._widths[model] = width

    def narrow(self, model: str) -> None:
        """The model has turned away, or failed, a request that had company."""
        if self.batches(model):
            self._widths[model] = MAX_IN_FLIGHT

    @contextmanager
    def shared(self, model: str) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(
                lambda: not (self._is_alone or self._waiting_to_be_alone) and self._taken < self.width(model)
            )
            self._taken += 1
        try:
            yield
        finally:
            with self._changed:
                self._taken -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """All who wait to be alone go before any shared request, so that the others are waited for only once."""
        with self._changed:
            self._waiting_to_be_alone += 1
            try:
                self._changed.wait_for(lambda: not (self._is_alone or self._taken))
            finally:
                self._waiting_to_be_alone -= 1
            self._is_alone = True
        try:
            yield
        finally:
            with self._changed:
                self._is_alone = False
                self._changed.notify_all()
