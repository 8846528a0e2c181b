"""The geometry of a chart, in percent of its plot area, so that it fits any width while its text keeps its size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from infercheck.reports.text import amount

Point = tuple[float, float]

_SERIES_COLOURS = 8
_LOG_MARGIN = 4
_CHARACTER_WIDTH, _LABEL_HEIGHT = 2.6, 10
"""In percent of the smallest plot."""


def series_style(index: int, is_hollow: bool = False) -> str:
    """The colours repeat with a dashed line after the eighth."""
    dashed = " dashed" if index // _SERIES_COLOURS % 2 else ""
    return f"series-{index % _SERIES_COLOURS}{dashed}{' hollow' if is_hollow else ''}"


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


@dataclass(frozen=True)
class LogAxis:
    """For loads and lengths, which sweeps usually double. The ticks are the values that were tried."""

    values: tuple[float, ...]

    @classmethod
    def through(cls, values: Iterable[float]) -> "LogAxis":
        return cls(tuple(sorted({value for value in values if value > 0})) or (1,))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        kept = [self.values[0]]
        for value in self.values:
            width = (len(amount(value)) + len(amount(kept[-1])) + 2) / 2 * _CHARACTER_WIDTH
            if self.share(value) - self.share(kept[-1]) >= width:
                kept.append(value)
        return [(value, amount(value)) for value in kept]

    def share(self, value: float) -> float:
        low, high = self.values[0], self.values[-1]
        position = math.log(max(value, low) / low, high / low) if high > low else 0.5
        return round(_LOG_MARGIN + (100 - 2 * _LOG_MARGIN) * position, 2)


@dataclass
class Chart:
    title: str
    x: Axis | LogAxis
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

    def add_dot(self, dot: Dot) -> None:
        """An earlier dot is drawn on top of a later one, which loses its label if there is no room for both."""
        if any(other.label and self._labels_overlap(other, dot) for other in self.dots):
            dot.label = ""
        self.dots.insert(0, dot)

    def _labels_overlap(self, one: Dot, other: Dot) -> bool:
        width = (len(one.label) + len(other.label) + 2) / 2 * _CHARACTER_WIDTH
        apart = abs(self.x.share(one.at[0]) - self.x.share(other.at[0])), abs(self.y.share(one.at[1] - other.at[1]))
        return apart[0] < width and apart[1] < _LABEL_HEIGHT

    def path(self, line: Line) -> str:
        """A run of one point gets a length, or it would not be drawn."""
        y_axis = self.y
        return " ".join(
            "M" + " ".join(f"{self.x.share(x):g},{100 - y_axis.share(y):.4g}" for x, y in run) + "h.01"
            for run in line.runs
            if run
        )
