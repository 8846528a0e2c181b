"""Writes to standard output and error, whatever they are connected to."""

import logging
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from infercheck.errors import CouldNotTell
from infercheck.reports.text import one_line, printable, without_runner_commands
from infercheck.results.events import Event, Listener, Status
from infercheck.results.redaction import redact

_WIDEST = 100
_LOG_WIDTH = 80
_LOG_INTERVAL_S = 10


def page_width() -> int:
    return min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else _LOG_WIDTH


def wants_colour() -> bool:
    return _is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")


def show(text: str) -> None:
    """Writes to standard output. A reader that left early, as `head` does, is no failure."""
    error = _write(sys.stdout, text)
    if error is not None and not isinstance(error, BrokenPipeError):
        raise CouldNotTell(f"cannot write to standard output: {error.strerror}")


def show_error(text: str) -> None:
    """Writes a line to standard error. It may quote a server."""
    _write(sys.stderr, without_runner_commands(printable(redact(text))) + "\n")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show_error(self.format(record))


def log_to_stderr() -> None:
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("infercheck")
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG)


@contextmanager
def progress() -> Iterator[Listener]:
    """Shows a run's status as one line on standard error, rewritten in place. A log gets a plain line now and then."""
    live = _is_terminal(sys.stderr) and not logging.getLogger("infercheck").isEnabledFor(logging.DEBUG)
    next_line_at = 0.0

    def clear() -> None:
        if live:
            _write(sys.stderr, "\r\x1b[K")

    def show_event(event: Event) -> None:
        nonlocal next_line_at
        if not isinstance(event, Status):
            clear()
            show_error(event.message)
        elif live:
            line = one_line(event.message, max(shutil.get_terminal_size().columns - 1, 20))
            _write(sys.stderr, f"\r{line}\x1b[K")
        elif time.monotonic() >= next_line_at:
            next_line_at = time.monotonic() + _LOG_INTERVAL_S
            show_error(one_line(event.message, 200))

    try:
        yield show_event
    finally:
        clear()


def replace_closed_streams() -> None:
    """Opens the null device for each closed standard stream. Otherwise the next file opened would take its place."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            nowhere = os.open(os.devnull, os.O_RDWR)
            os.dup2(nowhere, number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _write(stream: TextIO, text: str) -> OSError | None:
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, errors="backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        # Python flushes again at exit, and would then print a traceback and change the exit code.
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        return error
    return None
