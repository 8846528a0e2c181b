"""How much a generated reply may hold, judged by what its request asked for."""

from dataclasses import dataclass

from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.reply import Reply

ALWAYS_ALLOWED_BYTES = 256 << 10
"""No reply of this size is over its limit, so most are never measured."""

_TOKENS_WITHOUT_A_LIMIT = 128_000
_SPARE_TOKENS = 16_000
"""Some servers leave reasoning out of `max_tokens`, and some ignore it. Their replies still end."""
_CHARACTERS_PER_TOKEN = 32
_ALTERNATIVES_PER_TOKEN = 24
_SPARE_BYTES = 2 << 20
_UNPARSED_BYTES_PER_TOKEN = 4 << 10
"""Enough for twenty log probabilities, or a token of audio."""
_ECHO_FACTOR = 64
"""A reply may repeat its prompt, with log probabilities."""


@dataclass(frozen=True, slots=True)
class ReplyLimit:
    tokens: int
    request_bytes: int

    @classmethod
    def of(cls, protocol: Protocol, request: Request) -> "ReplyLimit":
        choices, prompts = get_field(request.body, "n"), get_field(request.body, "prompt")
        replies = max(choices if isinstance(choices, int) else 1, 1)
        replies *= len(prompts) if isinstance(prompts, list) and prompts and not isinstance(prompts[0], int) else 1
        return cls(replies * (protocol.max_tokens_in(request) or _TOKENS_WITHOUT_A_LIMIT), len(request.content()))

    def excess(self, reply: Reply, unparsed_bytes: int) -> str | None:
        """Says how the reply has outgrown the request, if it has. It takes time in proportion to the reply."""
        tokens = self.tokens + _SPARE_TOKENS
        texts = (*reply.pieces, *reply.reasoning, *reply.other_choices.values())
        characters = sum(map(len, texts)) + sum(len(c.name) + len(c.arguments) for c in reply.tool_calls.values())
        if max(len(reply.output_times), len(reply.tool_calls), len(reply.deviations)) > 2 * tokens:
            found = f"{2 * tokens:,} events"
        elif characters > (most := _CHARACTERS_PER_TOKEN * tokens + self.request_bytes):
            found = f"{most:,} characters"
        elif len(reply.logprobs) + sum(reply.logprob_counts) > _ALTERNATIVES_PER_TOKEN * tokens + self.request_bytes:
            found = f"{_ALTERNATIVES_PER_TOKEN * tokens:,} log probabilities"
        elif unparsed_bytes > (most := self._most_unparsed_bytes):
            found = f"{most >> 20} MiB in one body or event"
        else:
            return None
        return f"the reply went on past {found}, far more than its request asked for"

    @property
    def _most_unparsed_bytes(self) -> int:
        return _SPARE_BYTES + _UNPARSED_BYTES_PER_TOKEN * self.tokens + _ECHO_FACTOR * self.request_bytes
