"""Saves and prints a result, and shows progress while it is being made."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from pydantic import BaseModel

from infercheck.errors import CouldNotTell, InfercheckError, InputError
from infercheck.reports.files import FILES, render_json
from infercheck.reports.markdown import render_markdown
from infercheck.reports.terminal import render_terminal
from infercheck.reports.text import one_line, without_runner_commands
from infercheck.results.redaction import redact
from infercheck.results.store import AnyResult, write_atomically

_WIDEST = 100
_LOG_INTERVAL_S = 10


class NotSaved(InfercheckError):
    """A fault in the endpoint outranks our own, so a failed run keeps its exit code."""

    def __init__(self, message: str, result: AnyResult) -> None:
        super().__init__(message, "Free some space, or name another folder with --out.")
        self.exit_code = 1 if result.verdict == "fail" else 3


def prepare_out(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\n")
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to the folder {folder}: {reason}", "Name another with --out.") from None


def publish(
    result: AnyResult, out: Path | None, as_json: bool, render: Callable[[AnyResult], str] | None = None
) -> None:
    """Prints the terminal report, the JSON, or what `render` makes. If saving failed, raises NotSaved after that."""
    result = _scrubbed(result)
    failure = None if out is None else _save(result, out)
    _append_step_summary(result)
    saved_in = None if out is None or failure else str(out)
    if as_json or render:
        show((render or render_json)(result))
        if saved_in:
            _write(sys.stderr, f"Saved in {one_line(saved_in)}\n")
    else:
        width = min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else 80
        show(render_terminal(result, width, _is_terminal(sys.stdout) and not os.environ.get("NO_COLOR"), saved_in))
    if failure:
        raise NotSaved(failure, result)


def show(text: str) -> None:
    """Writes to standard output. A reader that left early, as `head` does, is no failure."""
    error = _write(sys.stdout, text)
    if error is not None and not isinstance(error, BrokenPipeError):
        raise CouldNotTell(f"cannot write to standard output: {error.strerror}")


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """One line on standard error that is rewritten in place. A log gets a plain line now and then instead."""
    live = _is_terminal(sys.stderr)
    next_line_at = 0.0

    def say(text: str) -> None:
        nonlocal next_line_at
        if live:
            line = one_line(redact(text), max(shutil.get_terminal_size().columns - 1, 20))
            _write(sys.stderr, f"\r{line}\x1b[K")
        elif time.monotonic() >= next_line_at:
            next_line_at = time.monotonic() + _LOG_INTERVAL_S
            _write(sys.stderr, without_runner_commands(f"{one_line(redact(text), 200)}\n"))

    try:
        yield say
    finally:
        if live:
            _write(sys.stderr, "\r\x1b[K")


def _scrubbed(value: Any) -> Any:
    """The last guard: no text keeps a key, or a lone surrogate, which no file could hold."""
    if isinstance(value, str):
        return redact(value).encode(errors="backslashreplace").decode()
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: _scrubbed(field) for name, field in value})
    if isinstance(value, dict):
        return {_scrubbed(key): _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_scrubbed, value))
    return value


def _save(result: AnyResult, folder: Path) -> str | None:
    """Returns what went wrong."""
    for name, render in FILES.items():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, render(result))
        except OSError as error:
            return f"cannot save {folder / name}: {error.strerror}"
    return None


def _append_step_summary(result: AnyResult) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8") as summary:
                summary.write(f"\n{render_markdown(result)}")
        except OSError as error:
            _write(sys.stderr, f"Could not append to GITHUB_STEP_SUMMARY: {error.strerror}.\n")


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
