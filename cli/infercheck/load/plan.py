"""One stage as the workers run it. Each step of a sweep or a search is a stage of its own."""

from enum import Enum, auto
from typing import Literal

from msgspec import Struct


class WorkloadIdentity(Struct, frozen=True, kw_only=True):
    """The fields of a result's `StageWorkload`, which describes them."""

    id: str
    name: str
    prompt_tokens: int | None = None
    output_tokens: int | None = None


class StagePlan(Struct, frozen=True, kw_only=True):
    index: int
    """Unique within the run, warm-ups included, so that no two stages share a prompt."""
    name: str
    source: int = 0
    """Which of the scenario's stages this comes from."""
    workload: int = 0
    """Which of the run's distinct workloads it sends."""
    warmup: bool = False
    sweep: int | None = None
    is_repeat: bool = False
    """It runs the load of the step before it again, because that one was undecided."""
    gates: tuple[str, ...] = ()
    """The stage's own, besides the scenario's."""

    requests: int | None = None
    duration_s: float | None = None
    """A trace may have neither this nor `requests`: it ends with its last row."""
    drain_s: float = 60.0
    outage_timeout_s: float | None = None
    """How long to keep sending to a server that cannot be reached. None leaves that to the runner."""

    users: int | None = None
    """Set for a closed loop; otherwise the loop is open."""
    ramp_s: float | None = None
    think_s: float = 0.0

    rate: float | None = None
    end_rate: float | None = None
    arrivals: Literal["poisson", "constant", "gamma", "trace"] = "poisson"
    burstiness: float = 1.0
    """The gamma shape: below 1 is burstier than Poisson."""
    max_in_flight: int | None = None


class Undecided(Enum):
    """Why a step has not shown whether the server can take its load."""

    TOO_SHORT = auto()
    """It met the gates, but ended before an overload would have shown."""
    TOO_FEW_SAMPLES = auto()
    DISTURBED = auto()
    """Something on our side got in the way, such as a pause of the load generator."""


StepOutcome = bool | Undecided
"""True if a search should go on to a higher load."""
