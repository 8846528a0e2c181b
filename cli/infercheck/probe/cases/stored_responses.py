"""A response that a later request can continue by its id."""

from infercheck.answers.questions import ANSWER_TOKENS, marker_question
from infercheck.probe.client.ask import ask
from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.conformance import event_objects
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.request_spec import RequestSpec


def stored_statement(route: ModelRoute, stream: bool = False) -> Observation:
    """It tells the model the first marker word."""
    prompt = f"{marker_question(0).statement} Reply with the word OK."
    return ask(route, "a turn to continue later", RequestSpec(prompt, ANSWER_TOKENS, stream))


def response_id(observation: Observation) -> str | None:
    reply = observation.reply
    ids = [get_field(reply.document, "id"), *(get_field(event, "response.id") for event in event_objects(reply))]
    return next((each for each in reversed(ids) if isinstance(each, str) and each), None)
