"""The result of `infercheck load`."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from infercheck.results.base import Result, Verdict
from infercheck.results.bottleneck import Bottleneck
from infercheck.results.content import CanaryResult, ReplySample
from infercheck.results.metrics import Unit
from infercheck.results.outages import Outage
from infercheck.results.symptoms import CacheReuse, Degradation, SloBreach

DEFINITIONS = 3
"""Goes up when the definition of a figure is corrected, so that a comparison does not blame the server for that."""


class Distribution(BaseModel):
    """Nearest-rank percentiles of the successful requests. With no samples every figure is null."""

    count: int = 0
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    max: float | None = None


class RequestCounts(BaseModel):
    total: int = 0
    ok: int = 0
    cancelled: int = 0
    failed: dict[str, int] = {}


class FailureGroup(BaseModel):
    outcome: str
    status: int | None = None
    message: str
    count: int
    row: str | None = Field(default=None, description="Where the first of them stands in the file of requests.")


class Figures(BaseModel):
    """What is reported for a stage, and for each part of a mix within it."""

    name: str
    requests: RequestCounts = RequestCounts()
    error_rate: float | None = None
    failures: list[FailureGroup] = []
    rate_limited: int = Field(default=0, description="The failed requests that had status 429.")
    finish_reasons: dict[str, int] = Field(default={}, description="How many replies gave each, failed ones included.")
    unreliable: dict[str, str] = Field(
        default={}, description="The figures that cannot be trusted, each with the reason. Gates on them are undecided."
    )
    longest_outage_ms: float | None = Field(default=None, description="0 if there was no outage.")
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    hidden_reasoning_tokens: int | None = Field(default=None, description="Counted by the server, but not sent.")
    output_tokens_estimated: bool = Field(default=False, description="Without sound usage, events were counted.")
    output_tokens_per_s: float | None = None
    prompt_tokens_per_s: float | None = None
    requests_per_s: float | None = None
    items_per_s: float | None = Field(default=None, description="Texts, documents, questions or rows a second.")
    item_name: str | None = None
    audio_seconds_per_s: float | None = Field(default=None, description="Seconds of audio transcribed or spoken.")
    goodput_per_s: float | None = None
    attainment: float | None = None
    tokens_per_event: float | None = None
    asked_prompt_tokens_mean: float | None = None
    prompt_tokens_mean: float | None = None
    asked_output_tokens_mean: float | None = None
    output_tokens_mean: float | None = None
    output_tokens_stddev: float | None = None
    prompt_tokens_stddev: float | None = None
    ttft_ms: Distribution = Distribution()
    ttfo_ms: Distribution = Distribution()
    ttfa_ms: Distribution = Field(default=Distribution(), description="The time to the first audio of speech.")
    tpot_ms: Distribution = Distribution()
    itl_ms: Distribution = Distribution()
    max_stall_ms: Distribution = Distribution()
    itl_sample_requests: int | None = Field(
        default=None, description="The successes that itl and max_stall come from, if the others were read in batches."
    )
    e2e_ms: Distribution = Distribution()
    e2e_from_schedule_ms: Distribution = Distribution()
    connect_ms: Distribution = Distribution()
    send_lag_ms: Distribution = Distribution()
    quantiles_ms: dict[str, list[float]] = Field(default={}, description="Percentiles 0 to 100 by latency, for charts.")
    blocks: dict[str, list[float]] = Field(
        default={}, description="A figure in successive parts of the stage, from which comparisons estimate its noise."
    )


class GroupFigures(Figures):
    """The requests that one replica answered, or those with prompts of about one length."""

    by: Literal["replica", "prompt_tokens"]


class Second(BaseModel):
    """One second of a stage."""

    t_s: int
    sent: int = 0
    ok: int = 0
    failed: int = 0
    in_flight: float = 0
    output_tokens: float = 0
    ttft_p50_ms: float | None = None
    e2e_p50_ms: float | None = None


class TurnFigures(BaseModel):
    """The successful requests at one position in the stage's conversations."""

    turn: int = Field(description="The first is 1.")
    requests: int
    prompt_tokens_mean: float | None = None
    cached_share: float | None = Field(default=None, description="Of the prompt tokens, if the server reports it.")
    ttft_ms: Distribution = Distribution()
    e2e_ms: Distribution = Distribution()


class ServerMetrics(BaseModel):
    """What the server and its GPUs reported during a stage, under names common to all servers."""

    series: dict[str, list[tuple[float, float]]] = Field(default={}, description="Seconds into the stage, and value.")
    summary: dict[str, float] = {}
    replicas: dict[str, dict[str, float]] = Field(
        default={}, description="The summary of each metrics page or engine, if there are several."
    )
    growth: dict[str, tuple[float, float]] = Field(
        default={}, description="The gauges that rose steadily, under their own names, with first and last value."
    )


class GeneratorHealth(BaseModel):
    """How well the load generator itself kept up."""

    cpu_share: float | None = Field(default=None, description="Of one core, in the busiest worker.")
    loop_delay_p99_ms: float | None = None
    merged_read_share: float | None = None
    timestamps: Literal["kernel", "user-space"] | None = None
    turnaround_share: float | None = Field(
        default=None, description="In a closed loop, the share of the users' time spent waiting for the generator."
    )
    kept_up: bool = Field(default=True, description="False if the stage's figures partly measure the generator.")


class StageWorkload(BaseModel):
    """What a stage's requests held. Each combination of lengths in a grid is a workload of its own."""

    id: str = Field(description="Equal in any two runs that sent the same workload, whatever the model or the load.")
    name: str = Field(description="Such as `64 in, 8 out`. Unique within the run.")
    prompt_tokens: int | None = Field(default=None, description="The length asked for, if it is always the same.")
    output_tokens: int | None = Field(default=None, description="The length asked for, if it is always the same.")


class StageResult(Figures):
    workload: StageWorkload | None = None
    verdict: Verdict = Field(default="pass", description="Of this stage alone; a step above capacity is `fail`.")
    journal_stage: int | None = Field(default=None, description="The `stage` of its lines in requests.jsonl.")
    users: int | None = None
    rate: float | None = Field(default=None, description="Requests a second offered.")
    sent_per_s: float | None = None
    started_s: float = Field(default=0, description="Seconds into the run.")
    duration_s: float | None = None
    rate_basis: Literal["whole-run", "window"] = "whole-run"
    uncorrected_rates: dict[str, float] | None = Field(
        default=None,
        exclude_if=lambda rates: rates is None,
        description="Only in results of release 0.2: the rates of a timed stage with its filling time left in.",
    )
    logged: dict[str, Distribution] = Field(
        default={}, description="In a replay, the `ttft_ms` and `e2e_ms` that the log recorded for the same requests."
    )
    stopped_early: bool = False
    superseded: bool = Field(default=False, description="The step was undecided, and the next stage repeats it.")
    outages: list[Outage] = []
    stuck: dict[str, int] = Field(default={}, description="The failed requests that were stuck, by failure class.")
    mean_concurrency: float | None = None
    queue_growth_ms_per_s: float | None = Field(
        default=None, description="How fast waiting times rose, if an open loop was above capacity."
    )
    bottleneck: Bottleneck | None = Field(default=None, description="What limits the server at this load.")
    sweep: int | None = Field(default=None, description="Steps of one sweep or capacity search share this number.")
    tokens_per_joule: float | None = None
    output_tokens_per_s_per_gpu: float | None = Field(default=None, description="Null unless the run has `gpus`.")
    cost_per_million_output_tokens: float | None = Field(
        default=None, description="In the currency of `gpu_hour_price`, if the GPUs carried this load all the time."
    )
    parts: list[Figures] = Field(default=[], description="One for each entry of a mix.")
    turns: list[TurnFigures] = Field(default=[], description="Empty unless the stage held conversations.")
    groups: list[GroupFigures] = Field(
        default=[], description="By replica, if a response header names it, and by prompt length, if that varies."
    )
    cache: CacheReuse | None = Field(default=None, description="Null unless prompts shared prefixes.")
    cache_reuse: float | None = Field(default=None, description="What the cache served, of the most that it could.")
    degradation: Degradation | None = None
    slo_breaches: list[SloBreach] = []
    slo_broken_ms: float | None = Field(default=None, description="The longest of `slo_breaches`, or 0.")
    warned: dict[str, bool] = Field(
        default={}, description="For each warning that can be gated and could be looked for, whether it was found."
    )
    canaries: CanaryResult | None = Field(default=None, description="Null if no model of the run has canaries.")
    replies: list[ReplySample] = Field(default=[], description="A sample; empty with `save_replies: false`.")
    timeline: list[Second] = []
    server: ServerMetrics | None = None
    generator: GeneratorHealth = GeneratorHealth()

    @property
    def load(self) -> float:
        """Users in a closed loop, requests a second in an open one."""
        return self.users or self.rate or 0

    def is_step_of(self, sweep: int) -> bool:
        return self.sweep == sweep and not self.superseded


class GateResult(BaseModel):
    rule: str
    stage: int | None = Field(description="Index into `stages`; null for the run as a whole.")
    observed: float | None
    passed: bool
    metric: str = ""
    threshold: float | None = None
    unit: Unit = "number"
    part: str | None = None
    workload: str | None = Field(default=None, description="For a gate on capacity, if the run has several workloads.")
    note: str | None = Field(default=None, description="Why the gate could not be decided.")

    @property
    def missed(self) -> bool:
        return not self.passed and self.note is None


class Capacity(BaseModel):
    """The highest step of a sweep or search that met the gates."""

    sweep: int
    unit: Literal["users", "rate"]
    value: float | None
    stage: int | None
    sentence: str
    workload: str | None = Field(default=None, description="Its name, if the run has several.")


class Change(BaseModel):
    """One metric of one stage against the baseline."""

    stage: int
    metric: str
    part: str | None = None
    baseline_stage: int | None = Field(default=None, description="Index into `baseline_stages`.")
    unit: Unit = "number"
    baseline: float | None
    current: float | None
    relative: float | None
    noise: float | None = Field(description="The relative change that chance alone could explain.")
    judgement: Literal["regression", "improvement", "unchanged", "unknown"]
    note: str | None = Field(default=None, description="What the judgement rests on, if not on the two values.")


class Comparison(BaseModel):
    min_effect: float
    verdict_alone: Verdict = Field(default="pass", description="The run's verdict without the baseline.")
    changes: list[Change]
    baseline_stages: list[StageResult]


class Overhead(BaseModel):
    """Preflight, calibration, warm-up, canary and recovery traffic."""

    requests: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0


class LoadTarget(BaseModel):
    url: str
    server: str | None = None
    version: str | None = Field(default=None, description="The engine's version, if the server states it.")
    protocol: str
    model: str
    template_tokens: float | None = Field(
        default=None, description="The tokens that the server adds to every prompt, if calibration measured them."
    )
    answers_canaries: bool | None = Field(
        default=None, description="Whether the model answered easy questions rightly before the load. Null if unknown."
    )


class LoadResult(Result):
    kind: Literal["load"] = "load"
    definitions: int = Field(default=1, description="Which revision of the figures' definitions the run used.")
    name: str | None = None
    tags: dict[str, str] = {}
    gpus: float | None = None
    gpu_hour_price: float | None = None
    targets: list[LoadTarget] = []
    scenario: dict[str, Any] = Field(default={}, description="As written, with ${VAR} unexpanded.")
    workload: dict[str, Any] = Field(default={}, description="What must be equal for two results to be compared.")
    slo_ms: dict[str, float] = Field(default={}, description="Limits for each request, by the name of a latency.")
    seed: int | None = None
    workers: int = 1
    waited_s: float | None = Field(default=None, description="Time until the model was ready, with --wait.")
    recovered: bool | None = None
    overhead: Overhead = Overhead()
    unchecked_content: list[str] = Field(
        default=[], description="Each model or stage that had no canary answered, and why."
    )
    stages: list[StageResult] = []
    gates: list[GateResult] = []
    capacity: list[Capacity] = []
    comparison: Comparison | None = None
