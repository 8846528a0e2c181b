"""Learns which protocols each model answers, by one small valid request to each, sent alone."""

from dataclasses import replace

from infercheck.discovery.asks import protocols_to_try
from infercheck.discovery.diagnosis import key_refused
from infercheck.discovery.limits import published_limit
from infercheck.probe.session import Busy, Session
from infercheck.probe.surface import ProbedModel, Surface
from infercheck.probe.trial import Purpose, Trial
from infercheck.protocols.base import Protocol, Task
from infercheck.protocols.exchange import Ending, media_type
from infercheck.protocols.reply import Outcome

_MOST_HANGS = 2
_TIMEOUT_AFTER_A_HANG_S = 10.0
_ROOMY_CAP = 64
_LISTINGS_OF_ANY_TASK = ("openai", "ollama", "tei")
_NEEDS_SAMPLE = "the server does not describe the model's inputs; give a valid request with --input FILE"


def survey(session: Session, probed: ProbedModel) -> None:
    try:
        for protocol in protocols_to_try(session.server, probed.listed, session.settings.protocols):
            if not _has_a_working_twin(probed, protocol):
                surface = Surface(session, probed, protocol)
                probed.surfaces.append(surface)
                _try(surface)
    finally:
        _tell_broken_from_mismatched(probed)
    refusals = [each.baseline for each in probed.surfaces if each.baseline and each.baseline.status in (401, 403)]
    if refusals and not any(each.state in ("working", "broken") or each.needs_sample for each in probed.surfaces):
        raise key_refused(session.server.endpoint, refusals[0].exchange)
    probed.limit = published_limit(session.server, probed.listed, session.transport)


def is_silent(session: Session) -> bool:
    """No model has answered, and requests hang, so each further model would only cost more timeouts."""
    return not session.known_good and _hangs(session.surfaces()) >= _MOST_HANGS


def _hangs(surfaces: list[Surface]) -> int:
    return sum(1 for each in surfaces if each.baseline and each.baseline.hung)


def _has_a_working_twin(probed: ProbedModel, protocol: Protocol) -> bool:
    twins = (each for each in probed.surfaces if each.works and each.protocol.name == protocol.name)
    family = protocol.fallback_of
    return family is not None and any(family in (each.protocol.variant, each.protocol.fallback_of) for each in twins)


def _try(surface: Surface) -> None:
    session, probed = surface.session, surface.probed
    hangs = _hangs(probed.surfaces)
    named = (*session.settings.required, *(each.protocol for each in session.target.expectations))
    if not (session.settings.reaches("standard") or _is_meant_for_it(surface) or surface.protocol.name in named):
        surface.note = "not advertised for this model, so not tried at the gentle level"
    elif not (session.settings.reaches("standard") or surface.protocol.knows_valid_request(surface.model)):
        surface.needs_sample, surface.note = True, _NEEDS_SAMPLE
    elif hangs >= _MOST_HANGS:
        surface.note = "not tried after other routes hung"
    else:
        try:
            _classify(surface, _baseline(surface, hurry=hangs > 0))
        except Busy as reason:
            surface.note, surface.busy_status = str(reason), reason.status
        if surface.baseline and not surface.works and surface.baseline.status not in (404, 405):
            session.confirm_alive(surface.model.name)


def _baseline(surface: Surface, hurry: bool) -> Trial:
    attempt = surface.attempt("a valid request", surface.small(), Purpose.OWN)
    if hurry:
        attempt = replace(attempt, timeout_s=min(surface.deadline_s(8), _TIMEOUT_AFTER_A_HANG_S))
    trial = surface.call(attempt)
    if trial.reply.outcome is Outcome.EMPTY and surface.protocol.task is Task.GENERATE and trial.reply.finish:
        return surface.call(
            surface.attempt("a valid request", surface.small(_ROOMY_CAP, prompt="Name a fruit."), Purpose.OWN)
        )
    if trial.hung and surface.protocol.streams and not hurry:
        # A server that ignores the cap is still writing, which a stream shows at once.
        twin = surface.attempt("a valid request", surface.small(stream=True), Purpose.OWN)
        streamed = surface.call(replace(twin, timeout_s=min(surface.deadline_s(8), _TIMEOUT_AFTER_A_HANG_S)))
        if streamed.exchange.ending is Ending.LEFT:
            surface.ignores_cap = True
            return streamed
        if streamed.answered:
            # The first request may have waited for the model to load.
            return surface.call(attempt)
    return trial


def _classify(surface: Surface, trial: Trial) -> None:
    surface.baseline = trial
    guessed = not surface.protocol.knows_valid_request(surface.model)
    is_web_page = trial.exchange.succeeded and media_type(trial.exchange.headers) == "text/html" and not trial.answered
    if trial.answered:
        surface.state = "working"
        smallest = surface.attempt("a known-good request", surface.small(1, stream=surface.ignores_cap), Purpose.OWN)
        surface.session.known_good.setdefault(surface.model.name, (surface.protocol, smallest))
    elif trial.status in (401, 403):
        surface.note = f"the key was refused ({trial.summary})"
    elif trial.status in (404, 405, 501):
        surface.state = "not-offered"
    elif trial.status // 100 == 3 or is_web_page:
        instead = "an HTML page" if is_web_page else trial.reply.message
        surface.state, surface.note = "not-offered", f"{trial.status}: {instead}"
    elif guessed and _is_listed(surface) and not trial.hung:
        # A wrong guess excuses any error, but not silence.
        surface.needs_sample, surface.note = True, _NEEDS_SAMPLE
    elif trial.refused:
        surface.state, surface.note = "not-offered", trial.summary
    else:
        surface.wrong_protocol, surface.note = True, trial.summary


def _tell_broken_from_mismatched(probed: ProbedModel) -> None:
    """A failure is a mismatch if the model is meant for something else, and otherwise a broken route."""
    served_tasks = {each.protocol.task for each in probed.surfaces if each.works}
    if served_tasks - {Task.INFER}:
        _drop_guesses(probed)
    failures = [each for each in probed.surfaces if each.wrong_protocol]
    for surface in failures:
        if _is_listed(surface) and (not served_tasks or surface.protocol.task in served_tasks):
            surface.state, surface.wrong_protocol = "broken", False
    nothing_works = not served_tasks and any(each.state == "broken" for each in failures)
    for surface in failures:
        if surface.wrong_protocol:
            surface.state, surface.wrong_protocol = ("unknown", False) if nothing_works else ("not-offered", True)
    for surface in probed.surfaces:
        if surface.baseline and surface.state in ("working", "broken"):
            surface.baseline = replace(
                surface.baseline, attempt=replace(surface.baseline.attempt, purpose=Purpose.VALID)
            )
            surface.trials.insert(0, surface.baseline)


def _drop_guesses(probed: ProbedModel) -> None:
    """KServe lists every model under V1 and V2. One that has answered in words needs no sample tensor."""
    for surface in probed.surfaces:
        if surface.needs_sample and surface.baseline and surface.protocol.task is Task.INFER:
            surface.needs_sample, surface.note = False, surface.baseline.summary
            surface.state, surface.wrong_protocol = "not-offered", not surface.baseline.refused


def _is_meant_for_it(surface: Surface) -> bool:
    """Some model lists do not say what a model is for, but its first answer does."""
    served_tasks = {each.protocol.task for each in surface.probed.surfaces if each.works}
    is_vague = surface.protocol.listing in _LISTINGS_OF_ANY_TASK
    return _is_listed(surface) and not (is_vague and served_tasks and surface.protocol.task not in served_tasks)


def _is_listed(surface: Surface) -> bool:
    return surface.probed.listed.advertises(surface.protocol)
