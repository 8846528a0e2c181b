"""Works out the distinct workloads of a run, and which of them each stage sends."""

from dataclasses import dataclass

from infercheck.load.scenario.grid import LENGTH_KEYS, axes_for, overrides_for
from infercheck.load.scenario.model import Scenario
from infercheck.load.scenario.workload import WorkloadSettings


@dataclass(frozen=True)
class Cell:
    """One of the scenario's stages with one workload. A grid makes several cells of each stage."""

    source: int
    """Index into the scenario's stages."""
    workload: int
    """Index into `Expansion.workloads`."""
    label: str
    """The lengths that the grid or the stage sets, such as `64 in, 8 out`. Empty if they set none."""


@dataclass(frozen=True)
class Expansion:
    workloads: list[Scenario]
    """For each distinct workload, a plain scenario with that workload and the stages that send it."""
    cells: list[Cell]
    """In the order in which they run."""


def expand(scenario: Scenario) -> Expansion:
    workloads: list[Scenario] = []
    cells = []
    indexes: dict[str, int] = {}
    for source, stage in enumerate(scenario.stages):
        for override in overrides_for(stage, scenario.grid):
            plain = scenario.with_workload(override)
            key = repr([stage.trace, *(part.workload.model_dump() for part in plain.parts)])
            if (index := indexes.setdefault(key, len(workloads))) == len(workloads):
                workloads.append(plain)
            workloads[index].stages.append(stage)
            # A name that the user chose stays as it is, unless the grid repeats the stage.
            keeps_name = stage.name and not axes_for(stage, scenario.grid)
            cells.append(Cell(source, index, "" if keeps_name else lengths_label(override)))
    return Expansion(workloads, cells)


def lengths_label(settings: WorkloadSettings) -> str:
    lengths = zip((getattr(settings, key) for key in LENGTH_KEYS), ("in", "out"), strict=True)
    words = [f"{length.description} {word}" for length, word in lengths if length]
    return ", ".join([settings.file.name, *words] if settings.file else words)
