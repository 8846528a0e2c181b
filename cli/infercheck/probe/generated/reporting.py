"""Turns the causes that a search has found into faults, so that each is reported once."""

import re
from collections.abc import Iterator
from dataclasses import replace

from infercheck.probe.check import Fault, Note
from infercheck.probe.client.observation import Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated.causes import Cause, known_causes
from infercheck.probe.generated.features import leaves
from infercheck.probe.generated.search import searched
from infercheck.probe.generated.symptoms import Kind
from infercheck.results.probe import SEVERITIES, Severity

_OF_CONTENT = (Kind.DAMAGE, Kind.IGNORED, Kind.CALL, Kind.DIFFERENCE)
_TOO_LONG = re.compile(r"context|too (?:long|large)|tokens", re.I)


def causes_of(route: ModelRoute, kind: Kind) -> Iterator[Cause]:
    """Those that no check has reported. Raises Inconclusive if there are none and a short request could not be sent."""
    search = searched(route)
    causes = [cause for cause in known_causes(route) if cause.symptom.kind is kind]
    yield from (cause for cause in causes if not (cause.is_reported or _follows_from_another(route, cause)))
    if search.unsent and not causes:
        raise search.unsent


def _follows_from_another(route: ModelRoute, cause: Cause) -> bool:
    """Text that two features damage also breaks the JSON of a request that has a format as its third."""
    of_content = [each for each in known_causes(route) if each.symptom.kind in _OF_CONTENT]
    features = set(cause.first.features)
    return cause in of_content and any(set(each.first.features) < features for each in of_content)


def coverage_note(route: ModelRoute) -> Note:
    search = searched(route)
    left_out = f"; {search.left_out}" if search.left_out else ""
    return Note(f"{len(search.features)} features, in {search.rows_sent} requests{left_out}")


def fault_of(route: ModelRoute, cause: Cause, severity: Severity | None = None, keeps_id: bool = False) -> Fault:
    """Also tells the general checks to leave alone every request that failed for this cause."""
    note_reported(route, cause)
    first, symptom = cause.first, cause.symptom
    return Fault(
        first.observation,
        symptom.expected,
        cause.sentence(symptom.observed),
        cause=" ".join((symptom.key, *cause.needs)),
        severity=severity or symptom.severity or ("warning" if cause.is_doubtful else None),
        cases=tuple(dict.fromkeys(case.observation.case for case in (first, *cause.cases))),
        answer=symptom.answer,
        good_answer=symptom.good_answer,
        needs=cause.needs,
        keeps_id=keeps_id,
    )


def note_reported(route: ModelRoute, cause: Cause) -> None:
    cause.is_reported = True
    for observation in route.sent(Purpose.VALID):
        if cause.explains(observation):
            route.note_reported(observation)


def is_left_to_another_check(route: ModelRoute, cause: Cause) -> bool:
    """A failure that one feature causes, or that a written request meets too, is for the checks that always had it."""
    met = [each for each in route.sent(Purpose.VALID) if cause.explains(each)]
    written = [each for each in met if not each.attempt.is_generated]
    unreported, selected = route.unreported(Purpose.VALID), route.session.settings.check_ids
    is_of_the_context = cause.needs == ("long-prompt",) and "context.lower-than-advertised" in selected
    if is_of_the_context or _fails_unstreamed_too(route, cause) or any(each not in unreported for each in written):
        note_reported(route, cause)
        return True
    reviews = (
        {"response.server-error"} if cause.first.observation.crashed else {"response.no-answer", "hidden.cut-short"}
    )
    is_for_the_reviews = bool(written) or (len(cause.needs) == 1 and not cause.is_doubtful)
    return cause.symptom.kind is Kind.FAILURE and is_for_the_reviews and reviews <= selected


def _fails_unstreamed_too(route: ModelRoute, cause: Cause) -> bool:
    """One exception is a 500 unstreamed, and a broken stream once the status has been sent."""
    features = {each for each in cause.first.features if each.name != "stream"}
    others = (each for each in known_causes(route) if each is not cause and each.symptom.kind is Kind.FAILURE)
    return len(features) < len(cause.first.features) and any(set(each.first.features) == features for each in others)


def severity_of_refusal(cause: Cause) -> Severity | None:
    """None where the refusal is honest: a client can leave one of the features out, or the request is too long."""
    severities: list[Severity] = []
    for case in cause.cases:
        features = leaves(case.features)
        if all(each.is_ordinary for each in features) and not _TOO_LONG.search(case.observation.reply.message):
            severities += filter(None, [features[0].if_refused]) if len(features) == 1 else ["warning"]
    return min(severities, key=SEVERITIES.index, default=None)


def explained(route: ModelRoute, check: str, faults: list[Fault]) -> list[Fault]:
    """Gives another check's faults the needs, the sentence and the small request of the cause that explains them."""
    # A written request is simpler than a generated one that nothing has shrunk.
    faults = sorted(faults, key=lambda fault: fault.observation.attempt.is_generated and not fault.needs)
    causes = [
        None
        if fault.needs
        else next((each for each in known_causes(route) if each.explains(fault.observation, check)), None)
        for fault in faults
    ]
    pairs = list(zip(faults, causes, strict=True))
    released = {cause for fault, cause in pairs if not fault.observation.attempt.is_generated}
    # Equal departures from the format are one defect, even where the requests have no feature in common.
    written = {fault.observed for fault in faults if not fault.observation.attempt.is_generated}
    released |= {
        cause for fault, cause in pairs if cause and cause.symptom.kind is Kind.FORM and fault.observed in written
    }
    return [
        replace(
            fault,
            observation=cause.first.observation,
            observed=cause.sentence(fault.observed or cause.first.observation.summary),
            cases=(cause.first.observation.case, *(fault.cases or (fault.observation.case,) * (cause in released))),
            needs=cause.needs,
            keeps_id=cause in released,
        )
        if cause and not cause.is_doubtful
        else fault
        for fault, cause in pairs
    ]
