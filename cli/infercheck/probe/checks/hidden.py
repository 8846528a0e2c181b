"""Failures that come under a success status."""

from collections.abc import Iterator
from contextlib import suppress

from infercheck.probe.boundary import everything_sent, has_a_context
from infercheck.probe.check import Check, Fault, Phase, check, was_called
from infercheck.probe.mistakes import all_mistakes
from infercheck.probe.samples import everyday_requests
from infercheck.probe.surface import Surface
from infercheck.probe.traffic import Stopped
from infercheck.probe.trial import Inconclusive, Purpose, Trial
from infercheck.protocols.reply import Finish, Outcome


def _is_offered(surface: Surface) -> bool:
    return was_called(surface) or surface.needs_sample


def _trials(surface: Surface) -> list[Trial]:
    """Errors hide mostly behind requests that should be refused, so those are sent if no other check has."""
    with suppress(Stopped, Inconclusive):
        everyday_requests(surface)
        if surface.session.settings.reaches("standard") and surface.state != "broken":
            all_mistakes(surface)
            if has_a_context(surface):
                list(everything_sent(surface))
    return surface.sent(Purpose.VALID, Purpose.MISTAKE, Purpose.BOUNDARY)


def _refused_twin(surface: Surface, trial: Trial) -> Trial | None:
    return next((other for other in surface.trials if other.refused and trial.case == f"{other.case}, streamed"), None)


def _expected(surface: Surface, trial: Trial) -> str:
    if twin := _refused_twin(surface, trial):
        return f"{twin.exchange.status_name}, as the same request gets unstreamed"
    return "a whole answer" if trial.attempt.purpose is Purpose.VALID else "a 4xx, before any of the body"


@check(
    "hidden.stream-error",
    "error",
    "An error is hidden in a 200 stream",
    why="Gateways and dashboards count a success, retries never fire, and client libraries crash or end with no text.",
    fix="Validate the request, and wait for the first result, before sending the status line.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda surface: _is_offered(surface) and surface.protocol.streams,
)
def stream_error(surface: Surface) -> Iterator[Fault]:
    for trial in _trials(surface):
        if trial.streamed and trial.reply.error_form:
            is_convention = surface.protocol.refuses_in_messages and trial.attempt.purpose is not Purpose.VALID
            yield Fault(trial, _expected(surface, trial), cause="", severity="info" if is_convention else None)


@check(
    "hidden.error-body",
    "error",
    "An error comes with status 200",
    why="Everything that goes by the status counts a success, and clients fail on the fields that are not there.",
    fix="Send the error with its own 4xx or 5xx status. If a gateway rewrites statuses, stop it.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_is_offered,
)
def error_body(surface: Surface) -> Iterator[Fault]:
    for trial in _trials(surface):
        if not trial.streamed and trial.reply.error_form:
            yield Fault(trial, _expected(surface, trial), cause="")


@check(
    "hidden.cut-short",
    "error",
    "A 200 response just stops",
    why="Most clients end quietly when the body does, so part of an answer, or none, is taken for all of it.",
    fix="Refuse a bad request before the status line. After it, send an error event rather than closing.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_is_offered,
)
def cut_short(surface: Surface) -> Iterator[Fault]:
    for trial in _trials(surface):
        if trial.reply.outcome is Outcome.TRUNCATED:
            yield Fault(trial, _expected(surface, trial))


@check(
    "hidden.empty-answer",
    "error",
    "A 200 holds no answer",
    why="The client gets neither output nor an error, and passes the emptiness on.",
    fix="Refuse a request that cannot be answered with a 4xx, and report a failure with a 5xx.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_is_offered,
)
def empty_answer(surface: Surface) -> Iterator[Fault]:
    for trial in _trials(surface):
        if trial.holds_nothing and _was_owed_more(surface, trial):
            yield Fault(trial, _expected(surface, trial), cause="")


def _was_owed_more(surface: Surface, trial: Trial) -> bool:
    """Valid requests with unreadable answers belong to `response` and `stream`, and long prompts to `context`."""
    reply, mistake = trial.reply, trial.attempt.mistake
    if mistake:
        # Where the mistake has a reading, such as an empty batch, so has a well-formed answer with nothing in it.
        is_blank = reply.outcome is Outcome.EMPTY and reply.finish is None and reply.document is None
        return mistake.unanswerable or is_blank or _refused_twin(surface, trial) is not None
    model_ended_at_once = reply.finish in (Finish.STOP, Finish.LENGTH) and trial is not surface.baseline
    return trial.attempt.purpose is Purpose.VALID and reply.outcome is Outcome.EMPTY and not model_ended_at_once


def reporter_of(trial: Trial) -> Check:
    """The check of this family for a trial that hid an error."""
    if not trial.reply.error_form:
        return cut_short
    return stream_error if trial.streamed else error_body
