"""The top level of a scenario."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from infercheck.inputs.quantities import Duration
from infercheck.inputs.secret_names import without_secret_fields
from infercheck.inputs.validation_errors import ValidationIssue, refuse, suggest
from infercheck.inputs.yaml_file import Section
from infercheck.inputs.yaml_tree import KeyPath
from infercheck.load.scenario.grid import Grid, axes_for, overrides_for, size_problem
from infercheck.load.scenario.stage import MAX_STEPS, Gates, Span, StageConfig, listed
from infercheck.load.scenario.target import TargetSettings, TargetSettingsOrUrl, Url
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.results.gates import Gate, parse_gate
from infercheck.results.metrics import CAPACITY, COST, LONGEST_OUTAGE, PER_GPU, SLO_BROKEN
from infercheck.results.scopes import Scope, parse_scope
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.masking import keep_fields_secret

_LONGEST_NAME = 80

SectionT = TypeVar("SectionT", bound=Section)


def _with_unit(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise ValueError(f"needs a unit: {value}ms or {value}s")
    return value


Limit = Annotated[Span, BeforeValidator(_with_unit)]


class Slo(Section):
    ttft: Limit | None = Field(default=None, description="Time to the first token.")
    ttfo: Limit | None = Field(default=None, description="Time to the first token that is not reasoning.")
    ttfa: Limit | None = Field(default=None, description="Time to the first audio of speech.")
    tpot: Limit | None = Field(default=None, description="Time per output token after the first.")
    max_stall: Limit | None = Field(default=None, description="The longest gap in the stream.")
    e2e: Limit | None = Field(default=None, description="Time to the end of the answer.")
    e2e_from_schedule: Limit | None = Field(
        default=None, description="Time from the planned send time to the end of the answer."
    )

    @property
    def limits_ms(self) -> dict[str, float]:
        return {name: round(seconds * 1000, 6) for name, seconds in self if seconds is not None}


class Timeouts(Section):
    connect: Span = Field(default=10.0, description="The time allowed to open a connection, including TLS.")
    first_output: Span = Field(default=120.0, description="The time allowed from sending to a stream's first output.")
    idle: Span = Field(
        default=60.0, description="The time allowed between outputs. Keep-alive comments are not output."
    )
    request: Span = Field(default=600.0, description="The time allowed for the whole request.")


class MixEntry(Section):
    name: str | None = Field(
        default=None,
        max_length=_LONGEST_NAME,
        description="The entry's name in reports, and in gates that end with `for NAME`.",
    )
    weight: float = Field(default=1.0, gt=0, le=1e9, description="Its share of conversations, relative to the others.")
    target: TargetSettingsOrUrl | None = Field(
        default=None,
        description="Keys that replace those of the scenario's target. With its own url, it inherits nothing.",
    )
    workload: WorkloadSettings | None = Field(
        default=None, description="Keys that replace those of the scenario's workload."
    )


@dataclass(frozen=True)
class Part:
    """One entry of the mix with the settings that it inherits, or the whole scenario if there is no mix."""

    name: str | None
    share: float
    target: TargetSettings
    workload: WorkloadSettings


def _metrics_urls(value: Any) -> Any:
    switch: dict[str, list[str] | None] = {
        "true": None,
        "on": None,
        "yes": None,
        "false": [],
        "off": [],
        "no": [],
        "none": [],
    }
    return switch.get(str(value).lower(), listed(value))


def _label_values(value: Any) -> Any:
    """YAML reads `gpu: 0` as a number."""
    return [str(each) if isinstance(each, int) else each for each in listed(value)]


LabelValues = Annotated[
    list[str],
    Field(min_length=1, max_length=100),
    BeforeValidator(_label_values, json_schema_input_type=list[str | int] | str | int),
]


class Scenario(Section):
    name: str | None = Field(
        default=None, max_length=_LONGEST_NAME, description="What reports and comparisons call the run."
    )
    tags: dict[str, Annotated[str, Field(max_length=200)]] = Field(
        default={}, max_length=50, description="Notes on the server's configuration, such as {quantization: fp8}."
    )
    gpus: float | None = Field(
        default=None, ge=0.01, le=1e6, description="How many GPUs serve the load. A shared GPU is a fraction."
    )
    gpu_hour_price: float | None = Field(
        default=None, gt=0, le=1e9, description="What one GPU costs for an hour, in any currency."
    )
    target: TargetSettingsOrUrl = Field(
        default_factory=TargetSettings, description="A URL, or the URL with its settings."
    )
    workload: WorkloadSettings = Field(default_factory=WorkloadSettings, description="What the requests contain.")
    mix: list[MixEntry] = Field(default=[], max_length=100, description="Several models or workloads in one run.")
    grid: Grid | None = Field(default=None, description="Repeats the stages for each prompt and output length.")
    stages: Annotated[
        list[StageConfig],
        Field(min_length=1, max_length=MAX_STEPS),
        BeforeValidator(listed, json_schema_input_type=list[StageConfig] | StageConfig),
    ] = Field(description="Periods of load, run one after another.")
    gates: Gates = Field(default=[], description="Rules for every stage, such as ttft.p95 < 500ms.")
    slo: Slo = Field(default_factory=Slo, description="Limits for each request, which define goodput and attainment.")
    timeouts: Timeouts = Field(default_factory=Timeouts, description="When a request counts as timed out.")
    drain: Duration = Field(default=60.0, description="How long requests may run on after a stage stops sending.")
    reuse_connections: bool = Field(default=True, description="False opens a connection for each request.")
    time_every_token: bool = Field(
        default=False, description="Time each token of each stream even above 256 streams, which takes more CPU."
    )
    metrics: Annotated[
        list[Url] | None, BeforeValidator(_metrics_urls, json_schema_input_type=list[str] | str | bool)
    ] = Field(
        default=None, description="Prometheus URLs to read in addition to the target's /metrics, or false for none."
    )
    metrics_labels: dict[str, LabelValues] = Field(
        default={}, max_length=20, description="Read only the series with these labels, such as {pod: llama-*}."
    )
    replica_header: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9_-]{1,80}$",
        description="The response header that names the replica, if it is not one of those that gateways commonly set.",
    )
    canaries: bool = Field(
        default=True,
        description="Check what replies say, and ask known questions during each stage. False suits dummy weights. "
        "If you write true, a run whose content went unchecked cannot pass.",
    )
    save_replies: bool | None = Field(
        default=None,
        description="Whether the sample of replies shows text. By default it does for synthetic prompts, and for your "
        "own it names the row. With true it shows yours too; with false there is no sample, and no error message.",
    )
    seed: int = Field(default=0, ge=0, le=2**53, description="Seeds the random lengths and arrival times.")

    _has_default_output: bool = PrivateAttr(default=False)
    """The output length is the default of a test without a file, and was not chosen by the user."""

    @cached_property
    def parts(self) -> list[Part]:
        entries = self.mix or [MixEntry()]
        total = sum(entry.weight for entry in entries)
        return [
            Part(entry.name, entry.weight / total, self._target_of(entry), self._workload_of(entry))
            for entry in entries
        ]

    def keep_fields_secret(self) -> None:
        """Masks the secrets among the user's own fields in every output. Each process must call it."""
        sections = [self.workload, *(each.workload for each in self.mix), *(each.workload for each in self.stages)]
        keep_fields_secret([each.extra for each in sections if each])
        for part in self.parts:
            keep_fields_secret([part.target.sample, part.target.template and part.target.template.body])

    def with_workload(self, override: WorkloadSettings) -> Self:
        """A copy without stages or a grid, in which these keys replace those of the workload and of the mix."""
        mix = [
            entry.model_copy(update={"workload": _overlaid(entry.workload, override)}) if entry.workload else entry
            for entry in self.mix
        ]
        update = {"workload": _overlaid(self.workload, override), "mix": mix, "grid": None, "stages": []}
        copy = self.model_copy(update=update)
        copy.__dict__.pop("parts", None)
        return copy

    def all_gates(self) -> Iterator[tuple[KeyPath, Gate]]:
        for index, rule in enumerate(self.gates):
            yield ("gates", index), parse_gate(rule)
        for number, stage in enumerate(self.stages):
            for index, rule in enumerate(stage.gates):
                yield ("stages", number, "gates", index), parse_gate(rule)

    def _workload_of(self, entry: MixEntry) -> WorkloadSettings:
        shared, urls = self.workload, (self.target.url, entry.target and entry.target.url)
        # A secret field was written for the scenario's own server, and must not follow an entry to another.
        if all(urls) and len({Endpoint.parse(url).address for url in urls if url}) > 1:
            shared = shared.model_copy(update={"extra": without_secret_fields(shared.extra)})
        return _overlaid(shared, entry.workload)

    def _target_of(self, entry: MixEntry) -> TargetSettings:
        own = entry.target
        # The scenario's key must not follow an entry to another server.
        if own and own.url:
            return own
        inherited = self.target.model_copy(update={"variant": None} if own and own.protocol else {})
        return _overlaid(inherited, own)

    @model_validator(mode="before")
    @classmethod
    def _models_as_mix(cls, data: Any) -> Any:
        """A list of models, such as LoRA adapters, is short for a mix with an equal entry for each."""
        target = data.get("target") if isinstance(data, dict) and not data.get("mix") else None
        models = target.get("model") if isinstance(target, dict) else None
        if not (isinstance(models, list) and models and all(isinstance(model, str) for model in models)):
            return data
        if len(set(models)) < len(models):
            return data
        mix = [{"name": model[-_LONGEST_NAME:], "target": {"model": model}} for model in models]
        return data | {"target": data["target"] | {"model": None}, "mix": mix}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse([*self._price_conflicts(), *self._grid_conflicts()])
        workloads = dict.fromkeys(self._workload_conflicts())
        refuse([*self._part_conflicts(), *workloads, *self._stage_conflicts(), *self._gate_conflicts()])
        return self

    def _price_conflicts(self) -> Iterator[ValidationIssue]:
        if self.gpu_hour_price and not self.gpus:
            yield ("gpu_hour_price",), "is the price of one GPU, so it needs their number: add --gpus or the key gpus"

    def _part_conflicts(self) -> Iterator[ValidationIssue]:
        for index, part in enumerate(self.parts):
            here: KeyPath = ("mix", index) if self.mix else ()
            if not part.target.url:
                yield (*here, "target"), "needs a url, here or from --url"
            if part.name and part.name in [earlier.name for earlier in self.parts[:index]]:
                yield (*here, "name"), "another entry has this name"

    def _grid_conflicts(self) -> Iterator[ValidationIssue]:
        if self.grid is None:
            return
        if problem := size_problem(self.stages, self.grid):
            yield ("grid",), problem
        for key in self.grid.axes:
            if not any(key in axes_for(stage, self.grid) for stage in self.stages if not stage.warmup):
                yield ("grid", key), "has no effect, because every stage replays a trace or sets its own"
            if any(entry.workload and key in entry.workload.model_fields_set for entry in self.mix):
                yield ("grid", key), "is also set by an entry of the mix; set it in only one place"

    def _workload_conflicts(self) -> Iterator[ValidationIssue]:
        """Checks each workload as it will be sent, and reports a conflict where its key was written."""
        for (number, stage), (index, part) in product(enumerate(self.stages), enumerate(self.parts)):
            own = self.mix[index].workload if self.mix else None
            home: KeyPath = ("mix", index, "workload") if own else ("workload",)
            homes = dict.fromkeys((own or self.workload).model_fields_set, home)
            if stage.workload:
                # A stage that brings its own file leaves the inherited keys for synthetic prompts unused.
                homes = {} if stage.workload.file else homes
                homes |= dict.fromkeys(stage.workload.model_fields_set, ("stages", number, "workload"))
            homes |= dict.fromkeys(axes_for(stage, self.grid), ("grid",))
            for override in overrides_for(stage, self.grid):
                workload = _overlaid(part.workload, override)
                for path, text in workload.conflicts(set(homes)):
                    yield (*homes.get(str(path[0]), home), *path), text
                if stage.trace and workload.file:
                    text = "a trace makes its own prompts, so it cannot be used with a file of them"
                    yield (*homes.get("file", home), "file"), text

    def _stage_conflicts(self) -> Iterator[ValidationIssue]:
        if all(stage.warmup for stage in self.stages):
            yield ("stages",), "every stage is a warm-up, so nothing would be measured"
        for index, stage in enumerate(self.stages):
            if stage.search and not (self.gates or stage.gates):
                yield ("stages", index, "search"), "needs gates that say what is good enough, such as ttft.p95 < 500ms"

    def _gate_conflicts(self) -> Iterator[ValidationIssue]:
        names = [part.name for part in self.parts if part.name]
        for path, gate in self.all_gates():
            stages = self.stages if path[0] == "gates" else [self.stages[int(path[1])]]
            if gate.part and (problem := _scope_problem(gate, parse_scope(gate.part, names), names)):
                yield path, problem
            if gate.metric == SLO_BROKEN and not (
                self.slo.limits_ms or any(each.limits_a_tail for _, each in self.all_gates())
            ):
                yield path, f"{SLO_BROKEN} needs limits for each request, such as slo: {{ttft: 500ms}}"
            if gate.metric in ("attainment", "goodput_per_s") and not self.slo.limits_ms:
                yield path, f"{gate.metric} needs limits for each request, such as slo: {{ttft: 500ms}}"
            if gate.metric == PER_GPU and not self.gpus:
                yield path, f"{PER_GPU} needs the number of GPUs: add --gpus or the key gpus"
            if gate.metric == COST and not self.gpu_hour_price:
                yield path, f"{COST} needs --gpus and --gpu-hour-price, or the keys gpus and gpu_hour_price"
            if gate.metric == CAPACITY and not any(stage.is_sweep for stage in stages):
                yield path, "capacity is measured only by a sweep or a search"
            if gate.metric.startswith(("server.", "tokens_per_joule")) and self.metrics == []:
                yield path, f"{gate.metric} comes from the server's metrics, which this scenario turns off"


def _scope_problem(gate: Gate, scope: Scope, names: list[str]) -> str | None:
    if scope.name and scope.by == "part" and scope.name not in names:
        others = "a gate can also be `for each replica`, `for turn >= 2` or `for prompt_tokens > 1000`"
        return f"no entry of the mix is named {scope.name}; {suggest(scope.name, names, 'names') if names else others}"
    if gate.abort and not (scope.by == "part" and scope.name):
        return "only a gate on the whole stage, or on one entry of the mix, can abort"
    if scope.by != "part" and (gate.metric in ("itl", LONGEST_OUTAGE) or gate.metric.startswith("finish.")):
        return f"{gate.metric} is reported only for the whole stage and for the entries of a mix"
    return None


def _overlaid(base: SectionT, own: SectionT | None) -> SectionT:
    return base.model_copy(update={key: getattr(own, key) for key in own.model_fields_set}) if own else base
