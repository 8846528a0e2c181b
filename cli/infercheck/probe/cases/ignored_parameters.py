"""Finds out why a parameter had no effect, where the cause calls for another fix than honouring it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from infercheck.probe.cases.sized_prompts import new_opening
from infercheck.probe.cases.valid_requests import LONG_ANSWER_PROMPTS
from infercheck.probe.check import Diagnosis, Fault
from infercheck.probe.client.observation import (
    Inconclusive,
    Observation,
    max_tokens_of,
    reached_max_tokens,
    written,
)
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.sender import Stopped
from infercheck.protocols.core.exchange import Ending
from infercheck.protocols.core.reply import Finish

_ABOVE_ANY_MINIMUM = 43
"""Not a round number, which a server might have as a default of its own."""

_CACHED = Diagnosis(
    "A response cache ignores a parameter",
    why="A request gets the stored answer to an earlier one that had the same prompt but other parameters.",
    fix="Make every parameter part of the cache key, or turn the response cache off. To see the fault again, first "
    "send the same request without this parameter, or with another value.",
)
_RAISED = Diagnosis(
    "A small `max_tokens` is raised to a minimum",
    why="Answers still have a bound, but a client that asks for a few tokens, as a classifier does, gets more.",
    fix="Pass the value on unchanged, or refuse it with a 400. A gateway that translates between APIs is the usual "
    "cause.",
)


def exceeds_max_tokens(observation: Observation) -> str | None:
    """Describes how far a reply is over `max_tokens`. Two signs must agree, since either alone can mislead."""
    reply, max_tokens, words = observation.reply, max_tokens_of(observation), len(written(observation).split())
    if observation.exchange.ending is Ending.DISCONNECTED and words > max_tokens:
        return f"still writing after {len(reply.output_times)} events"
    if words > max_tokens and (reply.output_tokens or 0) > (max_tokens + 1) * reply.choices:
        return f"{reply.output_tokens} tokens"
    return f"{words} words" if words > 2 * max_tokens + 2 else None


def max_tokens_fault(route: ModelRoute, observation: Observation, excess: str) -> Fault:
    fault = Fault(observation, f"at most {max_tokens_of(observation)} tokens", excess, cause="")
    fault = blame_cache(route, fault, _is_cut_at_max_tokens)
    if fault.diagnosis or (observation.reply.output_tokens or 0) >= _ABOVE_ANY_MINIMUM:
        return fault
    larger = _with_a_new_prompt(route, observation, _ABOVE_ANY_MINIMUM)
    # A server that ignores the parameter for a small default of its own stops short of the larger value.
    if larger and larger.reply.finish is Finish.LENGTH and abs(_tokens(larger) - _ABOVE_ANY_MINIMUM) <= 1:
        observed = f"{excess}, although a limit of {_ABOVE_ANY_MINIMUM} is honoured"
        return replace(fault, observed=observed, severity="warning", diagnosis=_RAISED)
    return fault


def blame_cache(route: ModelRoute, fault: Fault, is_honoured: Callable[[Observation], bool]) -> Fault:
    """Blames a response cache if the parameter works with a prompt that the server has never seen."""
    fresh = _with_a_new_prompt(route, fault.observation, max_tokens_of(fault.observation))
    if not (fresh and is_honoured(fresh)):
        return fault
    observed = f"{fault.observed}, but only for a prompt that had been sent before with other parameters"
    return replace(fault, observed=observed, diagnosis=_CACHED)


def _is_cut_at_max_tokens(observation: Observation) -> bool:
    return reached_max_tokens(observation) and not exceeds_max_tokens(observation)


def _tokens(observation: Observation) -> int:
    return observation.reply.output_tokens or len(observation.reply.output_times)


def _with_a_new_prompt(route: ModelRoute, observation: Observation, max_tokens: int) -> Observation | None:
    spec = observation.attempt.spec
    if spec is None or route.ignores_max_tokens:
        return None
    spec = replace(spec, prompt=f"{new_opening()}. {LONG_ANSWER_PROMPTS[0]}", max_tokens=max_tokens)
    with suppress(Stopped, Inconclusive):
        fresh = route.call(route.attempt("the same parameters with a new prompt", spec))
        return fresh if fresh.answered else None
    return None
