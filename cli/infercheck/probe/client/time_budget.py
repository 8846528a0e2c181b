"""Ends a probe's requests when its --budget is spent, including those that are in flight."""

import math
import time
from dataclasses import dataclass

from infercheck.probe.client.sender import Stopped
from infercheck.protocols.core.exchange import Exchange, Request
from infercheck.transport.client import Transport
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.http.client import Watcher

# A timeout may fire a little early, and must not be seen to come before the end of the budget.
_TIMER_SLACK_S = 0.05


@dataclass
class TimeBudget:
    """It has no end until `start` is given one."""

    _ends_at: float = math.inf
    is_cancelled: bool = False
    """The run has ended for another reason, and nothing more may be sent."""

    def start(self, seconds: float | None) -> None:
        self._ends_at = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return max(self._ends_at - time.monotonic(), 0.0)

    @property
    def is_limited(self) -> bool:
        return self._ends_at < math.inf

    @property
    def is_spent(self) -> bool:
        return self.left_s == 0


@dataclass(frozen=True)
class BudgetedTransport:
    """A request that the budget cuts off raises Stopped, so that no check can take it for a hang."""

    inner: Transport
    budget: TimeBudget

    def send(self, endpoint: Endpoint, request: Request, timeout_s: float, watch: Watcher | None = None) -> Exchange:
        if (left_s := self.budget.left_s) and not self.budget.is_cancelled:
            exchange = self.inner.send(endpoint, request, min(timeout_s, left_s + _TIMER_SLACK_S), watch)
            if not self.budget.is_spent:
                return exchange
        raise Stopped

    def can_encode(self, request: Request) -> bool:
        return self.inner.can_encode(request)

    def close(self) -> None:
        self.inner.close()
