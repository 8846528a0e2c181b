"""Notices when one failed request of ours has made a gateway refuse a model to everyone."""

import re
import threading
import time
from dataclasses import dataclass

from infercheck.probe.client.observation import Observation
from infercheck.protocols.core.exchange import Request

_SAYS_COOLDOWN = re.compile(r"no (healthy )?deployments? (is |are )?available|cool(ing)?[ -_]?down|circuit", re.I)
_SAYS_OVERLOAD = re.compile(r"rate.?limit|too many|quota|budget|per (second|minute|day)|[rt]pm|overload|queue", re.I)
_SECONDS = re.compile(r"(?:again|retry) (?:in|after) (\d+(?:\.\d+)?) ?s", re.I)
_CLIENT_MISTAKES = (400, 413, 415, 422)
"""Gateways do not hold these against a server."""
_LONGEST_DELAY_S = 2.0
"""A gateway may count a failure a little after it has answered."""


@dataclass
class Cooldown:
    cause: Observation
    refusal: Observation
    """The first request that was turned away because of it."""
    began: float
    noticed: float
    lasted_s: float | None = None
    """None until a request is taken again."""


class Cooldowns:
    """Sees every reply from one target. Any thread may use it."""

    def __init__(self, is_gateway: bool) -> None:
        self.caused: list[Cooldown] = []
        self._is_gateway = is_gateway
        self._last_failure: Observation | None = None
        self._failed_at = self._taken_at = 0.0
        self._lock = threading.Lock()

    def observe(self, observation: Observation) -> None:
        now = time.monotonic()
        sent = now - observation.exchange.elapsed_s
        with self._lock:
            current = self._current
            if self._is_refusal(observation):
                if current is None and self._last_failure and self._is_to_blame(observation, sent):
                    self.caused.append(Cooldown(self._last_failure, observation, self._failed_at, sent))
                self._last_failure = None
                return
            if observation.exchange.succeeded:
                self._taken_at = max(self._taken_at, sent)
            if current and observation.status and not observation.busy and sent > current.noticed:
                current.lasted_s = sent - current.began
            if _may_cause_one(observation):
                self._last_failure, self._failed_at = observation, now

    def _is_to_blame(self, refusal: Observation, sent: float) -> bool:
        """Unless the refusal calls itself a cooldown, nothing may have been answered since the failure."""
        is_next = self._taken_at < self._failed_at
        return sent - self._failed_at < _LONGEST_DELAY_S and (is_next or bool(_SAYS_COOLDOWN.search(_words(refusal))))

    def forget(self, cooldown: Cooldown) -> None:
        """It has not ended, so it is an outage or a limit, and no cooldown."""
        with self._lock:
            self.caused = [each for each in self.caused if each is not cooldown]

    def behind(self, observation: Observation) -> Cooldown | None:
        """The cooldown of our making for which this request was turned away."""
        return self._current if self._is_refusal(observation) else None

    def earlier_answer(self, request: Request) -> Observation | None:
        """What this request got when it caused a cooldown. It must not be sent again."""
        return next((each.cause for each in self.caused if each.cause.attempt.request == request), None)

    @property
    def _current(self) -> Cooldown | None:
        return next((each for each in self.caused[-1:] if each.lasted_s is None), None)

    def _is_refusal(self, observation: Observation) -> bool:
        if not observation.busy:
            return False
        said = _words(observation)
        return bool(_SAYS_COOLDOWN.search(said)) or (self._is_gateway and not _SAYS_OVERLOAD.search(said))


def stated_wait_s(refusal: Observation) -> float | None:
    found = _SECONDS.search(_words(refusal))
    return float(found[1]) if found else None


def _words(observation: Observation) -> str:
    return observation.exchange.body.decode(errors="replace")


def _may_cause_one(observation: Observation) -> bool:
    """A request with another key never gets past the gateway."""
    is_error = observation.status >= 400 and observation.status not in _CLIENT_MISTAKES
    return is_error and not observation.busy and observation.attempt.endpoint is None
