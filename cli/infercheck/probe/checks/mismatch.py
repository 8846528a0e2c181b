"""How the server answers when a model is called through a protocol that it does not speak."""

from collections.abc import Iterator

from infercheck.probe.cases.metadata import V2_PROTOCOLS, failed_metadata, suits_the_model
from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint

_REFUSAL = "400, 404 or 501: the model does not speak this protocol"


def _was_tried(route: ModelRoute) -> bool:
    return route.state == "not-offered" or route.protocol.name in V2_PROTOCOLS


@check(
    "mismatch.server-error",
    "error",
    "The wrong protocol for the model gets a server error",
    why="A client that picked the wrong route is told that the server failed, so it retries and the operator is paged.",
    fix="Check the model's type before dispatching, and answer 400 or 404 naming the routes that it does speak.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_was_tried,
    hints=[
        Hint(
            "kserve",
            "KServe lets the exception through when an OpenAI-type model is called on V1 or V2; 0.13.0 answered "
            ":predict with 400, and 0.21.0 does not. Send this model's clients to /openai/v1, and block its other "
            "routes.",
        )
    ],
)
def server_error(route: ModelRoute) -> Iterator[Fault]:
    observation = route.baseline
    if observation and route.wrong_protocol and (observation.crashed or observation.hung or observation.dropped):
        yield Fault(observation, _REFUSAL, cause="", cases=(f"a valid {route.protocol.label} request",))
    if not suits_the_model(route) and (fault := failed_metadata(route, _REFUSAL)):
        yield fault


@check(
    "mismatch.false-success",
    "error",
    "The wrong protocol for the model gets a 200 with no answer in it",
    why="The client trusts the status, and then fails to parse the body or carries on with no result.",
    fix="Refuse the route for this model with 400, 404 or 501, or block it at the gateway.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_was_tried,
    hints=[
        Hint(
            "llama.cpp",
            "This build answers Ollama's /api/chat in OpenAI's shape. Upgrade, or block /api at the gateway.",
            protocols=("ollama-chat",),
        )
    ],
)
def false_success(route: ModelRoute) -> Iterator[Fault]:
    observation = route.baseline
    if observation and route.wrong_protocol and observation.exchange.succeeded and not observation.hung:
        yield Fault(observation, _REFUSAL, cases=(f"a valid {route.protocol.label} request",))
