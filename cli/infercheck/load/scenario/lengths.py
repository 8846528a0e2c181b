"""A count that is fixed or drawn from a distribution."""

import math
import re
from functools import cached_property
from statistics import NormalDist
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from infercheck.inputs.traffic.entry import MAX_TOKENS
from infercheck.inputs.yaml_file import Section

Count = Annotated[int, Field(ge=1, le=MAX_TOKENS)]

_TAIL = 0.999
_normal = NormalDist().inv_cdf


class Length(Section):
    distribution: Literal["uniform", "normal", "lognormal", "exponential"] | None = Field(
        default=None, description="Default: normal if there is a mean, and otherwise uniform from min to max."
    )
    mean: float | None = Field(
        default=None, ge=1, le=MAX_TOKENS, description="The mean, before min and max are applied."
    )
    stddev: float | None = Field(
        default=None, ge=0, le=MAX_TOKENS, description="The standard deviation of a normal or lognormal distribution."
    )
    min: Count = Field(default=1, description="Smaller draws are raised to this.")
    max: Count | None = Field(
        default=None, description="Larger draws are lowered to this. Default: the 99.9th percentile."
    )
    choices: list[Count] | None = Field(
        default=None, min_length=1, description="Values to draw from, each equally likely."
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        given = self.model_fields_set - {"distribution"}
        if self.choices:
            if self.model_fields_set != {"choices"}:
                raise ValueError("give either choices or a distribution")
            return self
        kind = self.distribution = self.distribution or ("normal" if given & {"mean", "stddev"} else "uniform")
        needed = {"uniform": {"max"}, "exponential": {"mean"}}.get(kind, {"mean", "stddev"})
        if missing := needed - given:
            raise ValueError(f"a {kind} distribution needs {' and '.join(sorted(missing))}")
        if unused := given - needed - {"min", "max"}:
            raise ValueError(f"a {kind} distribution takes no {' or '.join(sorted(unused))}")
        if self.max is not None and self.min > self.max:
            raise ValueError("min is more than max")
        if self.mean is not None and not self.min <= self.mean <= (self.max or MAX_TOKENS):
            raise ValueError("mean must lie between min and max")
        return self

    @cached_property
    def highest(self) -> int:
        if self.choices:
            return max(self.choices)
        return self.max or min(MAX_TOKENS, max(self.min, round(self._unbounded(_TAIL))))

    @property
    def exact(self) -> int | None:
        """The count, if it is always the same."""
        return self.choices[0] if self.choices and len(set(self.choices)) == 1 else None

    @property
    def description(self) -> str:
        """A few characters for a stage's name: `64`, `64/256`, `64-256` or `~128`."""
        if self.choices and len(set(self.choices)) <= 3:
            return "/".join(map(str, sorted(set(self.choices))))
        return f"~{self.mean:.0f}" if self.mean else f"{min(self.choices or [self.min])}-{self.highest}"

    def at(self, quantile: float) -> int:
        """The inverse of the distribution function, for a quantile strictly between 0 and 1."""
        if self.choices:
            return self.choices[int(quantile * len(self.choices))]
        if self.distribution == "uniform":
            return self.min + int(quantile * (self.highest - self.min + 1))
        return max(self.min, min(self.highest, round(self._unbounded(quantile))))

    def _unbounded(self, quantile: float) -> float:
        mean, stddev = self.mean or 1, self.stddev or 0
        if self.distribution == "exponential":
            return -mean * math.log1p(-quantile)
        if self.distribution == "normal":
            return mean + stddev * _normal(quantile)
        variance = math.log1p((stddev / mean) ** 2)
        return mean * math.exp(math.sqrt(variance) * _normal(quantile) - variance / 2)


def fixed(count: int) -> Length:
    return Length(choices=[count])


def _long_form(value: Any) -> Any:
    if isinstance(value, dict | Length):
        return value
    if isinstance(value, list):
        return {"choices": value}
    if not re.fullmatch(r"[0-9]{1,30}(\.0)?", str(value)):
        raise ValueError("expected a number such as 128, a list, {min: 64, max: 256} or {mean: 128, stddev: 32}")
    if not 1 <= float(value) <= MAX_TOKENS:
        raise ValueError(f"must be between 1 and the limit of {MAX_TOKENS:,}")
    return {"choices": [value]}


Lengths = Annotated[Length, BeforeValidator(_long_form, json_schema_input_type=Count | list[Count] | Length)]
