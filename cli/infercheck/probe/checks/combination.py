"""Whether features that work alone also work together. The requests are generated, and cover every pair."""

from collections.abc import Iterator

from infercheck.probe.cases.route_refusals import with_route_blamed
from infercheck.probe.cases.valid_requests import greedy, streams_text
from infercheck.probe.check import Fault, Note, Phase, check, offers
from infercheck.probe.checks import parameter
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated.reporting import (
    causes_of,
    coverage_note,
    fault_of,
    is_left_to_another_check,
    severity_of_refusal,
)
from infercheck.probe.generated.search import is_searched, search_of
from infercheck.probe.generated.symptoms import Kind
from infercheck.probe.hints import TOOL_PARSER_HINTS
from infercheck.protocols.core.request_spec import Option

_UNTIL_THEN = "Until then, have clients leave out one of the features that the finding names."


def _send_ahead(route: ModelRoute) -> None:
    """The features depend on what two written checks find, so this goes ahead only where they will find nothing."""
    times = greedy(route, stream=True).reply.output_times if streams_text(route) else []
    may_be_buffered = not times or times[0] > times[-1] / 2
    if may_be_buffered:
        return
    newer_limit = parameter.max_completion_tokens
    if not (newer_limit.applies(route) and list(newer_limit.run(route))):
        search_of(route).send_ahead()


@check(
    "combination.failure",
    "error",
    "A valid request fails when it has certain features",
    why="Tests of one feature at a time pass, while every client that sends these gets an error or a broken reply.",
    fix="Run the command and read the server's log for the exception. A combination that is not supported should get "
    f"a 400. {_UNTIL_THEN}",
    phase=Phase.COMBINED,
    ahead=_send_ahead,
    applies=is_searched,
)
def failure(route: ModelRoute) -> Iterator[Fault | Note]:
    for cause in causes_of(route, Kind.FAILURE):
        if not is_left_to_another_check(route, cause):
            yield fault_of(route, cause)
    yield coverage_note(route)


@check(
    "combination.refused",
    "error",
    "A conversation that clients ordinarily send is refused",
    why="The client cannot leave that part out, and each later request holds the same turns, so the conversation ends.",
    fix="If the server's message is about roles or their order, the model's own chat template or tokenizer usually "
    "demands it. Serve the model with a more lenient template, or have a gateway merge or add turns.",
    phase=Phase.COMBINED,
    applies=is_searched,
    fixer="configuration",
)
def refused(route: ModelRoute) -> Iterator[Fault | Note]:
    for cause in causes_of(route, Kind.REFUSAL):
        if (severity := severity_of_refusal(cause)) is None:
            yield Note(f"{' + '.join(cause.needs)}: refused with {cause.first.observation.exchange.status_name}")
        elif not is_left_to_another_check(route, cause):
            yield with_route_blamed(route, fault_of(route, cause, severity))


@check(
    "combination.ignored",
    "error",
    "A parameter that works alone is ignored beside another feature",
    why="The caller relies on the parameter, and nothing in the reply says that it was dropped.",
    fix=f"Honour the parameter on this path too, or refuse the combination with a 400. {_UNTIL_THEN}",
    phase=Phase.COMBINED,
    applies=is_searched,
    harm="wrong-answer",
)
def ignored(route: ModelRoute) -> Iterator[Fault]:
    return (fault_of(route, cause) for cause in causes_of(route, Kind.IGNORED))


@check(
    "combination.tool-call",
    "error",
    "A tool call breaks beside another feature",
    why="Calls work in a simple test, while an agent that also sends this feature cannot use them.",
    fix=f"The tool-call parser takes another path with this feature. Upgrade the server. {_UNTIL_THEN}",
    phase=Phase.COMBINED,
    applies=offers(Option.TOOLS),
    hints=TOOL_PARSER_HINTS,
)
def tool_call(route: ModelRoute) -> Iterator[Fault]:
    return (fault_of(route, cause) for cause in causes_of(route, Kind.CALL))
