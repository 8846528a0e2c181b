"""One request that the workload wants sent."""

from collections.abc import Callable
from dataclasses import dataclass

from infercheck.inputs.expected import ExpectedAnswer
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.reply import Reply


@dataclass(slots=True)
class Call:
    number: int
    """Its number within the stage. The turns of a conversation share one number."""
    part: int
    protocol: Protocol
    request: Request
    turn: int = 0
    asked_prompt_tokens: int | None = None
    asked_output_tokens: int | None = None
    items: int | None = None
    audio_s: float | None = None
    """The length of the recording in the request."""
    cancel_after_s: float | None = None
    expected: tuple[ExpectedAnswer, ...] = ()
    """The workload's `expect`, and its row's."""
    pause_s: float | None = None
    """The wait before this turn, if it is not the stage's think time."""
    follow_up: "Callable[[Reply], Call | None] | None" = None
    """Gives the conversation's next turn, or None if this reply ends it."""
