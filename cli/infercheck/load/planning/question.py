"""What a plan is asked."""

from collections.abc import Sequence
from dataclasses import dataclass

from infercheck.load.planning.traffic import Traffic
from infercheck.results.gates import Gate


@dataclass(frozen=True)
class Question:
    traffic: Traffic
    gates: Sequence[Gate]
    rate: float | None = None
    measured_replicas: int = 1
    gpus_per_replica: float | None = None
    gpu_hour_price: float | None = None
    duration_s: float | None = None
    """Of the run that confirms the plan."""
