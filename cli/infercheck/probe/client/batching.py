"""Finds out whether a slow model batches, and so how many requests the probe may have in flight."""

from contextlib import suppress
from dataclasses import replace

from infercheck.answers.reasoning import LEAST_ROOM, has_reasoning
from infercheck.answers.text import GARBLED, find_text_defects
from infercheck.probe.client.observation import Inconclusive, Observation, Purpose, written
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.slots import MAX_IN_FLIGHT
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option
from infercheck.threads import in_parallel

WIDEST = 24
"""Less than any burst of the disruptive level."""
_WIDTHS = (MAX_IN_FLIGHT, 8, 16, WIDEST)
_USUAL_ANSWER_TOKENS = 32
_WORTH_OVERLAPPING_S = 0.4
"""A probe whose usual request is quicker than this is short anyway."""
_TRIAL_S = 1.0
_ROUNDS = 2
_FEWEST_TOKENS, _MOST_TOKENS = 8, 128
_MOST_SLOWDOWN = 1.6
"""A request that has to wait for another to end takes twice as long."""
_PROMPT = "Write a long story about a ferry. Once upon a time there was"


def learn_width(route: ModelRoute) -> None:
    """Raises the number of requests in flight while all are answered soundly, in about the time of one.

    No failure here is a finding: how a server sheds load is for `concurrency.overload` to judge.
    """
    session = route.session
    if route.protocol.task is not Task.GENERATE or route.ignores_max_tokens or session.sender.shed_load:
        return
    assert route.baseline
    # The quickest reply counts, since the first may have waited for the model to load.
    replies = (route.baseline, *route.answers())
    token_s = min(each.exchange.elapsed_s / max(each.generated_tokens, 1) for each in replies)
    usual_tokens = _USUAL_ANSWER_TOKENS + LEAST_ROOM * has_reasoning(route.baseline.reply)
    if token_s * usual_tokens < _WORTH_OVERLAPPING_S or session.intermittent[route.model.name].failures:
        return
    tokens = min(max(round(_TRIAL_S / token_s), _FEWEST_TOKENS), _MOST_TOKENS)
    with suppress(Inconclusive):
        (alone,) = _send_at_once(route, 1, tokens)
        for width in _WIDTHS:
            if not (_is_sound(alone) and _takes_at_once(route, width, tokens, alone)):
                return
            session.sender.slots.widen(route.model.name, width)


def _send_at_once(route: ModelRoute, width: int, tokens: int, round_number: int = 0) -> list[Observation]:
    session, options = route.session, route.accepted(Option.TEMPERATURE, Option.FORCE_LENGTH)
    case = f"one of {width} requests at once" if width > 1 else "a request that is timed alone"

    def send(number: int) -> Observation:
        # A response cache must not answer it.
        spec = route.small(tokens, prompt=f"Story {width}.{round_number}.{number}. {_PROMPT}", options=options)
        return session.sender.send(route.protocol, replace(route.attempt(case, spec, Purpose.OWN), repeatable=False))

    sent = in_parallel(send, range(width), width)
    session.suspect(route.protocol, route.model.name, sent)
    if any(each.failed for each in sent):
        session.confirm_alive(route.model.name)
    return sent


def _is_sound(observation: Observation) -> bool:
    return observation.reply.ok and not any(each.kind in GARBLED for each in find_text_defects(written(observation)))


def _takes_at_once(route: ModelRoute, width: int, tokens: int, alone: Observation) -> bool:
    """Our own machine may be busy, so a few stragglers are let off, and a slow round gets a second chance."""

    def pace_s(observation: Observation) -> float:
        # A reply that ended early is allowed the time of the one that it is held against.
        return observation.exchange.elapsed_s / max(observation.generated_tokens, alone.generated_tokens, 1)

    for round_number in range(_ROUNDS):
        together = _send_at_once(route, width, tokens, round_number)
        if not all(map(_is_sound, together)):
            break
        if 4 * sum(pace_s(each) > _MOST_SLOWDOWN * pace_s(alone) for each in together) < width:
            return True
    return False
