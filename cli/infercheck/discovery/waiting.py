"""Waits for a fresh deployment, or one scaled to zero, to serve."""

import time
from collections.abc import Callable
from typing import TypeVar

from infercheck.discovery.server import KeyRefused, NoSuchModel
from infercheck.errors import CouldNotTell, NotReady

T = TypeVar("T")

_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 2.0


def wait_for(attempt: Callable[[float], T], wait_s: float) -> tuple[T, float]:
    """Repeat `attempt`, which is told the time left, until it stops failing. Gives its value and the time taken."""
    started, pause_s = time.monotonic(), _FIRST_PAUSE_S
    while True:
        try:
            value = attempt(max(1.0, started + wait_s - time.monotonic()))
            return value, time.monotonic() - started
        except KeyRefused:
            raise
        except (CouldNotTell, NotReady, NoSuchModel) as error:
            left_s = started + wait_s - time.monotonic()
            if left_s <= 0:
                message = f"not ready after {wait_s:g} s: {error.message}"
                raise NotReady(message, "Read the server's log, or wait longer.") from error
        time.sleep(min(pause_s, left_s))
        pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)
