"""Failures that end a command with a message instead of a traceback."""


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
