"""Turns SIGINT and SIGTERM into one exception, so that both save what was measured."""

import os
import signal
import sys
from contextlib import suppress
from types import FrameType
from typing import NoReturn

_received: list[int] = []


def install() -> None:
    _received.clear()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)


def leave(verdict_code: int) -> NoReturn:
    if not _received:
        sys.exit(verdict_code)
    # All is saved by now, and an ordinary exit would wait for the threads whose requests still hang.
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(128 + _received[0])


def _interrupt(number: int, _frame: FrameType | None) -> None:
    _received.append(number)
    raise KeyboardInterrupt
