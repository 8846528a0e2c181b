"""Tells a limit on bodies from a limit on tokens, with a small request that is padded by white space between fields.

The padding is valid JSON and reaches no model, so a body of any size costs only a few tokens.
"""

from dataclasses import replace
from typing import NamedTuple

from infercheck.discovery.limits import limit_in_error
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.shrinking import Tries, shrink_size

BYTES_PER_TOKEN = 6
"""Enough for prose and code with their JSON escapes."""

_LEAST_TRIED, _MOST_TRIED = 1_500_000, 8_000_000
"""Many gateways stop at a megabyte by default."""


class BodyLimit(NamedTuple):
    works: int
    fails: int
    observation: Observation
    """The smallest body that failed."""


class BodyTooLarge(Inconclusive):
    def __init__(self, limit: BodyLimit) -> None:
        super().__init__(f"a limit of about {limit.fails:,} bytes on bodies hides the context limit")


def body_limit(route: ModelRoute) -> BodyLimit | None:
    """None if bodies are taken that are larger than any full prompt."""

    def find() -> BodyLimit | None:
        small = route.attempt("", route.small(1)).request
        if route.protocol.is_grpc or small.is_form or not isinstance(small.body, dict):
            return None
        needed = BYTES_PER_TOKEN * route.probed.limit.for_prompt if route.probed.limit else 0
        largest = min(max(needed, _LEAST_TRIED), _MOST_TRIED)
        if not _is_blocked(_padded(route, largest)) or not _padded(route, len(small.content()) + 1).ran_the_model:
            return None
        works, fails = shrink_size(
            len(small.content()) + 1, largest, lambda size: _is_blocked(_padded(route, size)), Tries(10), within=0.02
        )
        observation = _padded(route, fails)
        return BodyLimit(works, fails, observation) if _is_blocked(_send(route, observation.attempt)) else None

    return route.once("body limit", find)


def require_not_blocked(route: ModelRoute, observation: Observation) -> None:
    """Ends a check of the context whose long prompt never reached the model, and might have fitted."""
    if not _is_blocked(observation) or (limit := body_limit(route)) is None:
        return
    context = route.probed.limit
    may_have_fitted = context is None or BYTES_PER_TOKEN * context.for_prompt > limit.fails
    if may_have_fitted and len(observation.attempt.request.content()) > limit.works:
        route.note_reported(observation)
        raise BodyTooLarge(limit)


def _is_blocked(observation: Observation) -> bool:
    """Some model servers use 413 for too many tokens, and then say so."""
    is_turned_away = observation.refused or observation.crashed or observation.dropped
    return is_turned_away and not limit_in_error(observation.exchange.body)


def _send(route: ModelRoute, attempt: Attempt) -> Observation:
    """The route does not keep it: no client may ever send a body this large, so its refusal is not for review."""
    return route.session.call(route.protocol, route.model.name, attempt)


def _padded(route: ModelRoute, size: int) -> Observation:
    def send() -> Observation:
        attempt = route.attempt(f"a short prompt in a body of {size:,} bytes", route.small(1), Purpose.OWN)
        content = attempt.request.content()
        request = replace(attempt.request, body=content[:-1].ljust(size - 1) + b"}")
        tokens = len(content) // BYTES_PER_TOKEN
        attempt = replace(attempt, request=request, repeatable=False, may_be_absent=True, prompt_tokens=tokens)
        return _send(route, attempt)

    return route.once(("padded", size), send)
