"""Why a generation ended, in terms common to all protocols. Results and gates use the values."""

from enum import StrEnum


class Finish(StrEnum):
    STOP = "stop"
    LENGTH = "length"
    TOOL_CALL = "tool_call"
    CONTENT_FILTER = "content_filter"
    INTERRUPTED = "interrupted"
    """The server gave up for another reason of its own, such as a time limit."""
    OTHER = "other"
    """A reason that we do not know."""
