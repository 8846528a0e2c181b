"""How the server answers when a model is called through a protocol that it does not speak."""

from collections.abc import Iterator

from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.metadata import V2_PROTOCOLS, failed_metadata, suits_the_model
from infercheck.probe.surface import Surface

_REFUSAL = "400, 404 or 501: the model does not speak this protocol"


def _was_tried(surface: Surface) -> bool:
    return surface.state == "not-offered" or surface.protocol.name in V2_PROTOCOLS


@check(
    "mismatch.server-error",
    "error",
    "The wrong protocol for the model gets a server error",
    why="A client that picked the wrong route is told that the server failed, so it retries and the operator is paged.",
    fix="Check the model's type before dispatching, and answer 400 or 404 naming the routes that it does speak.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_was_tried,
)
def server_error(surface: Surface) -> Iterator[Fault]:
    trial = surface.baseline
    if trial and surface.wrong_protocol and (trial.crashed or trial.hung or trial.dropped):
        yield Fault(trial, _REFUSAL, cause="", cases=(f"a valid {surface.protocol.label} request",))
    if not suits_the_model(surface) and (fault := failed_metadata(surface, _REFUSAL)):
        yield fault


@check(
    "mismatch.false-success",
    "error",
    "The wrong protocol for the model gets a 200 that is no answer",
    why="The client takes the status at its word, and then fails on the body or goes on with nothing.",
    fix="Refuse the route for this model with 400, 404 or 501, or block it at the gateway.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_was_tried,
)
def false_success(surface: Surface) -> Iterator[Fault]:
    trial = surface.baseline
    if trial and surface.wrong_protocol and trial.exchange.succeeded and not trial.hung:
        yield Fault(trial, _REFUSAL, cases=(f"a valid {surface.protocol.label} request",))
