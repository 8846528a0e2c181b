"""Turns SIGINT and SIGTERM into one exception, so that both save what was measured."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import NoReturn

_ENDING = (signal.SIGINT, signal.SIGTERM)
_NUDGE_INTERVAL_S = 0.05

_received: list[int] = []


def install() -> None:
    _received.clear()
    for number in _ENDING:
        signal.signal(number, _interrupt)
    if os.name == "posix":
        _start_nudging()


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


@cache
def _start_nudging() -> None:
    """Python handles a signal only while the main thread runs. One that lands just as it blocks would wait with it."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    # SIGURG is ignored by default, so a nudge does no harm once the interpreter has dropped its handlers.
    signal.signal(signal.SIGURG, lambda *_: None)
    threading.Thread(target=_nudge_until_handled, args=(reader, threading.get_ident()), daemon=True).start()


def _nudge_until_handled(arrivals: int, main_thread: int) -> None:
    arrived = 0
    while number := os.read(arrivals, 1):
        arrived += number[0] in _ENDING
        if len(_received) < arrived:
            time.sleep(_NUDGE_INTERVAL_S)
            # The nudge arrives on the pipe too, which brings the next round.
            signal.pthread_kill(main_thread, signal.SIGURG)
