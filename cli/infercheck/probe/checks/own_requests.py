"""`input`: the requests in the user's own file. The general checks review their replies too."""

from collections.abc import Collection, Iterator

from infercheck.probe.check import Check, Diagnosis, Fault, Note, Phase, check
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated.causes import listed
from infercheck.probe.generated.symptoms import Kind
from infercheck.probe.own.examination import Cause, Examination, examined_requests, examined_tools, tool_sources
from infercheck.probe.own.routing import sources_for
from infercheck.results.probe import Severity

_REPRODUCE = "The command sends the smallest request that still does this."


def _has_requests(route: ModelRoute) -> bool:
    return route.works and bool(sources_for(route))


def _outcomes(check: Check, examination: Examination, kinds: Collection[Kind]) -> Iterator[Fault | Note]:
    route, causes = examination.route, [cause for cause in examination.causes if cause.symptom.kind in kinds]
    for cause in causes:
        if known := sorted(route.found.intersection(cause.symptom.known_to)):
            yield Note(f"{cause.sources[0].name} meets the fault that {known[0]} reports")
        else:
            yield _fault(check, route, cause)
    unjudged = [f"{count} not judged: {reason}" for reason, count in examination.unjudged.items()]
    if not (causes or examination.answered) and Kind.REFUSAL not in kinds:
        raise Inconclusive("; ".join(["none of your requests was answered", *unjudged]))
    yield from map(Note, unjudged)


def _fault(check: Check, route: ModelRoute, cause: Cause) -> Fault:
    symptom, names = cause.symptom, tuple(dict.fromkeys(source.name for source in cause.sources))
    is_private = cause.sources[0].file.is_private
    return Fault(
        cause.observation,
        symptom.expected,
        f"{cause.twin.value}, {symptom.observed}" if cause.twin else symptom.observed,
        diagnosis=Diagnosis(f"{check.title}, with {listed(cause.needs)}", check.why, check.fix)
        if cause.needs
        else None,
        cause=f"{symptom.kind.name} {' '.join(cause.needs)}",
        severity=_severity(cause),
        route=route.protocol.route(route.model),
        cases=names,
        rows=names,
        needs=cause.needs,
        answer=None if cause.twin and is_private else symptom.answer,
        good_answer=None if is_private else symptom.good_answer,
    )


def _severity(cause: Cause) -> Severity | None:
    if cause.symptom.kind is Kind.REFUSAL:
        # A refusal is honest, and the request may be at fault, unless the log shows that it used to be answered.
        return None if any(each.entry.was_answered for each in cause.sources if each.tool is None) else "warning"
    return "warning" if cause.symptom.may_be_the_model else cause.symptom.severity


@check(
    "input.failed",
    "error",
    "One of your requests fails",
    why="Whoever sends such a request gets a server error, no answer, or an error under a success status.",
    fix=f"{_REPRODUCE} Read the server's log while you run it. Until the server is fixed, leave out one of the things "
    "that it needs.",
    phase=Phase.ALONE,
    level="gentle",
    applies=_has_requests,
)
def failed(route: ModelRoute) -> Iterator[Fault | Note]:
    return _outcomes(failed, examined_requests(route), [Kind.FAILURE])


@check(
    "input.refused",
    "error",
    "One of your requests is refused",
    why="The client that sends it cannot use this server. It is a warning unless your log shows an answer to it.",
    fix=f"{_REPRODUCE} Turn on what it needs in the server, or take that out of the client's request.",
    phase=Phase.ALONE,
    level="gentle",
    applies=_has_requests,
    fixer="configuration",
)
def refused(route: ModelRoute) -> Iterator[Fault | Note]:
    return _outcomes(refused, examined_requests(route), [Kind.REFUSAL])


@check(
    "input.broken-answer",
    "error",
    "One of your requests gets a broken answer",
    why="The status is 200, but the text is garbled, a call or the JSON cannot be used, or `expect` is not met.",
    fix=f"{_REPRODUCE} Check the chat template, and the parsers and the grammar backend for what it needs.",
    phase=Phase.ALONE,
    level="gentle",
    applies=_has_requests,
    fixer="configuration",
    harm="wrong-answer",
)
def broken_answer(route: ModelRoute) -> Iterator[Fault | Note]:
    return _outcomes(broken_answer, examined_requests(route), [Kind.DAMAGE, Kind.CALL, Kind.IGNORED])


@check(
    "input.differs",
    "error",
    "One of your requests is answered differently when it should not be",
    why="Streaming, log probabilities and a stop string that never matches must leave the answer as it is.",
    fix=f"{_REPRODUCE} Send it without that change to see the other answer, and report both to the server's makers.",
    phase=Phase.ALONE,
    level="gentle",
    applies=_has_requests,
    harm="wrong-answer",
)
def differs(route: ModelRoute) -> Iterator[Fault | Note]:
    return _outcomes(differs, examined_requests(route), [Kind.DIFFERENCE])


@check(
    "input.tool-schema",
    "error",
    "A call of one of your tools fails, or does not fit its schema",
    why="The server cannot turn the schema into a grammar, or its parser changes the arguments, so the tool breaks "
    "whenever the model chooses it.",
    fix=f"{_REPRODUCE} Write the schema without the keywords that it needs, or change the server's grammar backend or "
    "tool-call parser.",
    phase=Phase.ALONE,
    level="gentle",
    applies=lambda route: route.works and bool(tool_sources(route)),
    fixer="configuration",
    harm="wrong-answer",
)
def tool_schema(route: ModelRoute) -> Iterator[Fault | Note]:
    examination = examined_tools(route)
    # A fault that a whole request has shown is not reported again for its tool.
    shown = examined_requests(route).causes if failed.id in route.session.settings.check_ids else []
    examination.causes = [
        cause
        for cause in examination.causes
        if not any(other.symptom == cause.symptom and set(other.needs) <= set(cause.needs) for other in shown)
    ]
    return _outcomes(tool_schema, examination, list(Kind))
