"""The geometry of a chart, in percent of its plot area, so that it fits any width while its text keeps its size."""

import math
from dataclasses import dataclass, field

from infercheck.reports.text import amount

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    name: str
    style: str
    runs: list[list[Point]]
    """Each run is drawn unbroken."""


@dataclass
class Dot:
    at: Point
    label: str
    style: str
    hover: str


@dataclass(frozen=True)
class Band:
    """A stretch of the x axis."""

    start: float
    end: float
    text: str
    height: float = 0


@dataclass(frozen=True)
class Axis:
    """Starts at zero, so that no chart exaggerates."""

    end: float
    step: float

    @classmethod
    def covering(cls, largest: float, steps: int, exact: bool = False) -> "Axis":
        largest = largest if largest > 0 else 1
        magnitude = 10 ** math.floor(math.log10(largest / steps))
        step = next(factor * magnitude for factor in (1, 2, 5, 10, 20) if factor * magnitude * steps >= largest)
        return cls(largest if exact else math.ceil(largest / step) * step, step)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = (index * self.step for index in range(int(self.end / self.step + 1e-9) + 1))
        return [
            (value, f"{amount(value / 1000)}k" if self.end >= 10_000 and value else amount(value)) for value in values
        ]

    def share(self, value: float) -> float:
        return round(100 * value / self.end, 2)


@dataclass
class Chart:
    title: str
    x: Axis
    x_title: str = ""
    lines: list[Line] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    bars: list[Band] = field(default_factory=list)
    limits: dict[float, str] = field(default_factory=dict)
    hovers: list[Band] = field(default_factory=list)
    shades: list[Band] = field(default_factory=list)
    y_steps: int = 5

    @property
    def largest(self) -> float:
        heights = [y for line in self.lines for run in line.runs for _, y in run]
        return max([*heights, *(bar.height for bar in self.bars)], default=0)

    @property
    def y(self) -> Axis:
        return Axis.covering(max([self.largest, *(limit * 1.12 for limit in self.limits)]), self.y_steps)

    def path(self, line: Line) -> str:
        """A run of one point gets a length, or it would not be drawn."""
        y_axis = self.y
        return " ".join(
            "M" + " ".join(f"{self.x.share(x):g},{100 - y_axis.share(y):.4g}" for x, y in run) + "h.01"
            for run in line.runs
            if run
        )
