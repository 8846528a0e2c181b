"""The result of `infercheck compare` for a ranking or a trend."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from infercheck.results.base import Result, Verdict
from infercheck.results.load import StageWorkload
from infercheck.results.metrics import Unit

Basis = Literal["cost", "per_gpu", "throughput"]


class RunSummary(BaseModel):
    name: str = Field(description="Unique within the comparison.")
    started_at: datetime
    verdict: Verdict
    urls: list[str] = []
    models: list[str] = []
    tags: dict[str, str] = {}
    gpus: float | None = None
    gpu_hour_price: float | None = None


class Step(BaseModel):
    """One stage of one run. Throughput counts the workload's `unit`."""

    stage: int = Field(description="Index into the run's own `stages`.")
    users: int | None = None
    rate: float | None = None
    per_s: float | None = None
    per_s_per_gpu: float | None = None
    per_s_per_user: float | None = None
    cost_per_million: float | None = None
    latency_p95_ms: float | None = Field(default=None, description="Of the workload's `latency`.")
    excluded: str | None = Field(default=None, description="Why the step cannot win. Null if it met the gates.")
    on_frontier: bool = Field(default=False, description="No other step is better both per GPU and per user.")

    @property
    def load(self) -> float:
        return self.users or self.rate or 0


class Standing(BaseModel):
    """How one run did on one workload."""

    run: str
    rank: int | None = Field(default=None, description="Tied runs share a rank. Null if no step met the gates.")
    capacity: Step | None = Field(default=None, description="The step by which the run is ranked.")
    is_lower_bound: bool = Field(default=False, description="No higher load is known to miss the gates.")
    could_lead: bool = Field(
        default=False,
        description="A load between its capacity and its next step, which was not tried, might rank first.",
    )
    content_checked: bool = Field(default=True, description="False if no canary was answered at that step.")
    behind: float | None = Field(default=None, description="The best run does this much more for the same means.")
    noise: float | None = Field(default=None, description="How much of `behind` chance alone could explain.")
    steps: list[Step] = []


class WorkloadRanking(BaseModel):
    workload: StageWorkload
    unit: Literal["output tokens", "requests"]
    latency: Literal["ttft", "e2e"]
    user_speed: Literal["tpot", "e2e"] = Field(description="The latency from which `per_s_per_user` is worked out.")
    gates: list[str] = Field(default=[], description="The rules that every run was held to.")
    standings: list[Standing] = Field(description="The best first.")

    @property
    def winners(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.rank == 1]


class Series(BaseModel):
    scope: str = Field(description="The stage or sweep that the figure is from.")
    metric: str
    unit: Unit
    values: list[float | None] = Field(description="One for each of `runs`.")


class Shift(BaseModel):
    """A figure, or a probe's finding, in which the latest usable run differs from the first beyond noise."""

    scope: str
    metric: str
    is_worse: bool
    relative: float | None = None
    since: str = Field(description="The run from which on it has differed.")


class Trend(BaseModel):
    of: Literal["load", "probe"]
    series: list[Series]
    shifts: list[Shift]
    compared_runs: int = Field(description="How many runs were complete enough to be compared.")


class Ranking(Result):
    kind: Literal["ranking"] = "ranking"
    verdict: Verdict = Field(default="pass", description="Always `pass`: a ranking or a trend gates nothing.")
    summary: str = Field(default="", description="The conclusion, in a sentence or two.")
    remarks: list[str] = Field(default=[], description="What could change the conclusion, or adds to it.")
    min_effect: float
    basis: Basis | None = Field(default=None, description="What decides the ranks. Null if there is only a trend.")
    runs: list[RunSummary] = Field(description="As given, or the oldest first if there is a trend.")
    workloads: list[WorkloadRanking] = []
    trend: Trend | None = None

    @property
    def is_consistent(self) -> bool:
        """False for a file that was edited so that the reports could not cope with it."""
        names = {run.name for run in self.runs}
        standings = [standing for each in self.workloads for standing in each.standings]
        has_every_run = all(len(each.values) == len(self.runs) for each in (self.trend.series if self.trend else ()))
        return bool(names) and has_every_run and all(each.run in names and each.steps for each in standings)
