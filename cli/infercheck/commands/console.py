"""Writes to standard output and error, whatever they are connected to."""

import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from infercheck.errors import CouldNotTell
from infercheck.reports.text import one_line, printable, without_runner_commands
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
def progress() -> Iterator[Callable[[str], None]]:
    """One line on standard error that is rewritten in place. A log gets a plain line now and then instead."""
    live = _is_terminal(sys.stderr) and not logging.getLogger("infercheck").isEnabledFor(logging.DEBUG)
    next_line_at = 0.0

    def say(text: str) -> None:
        nonlocal next_line_at
        if live:
            line = one_line(redact(text), max(shutil.get_terminal_size().columns - 1, 20))
            _write(sys.stderr, f"\r{line}\x1b[K")
        elif time.monotonic() >= next_line_at:
            next_line_at = time.monotonic() + _LOG_INTERVAL_S
            show_error(one_line(redact(text), 200))

    try:
        yield say
    finally:
        if live:
            _write(sys.stderr, "\r\x1b[K")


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
