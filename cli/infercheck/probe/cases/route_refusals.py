"""Tells a conversation that the model cannot take from one that a single route fails to hand on to it."""

from contextlib import suppress
from dataclasses import replace

from infercheck.probe.cases.accounting import send_briefly
from infercheck.probe.check import Diagnosis, Fault
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute

_ONLY_THIS_ROUTE = Diagnosis(
    "One route refuses a conversation that chat completions take",
    "Clients of this protocol get a 4xx for an ordinary request, and cannot go on.",
    "The model and its template are not the cause, since the same conversation works as a chat completion. The fault "
    "is in how this route converts it. Upgrade the server or gateway, or have clients use chat completions.",
    fixer="makers",
)


def with_route_blamed(route: ModelRoute, refusal: Fault) -> Fault:
    """Sends the refused conversation to the model's chat route, and says so if that takes it."""
    chat = next((each for each in route.probed.routes if each.works and each.protocol.name == "openai-chat"), route)
    spec = refusal.observation.attempt.spec
    if chat is route or spec is None or spec.extra or not chat.protocol.options.issuperset(spec.options):
        return refusal
    with suppress(Inconclusive):
        case = refusal.observation.case.removesuffix(", streamed")
        if send_briefly(chat, case, spec).ran_the_model:
            return replace(refusal, diagnosis=_ONLY_THIS_ROUTE)
    return refusal
