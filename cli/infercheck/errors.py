"""Failures that end a command with a message instead of a traceback."""

import os


class InfercheckError(Exception):
    exit_code = 3

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class InputError(InfercheckError):
    """The user's flags or files are at fault."""

    exit_code = 2


class CouldNotTell(InfercheckError):
    """No verdict is possible: the server is unreachable, unrecognised or refuses the key, or this machine failed."""


class NotReady(InfercheckError):
    """The server answers, but says that it cannot serve, or did not become ready in time."""

    exit_code = 1


def own_failure(error: Exception) -> CouldNotTell:
    """For an exception that nothing expected. With INFERCHECK_DEBUG set it is raised again, to show where."""
    if os.environ.get("INFERCHECK_DEBUG"):
        raise error
    hint = None if isinstance(error, OSError) else "This is a bug. INFERCHECK_DEBUG=1 shows where."
    return CouldNotTell(f"{type(error).__name__}: {error}", hint)
