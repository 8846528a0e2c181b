"""The user's own known-good queries."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from infercheck.probe.cases.expectations import attempt_for, disagreement, expectations_of
from infercheck.probe.cases.refusals import refusal_mismatch, refused_attempt
from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.client.observation import Attempt, Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.expectation import Expectation
from infercheck.threads import in_parallel

_MOST_AT_ONCE = 32


def _repeated(route: ModelRoute, expectation: Expectation, attempt: Attempt) -> list[Observation]:
    """Sends the query as often as the user asked. They are testing for failures, so only a bad replica excuses one."""
    session, count = route.session, expectation.repeat
    attempts = [replace(attempt, case=f"{attempt.case} ({n} of {count})") for n in range(1, count + 1)]
    width = min(count, _MOST_AT_ONCE) if expectation.parallel else 1
    # An expected 429 is the answer, and not an overload to wait out.
    send = partial(session.sender.send if expectation.status else session.sender.send_with_backoff, route.protocol)
    observations = in_parallel(send, attempts if count > 1 else [attempt], width)
    session.suspect(route.protocol, route.model.name, observations)
    intermittent = session.intermittent[route.model.name]
    # If that check was not selected, nothing else would report the failure.
    may_excuse = "health.intermittent" in session.settings.check_ids

    def settled(observation: Observation) -> Observation:
        if may_excuse and intermittent.has_bad_replica and intermittent.may_explain(observation):
            return session.call(route.protocol, route.model.name, observation.attempt)
        # A server may rightly shed part of our own burst, so those requests are sent again afterwards.
        return send(observation.attempt) if observation.busy and width > 1 and not expectation.status else observation

    return [settled(observation) for observation in observations]


@check(
    "expect.answer",
    "error",
    "A known-good query does not get the expected answer",
    why="The model, its version or its settings are not the ones that the config file describes.",
    fix="Check which model and settings are deployed. If the new answer is right, change the expectation.",
    phase=Phase.ALONE,
    level="gentle",
    applies=lambda route: any(not each.refuses for each in expectations_of(route)),
    fixer="configuration",
    harm="wrong-answer",
)
def answer(route: ModelRoute) -> Iterator[Fault]:
    for expectation in expectations_of(route):
        if not expectation.refuses:
            for observation in _repeated(route, expectation, attempt_for(route, expectation)):
                if difference := disagreement(expectation, route, observation):
                    yield Fault(observation, *difference)


@check(
    "expect.refusal",
    "error",
    "A request is not refused as expected",
    why="The access rules in force are not the ones that the config file describes.",
    fix="Check the server's or the gateway's authentication and permissions for this route.",
    phase=Phase.ALONE,
    level="gentle",
    applies=lambda route: any(each.refuses for each in expectations_of(route)),
    fixer="configuration",
    harm="wrong-answer",
)
def refusal(route: ModelRoute) -> Iterator[Fault]:
    for expectation in expectations_of(route):
        if expectation.refuses:
            for observation in _repeated(route, expectation, refused_attempt(route, expectation)):
                if difference := refusal_mismatch(expectation, observation):
                    yield Fault(observation, *difference)
