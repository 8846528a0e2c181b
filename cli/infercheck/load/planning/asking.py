"""Reads the flags of a plan. What they leave open comes from the saved results, or has a default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from infercheck.errors import InputError
from infercheck.inputs.quantities import not_boolean
from infercheck.inputs.traffic.timeline import Timeline
from infercheck.inputs.yaml_file import Section
from infercheck.load.planning.prediction import plannable_gates
from infercheck.load.planning.question import Question
from infercheck.load.planning.traffic import Traffic, described, of_log, with_lengths
from infercheck.load.scenario.lengths import Lengths
from infercheck.load.scenario.overrides import parsed_flag
from infercheck.load.scenario.workload import DEFAULT_TOKENS
from infercheck.results.plan import PlannedTraffic

Amount = Annotated[float, Field(gt=0, le=1e9, allow_inf_nan=False), BeforeValidator(not_boolean)]


class _Numbers(Section):
    rate: Amount | None = None
    prompt_tokens: Lengths | None = None
    output_tokens: Lengths | None = None
    replicas: int | None = Field(default=None, ge=1, le=10_000)
    gpus: Amount | None = None
    gpu_hour_price: Amount | None = None


@dataclass(frozen=True)
class Asked:
    numbers: _Numbers
    rules: Sequence[str]
    logged: Traffic | None

    def about_a_server(self) -> Question:
        lengths = [(DEFAULT_TOKENS.highest, 0, DEFAULT_TOKENS.highest)]
        return self.question(PlannedTraffic(description=described(lengths), lengths=lengths))

    def question(
        self,
        traffic: PlannedTraffic,
        rules: Sequence[str] = (),
        rate: float | None = None,
        replicas: int = 1,
        gpus: float | None = None,
        gpu_hour_price: float | None = None,
    ) -> Question:
        """The arguments stand in for the flags that were not given."""
        given, logged = self.numbers, self.logged
        replicas, gpus = given.replicas or replicas, given.gpus or gpus
        if given.gpu_hour_price and not gpus:
            raise InputError("--gpu-hour-price is the price of one GPU, so it needs their number", "Add --gpus.")
        rate = given.rate or (float(f"{logged.log.rate:.4g}") if logged and logged.log else rate)
        planned = logged or Traffic(with_lengths(traffic, given.prompt_tokens, given.output_tokens))
        return Question(
            replace(planned, total_rate=rate),
            plannable_gates(self.rules or rules),
            rate,
            replicas,
            gpus and gpus / replicas,
            given.gpu_hour_price or gpu_hour_price,
        )


def read_flags(
    numbers: Mapping[str, Any], rules: Sequence[str], replay: Path | None, columns: Mapping[str, str]
) -> Asked:
    for name, value in numbers.items():
        if isinstance(value, str) and "," in value and not value.startswith(("[", "{")):
            hint = "Write a number without commas. The saved plan answers for other values without any traffic."
            raise InputError(f"--{name.replace('_', '-')} takes one value in a plan, not {value[:40]}", hint)
    try:
        read = _Numbers.model_validate({name: parsed_flag(name, value) for name, value in numbers.items()})
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
        raise InputError(f"--{str(first['loc'][0]).replace('_', '-')}: {reason}") from None
    plannable_gates(rules)
    if replay is None:
        if columns:
            raise InputError("--column names the columns of a log", "Add --replay FILE.")
        return Asked(read, rules, None)
    if read.prompt_tokens:
        raise InputError("give --replay or --prompt-tokens, not both", "The log has the lengths of its prompts.")
    try:
        return Asked(read, rules, of_log(replay.name, Timeline(replay, columns), read.output_tokens))
    except ValueError as error:
        raise InputError(f"cannot plan for {replay}: {error}") from None
