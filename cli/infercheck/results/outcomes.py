"""The ways in which a request can end. Results and gates use the values."""

from enum import StrEnum


class Outcome(StrEnum):
    OK = "ok"
    """A whole reply with output."""
    CANCELLED = "cancelled"
    """The client disconnected on purpose."""
    HTTP_ERROR = "http_error"
    """An error status."""
    STREAM_ERROR = "stream_error"
    """An error under a success status, streamed or not."""
    TRUNCATED = "truncated"
    """A reply without a proper ending, or one that was cut well short of a forced length."""
    SERVER_ENDED = "server_ended"
    """The server ended the reply for a reason of its own, such as a content filter or a time limit."""
    EMPTY = "empty"
    """A success status with no output."""
    MALFORMED = "malformed"
    """A reply that cannot be parsed, or that is far larger than was asked for."""
    INVALID_OUTPUT = "invalid_output"
    """A well-formed reply whose content is never right, such as invalid JSON where JSON was asked for."""
    UNEXPECTED = "unexpected"
    """A reply that does not meet the workload's or its row's `expect`."""
    TIMEOUT = "timeout"
    """One of the scenario's `timeouts` ran out."""
    CONNECTION = "connection"
    """No connection, or a broken one."""
    CLIENT = "client"
    """This machine failed, for example by running out of files or ports."""
    UNFINISHED = "unfinished"
    """Still running when the stage's drain time ran out."""
    DROPPED = "dropped"
    """Never sent, because `max_in_flight` was reached."""


FAILURE_CLASSES = tuple(outcome.value for outcome in Outcome if outcome not in (Outcome.OK, Outcome.CANCELLED))
ANSWERED = (Outcome.OK, Outcome.INVALID_OUTPUT, Outcome.UNEXPECTED, Outcome.SERVER_ENDED)
"""The server delivered a reply, right or wrong."""
UNAVAILABLE = (Outcome.HTTP_ERROR, Outcome.STREAM_ERROR, Outcome.TRUNCATED, Outcome.TIMEOUT, Outcome.CONNECTION)
"""The server, or the way to it, failed."""
NOT_SENT = (Outcome.CLIENT, Outcome.DROPPED)

RATE_LIMITED = 429
_REFUSALS = (400, 413, 422, RATE_LIMITED)


def is_turned_away(outcome: Outcome, status: int | None) -> bool:
    """The server is up, and declined the request for what it held or for its sender's quota."""
    return outcome == Outcome.HTTP_ERROR and status in _REFUSALS
