"""The result of `infercheck plan`."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from infercheck.results.base import Result, Verdict
from infercheck.results.bottleneck import Bottleneck, BottleneckKind
from infercheck.results.load import GateResult, LoadTarget

Time = Annotated[float, Field(ge=0, le=1e9)]
Count = Annotated[int, Field(ge=1, le=10**12)]
Requests = Annotated[int, Field(ge=1, le=1_000_000)]
Lengths = tuple[Count, Annotated[int, Field(ge=0)], Count]
"""A request's prompt tokens, how many of them are cached, and its output tokens."""


class Engine(BaseModel):
    """One replica. It repeats a step that gives each running request a token, and reads new prompts in chunks."""

    step_ms: Time = Field(default=0, description="The time of any step.")
    per_request_ms: Time = Field(default=0, description="Added for each running request.")
    per_root_request_ms: Time = Field(default=0, description="Times the square root of the running requests.")
    per_squared_request_ms: Time = Field(default=0, description="Times the square of the running requests.")
    per_held_token_ms: Time = Field(default=0, description="Added for each token that the running requests hold.")
    prefill_ms: Time = Field(default=0, description="Added to a step that reads any prompt.")
    free_prefill_ms: Time = Field(default=0, description="This much reading fits into a step without lengthening it.")
    per_prompt_token_ms: Time = Field(default=0, description="Added for each prompt token that a step reads.")
    per_token_pair_ms: Time = Field(default=0, description="Added for each such token and each token before it.")
    latency_ms: Time = Field(default=0, description="The time outside the engine, such as the network's.")
    chunk_tokens: Count = Field(default=8192, description="The most prompt tokens that one step reads.")
    prefill_first: bool = Field(default=False, description="Running requests get no token while prompts are read.")
    slots: Requests | None = Field(default=None, description="The most requests that run. Null if no limit was met.")
    kv_tokens: Count | None = Field(default=None, description="The KV cache's size. Null if no limit was met.")
    reserves_kv: bool = Field(default=False, description="A request takes room for its whole answer when it starts.")


class RateLimit(BaseModel):
    """When the target refuses requests, with status 429 or 503."""

    rate: float | None = Field(default=None, gt=0, description="Requests a second that it lets through.")
    burst: float = Field(default=1, ge=1, description="How many it lets through at once after a rest.")
    in_flight: Count | None = Field(default=None, description="How many it lets be in flight.")


class Coverage(BaseModel):
    """How far the measurements went. Beyond this the interval widens."""

    running: Requests = Field(description="The most requests that ran at once on one replica.")
    tokens: Count = Field(description="The most tokens that they held.")
    prompt_tokens: tuple[Count, Count] = Field(description="The shortest and the longest prompt.")
    output_tokens: tuple[Count, Count] = Field(description="The shortest and the longest answer.")
    has_range: bool = Field(default=True, description="The loads differed enough to show how the server slows down.")


class Fit(BaseModel):
    fits: bool = Field(description="False if the model cannot reproduce what was measured. There is then no plan.")
    error: float = Field(ge=0, description="The mean relative error in tpot and e2e, which sets the interval.")
    worst_error: float | None = Field(default=None, description="The largest such error of any stage.")
    tpot_error: float | None = Field(default=None, description="The median relative error of a stage's mean tpot.")
    ttft_error: float | None = Field(default=None, description="The median relative error of a stage's mean ttft.")
    is_erratic: bool = Field(default=False, description="Tokens came clearly faster at a higher load than at a lower.")
    engine: Engine
    rate_limit: RateLimit | None = None
    coverage: Coverage

    @property
    def can_plan(self) -> bool:
        limit = self.rate_limit
        knows_the_limiter = limit is None or bool(limit.rate or limit.in_flight)
        return self.fits and knows_the_limiter and self.coverage.has_range


class Means(BaseModel):
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    e2e_ms: float | None = None


class MeasuredStage(BaseModel):
    name: str
    users: int | None = None
    rate: float | None = Field(default=None, description="Requests a second offered to the whole target.")
    requests: int
    requests_per_s: float | None = None
    error_rate: float | None = None
    prompt_tokens_mean: float | None = None
    output_tokens_mean: float | None = None
    bottleneck: BottleneckKind | None = None
    measured: Means
    modelled: Means | None = Field(default=None, description="The same requests, simulated. Null if it was not fitted.")
    latencies_ms: dict[str, float] = Field(default={}, description="By the name that a gate uses, such as ttft.p95.")


class PlannedTraffic(BaseModel):
    description: str
    lengths: list[Lengths] = Field(
        min_length=1, description="A sample of the requests: prompt tokens, cached tokens and output tokens."
    )
    burstiness: float = Field(default=1, ge=0.01, le=1000, description="The gamma shape of arrivals; 1 is Poisson.")


class Interval(BaseModel):
    low: float = Field(description="The planned rate. Replicas are counted with it, and it is the one confirmed.")
    estimate: float
    high: float


class CurvePoint(BaseModel):
    rate: float = Field(description="Requests a second for one replica.")
    latencies_ms: dict[str, float] = Field(description="By the name that a gate uses, such as ttft.p95.")


class Confirmation(BaseModel):
    """A run at the planned rate."""

    rate_per_replica: float
    requests: int
    duration_s: float | None = None
    verdict: Verdict
    gates: list[GateResult]
    predicted: dict[str, float] = Field(default={}, description="By rule: what the model said before the run.")
    note: str | None = Field(default=None, description="Why it did not pass, if no gate says so.")


class PlanResult(Result):
    kind: Literal["plan"] = "plan"
    rate: float | None = Field(default=None, description="The requests a second to plan for.")
    gates: list[str] = []
    traffic: PlannedTraffic | None = None
    rate_per_replica: Interval | None = Field(
        default=None, description="Requests a second that one replica carries within the gates. Null without a plan."
    )
    replicas: int | None = Field(default=None, description="How many carry `rate`, each at the low end at most.")
    fewest_replicas: int | None = Field(default=None, description="How many would do if each carried the high end.")
    concurrency_per_replica: float | None = Field(
        default=None, description="The mean requests in flight at the planned rate: the target for an autoscaler."
    )
    bottleneck: Bottleneck | None = Field(default=None, description="What keeps a replica from carrying more.")
    confirmed: bool | None = Field(
        default=None, description="Whether a run at the planned rate met the gates. Null if there was no such run."
    )
    confirmations: list[Confirmation] = Field(default=[], description="The last one decides `confirmed`.")
    gpus_per_replica: float | None = None
    gpu_hour_price: float | None = None
    cost_per_hour: float | None = Field(default=None, description="Of `replicas`, in the currency of the price.")
    cost_per_million_output_tokens: float | None = Field(default=None, description="If `rate` came all the time.")
    targets: list[LoadTarget] = []
    measured_replicas: Count = Field(default=1, description="How many replicas were behind the measured target.")
    fit: Fit | None = None
    measured: list[MeasuredStage] = []
    curve: list[CurvePoint] = Field(default=[], description="The model's latencies for the planned traffic.")
