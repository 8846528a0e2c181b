"""Whether a valid request gets a well-formed, meaningful answer."""

from collections.abc import Iterator

from infercheck.answers.tool_calls import FINISH_FOR_TOOL_CALLS
from infercheck.probe.cases.metadata import failed_metadata, suits_the_model
from infercheck.probe.cases.valid_requests import SIMPLE_CALLS, deviation_faults, ordinary_requests
from infercheck.probe.check import Fault, Phase, check, does, was_called
from infercheck.probe.client.observation import Observation, max_tokens_of, options_of, written
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.exchange import media_type
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import DeviationKind, Finish
from infercheck.protocols.core.request_spec import Option
from infercheck.results.outcomes import Outcome


def _broken_metadata(route: ModelRoute) -> Fault | None:
    return failed_metadata(route, "the model's inputs and outputs") if suits_the_model(route) else None


@check(
    "response.server-error",
    "error",
    "A valid request gets a server error",
    why="The route, or one of its ordinary parameters, is unusable.",
    fix="Read the server's log for the exception. A parameter that is not supported should get a 400.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: was_called(route) or bool(_broken_metadata(route)),
    harm="outage",
    hints=[
        Hint(
            "llama.cpp",
            "Read the server's message. Old builds answer 500 to `n` above 1, and to tools unless they were "
            "started with --jinja. Upgrading fixes both.",
        )
    ],
)
def server_error(route: ModelRoute) -> Iterator[Fault]:
    if fault := _broken_metadata(route):
        yield fault
    for observation in ordinary_requests(route):
        if observation.crashed:
            yield Fault(
                observation, "an answer" if observation is route.baseline else "an answer, or a 4xx that declines it"
            )


@check(
    "response.no-answer",
    "error",
    "A valid request hangs or loses the connection",
    why="Clients wait for their timeout, and their retries add to the queue.",
    fix="Read the server's log. If the model is only slow, or still loading, raise --timeout or add --wait.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=was_called,
    fixer="configuration",
    harm="outage",
)
def no_answer(route: ModelRoute) -> Iterator[Fault]:
    for observation in ordinary_requests(route):
        # How long a long prompt or an image may take is only our estimate, so its timeout leaves checks inconclusive.
        if observation.dropped or (observation.hung and observation.attempt.subject not in ("context", "media")):
            yield Fault(observation, "an answer")


@check(
    "response.malformed",
    "error",
    "An answer cannot be read",
    why="Clients fail to parse it, although the status says that all is well.",
    fix="Send the protocol's JSON with the right types. NaN and Infinity are not JSON; they often mean a broken model.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=was_called,
    harm="outage",
)
def malformed(route: ModelRoute) -> Iterator[Fault]:
    for observation in ordinary_requests(route):
        if not observation.streamed and observation.reply.outcome is Outcome.MALFORMED:
            yield Fault(observation, f"an answer in the format of {route.protocol.name}")


@check(
    "response.missing-field",
    "warning",
    "An answer lacks a required field",
    why="Typed clients and strict gateways reject it.",
    fix="Add the field in the server, or in the gateway that rewrites its answers.",
    phase=Phase.REVIEW,
    level="gentle",
    harm="conformance",
)
def missing_field(route: ModelRoute) -> Iterator[Fault]:
    return deviation_faults(
        route, DeviationKind.MISSING_FIELD, "every field that the protocol requires", streamed=False
    )


@check(
    "response.illegal-value",
    "warning",
    "An answer has a value that the protocol does not define",
    why="Clients do not know how to handle the value, and typed ones reject it.",
    fix="Map the engine's own values to the protocol's.",
    phase=Phase.REVIEW,
    level="gentle",
    harm="conformance",
)
def illegal_value(route: ModelRoute) -> Iterator[Fault]:
    return deviation_faults(route, DeviationKind.ILLEGAL_VALUE, "only values that the protocol defines", streamed=False)


@check(
    "response.content-type",
    "warning",
    "A JSON answer is labelled as something else",
    why="Some clients hand back a string instead of parsing it.",
    fix="Send `Content-Type: application/json`.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: route.works and not route.protocol.is_grpc,
    harm="conformance",
)
def content_type(route: ModelRoute) -> Iterator[Fault]:
    for observation in route.answers():
        label = media_type(observation.exchange.headers)
        if observation.reply.document is None:
            continue
        has_binary_part = "inference-header-content-length" in observation.exchange.headers or observation.reply.speech
        if not observation.streamed and not label.endswith("json") and not has_binary_part:
            yield Fault(observation, "application/json", label or "no content type")


@check(
    "response.finish-reason",
    "error",
    "The finish reason does not match what happened",
    why="Clients use it to tell a whole answer from one that was cut off, and to know that a tool was called.",
    fix="Report `length` exactly when `max_tokens` or the context limit ended the answer.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.GENERATE),
    harm="conformance",
)
def finish_reason(route: ModelRoute) -> Iterator[Fault]:
    answers = [each for each in ordinary_requests(route) if each.reply.ok and each.attempt.spec]
    for streamed in (False, True):
        at_limit = [
            each for each in answers if each.streamed == streamed and each.reply.output_tokens == max_tokens_of(each)
        ]
        unmarked = [each for each in at_limit if each.reply.finish is Finish.STOP]
        # A model may end by itself exactly at one max_tokens, but not at each of several.
        if len(set(map(max_tokens_of, unmarked))) > 1 and all(
            each.reply.finish is not Finish.LENGTH for each in at_limit
        ):
            observed = "every answer that reached max_tokens claims to have ended by itself"
            yield Fault(unmarked[0], "the finish reason for a token limit, such as `length`", observed)
    for observation in answers:
        reply = observation.reply
        if reply.finish is Finish.LENGTH and _had_room_left(route, observation):
            observed = f"cut off by length after {reply.output_tokens} of {max_tokens_of(observation)} tokens"
            yield Fault(
                observation, "the finish reason for a natural end, such as `stop`", observed, severity="warning"
            )
        if Option.TOOLS in options_of(observation) and observation.case.partition(",")[0] not in SIMPLE_CALLS:
            continue  # `tools.finish-reason` judges these, and allows for a model that slips.
        if reply.finish is Finish.TOOL_CALL and not reply.tool_calls:
            yield Fault(
                observation, "a tool call", "the finish reason says that a tool was called, but there is no call"
            )
        # A forced call may end with `stop`.
        chose_to_call = reply.tool_calls and Option.TOOL_CHOICE not in options_of(observation)
        if chose_to_call and reply.finish is Finish.STOP and route.protocol.name in FINISH_FOR_TOOL_CALLS:
            yield Fault(observation, "the finish reason for a tool call", "that for a natural end", severity="warning")


def _had_room_left(route: ModelRoute, observation: Observation) -> bool:
    """Whether the reply ended below `max_tokens`. Words are counted too, in case usage is wrong."""
    reply, limit = observation.reply, route.probed.limit
    if Option.NO_LIMIT in options_of(observation):
        return False  # The server's own default may have ended it.
    room = (
        min(max_tokens_of(observation), limit.tokens - (reply.prompt_tokens or 0))
        if limit
        else max_tokens_of(observation)
    )
    return (
        bool(reply.output_tokens) and max(reply.output_tokens or 0, 2 * len(written(observation).split())) < room // 2
    )
