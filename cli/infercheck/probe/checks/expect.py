"""The user's own known-good queries."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.config import Expectation
from infercheck.probe.credentials import FORBIDDEN_KEY_VARIABLE, WRONG_KEY, with_credential
from infercheck.probe.expectations import attempt_for, disagreement, expectations_of
from infercheck.probe.surface import Surface
from infercheck.probe.traffic import in_parallel
from infercheck.probe.trial import Attempt, Trial

_MOST_AT_ONCE = 32


def _repeated(surface: Surface, expectation: Expectation, attempt: Attempt) -> list[Trial]:
    """Sent just as the user wrote it: a failure is not repeated alone, because it is what they are looking for."""
    session, count = surface.session, expectation.repeat
    attempts = [replace(attempt, case=f"{attempt.case} ({n} of {count})") for n in range(1, count + 1)]
    width = min(count, _MOST_AT_ONCE) if expectation.parallel else 1
    send = partial(session.traffic.send_patiently, surface.protocol)
    trials = in_parallel(send, attempts if count > 1 else [attempt], width)
    session.suspect(surface.protocol, surface.model.name, trials)
    # Shedding part of our own burst is honest, so those requests get their turn afterwards.
    return [send(trial.attempt) if trial.busy and width > 1 else trial for trial in trials]


@check(
    "expect.answer",
    "error",
    "A known-good query does not get the expected answer",
    why="The model, its version or its settings are not the ones that the config file describes.",
    fix="Check which model and settings are deployed. If the new answer is right, change the expectation.",
    phase=Phase.ALONE,
    level="gentle",
    applies=lambda surface: any(not each.refuses for each in expectations_of(surface)),
)
def answer(surface: Surface) -> Iterator[Fault]:
    for expectation in expectations_of(surface):
        if not expectation.refuses:
            for trial in _repeated(surface, expectation, attempt_for(surface, expectation)):
                if difference := disagreement(expectation, surface, trial):
                    yield Fault(trial, *difference)


@check(
    "expect.refusal",
    "error",
    "A credential that should be refused is not",
    why="The access rules in force are not the ones that the config file describes.",
    fix="Check the server's or the gateway's authentication and permissions for this route.",
    phase=Phase.ALONE,
    level="gentle",
    applies=lambda surface: any(each.refuses for each in expectations_of(surface)),
)
def refusal(surface: Surface) -> Iterator[Fault]:
    made_up = {"no-key": None, "wrong-key": WRONG_KEY}
    for expectation in expectations_of(surface):
        if expectation.refuses:
            key = made_up.get(expectation.refuses, expectation.refuses)
            variable = None if expectation.refuses in made_up else FORBIDDEN_KEY_VARIABLE
            attempt = with_credential(surface, attempt_for(surface, expectation), key, variable)
            for trial in _repeated(surface, expectation, attempt):
                if trial.status not in (401, 403):
                    yield Fault(trial, "401 or 403")
