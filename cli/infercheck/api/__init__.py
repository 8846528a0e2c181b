"""The supported Python interface: `probe`, `load`, `plan`, `compare` and `read_result`, and the types that they use.

A call prints nothing, installs no signal handler, writes files only under `out`, and keeps no state. A failing verdict
is a result, and bad input is an `InputError`. Secrets are removed from results, events and errors.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from infercheck.api.comparing import compare, read_result
from infercheck.api.errors import Interrupted, NotSaved
from infercheck.api.exporting import read_requests, render
from infercheck.api.loading import load
from infercheck.api.planning import plan
from infercheck.api.probing import probe
from infercheck.errors import CouldNotTell, InfercheckError, InputError, NotReady
from infercheck.results.events import (
    Announcement,
    Event,
    FindingSeen,
    OutageChanged,
    ProbeProgress,
    StageProgress,
    Status,
)

if TYPE_CHECKING:
    from infercheck.results.base import Notice, Verdict
    from infercheck.results.load import LoadResult, StageResult
    from infercheck.results.plan import PlanResult
    from infercheck.results.probe import Finding, ProbeResult, TargetResult
    from infercheck.results.ranking.model import Ranking

__all__ = [
    "Announcement",
    "CouldNotTell",
    "Event",
    "Finding",
    "FindingSeen",
    "InfercheckError",
    "InputError",
    "Interrupted",
    "LoadResult",
    "NotReady",
    "NotSaved",
    "Notice",
    "OutageChanged",
    "PlanResult",
    "ProbeProgress",
    "ProbeResult",
    "Ranking",
    "StageProgress",
    "StageResult",
    "Status",
    "TargetResult",
    "Verdict",
    "compare",
    "load",
    "plan",
    "probe",
    "read_requests",
    "read_result",
    "render",
]


def __getattr__(name: str) -> Any:
    """Imports the result types on first use. Building them is slow, and `load` wants its workers started first."""
    if name in __all__:
        for module in ("base", "probe", "load", "plan", "ranking.model"):
            if found := getattr(import_module(f"infercheck.results.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
