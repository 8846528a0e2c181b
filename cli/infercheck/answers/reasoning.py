"""Tells a model's reasoning from its answer, and says how many tokens to allow for it. Both commands use this."""

from infercheck.answers.markers import without_reasoning
from infercheck.protocols.core.reply import Reply

LEAST_ROOM, MOST_ROOM = 256, 2048
"""Tokens for a model that reasons before it answers."""


def most_room(context_tokens: int | None, tokens_in_time: float = MOST_ROOM) -> int:
    """As many tokens as reasoning may need, within half the context and what the model writes before the timeout."""
    return int(min(MOST_ROOM, max(tokens_in_time, LEAST_ROOM), context_tokens // 2 if context_tokens else MOST_ROOM))


def has_reasoning(reply: Reply) -> bool:
    """Reasoning comes in a field of its own, in the text, or only as a count of tokens."""
    return bool(reply.reasoning) or reply.declares_reasoning or without_reasoning(reply.text) != reply.text


def has_only_reasoning(reply: Reply) -> bool:
    """Qwen3 and others write a blank line between their reasoning and their answer."""
    return has_reasoning(reply) and not reply.tool_calls and not without_reasoning(reply.text).strip()
