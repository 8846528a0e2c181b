"""Saves and prints a result."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from infercheck.commands.console import page_width, show, show_error, wants_colour
from infercheck.errors import InfercheckError, InputError
from infercheck.reports.files import FILES, render_json
from infercheck.reports.markdown import render_markdown
from infercheck.reports.terminal import render_terminal
from infercheck.results.redaction import redact
from infercheck.results.store import AnyResult, write_atomically


class NotSaved(InfercheckError):
    """A fault in the endpoint outranks our own, so a failed run keeps its exit code."""

    def __init__(self, message: str, result: AnyResult) -> None:
        super().__init__(message, "Free some space, or name another folder with --out.")
        self.exit_code = 1 if result.verdict == "fail" else 3


def prepare_out(folder: Path, hint: str = "Name another with --out.") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\n")
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to the folder {folder}: {reason}", hint) from None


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
            show_error(f"Saved in {saved_in}")
    else:
        show(render_terminal(result, page_width(), wants_colour(), saved_in))
    if failure:
        raise NotSaved(failure, result)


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
            show_error(f"Could not append to GITHUB_STEP_SUMMARY: {error.strerror}.")
