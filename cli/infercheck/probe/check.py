"""Defines a check: a function from a model's route to the faults that it shows, with their reason and fix."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option
from infercheck.results.probe import Fixer, Harm, Level, Severity


class Phase(Enum):
    """In the order in which they run: the requests most likely to do harm come last."""

    VALID = auto()
    """Small valid requests. These checks may overlap."""
    ANSWERS = auto()
    """Checks of what the model says. They overlap with any other only if the model batches."""
    ALONE = auto()
    """Checks that must not overlap with any other."""
    COMBINED = auto()
    """Generated requests. They come after the written ones, so as not to report again what those have shown."""
    INVALID_REQUESTS = auto()
    CONTEXT_LIMIT = auto()
    BURST = auto()
    REVIEW = auto()
    """Looks over what the other phases sent. It also runs after the server has died."""


@dataclass(frozen=True)
class Diagnosis:
    """What a finding says in place of its check's own texts, when the check has found a more exact cause."""

    title: str
    why: str
    fix: str
    fixer: Fixer | None = None
    """By default, the check's own."""
    hints: Sequence[Hint] = ()


@dataclass(frozen=True)
class Fault:
    observation: Observation
    expected: str
    observed: str | None = None
    """What came back. By default, the observation's summary."""
    cause: str | None = None
    """Faults with the same cause are shown once. By default, `observed` without its numbers."""
    severity: Severity | None = None
    """Set this to report the fault as milder than the check's own severity."""
    route: str | None = None
    cases: tuple[str, ...] = ()
    curl_flags: str = ""
    server_wide: bool = False
    """The finding belongs to no protocol or model."""
    answer: str | None = None
    """The text that came back, where the fault is in the text. Reports show it with its white space."""
    good_answer: str | None = None
    """What the same model said where it worked, to show beside `answer`."""
    diagnosis: Diagnosis | None = None
    preceded_by: Observation | None = None
    """A request that must be sent first to reproduce the fault."""
    needs: tuple[str, ...] = ()
    """The features without which the fault goes away. Faults with different needs are different findings."""
    identity: tuple[str, ...] = ()
    """Tells a check's findings on one route apart where `needs` does not. It is part of the id."""
    command: str | None = None
    """Reproduces a fault that takes more than one request after another."""
    rows: tuple[str, ...] = ()
    """Those of the user's file that show the fault."""
    keeps_id: bool = False
    """The needs are no part of the finding's id, because a release has reported this fault without them."""


@dataclass(frozen=True)
class Note:
    """Something worth knowing about a check that passed."""

    text: str


Applies = Callable[[ModelRoute], bool]
Ahead = Callable[[ModelRoute], object]
Run = Callable[[ModelRoute], Iterator[Fault | Note]]


@dataclass(frozen=True)
class Check:
    id: str
    severity: Severity
    title: str
    why: str
    fix: str
    phase: Phase
    level: Level
    applies: Applies
    fixer: Fixer
    harm: Harm
    hints: Sequence[Hint]
    run: Run
    ahead: Ahead | None = None
    """Sends small requests that the check will read. It is called early, and only where checks overlap."""

    @property
    def family(self) -> str:
        return self.id.partition(".")[0]


def works(route: ModelRoute) -> bool:
    return route.works


def was_called(route: ModelRoute) -> bool:
    return route.state in ("working", "broken")


def streams(route: ModelRoute) -> bool:
    return route.works and route.protocol.streams


def does(task: Task) -> Applies:
    return lambda route: route.works and route.protocol.task is task


def offers(option: Option) -> Applies:
    return lambda route: route.works and option in route.protocol.options


def check(
    id: str,
    severity: Severity,
    title: str,
    *,
    why: str,
    fix: str,
    phase: Phase = Phase.VALID,
    level: Level = "standard",
    applies: Applies = works,
    fixer: Fixer = "makers",
    harm: Harm = "failed-request",
    hints: Sequence[Hint] = (),
    ahead: Ahead | None = None,
) -> Callable[[Run], Check]:
    """Turns a function into a check. It runs at `level` and above, on each route for which `applies` is true."""
    return lambda run: Check(
        id, severity, title, why, fix, phase, level, applies, fixer, harm, tuple(hints), run, ahead
    )
