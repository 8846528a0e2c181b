"""Remembers the failures that did not come back when the request was repeated."""

from dataclasses import dataclass, field, replace

from infercheck.probe.client.observation import Attempt, Observation
from infercheck.protocols.core.protocol import Protocol
from infercheck.results.outcomes import Outcome

RouteKey = tuple[Protocol, str]
"""A protocol and a model's name."""

MOST_REPEATS = 16
"""If half of a pool is bad, a request meets the bad half this many more times in a row once in 130,000 tries."""
MOST_REPEATS_OF_A_HANG = 8
_SHORTEST_TIMEOUT_S = 1.0


@dataclass
class IntermittentFailures:
    """One model's intermittent failures, and what they tell about the next failure."""

    failures: list[tuple[RouteKey, Observation]] = field(default_factory=list)
    has_bad_replica: bool = False
    """The known-good request failed straight after it had worked, so no other request can be the cause."""
    slowest_answer_s: float = 0.0
    lone_timeout: Observation | None = None
    """The first request that timed out and was answered when repeated."""
    _messages: dict[tuple[Outcome, int], set[str]] = field(default_factory=dict)

    def add(self, place: RouteKey, failure: Observation) -> None:
        self.failures.append((place, failure))
        self._messages.setdefault(_kind(failure), set()).add(failure.reply.message)

    def excuses(self, failure: Observation) -> bool:
        """Any server may be slow once, as when it compiles a grammar or a kernel. A second timeout is not excused."""
        if failure.hung and self.lone_timeout is None:
            self.lone_timeout = failure
        return failure is self.lone_timeout

    def may_explain(self, observation: Observation) -> bool:
        """Whether other requests have failed by chance in this way. A costly request needs the same message too."""
        messages = self._messages.get(_kind(observation))
        if messages is None or observation.overloaded:
            return False
        return observation.attempt.repeatable or observation.hung or observation.reply.message in messages

    @property
    def includes_503(self) -> bool:
        return any(status == 503 for _, status in tuple(self._messages))

    @property
    def includes_hangs(self) -> bool:
        return any(outcome is Outcome.TIMEOUT for outcome, _ in tuple(self._messages))

    def hurried(self, attempt: Attempt, repeats: int) -> Attempt:
        """Once a replica is known to hang, all but the last try get a short timeout, or the probe would take hours."""
        if not (self.has_bad_replica and self.includes_hangs and attempt.repeatable and attempt.timeout_s):
            return attempt
        timeout_s = max(_SHORTEST_TIMEOUT_S, 4 * self.slowest_answer_s) * (repeats + 1)
        is_last = repeats >= MOST_REPEATS_OF_A_HANG
        return attempt if is_last else replace(attempt, timeout_s=min(attempt.timeout_s, timeout_s))


def _kind(observation: Observation) -> tuple[Outcome, int]:
    return observation.reply.outcome, observation.status
