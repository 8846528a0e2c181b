"""Whether a valid request gets a well-formed, meaningful answer."""

from collections.abc import Iterator

from infercheck.probe.check import Fault, Phase, check, does, was_called
from infercheck.probe.metadata import failed_metadata, suits_the_model
from infercheck.probe.samples import cap_of, everyday_requests, flawed, options_of, written
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Trial
from infercheck.protocols.ask import Option
from infercheck.protocols.base import Task
from infercheck.protocols.exchange import media_type
from infercheck.protocols.reply import Finish, Flaw, Outcome

_HAVE_A_FINISH_FOR_TOOL_CALLS = ("openai-chat", "anthropic-messages")


def _broken_metadata(surface: Surface) -> Fault | None:
    return failed_metadata(surface, "the model's inputs and outputs") if suits_the_model(surface) else None


@check(
    "response.server-error",
    "error",
    "A valid request gets a server error",
    why="The route, or one of its ordinary parameters, is unusable.",
    fix="Read the server's log for the exception. A parameter that is not supported should get a 400.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda surface: was_called(surface) or bool(_broken_metadata(surface)),
)
def server_error(surface: Surface) -> Iterator[Fault]:
    if fault := _broken_metadata(surface):
        yield fault
    for trial in everyday_requests(surface):
        if trial.crashed:
            yield Fault(trial, "an answer" if trial is surface.baseline else "an answer, or a 4xx that declines it")


@check(
    "response.no-answer",
    "error",
    "A valid request hangs or loses the connection",
    why="Clients wait for their timeout, and their retries add to the queue.",
    fix="Read the server's log. If the model is only slow, or still loading, raise --timeout or add --wait.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=was_called,
)
def no_answer(surface: Surface) -> Iterator[Fault]:
    for trial in everyday_requests(surface):
        if trial.hung or trial.dropped:
            yield Fault(trial, "an answer")


@check(
    "response.malformed",
    "error",
    "An answer cannot be read",
    why="Clients fail to parse it, although the status says that all is well.",
    fix="Send the protocol's JSON with the right types. NaN and Infinity are not JSON; they often mean a broken model.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=was_called,
)
def malformed(surface: Surface) -> Iterator[Fault]:
    for trial in everyday_requests(surface):
        if not trial.streamed and trial.reply.outcome is Outcome.MALFORMED:
            yield Fault(trial, f"an answer in the format of {surface.protocol.name}")


@check(
    "response.missing-field",
    "warning",
    "An answer lacks a required field",
    why="Typed clients and strict gateways reject it.",
    fix="Add the field in the server, or in the gateway that rewrites its answers.",
    phase=Phase.REVIEW,
    level="gentle",
)
def missing_field(surface: Surface) -> Iterator[Fault]:
    return flawed(surface, Flaw.MISSING_FIELD, "every field that the protocol requires", streamed=False)


@check(
    "response.illegal-value",
    "warning",
    "An answer has a value that the protocol does not define",
    why="Clients that switch on the value take no branch, and typed ones reject it.",
    fix="Map the engine's own values to the protocol's.",
    phase=Phase.REVIEW,
    level="gentle",
)
def illegal_value(surface: Surface) -> Iterator[Fault]:
    return flawed(surface, Flaw.ILLEGAL_VALUE, "only values that the protocol defines", streamed=False)


@check(
    "response.content-type",
    "warning",
    "A JSON answer is labelled as something else",
    why="Some clients hand back a string instead of parsing it.",
    fix="Send `Content-Type: application/json`.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda surface: surface.works and not surface.protocol.is_grpc,
)
def content_type(surface: Surface) -> Iterator[Fault]:
    for trial in surface.answers():
        label = media_type(trial.exchange.headers)
        has_binary_part = "inference-header-content-length" in trial.exchange.headers
        if not trial.streamed and not label.endswith("json") and not has_binary_part:
            yield Fault(trial, "application/json", label or "no content type")


@check(
    "response.finish-reason",
    "error",
    "The finish reason does not match what happened",
    why="Clients go by it to tell a whole answer from one that was cut off, and to know that a tool was called.",
    fix="Report `length` exactly when the cap or the context ended the answer.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.GENERATE),
)
def finish_reason(surface: Surface) -> Iterator[Fault]:
    answers = [trial for trial in everyday_requests(surface) if trial.reply.ok]
    for streamed in (False, True):
        at_cap = [each for each in answers if each.streamed == streamed and each.reply.output_tokens == cap_of(each)]
        unmarked = [each for each in at_cap if each.reply.finish is Finish.STOP]
        # A model may end by itself right at one cap, but not at each of several.
        if len(set(map(cap_of, unmarked))) > 1 and all(each.reply.finish is not Finish.LENGTH for each in at_cap):
            observed = "every answer that reached the cap claims to have ended by itself"
            yield Fault(unmarked[0], "the finish reason for a cap, such as `length`", observed)
    for trial in answers:
        reply = trial.reply
        if reply.finish is Finish.LENGTH and _had_room_left(surface, trial):
            observed = f"cut off by length after {reply.output_tokens} of {cap_of(trial)} tokens"
            yield Fault(trial, "the finish reason for a natural end, such as `stop`", observed, severity="warning")
        if reply.finish is Finish.TOOL_CALL and not reply.tool_calls:
            yield Fault(trial, "a tool call", "the finish reason says that a tool was called, but there is no call")
        # A forced call may end with `stop`.
        chose_to_call = reply.tool_calls and Option.TOOL_CHOICE not in options_of(trial)
        if chose_to_call and reply.finish is Finish.STOP and surface.protocol.name in _HAVE_A_FINISH_FOR_TOOL_CALLS:
            yield Fault(trial, "the finish reason for a tool call", "that for a natural end", severity="warning")


def _had_room_left(surface: Surface, trial: Trial) -> bool:
    """By its words too, so that a wrong count is not taken for a wrong finish reason."""
    reply, limit = trial.reply, surface.probed.limit
    room = min(cap_of(trial), limit.tokens - (reply.prompt_tokens or 0)) if limit else cap_of(trial)
    return bool(reply.output_tokens) and max(reply.output_tokens or 0, 2 * len(written(trial).split())) < room // 2
