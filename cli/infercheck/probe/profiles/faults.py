"""What goes wrong for one client."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from infercheck.probe.check import Fault
from infercheck.probe.profiles.profile import Hurt


class Trouble(Enum):
    """Each has its check in `checks/client.py`."""

    NO_TOOLS = auto()
    REFUSED = auto()
    FAILED = auto()
    UNREADABLE = auto()
    LOST = auto()
    TOO_LARGE = auto()
    CROSS_ORIGIN = auto()


UNSERVED = (Trouble.REFUSED, Trouble.FAILED)


@dataclass(frozen=True, kw_only=True)
class ClientFault(Fault):
    trouble: Trouble
    client: str
    reason: str
    """For the client's row."""
    hurt: Hurt = "breaks"
    rule: str | None = None
    """The rule of the client's reader that the reply breaks."""
    is_same_as: Callable[[str, Fault], bool] = lambda check, fault: False
    """Whether another check's fault on this route is the same defect, so that one finding stands for both."""


class Broken(Exception):
    """The client cannot go on."""

    def __init__(self, fault: ClientFault) -> None:
        super().__init__(fault.reason)
        self.fault = fault
