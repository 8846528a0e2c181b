"""`drift`: what a gateway changes, seen by asking a live reference the same things directly."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from infercheck.answers.fingerprint.prompts import is_long
from infercheck.errors import InfercheckError
from infercheck.probe.check import Fault, Note, Phase, check
from infercheck.probe.client.observation import Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.sender import Stopped
from infercheck.probe.drift.gateway import lost_fields, lost_parameters
from infercheck.probe.drift.matching import NotComparable
from infercheck.probe.drift.recording import is_fingerprinted, recordings_of
from infercheck.probe.drift.reference import direct_model, direct_route
from infercheck.probe.drift.wording import case_of
from infercheck.protocols.core.protocol import Task

_TIMED_PAIRS = 7
_NOTABLE_DELAY_S = 0.1
_NOTABLE_SHARE = 0.5
_LOWER_LIMIT = 0.9
"""A limit that was found by search is not exact."""


def _has_live_reference(route: ModelRoute) -> bool:
    reference = route.session.settings.reference
    return is_fingerprinted(route) and reference is not None and reference.server is not None


@contextmanager
def _asking_the_reference(route: ModelRoute) -> Iterator[None]:
    """A reference that fails leaves the check undecided. It is no fault of the target."""
    try:
        yield
    except NotComparable as reason:
        raise Inconclusive(f"there is no verdict on drift, because {reason}") from None
    except (Stopped, InfercheckError):
        route.session.sender.require_running()
        raise Inconclusive("the reference stopped answering") from None


def _same_route(route: ModelRoute) -> ModelRoute:
    direct = direct_route(route)
    if direct.protocol.name != route.protocol.name:
        raise Inconclusive(f"the reference does not offer {route.protocol.name}")
    return direct


@check(
    "drift.route-lost",
    "warning",
    "A route works on the reference but not here",
    why="Clients that use the route cannot move to this URL.",
    fix="Add the route to the gateway, or waive this check if it is left out on purpose.",
    phase=Phase.CONTEXT_LIMIT,
    level="gentle",
    applies=_has_live_reference,
    fixer="gateway",
    harm="wrong-answer",
)
def route_lost(route: ModelRoute) -> Iterator[Fault]:
    with _asking_the_reference(route):
        theirs = [each for each in direct_model(route).routes if each.works]
    working = {each.protocol.name for each in route.probed.routes if each.works}
    for direct in theirs:
        own = next((each for each in route.probed.routes if each.protocol.label == direct.protocol.label), None)
        if own is None or direct.protocol.name in working:
            continue
        attempt = replace(own.attempt("a valid request", own.small(), Purpose.OWN), may_be_absent=True)
        observation = own.baseline or own.call(attempt)
        if not observation.answered:
            label = own.protocol.route(own.model)
            yield Fault(
                observation,
                "an answer, as from the reference",
                route=label,
                cause="lost",
                cases=(f"a valid request to {label}",),
            )


@check(
    "drift.parameter-lost",
    "warning",
    "A parameter works on the reference but not here",
    why="Clients get other answers than they asked for, or an error, only on this path.",
    fix="Make the gateway forward the parameter. In LiteLLM, see `drop_params` and `allowed_openai_params`.",
    phase=Phase.CONTEXT_LIMIT,
    level="gentle",
    applies=lambda route: _has_live_reference(route) and route.protocol.task in (Task.GENERATE, Task.EMBED),
    fixer="gateway",
    harm="wrong-answer",
)
def parameter_lost(route: ModelRoute) -> Iterator[Fault]:
    with _asking_the_reference(route):
        lost = dict(lost_parameters(route, _same_route(route)))
    fates = ", ".join(f"`{name}` {'is refused' if each.refused else 'has no effect'}" for name, each in lost.items())
    for observation in lost.values():
        yield Fault(observation, "the effect that each parameter has on the reference", fates)


@check(
    "drift.field-lost",
    "warning",
    "Replies lack fields that the reference sends",
    why="Clients lose token counts, finish reasons or the model's reasoning.",
    fix="Make the gateway pass the reply on whole.",
    phase=Phase.CONTEXT_LIMIT,
    level="gentle",
    applies=_has_live_reference,
    fixer="gateway",
    harm="wrong-answer",
)
def field_lost(route: ModelRoute) -> Iterator[Fault]:
    with _asking_the_reference(route):
        lost, observation = lost_fields(route, _same_route(route))
    if lost:
        yield Fault(observation, "the fields of the reference's reply", f"the reply lacks {', '.join(lost)}")


@check(
    "drift.added-latency",
    "warning",
    "Requests take longer here than on the reference",
    why="Every request pays this delay before its first token.",
    fix="Look for a slow authentication, guardrail or logging step in the gateway. A longer network path or slower "
    "hardware also explains it.",
    phase=Phase.CONTEXT_LIMIT,
    level="gentle",
    applies=_has_live_reference,
    fixer="gateway",
    harm="wrong-answer",
)
def added_latency(route: ModelRoute) -> Iterator[Fault | Note]:
    with _asking_the_reference(route):
        direct = _same_route(route)
        pairs = [(_timed(route, number), _timed(direct, number)) for number in range(_TIMED_PAIRS)]
    # The fastest of each side is the one that other traffic disturbed least.
    here, there = (sorted(side, key=lambda each: each.exchange.elapsed_s) for side in zip(*pairs, strict=True))
    added_s = here[0].exchange.elapsed_s - there[0].exchange.elapsed_s
    direct_s = there[len(there) // 2].exchange.elapsed_s
    timing = f"the fastest of {len(pairs)} small requests took {_ms(here[0])} here and {_ms(there[0])} on the reference"
    if here[0].exchange.elapsed_s - direct_s > max(_NOTABLE_DELAY_S, _NOTABLE_SHARE * direct_s):
        yield Fault(here[0], "about the reference's latency", f"{added_s * 1000:,.0f} ms are added: {timing}")
    else:
        yield Note(timing)


def _timed(route: ModelRoute, number: int) -> Observation:
    # A new prompt each time gets past a response cache.
    observation = route.call(route.attempt("a small request", route.small(1, prompt=f"Count to {number}.")))
    if not observation.ran_the_model:
        raise Inconclusive(f"{observation.case} failed ({observation.summary})")
    return observation


def _ms(observation: Observation) -> str:
    return f"{observation.exchange.elapsed_s * 1000:,.0f} ms"


@check(
    "drift.context-limit",
    "warning",
    "The context limit is lower than the reference's",
    why="Prompts that the reference takes are refused or cut here.",
    fix="Raise the gateway's limit on tokens or on the size of a request, or the server's context length.",
    phase=Phase.CONTEXT_LIMIT,
    level="gentle",
    applies=lambda route: _has_live_reference(route) and route.protocol.task in (Task.GENERATE, Task.EMBED),
    fixer="gateway",
    harm="wrong-answer",
)
def context_limit(route: ModelRoute) -> Iterator[Fault]:
    """It runs after the `context` checks, and uses the limit that they found and the prompts that they sent."""
    with _asking_the_reference(route):
        direct = direct_route(route)
        answered = recordings_of(direct)[0].answers
    for name, observation in recordings_of(route)[0].observations.items():
        if is_long(name) and observation.refused and name in answered:
            yield Fault(
                observation, "an answer, as from the reference", cases=(case_of(name, route.protocol.takes_messages),)
            )
            return
    own, theirs = route.probed.limit, direct.probed.limit
    if own is None or theirs is None or route.baseline is None:
        raise Inconclusive(f"the limit of {'this endpoint' if own is None else 'the reference'} is not known")
    if own.tokens < _LOWER_LIMIT * theirs.tokens:
        refusals = [each for each in route.sent(Purpose.CONTEXT_LIMIT) if each.refused]
        yield Fault(
            min(refusals, key=lambda each: len(each.exchange.request.content()), default=route.baseline),
            f"{theirs.tokens:,} tokens, as on the reference ({theirs.source})",
            f"{own.tokens:,} tokens ({own.source})",
        )
