"""What a check is: a function from a surface to the faults it shows, with the words that explain them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from infercheck.probe.surface import Surface
from infercheck.probe.trial import Trial
from infercheck.protocols.ask import Option
from infercheck.protocols.base import Task
from infercheck.results.probe import Level, Severity


class Phase(Enum):
    """In the order in which they run: the requests most likely to do harm come last."""

    VALID = auto()
    """Small valid requests. These checks may overlap."""
    ALONE = auto()
    MISTAKES = auto()
    BOUNDARY = auto()
    BURST = auto()
    REVIEW = auto()
    """Looks over what the other phases sent. It also runs after the server has died."""


@dataclass(frozen=True)
class Fault:
    trial: Trial
    expected: str
    observed: str | None = None
    """By default, the trial's summary."""
    cause: str | None = None
    """Equal for faults with one root. By default, the observation without its numbers."""
    severity: Severity | None = None
    """Milder than the check's own."""
    route: str | None = None
    cases: tuple[str, ...] = ()
    curl_flags: str = ""
    of_the_server: bool = False
    """The finding belongs to no protocol or model."""


@dataclass(frozen=True)
class Remark:
    """Something worth knowing about a check that passed."""

    text: str


Applies = Callable[[Surface], bool]
Run = Callable[[Surface], Iterator[Fault | Remark]]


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
    run: Run

    @property
    def family(self) -> str:
        return self.id.partition(".")[0]


def works(surface: Surface) -> bool:
    return surface.works


def was_called(surface: Surface) -> bool:
    return surface.state in ("working", "broken")


def streams(surface: Surface) -> bool:
    return surface.works and surface.protocol.streams


def does(task: Task) -> Applies:
    return lambda surface: surface.works and surface.protocol.task is task


def offers(option: Option) -> Applies:
    return lambda surface: surface.works and option in surface.protocol.options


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
) -> Callable[[Run], Check]:
    return lambda run: Check(id, severity, title, why, fix, phase, level, applies, run)
