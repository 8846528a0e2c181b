"""What a run may spend on servers that may bill for it. `Sender` pays for every request from here."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from infercheck.results.probe import CheckRun

DEFAULT_TOKENS = 190_000
"""Under 200,000 by a margin, because what a request costs is known only once it has been answered."""

_KEPT_FOR_SHORT_PROMPTS = 30_000
_KEPT_FOR_LIVENESS = 5_000
_SHORT_PROMPT_TOKENS = 2_000
_LIVENESS_TOKENS = 200


class Expense(NamedTuple):
    """A request that is about to be sent."""

    tokens: int
    is_essential: bool = False
    """If it is small, it may take the last tokens: it finds a route, or shows that the server still answers."""
    may_be_refused: bool = False
    will_be_refused: bool = False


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

    def reserve(self, expense: Expense) -> int | None:
        """Returns the tokens that were set aside, or None if the request must not be sent."""
        with self._lock:
            if expense.is_essential and expense.tokens <= _LIVENESS_TOKENS:
                is_affordable = not self.is_spent
            else:
                is_affordable = self.affords(expense.tokens, expense.may_be_refused)
            if is_affordable:
                self.spent += expense.tokens
                return expense.tokens
            return 0 if expense.will_be_refused and not self.is_spent else None

    def settle(self, reserved: int, cost: int) -> None:
        with self._lock:
            self.spent += cost - reserved


def left_out_note(budget: TokenBudget, runs: Iterable[CheckRun]) -> str:
    checks = sorted({run.check for run in runs if "--prompt-budget" in (run.note or "")})
    whose = f" ({', '.join(checks)})" if checks else ""
    return (
        f"This server may bill for tokens, so the run was held to {budget.limit:,} and left out some long prompts"
        f"{whose}. Allow more with --prompt-budget N."
    )
