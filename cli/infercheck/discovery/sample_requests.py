"""Small valid requests, and the protocols to try them on."""

from collections.abc import Iterable

from infercheck.discovery.gateways import likeliest_protocol
from infercheck.discovery.known_speech import SENTENCE, known_recording
from infercheck.discovery.server import ListedModel, Server
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.request_spec import Question, RequestSpec
from infercheck.protocols.registry import PROTOCOLS

QUESTIONS = (
    Question("late", "predicate", "Did the train arrive late?"),
    Question("desk", "choice", "Which desk should reply?", ("refunds", "lost-property", "timetables")),
    Question("mood", "score", "How annoyed is the writer?", ("calm", "annoyed", "furious")),
)
_DOCUMENTS = ("Bread is baked in an oven.", "Whales live in the ocean.", "The violin has four strings.")


def small_request(protocol: Protocol, max_tokens: int = 8) -> RequestSpec:
    match protocol.task:
        case Task.EMBED:
            return RequestSpec("Whales live in the ocean.")
        case Task.RANK:
            return RequestSpec("Where do whales live?", texts=_DOCUMENTS)
        case Task.DECIDE:
            return RequestSpec("My train was two hours late and I want my money back.", questions=QUESTIONS)
        case Task.TRANSCRIBE:
            return RequestSpec("", audio=known_recording())
        case Task.SPEAK:
            return RequestSpec(SENTENCE)
        case _:
            # It reads on as a text to continue, and has a short answer if a server ignores max_tokens.
            return RequestSpec("The days of the week are Monday, Tuesday,", max_tokens)


def protocols_to_try(server: Server, listed: ListedModel, protocols: Iterable[Protocol]) -> list[Protocol]:
    """Those that the server advertises for the model come first."""
    fitting = (each for each in protocols if each.is_grpc == server.endpoint.is_grpc and each.applies_to(listed.model))
    likeliest = (listed.protocols or {likeliest_protocol(listed.model.name)}) if server.is_gateway else ()
    tasks = {each.task for each in PROTOCOLS if each.name in likeliest}
    return sorted(
        (each.for_model(listed.model) for each in fitting),
        key=lambda each: (not listed.advertises(each), each.name not in likeliest, each.task not in tasks),
    )
