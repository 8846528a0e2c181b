"""The `grid` section of a scenario, which repeats the stages for each combination of prompt and output length."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from infercheck.inputs.quantities import LONGEST_S
from infercheck.inputs.yaml_file import Section
from infercheck.load.scenario.lengths import Count, Length, Lengths
from infercheck.load.scenario.stage import MAX_REQUESTS, MAX_STEPS, RateSteps, Span, StageConfig, UserSteps, listed
from infercheck.load.scenario.workload import WorkloadSettings

MAX_GRID_STAGES = 500
LENGTH_KEYS = ("prompt_tokens", "output_tokens")
STAGE_KEYS = ("users", "rate", "requests", "requests_per_user", "duration")
"""A grid may hold these for brevity. They are moved into the stages when the scenario is read."""


def _without_repeats(lengths: list[Length]) -> list[Length]:
    for index, length in enumerate(lengths):
        if length in lengths[:index]:
            raise ValueError(f"{length.description} is listed twice")
    return lengths


Axis = Annotated[
    list[Lengths],
    Field(min_length=1, max_length=MAX_STEPS),
    BeforeValidator(listed, json_schema_input_type=Count | list[Lengths]),
    AfterValidator(_without_repeats),
]


class Grid(Section):
    prompt_tokens: Axis | None = Field(default=None, description="The stages run once for each of these lengths.")
    output_tokens: Axis | None = Field(default=None, description="The stages run once for each of these lengths.")
    users: UserSteps | None = Field(default=None, description="The numbers of users to try with each pair of lengths.")
    rate: RateSteps | None = Field(default=None, description="The request rates to try with each pair of lengths.")
    requests: int | None = Field(default=None, ge=1, le=MAX_REQUESTS, description="The requests to send in each stage.")
    requests_per_user: int | None = Field(
        default=None, ge=1, description="The requests that each user sends in a stage."
    )
    duration: Span | None = Field(default=None, description="How long each stage sends requests.")

    @property
    def axes(self) -> dict[str, list[Length]]:
        return {key: getattr(self, key) for key in LENGTH_KEYS if getattr(self, key)}


def axes_for(stage: StageConfig, grid: Grid | None) -> dict[str, list[Length]]:
    """The lengths that the grid gives a stage. The stage's own come first, and a trace has its own."""
    if grid is None or stage.trace:
        return {}
    own = stage.workload.model_fields_set if stage.workload else set()
    # One warm-up is enough, and the first lengths are known to fit the context.
    return {key: lengths[:1] if stage.warmup else lengths for key, lengths in grid.axes.items() if key not in own}


def overrides_for(stage: StageConfig, grid: Grid | None) -> Iterator[WorkloadSettings]:
    """Yields the workload keys to replace, once for each time that the stage runs."""
    axes = axes_for(stage, grid)
    for lengths in product(*axes.values()):
        update: dict[str, Any] = dict(zip(axes, lengths, strict=True))
        yield (stage.workload or WorkloadSettings()).model_copy(update=update)


def size_problem(stages: Sequence[StageConfig], grid: Grid) -> str | None:
    """Counts without expanding the grid, so that an absurd one is refused at once."""
    count, seconds = 0, 0.0
    for stage in stages:
        steps = stage.max_steps if stage.search else len(stage.users or stage.rate or [0])
        for lengths in axes_for(stage, grid).values():
            steps *= len(lengths)
        count, seconds = count + steps, seconds + steps * (stage.duration or 0)
    if count > MAX_GRID_STAGES:
        searches = ", counting max_steps for each search" if any(stage.search for stage in stages) else ""
        return (
            f"this grid has {count:,} stages{searches}, and the limit is {MAX_GRID_STAGES}; "
            "use fewer lengths or loads, or split it into several runs"
        )
    if seconds > LONGEST_S:
        return f"this grid would run for {seconds / 86400:,.0f} days, and the limit is 30; shorten the stages"
    return None
