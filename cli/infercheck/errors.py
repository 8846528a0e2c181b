"""Failures that end a command with a message instead of a traceback.

A message follows "error: ", so it starts in lower case and has no full stop. A hint is made of whole sentences. If it
ends in a command or an example, the last full stop is left out so that the text can be copied.
"""

import os
from collections.abc import Iterable
from difflib import get_close_matches


class InfercheckError(Exception):
    exit_code = 3

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    @property
    def with_hint(self) -> str:
        return f"{self.message}. {self.hint}" if self.hint else self.message


class InputError(InfercheckError):
    """The user's flags or files are at fault."""

    exit_code = 2


class CouldNotTell(InfercheckError):
    """No verdict is possible: the server is unreachable, unrecognised or refuses the key, or this machine failed."""


class NotReady(InfercheckError):
    """The server answers, but says that it cannot serve, or did not become ready in time."""

    exit_code = 1


def did_you_mean(typed: str, known: Iterable[str]) -> str | None:
    close = get_close_matches(typed, list(known), n=1)
    return f"Did you mean {close[0]}?" if close else None


def own_failure(error: Exception) -> CouldNotTell:
    """Wraps an unexpected exception. With INFERCHECK_DEBUG set, the exception is raised again to show its traceback."""
    if os.environ.get("INFERCHECK_DEBUG"):
        raise error
    if isinstance(error, MemoryError):
        return CouldNotTell("this machine ran out of memory", "Use smaller files or fewer users, or give it more.")
    hint = None if isinstance(error, OSError) else "This is a bug. INFERCHECK_DEBUG=1 shows where."
    return CouldNotTell(f"{type(error).__name__}: {error}", hint)
