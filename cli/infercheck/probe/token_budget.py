"""What a run may spend on servers that may bill for it. `Sender` pays for every request from here."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from infercheck.results.probe import CheckRun

DEFAULT_TOKENS = 190_000
"""Under 200,000 by a margin, because what a request costs is known only once it has been answered."""

_FOR_A_SECOND_OF_EXPLORING = 5_000
_FOR_ORDINARY_REQUESTS = 90_000
"""Added to --prompt-budget, which is about long prompts."""
_SMALLEST_SHARE = 8_000
"""Enough for a gentle probe of one target."""
_LIVENESS_SHARE, _SHORT_PROMPT_SHARE = 0.03, 0.15
_SHORT_PROMPTS_LEFT = 30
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
    """Counts the prompt and output tokens of a run, or of one target's share. Any thread may use it."""

    limit: int = DEFAULT_TOKENS
    spent: int = 0
    """With the estimates of the requests in flight."""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    is_chosen: bool = False
    """The user has set it, so one prompt may take all that is left."""

    @classmethod
    def allowing(cls, prompt_budget: int | None, explore_s: float | None = None) -> "TokenBudget":
        """--explore asks for traffic for a stated time, as a load test does, so it brings tokens of its own."""
        if prompt_budget is None:
            return cls(DEFAULT_TOKENS + round((explore_s or 0) * _FOR_A_SECOND_OF_EXPLORING))
        return cls(max(DEFAULT_TOKENS, prompt_budget + _FOR_ORDINARY_REQUESTS), is_chosen=True)

    def share(self, targets_left: int) -> "TokenBudget":
        """One target's part of what is left. Give back what it does not spend, with `take_back`."""
        with self._lock:
            left = max(self.limit - self.spent, 0)
            tokens = min(max(left // targets_left, _SMALLEST_SHARE), left)
            self.spent += tokens
        return TokenBudget(tokens, is_chosen=self.is_chosen)

    def take_back(self, share: "TokenBudget") -> None:
        self.settle(share.limit, share.spent)

    @property
    def is_spent(self) -> bool:
        """Not even a known-good request is left, without which no failure can be blamed on anything."""
        return self.limit - self.spent < _LIVENESS_TOKENS

    def affords(self, tokens: int, may_be_refused: bool = False) -> bool:
        """The longer a prompt is, the more it must leave, so that one model or check cannot starve the others."""
        scale = min(self.limit, DEFAULT_TOKENS)
        left = self.limit - self.spent - _LIVENESS_SHARE * scale - tokens
        for_others = _SHORT_PROMPT_SHARE * scale + (0 if self.is_chosen else tokens)
        return left >= (0 if may_be_refused else min(_SHORT_PROMPTS_LEFT * tokens, for_others))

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


def left_out_note(runs: Iterable[CheckRun]) -> str:
    checks = sorted({run.check for run in runs if "--prompt-budget" in (run.note or "")})
    whose = f" They belong to {', '.join(checks)}." if checks else ""
    return f"This server may bill for tokens, so some prompts were left out; --prompt-budget N allows more.{whose}"
