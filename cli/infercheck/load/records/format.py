"""The lines of requests.jsonl. Every figure of a load run is computed from them."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct, field, structs

from infercheck import __version__
from infercheck.load.plan import StagePlan, WorkloadIdentity
from infercheck.results.base import FORMAT
from infercheck.results.finish_reasons import Finish
from infercheck.results.outcomes import Outcome


class ForcedLength(Struct, array_like=True, gc=False):
    """How a reply compares with the output length that its request forced."""

    asked: int
    got: int
    mid_sentence: bool


class Suspicion(Struct, array_like=True):
    """A reply looks broken, in a way that a healthy model shows now and then."""

    defect: str
    message: str
    prompt: int
    """A hash, to tell unrelated prompts from repeats of one."""
    sample: "SampleMark | None" = None


class Record(Struct, omit_defaults=True, gc=False):
    """Times ending in `_s` are seconds since the stage began; those in `_ms` count from `sent_s`."""

    stage: int
    """`StagePlan.index`."""
    number: int
    outcome: Outcome
    scheduled_s: float
    sent_s: float
    """Just before the request was written, with the connection open."""
    e2e_ms: float
    sent_at: datetime | None = None
    """`sent_s` by the wall clock of the worker's machine, to match the request with a server's log."""
    request_id: str | None = None
    """The server's id for the request, from a response header or else from the body."""
    part: int = 0
    """The index of its entry in the mix."""
    turn: int = 0
    worker: int = 0
    connect_ms: float | None = None
    """None if the connection was reused."""
    turnaround_ms: float | None = None
    """In a closed loop, the time that the generator took between the user's last reply and this request, without
    think time and connecting. None for a user's first request."""
    tool_pause_ms: float | None = None
    """In a closed loop, the pause before this turn of tool results, which replaced the think time."""
    canary_delay_ms: float = 0.0
    """In a closed loop, the time that this request's user had spent on canaries so far in the stage."""
    ttft_ms: float | None = None
    """None unless the reply was streamed."""
    ttfo_ms: float | None = None
    ttfa_ms: float | None = None
    """When the first audio of a speech reply arrived."""
    audio_s: float | None = None
    """The length of the recording that was sent, or of the speech that came back."""
    gaps_us: list[int] = []
    """Between each output event and the next."""
    gap_weight: int = 1
    """How many streams these gaps stand for. 0 if it was read in batches: see `stats.batched_gaps`."""
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    """From the server's usage; None if it sent none, or a count that cannot be right."""
    streamed_tokens: int | None = None
    """How many tokens the stream's timed text holds, where that is not `output_tokens`. 0 means unknown."""
    several_tokens_per_event: bool = False
    """The server gave no usable count, and the text has far more words than the stream had events."""
    hidden_reasoning_tokens: int = 0
    """Counted by the server but not sent, or sent only as a summary."""
    prompt_usage_fault: str | None = None
    """The server's count, if it was not believed, and what contradicts it."""
    output_usage_fault: str | None = None
    finish: Finish | None = None
    forced_length: ForcedLength | None = None
    """Goes from a worker to the aggregator, which uses it to find cut replies. It is not saved."""
    suspicion: Suspicion | None = None
    """Goes from a worker to the aggregator, which decides on it. It is not saved."""
    expect_undecided: bool = False
    """The model was still reasoning at the limit on output tokens, so `expect` could not be checked."""
    replica: str | None = None
    """The replica that answered, as a response header names it."""
    is_repeat: bool = False
    """The file ran out, and this prompt had been answered before."""
    reusable_tokens: int | None = None
    """The length of the longest prefix that an earlier, finished request had. None where no prefixes are shared."""
    cached_tokens: int | None = None
    asked_prompt_tokens: int | None = None
    asked_output_tokens: int | None = None
    items: int | None = None
    """Texts, documents, questions or rows in the request."""
    row: str | None = None
    """Where the request stands in the user's file, such as "line 3"."""
    status: int | None = None
    message: str = ""


class RecordedPart(Struct, kw_only=True):
    """One entry of the mix, or the only target."""

    name: str
    url: str
    protocol: str
    model: str
    server: str | None = None
    version: str | None = None
    item_name: str | None = None
    shares_prefixes: bool = False
    """Prompts may repeat on purpose, so hits in the server's prefix cache are expected."""
    forces_length: bool = True
    """The server was asked for exactly the output length, not just for at most that many tokens."""
    template_tokens: float | None = None
    """The tokens that the server adds to every prompt, if calibration measured them."""
    canaries: int = 0
    """How many different canaries the model answered rightly alone."""
    no_canaries: str | None = None
    """Why it has none. Completes "Content went unchecked, because ..."."""
    garbage_alone: bool = False
    """Before any load, its replies to easy questions were garbage."""
    garbage_along_path: bool = False
    """They were sound, but turned to garbage with the workload's sampling, prompt length and tools."""
    answers_canaries: bool | None = None
    """False if it gave wrong answers to them alone. None if it was not asked, or gave no answer."""


class RecordedWorkload(Struct):
    """One of the run's distinct workloads. The lists replace the fields of that name in each `RecordedPart`."""

    identity: WorkloadIdentity
    shares_prefixes: list[bool]
    forces_length: list[bool]


class RunHeader(Struct, kw_only=True):
    format: int = FORMAT
    kind: Literal["requests"] = "requests"
    infercheck_version: str = __version__
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    definitions: int = 1
    """See `results.load.DEFINITIONS`. Release 0.1 did not write it."""
    name: str | None = None
    tags: dict[str, str] = {}
    gpus: float | None = None
    gpu_hour_price: float | None = None
    parts: list[RecordedPart]
    workloads: list[RecordedWorkload] = []
    gates: tuple[str, ...] = ()
    slo_ms: dict[str, float] = {}
    """Limits for each request, by the name of a latency."""
    scenario: dict[str, Any] = {}
    workload: dict[str, Any] = {}
    seed: int | None = None
    workers: int = 1
    waited_s: float | None = None
    requires_canaries: bool = False
    """The scenario says `canaries: true`, so content that went unchecked cannot pass."""
    replica_header: str | None = None
    logged: dict[int, dict[str, dict[str, Any]]] = {}
    """For each of the scenario's stages that replays a log, the log's latencies as dumped `Distribution`s."""

    def for_stage(self, plan: StagePlan) -> "RunHeader":
        """The header as it would be if the stage's workload were the run's only one."""
        if not self.workloads:
            return self
        if not 0 <= plan.workload < len(self.workloads):
            raise ValueError("the stage sends a workload that the run does not have")
        workload = self.workloads[plan.workload]
        parts = [
            structs.replace(part, shares_prefixes=shares, forces_length=forces)
            for part, shares, forces in zip(self.parts, workload.shares_prefixes, workload.forces_length, strict=True)
        ]
        return structs.replace(self, parts=parts, workloads=[workload])


class Mark(Struct, tag_field="mark", kw_only=True):
    """A line of requests.jsonl that is not a request."""


class StageBegin(Mark, tag="stage-begin"):
    plan: StagePlan
    started_s: float


class StageEnd(Mark, tag="stage-end"):
    stopped_s: float | None = None
    """Seconds into the stage at which sending was stopped early; None if it ran as planned."""
    server_gone: bool = False
    """Sending was stopped because the server answered nothing."""
    lost_workers: int = 0
    cpu_share: float | None = None
    """Of one core, in the busiest worker."""
    loop_delay_p99_ms: float | None = None
    """How long a worker left its sockets unread."""
    merged_read_share: float | None = None
    """The share of output events that were read together with a later one, and so took its timestamp."""
    pauses: list[tuple[float, float]] = []
    """From when to when a worker stood still with requests in flight."""
    timestamps: Literal["kernel", "user-space"] | None = None
    server: dict[str, Any] | None = None
    """A `ServerMetrics`, dumped."""


class OverheadMark(Mark, tag="overhead"):
    requests: int
    prompt_tokens: int
    output_tokens: int


class CanaryMark(Mark, tag="canary", omit_defaults=True):
    """One canary of the current stage. It counts as overhead."""

    part: int
    question: int
    sent_s: float
    e2e_ms: float
    answered: bool
    prompt_tokens: int = 0
    output_tokens: int = 0
    distances: list[float] = []
    """In log probabilities, from the answer given alone, for each token that could be compared."""
    distance_alone: float | None = None
    """The mean distance of the model's canaries when they were repeated without load."""
    defect: str | None = None
    """What was wrong with the answer, if anything was."""
    garbled: bool = False
    """The answer is wrong in a way that a slip of the model cannot explain."""
    sampled: bool = False
    """The model's answers varied even alone, so it is allowed more misses."""
    along_path: bool = False
    """It had the workload's sampling, prompt length and tools."""


class SampleMark(Mark, tag="sample", omit_defaults=True):
    """A reply of the current stage with its prompt. The fields are those of `ReplySample`."""

    kind: Literal["good", "failed", "canary"]
    part: int
    outcome: str = field(name="ended_as")
    """Scripts tell the lines of requests from the rest by their `outcome` key, so this line must not have one."""
    prompt: str
    reply: str
    number: int | None = None
    message: str = ""
    expected: str | None = None


class Aborted(Mark, tag="abort"):
    rule: str


class RunEnd(Mark, tag="end"):
    duration_s: float | None = None
    interrupted: bool = False
    recovered: bool | None = None
    problems: list[dict[str, Any]] = []
    warnings: list[dict[str, Any]] = []
