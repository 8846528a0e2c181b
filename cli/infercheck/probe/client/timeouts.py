"""Tells which of the requests that a check looked at timed out. Such a check has not seen enough to pass."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from infercheck.probe.client.observation import Observation

_timeouts: ContextVar[list[Observation]] = ContextVar("timeouts")


@contextmanager
def collecting_timeouts() -> Iterator[list[Observation]]:
    timeouts: list[Observation] = []
    token = _timeouts.set(timeouts)
    try:
        yield timeouts
    finally:
        _timeouts.reset(token)


def note_timeouts(observations: Iterable[Observation]) -> None:
    _timeouts.get([]).extend(observation for observation in observations if observation.hung)
