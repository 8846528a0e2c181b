"""The order in which checks run: the most telling first, and the requests most likely to do harm last.

Under --budget, the invalid requests and the context overflow move forward, since the time may not last until the end.
"""

from collections.abc import Sequence
from typing import NamedTuple

from infercheck.probe.check import Check, Phase
from infercheck.probe.client.route import ModelRoute

# These review everything that was sent. They also run at the start, on the few ordinary requests that they send.
_QUICK_REVIEWS = ("response", "stream", "usage", "mismatch", "parameter", "health.not-ready")
_BROKEN_OUTPUT = (
    *("output.no-text", "output.degenerate", "output.control-token", "output.reasoning-tag", "output.past-turn"),
    *("output.wrong-answer", "output.embeddings", "output.ranking"),
)
# It sends the prompts over the limit, which cost a server that refuses them almost nothing.
_FIRST_OVERFLOW = ("context.silent-truncation",)
# The requests of each must be sent together: to reach every replica in turn, and to share one batch.
_SENT_TOGETHER = ("output.intermittent", "concurrency.mix-up")
_WAIT_ONLY_FOR_THE_LIMIT = ("output.long-answer",)
_ASKED_FOR = ("expect", "input", "drift.reference")
# The checks of each of these families share their requests.
_INVALID_REQUESTS = ("status",)
_OVERFLOW = ("context",)
_HIDDEN_ERRORS = ("hidden",)


class Job(NamedTuple):
    route: ModelRoute
    check: Check


def is_small(job: Job) -> bool:
    """Whether the check sends only small valid requests, and so may overlap with others on a model that batches."""
    is_within_the_limit = job.check.id in _WAIT_ONLY_FOR_THE_LIMIT and job.route.probed.limit is not None
    return job.check.phase in (Phase.VALID, Phase.ANSWERS) or is_within_the_limit


class Schedule:
    def __init__(self, routes: Sequence[ModelRoute], checks: Sequence[Check]) -> None:
        self._routes = routes
        self._checks = checks
        self._main = [each for each in routes if _is_main(each)]
        self._others = [each for each in routes if each not in self._main]

    def main_routes(self) -> list[ModelRoute]:
        return [each for each in self._main if each.works]

    def first_reviews(self) -> list[Job]:
        return self._quick_reviews(self._main)

    def opening(self, has_budget: bool) -> list[Job]:
        """What runs next, before the phases."""
        if not has_budget:
            return [*self._jobs(self._main, _BROKEN_OUTPUT), *self._quick_reviews(self._others)]
        return [
            *self.essential(),
            *self._quick_reviews(self._others),
            *self._jobs(self._others, _INVALID_REQUESTS),
            *self._jobs(self._others, _BROKEN_OUTPUT),
            *self._jobs(self._others, _OVERFLOW, _HIDDEN_ERRORS),
        ]

    def essential(self) -> list[Job]:
        """What a probe with a budget has to finish before it may pass."""
        return [
            *self._jobs(self._main, _BROKEN_OUTPUT),
            *self._jobs(self._routes, _ASKED_FOR),
            *self._jobs(self._main, _FIRST_OVERFLOW, _INVALID_REQUESTS),
            *self._jobs(self._main, _OVERFLOW, _HIDDEN_ERRORS),
        ]

    def costly_overflows(self) -> list[Job]:
        """A prompt over the limit is free if it is refused, but may be sent only while the run could pay for it."""
        return self._jobs([each for each in self._routes if _has_a_costly_overflow(each)], _FIRST_OVERFLOW)

    def before_the_others(self) -> list[Job]:
        """Where checks overlap, these still come first."""
        return self._jobs(self._routes, _SENT_TOGETHER)

    def in_phase(self, phase: Phase) -> list[Job]:
        return [Job(route, check) for route in self._routes for check in self._checks if check.phase is phase]

    def _quick_reviews(self, routes: Sequence[ModelRoute]) -> list[Job]:
        return [job for job in self._jobs(routes, _QUICK_REVIEWS) if job.check.phase is Phase.REVIEW]

    def _jobs(self, routes: Sequence[ModelRoute], *lists: tuple[str, ...]) -> list[Job]:
        """Route by route, the checks that each list names by id or by family."""
        checks = [check for names in lists for check in self._checks if check.id in names or check.family in names]
        return [Job(route, check) for route in routes for check in checks]


def _has_a_costly_overflow(route: ModelRoute) -> bool:
    budget, limit = route.session.sender.tokens, route.probed.limit
    return budget is not None and limit is not None and limit.tokens > budget.limit // 4


def _is_main(route: ModelRoute) -> bool:
    """A model's primary routes, or every route of a model that has none."""
    return route.is_primary or not any(each.works for each in route.probed.routes)
