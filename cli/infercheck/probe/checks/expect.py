"""The user's own known-good queries."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from infercheck.probe.cases.expectations import attempt_for, disagreement, expectations_of
from infercheck.probe.cases.refusals import refusal_mismatch, refused_attempt
from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.client.ask import largest_max_tokens, reasoning_crowded_out_the_answer, room_to_reason
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, max_tokens_of
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.expectation import Expectation
from infercheck.protocols.core.protocol import Task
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


def _asked(route: ModelRoute, expectation: Expectation) -> list[Observation]:
    """The user's question may take more reasoning than the easy one that the room was learned on."""
    generates = route.works and route.protocol.task is Task.GENERATE
    first = attempt_for(route, expectation, (room_to_reason(route) or 0) if generates else 0)
    observations = _repeated(route, expectation, first)
    if generates and any(_had_no_room(route, expectation, each) for each in observations):
        roomy = attempt_for(route, expectation, largest_max_tokens(route))
        if roomy.body_max_tokens > first.body_max_tokens:
            again = _repeated(route, expectation, roomy)
            return observations if any(each.refused for each in again) else again
    return observations


def _had_no_room(route: ModelRoute, expectation: Expectation, observation: Observation) -> bool:
    is_cut = observation.ran_the_model and reasoning_crowded_out_the_answer(observation, expectation.max_tokens)
    return is_cut and disagreement(expectation, route, observation) is not None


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
    undecided = []
    for expectation in (each for each in expectations_of(route) if not each.refuses):
        for observation in _asked(route, expectation):
            if observation.overloaded:
                undecided.append(f"{observation.case}: {observation.summary}")
            elif _had_no_room(route, expectation, observation):
                limit = max_tokens_of(observation)
                undecided.append(f"{observation.case}: the model was still reasoning after {limit:,} tokens")
            elif difference := disagreement(expectation, route, observation):
                yield Fault(observation, *difference)
    if undecided:
        raise Inconclusive(undecided[0])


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
                    if observation.overloaded and expectation.status != observation.status:
                        raise Inconclusive(f"{observation.case}: {observation.summary}")
                    yield Fault(observation, *difference)
