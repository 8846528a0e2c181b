"""What a run reports while it is under way. Every event has a `message`, so a listener may ignore the other fields."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    message: str
    """One line for a person to read."""


@dataclass(frozen=True)
class Announcement(Event):
    """Something that the user needs to keep seeing, such as the address at which workers join."""


@dataclass(frozen=True)
class Status(Event):
    """What the run is doing now. The next status replaces it."""


@dataclass(frozen=True, kw_only=True)
class ProbeProgress(Status):
    """A check is starting on one model and protocol, or is still running when another ends."""

    url: str
    model: str
    protocol: str
    check: str
    requests: int
    """The number sent to this URL so far."""
    done: int
    total: int
    """The checks for this URL, counting each once for every model and protocol to which it applies."""
    remaining_s: float | None
    """An estimate for this URL, once enough checks have run to make one."""


@dataclass(frozen=True, kw_only=True)
class FindingSeen(Event):
    """A check has found its first fault at this URL. Waivers and the baseline are applied only to the result."""

    url: str
    check: str
    severity: str
    title: str


@dataclass(frozen=True, kw_only=True)
class StageProgress(Status):
    """Sent twice a second while a load stage runs."""

    stage: str
    elapsed_s: float
    in_flight: int


@dataclass(frozen=True, kw_only=True)
class OutageChanged(Event):
    """The server has stopped answering, or has begun again. The result's `outages` has the exact times."""

    stage: str
    elapsed_s: float
    ongoing: bool


Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a run that nobody watches."""
