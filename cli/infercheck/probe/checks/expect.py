"""The user's own known-good queries."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from infercheck.probe.cases.credentials import FORBIDDEN_KEY_VARIABLE, WRONG_KEY, with_credential
from infercheck.probe.cases.expectations import attempt_for, disagreement, expectations_of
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
    send = partial(session.sender.send_with_backoff, route.protocol)
    observations = in_parallel(send, attempts if count > 1 else [attempt], width)
    session.suspect(route.protocol, route.model.name, observations)
    intermittent = session.intermittent[route.model.name]

    def settled(observation: Observation) -> Observation:
        if intermittent.has_bad_replica and intermittent.may_explain(observation):
            return session.call(route.protocol, route.model.name, observation.attempt)
        # A server may rightly shed part of our own burst, so those requests are sent again afterwards.
        return send(observation.attempt) if observation.busy and width > 1 else observation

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
    "A credential that should be refused is not",
    why="The access rules in force are not the ones that the config file describes.",
    fix="Check the server's or the gateway's authentication and permissions for this route.",
    phase=Phase.ALONE,
    level="gentle",
    applies=lambda route: any(each.refuses for each in expectations_of(route)),
)
def refusal(route: ModelRoute) -> Iterator[Fault]:
    made_up = {"no-key": None, "wrong-key": WRONG_KEY}
    for expectation in expectations_of(route):
        if expectation.refuses:
            key = made_up.get(expectation.refuses, expectation.refuses)
            variable = None if expectation.refuses in made_up else FORBIDDEN_KEY_VARIABLE
            attempt = with_credential(route, attempt_for(route, expectation), key, variable)
            for observation in _repeated(route, expectation, attempt):
                if observation.status not in (401, 403):
                    yield Fault(observation, "401 or 403")
