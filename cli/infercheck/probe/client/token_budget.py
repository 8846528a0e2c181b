"""What a run may spend on servers that may bill for it. `Sender` pays for every request from here."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose
from infercheck.results.probe import CheckRun

DEFAULT_TOKENS = 190_000
"""Under 200,000 by a margin, because what a request costs is known only once it has been answered."""

_KEPT_FOR_SHORT_PROMPTS = 30_000
_KEPT_FOR_LIVENESS = 5_000
_SHORT_PROMPT_TOKENS = 2_000
_LIVENESS_TOKENS = 200
_BYTES_PER_TOKEN = 3
"""English has four. JSON and code have fewer."""
_MEDIA_TOKENS = 1_500


class OverBudget(Inconclusive):
    def __init__(self, tokens: int) -> None:
        super().__init__(f"a prompt of about {tokens:,} tokens does not fit in what is left of --prompt-budget")


@dataclass
class TokenBudget:
    """Counts prompt and output tokens, over all the targets of a run. Any thread may use it."""

    limit: int = DEFAULT_TOKENS
    spent: int = 0
    """With the estimates of the requests in flight."""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def allowing(cls, prompt_budget: int | None) -> "TokenBudget":
        return cls(max(DEFAULT_TOKENS, (prompt_budget or 0) + _KEPT_FOR_SHORT_PROMPTS))

    @property
    def is_spent(self) -> bool:
        """Not even a known-good request is left, without which no failure can be blamed on anything."""
        return self.limit - self.spent < _LIVENESS_TOKENS

    def affords(self, tokens: int, may_be_refused: bool = False) -> bool:
        """A long prompt gets at most half of what is left, so that one model or check cannot starve the others."""
        left = self.limit - self.spent - _KEPT_FOR_LIVENESS
        if tokens <= _SHORT_PROMPT_TOKENS or may_be_refused:
            return tokens <= left
        return 2 * tokens <= left - _KEPT_FOR_SHORT_PROMPTS

    def reserve(self, attempt: Attempt) -> int:
        """Raises OverBudget, or returns what was set aside."""
        tokens = estimated_tokens(attempt)
        with self._lock:
            if attempt.purpose is Purpose.OWN and tokens <= _LIVENESS_TOKENS:
                is_affordable = self.spent + tokens <= self.limit
            else:
                is_affordable = self.affords(tokens, attempt.overflows)
            if not (is_affordable or (attempt.will_be_refused and self.spent < self.limit)):
                raise OverBudget(tokens)
            reserved = tokens if is_affordable else 0
            self.spent += reserved
        return reserved

    def settle(self, reserved: int, cost: int) -> None:
        with self._lock:
            self.spent += cost - reserved


def estimated_tokens(attempt: Attempt) -> int:
    if attempt.prompt_tokens is not None:
        return attempt.prompt_tokens
    tokens, spec = len(attempt.request.content()) // _BYTES_PER_TOKEN, attempt.spec
    media = spec and bool(spec.audio) + sum(len(message.images) for message in spec.messages)
    # The bytes of an image say little about its tokens.
    return min(tokens, media * _MEDIA_TOKENS) if media else tokens


def billed_tokens(observation: Observation) -> int:
    """An error costs nothing. A request that we gave up on was probably read to its end."""
    exchange, reply = observation.exchange, observation.reply
    is_an_error = exchange.status is not None and not exchange.succeeded
    if is_an_error or observation.unreachable or (reply.error_form and not reply.has_output):
        return 0
    counted = max(reply.prompt_tokens or 0, 0) or estimated_tokens(observation.attempt)
    return max(counted, observation.attempt.prompt_tokens or 0) + observation.generated_tokens


def left_out_note(budget: TokenBudget, runs: Iterable[CheckRun]) -> str:
    checks = sorted({run.check for run in runs if "--prompt-budget" in (run.note or "")})
    whose = f" ({', '.join(checks)})" if checks else ""
    return (
        f"This server may bill for tokens, so the run was held to {budget.limit:,} and left out some long prompts"
        f"{whose}. Allow more with --prompt-budget N."
    )
