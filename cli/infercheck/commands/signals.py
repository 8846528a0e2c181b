"""Turns SIGINT and SIGTERM into one exception, so that both save what was measured."""

import signal
from types import FrameType

_received: list[int] = []


class Interrupted(KeyboardInterrupt):
    pass


def install() -> None:
    _received.clear()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)


def exit_code(verdict_code: int) -> int:
    return 128 + _received[0] if _received else verdict_code


def _interrupt(number: int, _frame: FrameType | None) -> None:
    _received.append(number)
    raise Interrupted
