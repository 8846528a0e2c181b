"""The shape of a scenario's load over time, and the gates on it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from infercheck.inputs.quantities import LONGEST_S, Duration, Share, not_boolean
from infercheck.inputs.traffic.reader import TIME_UNITS_S
from infercheck.inputs.traffic.timeline import Timeline
from infercheck.inputs.validation_errors import ValidationIssue, refuse, suggest
from infercheck.inputs.yaml_file import InputFile, Section
from infercheck.load.scenario.workload import LogColumns, WorkloadSettings
from infercheck.results.gates import parse_gate

MAX_USERS = 100_000
MAX_RATE = 100_000
MAX_REQUESTS = 100_000_000
MAX_STEPS = 100

Users = Annotated[int, Field(ge=1, le=MAX_USERS), BeforeValidator(not_boolean)]
Rate = Annotated[float, Field(ge=0, le=MAX_RATE), BeforeValidator(not_boolean)]
Span = Annotated[Duration, Field(gt=0)]

_SHAPES = ("users", "rate", "search", "trace")
_KEYS_OF = {
    "users": {"ramp", "think", "requests_per_user"},
    "rate": {"end_rate", "arrivals", "burstiness", "max_in_flight", "think"},
    "trace": {"max_in_flight"},
}
_SEARCH_KEYS = {"start", "max", "precision", "max_steps"}
_OPTIONAL_KEYS = _SEARCH_KEYS.union(*_KEYS_OF.values())


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class AbortingGate(Section):
    rule: str = Field(description="The gate, such as error_rate < 5%.")
    abort: bool = Field(default=False, description="Stop the run as soon as the rule can no longer be met.")


def _as_rule(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "rule" not in value:
        raise ValueError("write a gate without a colon, like ttft.p95 < 500ms, or as {rule: ..., abort: true}")
    known = AbortingGate.model_fields
    refuse(((key,), f"unknown key; {suggest(key, known, 'keys here')}") for key in value if key not in known)
    gate = AbortingGate.model_validate(value)
    return f"{gate.rule} abort" if gate.abort else gate.rule


Rule = Annotated[
    str,
    BeforeValidator(_as_rule, json_schema_input_type=str | AbortingGate),
    AfterValidator(lambda text: parse_gate(text).rule),
]
Gates = Annotated[list[Rule], BeforeValidator(listed, json_schema_input_type=list[Rule] | str)]
UserSteps = Annotated[
    list[Users],
    Field(min_length=1, max_length=MAX_STEPS),
    BeforeValidator(listed, json_schema_input_type=Users | list[Users]),
]
RateSteps = Annotated[
    list[Rate],
    Field(min_length=1, max_length=MAX_STEPS),
    BeforeValidator(listed, json_schema_input_type=Rate | list[Rate]),
]


class Trace(Section):
    file: InputFile = Field(description="A log or a trace, such as LiteLLM's, Langfuse's, spans, a HAR or Mooncake's.")
    columns: LogColumns = {}
    speed: float = Field(default=1.0, ge=1e-6, le=1e6, description="2 replays the trace in half its time.")
    spread: bool = Field(
        default=False, description="Spread rows that share a timestamp evenly until the next timestamp."
    )
    too_long: Literal["skip", "clamp"] = Field(
        default="skip", description="Whether rows that do not fit the context are skipped or shortened."
    )
    time_unit: Literal["s", "ms", "us", "ns", "d"] | None = Field(
        default=None, description="The unit of numeric times; d is a spreadsheet's days. Default: from the layout."
    )
    block_tokens: int | None = Field(
        default=None, ge=1, le=1_000_000, description="The tokens that one hash id stands for. Default: from the rows."
    )

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.file, self.columns, TIME_UNITS_S[self.time_unit] if self.time_unit else None)

    @property
    def tokens_per_block(self) -> int:
        return self.block_tokens or self.timeline.block_tokens


TraceOrFile = Annotated[
    Trace,
    BeforeValidator(
        lambda value: {"file": value} if isinstance(value, str) else value, json_schema_input_type=Trace | str
    ),
]


class StageConfig(Section):
    name: str | None = Field(default=None, max_length=80, description="The stage's name in reports.")
    users: UserSteps | None = Field(
        default=None, description="This many users each wait for an answer, then ask again. A list is a sweep."
    )
    rate: RateSteps | None = Field(
        default=None,
        description="Requests a second, sent whether or not earlier ones were answered. A list is a sweep.",
    )
    search: Literal["users", "rate"] | None = Field(
        default=None, description="Find the highest number of users, or rate, that meets the gates."
    )
    trace: TraceOrFile | None = Field(default=None, description="Replay recorded requests, or their lengths, on time.")

    requests: int | None = Field(
        default=None,
        ge=1,
        le=MAX_REQUESTS,
        description="End the stage, or each step of a sweep, after this many requests.",
    )
    requests_per_user: int | None = Field(
        default=None,
        ge=1,
        le=MAX_REQUESTS,
        description="End the stage, or each step, after this many requests for each user.",
    )
    duration: Span | None = Field(default=None, description="End the stage, or each step of a sweep, after this long.")
    drain: Duration | None = Field(default=None, description="Replaces the scenario's drain for this stage.")
    outage_timeout: Span | None = Field(
        default=None, description="Keep sending for this long to a server that cannot be reached. Default: 10s."
    )
    workload: WorkloadSettings | None = Field(
        default=None, description="Keys that replace those of the scenario's workload during this stage."
    )
    warmup: bool = Field(default=False, description="Send this stage, but leave it out of figures and gates.")
    gates: Gates = Field(default=[], description="Gates for this stage, in addition to the scenario's.")

    ramp: Duration | None = Field(default=None, description="Start the users evenly over this time.")
    think: Duration = Field(default=0.0, description="A user's pause between an answer and the next request.")

    end_rate: Rate | None = Field(
        default=None, description="Change the rate steadily from `rate` to this during the stage."
    )
    arrivals: Literal["poisson", "constant", "gamma"] | None = Field(
        default=None, description="How the gaps between requests are drawn. Default: poisson."
    )
    burstiness: float | None = Field(
        default=None,
        ge=0.01,
        le=1000,
        description="The shape of gamma arrivals: 1 is Poisson, and lower is burstier. Default: 0.5.",
    )
    max_in_flight: Users | None = Field(
        default=None, description="With this many requests in flight, further ones are not sent and count as dropped."
    )

    start: float = Field(default=1, ge=0.001, le=MAX_RATE, description="The load of a search's first step.")
    max: float | None = Field(default=None, ge=0.001, le=MAX_RATE, description="A search goes no higher than this.")
    precision: Share = Field(
        default=0.05,
        gt=0,
        description="A search ends when a load that met the gates and one that missed them are this close.",
    )
    max_steps: int = Field(default=20, ge=2, le=MAX_STEPS, description="A search ends after this many steps.")

    @property
    def is_sweep(self) -> bool:
        return self.search is not None or len(self.users or self.rate or ()) > 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        shapes = [shape for shape in _SHAPES if shape in self.model_fields_set]
        if len(shapes) != 1:
            found = f"; this one has {' and '.join(shapes)}" if shapes else ""
            raise ValueError(f"a stage needs exactly one of users, rate, search and trace{found}")
        refuse([*self._misplaced_keys(self.search or shapes[0]), *self._conflicts()])
        return self

    def _misplaced_keys(self, shape: str) -> Iterator[ValidationIssue]:
        allowed = _KEYS_OF[shape] | (_SEARCH_KEYS if self.search else set())
        for key in sorted(self.model_fields_set & _OPTIONAL_KEYS - allowed):
            home = "search" if key in _SEARCH_KEYS else "users" if key in _KEYS_OF["users"] else "rate"
            instead = "; ramp a rate with end_rate" if (key, shape) == ("ramp", "rate") else ""
            yield (key,), f"belongs to a stage with {home}{instead}"

    def _conflicts(self) -> Iterator[ValidationIssue]:
        if self.requests and self.duration:
            yield (), "give requests or duration, not both"
        if self.requests_per_user and (self.requests or self.duration):
            yield ("requests_per_user",), "cannot be combined with requests or duration; keep one of them"
        if (self.requests_per_user or 0) * max(self.users or [int(self.max or 1)]) > MAX_REQUESTS:
            yield ("requests_per_user",), f"makes a stage that is over the limit of {MAX_REQUESTS:,} requests"
        if not (self.requests or self.requests_per_user or self.duration or self.trace):
            yield (), "give requests or duration, so that the stage ends"
        if self.rate and min(self.rate) < 0.001 and (self.end_rate or 0) < 0.001:
            yield ("rate",), "must be at least 0.001"
        if self.rate and self.duration and max(*self.rate, self.end_rate or 0) * self.duration > MAX_REQUESTS:
            yield ("duration",), f"at this rate, the stage is over the limit of {MAX_REQUESTS:,} requests"
        if self.rate and self.requests and max(min(self.rate), self.end_rate or 0) * LONGEST_S < self.requests:
            yield ("requests",), "at this rate, the stage is over the limit of 30 days"
        if self.ramp and self.duration and self.ramp > self.duration:
            yield ("ramp",), "is longer than the stage"
        if self.burstiness and self.arrivals not in (None, "gamma"):
            yield ("burstiness",), "needs arrivals: gamma"
        if self.is_sweep and self.end_rate is not None:
            yield ("end_rate",), "the steps of a sweep or search cannot ramp"
        if self.warmup and (self.is_sweep or self.gates):
            yield ("warmup",), "a warm-up is not measured, so it cannot sweep, search or have gates"
        if self.max and self.start > self.max:
            yield ("start",), "is more than max"
        most_users = self.start if self.search == "users" else max(self.users or [0])
        if self.is_sweep and self.requests and most_users > self.requests:
            yield ("requests",), f"must be at least {most_users:.0f}, or the step with that many users leaves some idle"
        if self.search == "users" and (self.start % 1 or (self.max or 0) % 1):
            yield (), "start and max must be whole numbers of users"
