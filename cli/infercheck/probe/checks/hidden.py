"""Failures that come under a success status."""

from collections.abc import Iterator
from contextlib import suppress

from infercheck.probe.cases.context_limit import everything_sent, has_a_context
from infercheck.probe.cases.invalid_requests import all_invalid_requests
from infercheck.probe.cases.valid_requests import ordinary_requests
from infercheck.probe.check import Check, Fault, Phase, check, was_called
from infercheck.probe.client.observation import Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.sender import Stopped
from infercheck.probe.hints import Hint
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish
from infercheck.results.outcomes import Outcome


def _is_offered(route: ModelRoute) -> bool:
    return was_called(route) or route.needs_sample


def _observations(route: ModelRoute) -> list[Observation]:
    """Returns all that was sent, after sending the invalid requests, which provoke most hidden errors."""
    with suppress(Stopped, Inconclusive):
        ordinary_requests(route)
        if route.session.settings.reaches("standard") and route.state != "broken":
            all_invalid_requests(route)
            if has_a_context(route):
                list(everything_sent(route))
    return route.unreported(Purpose.VALID, Purpose.INVALID, Purpose.CONTEXT_LIMIT)


def _refused_twin(route: ModelRoute, observation: Observation) -> Observation | None:
    """The unstreamed form of a streamed request, if the server refused that."""
    key = observation.attempt.twin_key
    if key is None or not observation.streamed:
        return None
    twins = (other for other in route.observations if other.attempt.twin_key == key and not other.streamed)
    return next((twin for twin in twins if twin.refused), None)


def _expected(route: ModelRoute, observation: Observation) -> str:
    if twin := _refused_twin(route, observation):
        return f"{twin.exchange.status_name}, as the same request gets unstreamed"
    return "a whole answer" if observation.attempt.purpose is Purpose.VALID else "a 4xx, before any of the body"


@check(
    "hidden.stream-error",
    "error",
    "An error is hidden in a 200 stream",
    why="Gateways and dashboards count a success, retries never fire, and client libraries crash or end with no text.",
    fix="Validate the request, and wait for the first result, before sending the status line.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: _is_offered(route) and route.protocol.streams,
    harm="wrong-answer",
    hints=[
        Hint(
            "tgi",
            "TGI opens the stream before it validates, and has no setting for it. Make clients look for `error` "
            "in each event, or validate lengths in the gateway; then waive the check.",
            by_design=True,
            fixer="gateway",
        ),
        Hint("llama.cpp", "Upgrade llama.cpp: current builds send the status only once they have the first result."),
        Hint(
            "vllm",
            "vLLM checks some parameters, such as a response_format schema or top_logprobs, only after the stream "
            "has begun, and has no setting for it. Make clients look for `error` in each event, or try each new "
            "kind of request unstreamed first.",
        ),
    ],
)
def stream_error(route: ModelRoute) -> Iterator[Fault]:
    for observation in _observations(route):
        if observation.streamed and observation.reply.error_form:
            is_convention = route.protocol.refuses_in_messages and observation.attempt.purpose is not Purpose.VALID
            yield Fault(
                observation, _expected(route, observation), cause="", severity="info" if is_convention else None
            )


@check(
    "hidden.error-body",
    "error",
    "An error comes with status 200",
    why="Everything that goes by the status counts a success, and clients fail on the fields that are not there.",
    fix="Send the error with its own 4xx or 5xx status. If a gateway rewrites statuses, stop it.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_is_offered,
    harm="wrong-answer",
)
def error_body(route: ModelRoute) -> Iterator[Fault]:
    for observation in _observations(route):
        if not observation.streamed and observation.reply.error_form:
            yield Fault(observation, _expected(route, observation), cause="")


@check(
    "hidden.cut-short",
    "error",
    "A 200 response is cut off",
    why="Most clients end quietly when the body does, so they take a partial or empty answer for a whole one.",
    fix="Refuse a bad request before the status line. After it, send an error event rather than closing.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_is_offered,
    harm="wrong-answer",
    hints=[Hint("kserve", "Check the request before returning the generator: once it runs, the 200 is sent.")],
)
def cut_short(route: ModelRoute) -> Iterator[Fault]:
    for observation in _observations(route):
        if observation.reply.outcome is Outcome.TRUNCATED:
            yield Fault(observation, _expected(route, observation))


@check(
    "hidden.server-ended",
    "error",
    "The server ends a harmless answer for its own reasons",
    why="The status is 200, so a client that does not read the finish reason takes part of an answer for all of it.",
    fix="Loosen the content filter or raise the time limit that the finish reason names.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: _is_offered(route) and route.protocol.task is Task.GENERATE,
    fixer="configuration",
    harm="wrong-answer",
)
def server_ended(route: ModelRoute) -> Iterator[Fault]:
    for observation in _observations(route):
        # A filter may rightly object to an invalid request, or to the filler of a prompt at the context limit.
        if observation.reply.outcome is Outcome.SERVER_ENDED and observation.attempt.purpose is Purpose.VALID:
            # A filter that lets other requests through is the deployment's own choice.
            is_a_choice = observation.filtered and bool(route.answers())
            yield Fault(observation, "a whole answer", cause="", severity="info" if is_a_choice else None)


@check(
    "hidden.empty-answer",
    "error",
    "A 200 response has no answer in it",
    why="The client gets neither output nor an error, and passes an empty answer on to its user.",
    fix="Refuse a request that cannot be answered with a 4xx, and report a failure with a 5xx.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_is_offered,
    harm="wrong-answer",
    hints=[
        Hint(
            "ollama",
            "Ollama reads a request without input as a request to load the model, on its /v1 routes too. Refuse "
            "such requests in the gateway.",
            protocols=("openai-completions", "openai-responses"),
            fixer="gateway",
        ),
        Hint(
            "ollama",
            "On Ollama's own routes a request without input only loads the model. Clients should check `done_reason`.",
            by_design=True,
            protocols=("ollama-chat", "ollama-generate", "ollama-embed"),
            severity="warning",
        ),
    ],
)
def empty_answer(route: ModelRoute) -> Iterator[Fault]:
    for observation in _observations(route):
        if observation.is_empty and _was_owed_more(route, observation):
            yield Fault(observation, _expected(route, observation), cause="")


def _was_owed_more(route: ModelRoute, observation: Observation) -> bool:
    """Whether an empty reply is this check's fault to report. Others belong to `response`, `stream` and `context`."""
    reply, invalid = observation.reply, observation.attempt.invalid
    if invalid:
        # If the request has a meaning, as an empty batch does, a well-formed reply with nothing in it is right.
        is_blank = reply.outcome is Outcome.EMPTY and reply.finish is None and reply.document is None
        is_unreadable = reply.outcome is Outcome.MALFORMED
        return invalid.unanswerable or is_blank or is_unreadable or _refused_twin(route, observation) is not None
    model_ended_at_once = reply.finish in (Finish.STOP, Finish.LENGTH) and observation is not route.baseline
    return observation.attempt.purpose is Purpose.VALID and reply.outcome is Outcome.EMPTY and not model_ended_at_once


def reporter_of(observation: Observation) -> Check:
    """The check of this family that reports the observation's hidden error."""
    if not observation.reply.error_form:
        return cut_short
    return stream_error if observation.streamed else error_body
