"""One request that the workload wants sent."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from infercheck.inputs.expected import ExpectedAnswer
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import field_paths
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.reply import Reply

_ENDS_A_FORCED_REPLY = re.compile("stop|format|grammar|schema|guided|structured|regex|ebnf|tool")
"""Parts of the names of request fields that may rightly end a reply before its forced length."""


def may_end_early(fields: Mapping[str, Any]) -> bool:
    return fields.get("ignore_eos") is False or any(map(_ENDS_A_FORCED_REPLY.search, field_paths(fields)))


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
    row: str | None = None
    """Where it stands in the user's file."""
    may_end_early: bool = False
    """It is one of the user's own requests, and its length is not forced although those of others are."""
    cancel_after_s: float | None = None
    expected: tuple[ExpectedAnswer, ...] = ()
    """The workload's `expect`, and its row's."""
    pause_s: float | None = None
    """The wait before this turn, if it is not the stage's think time."""
    content: bytes | None = None
    """The request's body, if it was encoded ahead."""
    follow_up: "Callable[[Reply], Call | None] | None" = None
    """Gives the conversation's next turn, or None if this reply ends it."""
