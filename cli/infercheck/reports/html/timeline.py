"""The run second by second: the client's figures and the server's, in panels on one time axis."""

import math
from statistics import fmean
from typing import NamedTuple

from infercheck.reports.html.chart import Axis, Band, Chart, Line, Point
from infercheck.reports.text import amount
from infercheck.results.load import Second, StageResult

_MOST_POINTS = 150
_RATES = ("sent", "ok", "in_flight", "output_tokens")
_STYLES = ("first", "second", "third")

# Title, the factor to its unit, and a name for each field of a second or series of the server.
_PANELS: tuple[tuple[str, float, dict[str, str]], ...] = (
    ("Requests a second", 1, {"ok": "succeeded", "sent": "sent"}),
    (
        "Requests at once",
        1,
        {"in_flight": "in flight", "running": "running on the server", "queue": "queued on the server"},
    ),
    ("Output tokens a second", 1, {"output_tokens": "tokens"}),
    ("First token, median, ms", 1, {"ttft_p50_ms": "ms"}),
    ("End to end, median, ms", 1, {"e2e_p50_ms": "ms"}),
    ("Server use, %", 100, {"kv_cache": "KV cache", "gpu_utilization": "GPU"}),
    ("GPU memory, GiB", 2**-30, {"gpu_memory_bytes": "GiB"}),
    ("GPU power, W", 1, {"gpu_power_w": "W"}),
    ("GPU temperature, \u00b0C", 1, {"gpu_temperature_c": "\u00b0C"}),
)


class _Lane(NamedTuple):
    """A stage's place on the time axis."""

    stage: StageResult
    start_s: float
    end_s: float

    def samples(self, key: str) -> list[Point]:
        if key in Second.model_fields:
            seconds = self.stage.timeline
            if key in _RATES and len(seconds) > 1:
                # A stage ends within its last second, which would be drawn as a collapse.
                seconds = seconds[:-1]
            return [(second.t_s, value) for second in seconds if (value := getattr(second, key)) is not None]
        series = self.stage.server.series.get(key, []) if self.stage.server else []
        return [(t_s, value) for t_s, value in series if math.isfinite(value)]

    def steps(self, key: str, step_s: int) -> dict[Point, list[float]]:
        """Values by the start and end of the step that holds them."""
        steps: dict[Point, list[float]] = {}
        for t_s, value in self.samples(key):
            start_s = self.start_s + min(max(t_s, 0), self.stage.timeline[-1].t_s) // step_s * step_s
            steps.setdefault((min(start_s, self.end_s), min(start_s + step_s, self.end_s)), []).append(value)
        return steps


def timeline(stages: list[StageResult]) -> list[Chart]:
    if sum(len(stage.timeline) for stage in stages) < 2:
        return []
    lanes = _lanes([stage for stage in stages if stage.timeline])
    axis = Axis.covering(max(lane.end_s for lane in lanes), 8, exact=True)
    step_s = math.ceil(axis.end / _MOST_POINTS)
    panels = [_panel(*panel, lanes, axis, step_s) for panel in _PANELS]
    panels.insert(1, _failures(lanes, axis, step_s))
    panels = [panel for panel in panels if panel.largest > 0]
    for panel in panels if len(lanes) > 1 else ():
        panel.shades = [Band(lane.start_s, lane.end_s, lane.stage.name) for lane in lanes]
    if panels:
        panels[-1].x_title = "seconds" + (f", in means of {step_s} s" if step_s > 1 else "")
    return panels


def _lanes(stages: list[StageResult]) -> list[_Lane]:
    """A stage's last second is cut short where the next stage begins within it."""
    starts = [stage.started_s - stages[0].started_s for stage in stages]
    return [
        _Lane(stage, start_s, max(start_s, min(start_s + stage.timeline[-1].t_s + 1, next_s)))
        for stage, start_s, next_s in zip(stages, starts, [*starts[1:], math.inf], strict=True)
    ]


def _panel(title: str, factor: float, names: dict[str, str], lanes: list[_Lane], axis: Axis, step_s: int) -> Chart:
    chart = Chart(title, axis, y_steps=3)
    readings: dict[Point, list[str]] = {}
    for (key, name), style in zip(names.items(), _STYLES, strict=False):
        runs = []
        for lane in lanes:
            means = {span: fmean(values) * factor for span, values in lane.steps(key, step_s).items()}
            runs.append([(fmean(span), mean) for span, mean in means.items()])
            for span, mean in means.items():
                readings.setdefault(span, []).append(f"{amount(mean)} {name}")
        if any(runs):
            chart.lines.append(Line(name if len(names) > 1 else "", style, runs))
    chart.hovers = [Band(*span, f"{span[0]:.0f} s: {', '.join(texts)}") for span, texts in readings.items()]
    return chart


def _failures(lanes: list[_Lane], axis: Axis, step_s: int) -> Chart:
    """Counted, not averaged, so that one failure in an hour still shows."""
    bars = [
        Band(*span, f"{span[0]:.0f} s: {sum(values):,.0f} failed", sum(values))
        for lane in lanes
        for span, values in lane.steps("failed", step_s).items()
        if any(values)
    ]
    return Chart("Failures" + (f" in {step_s} s" if step_s > 1 else " a second"), axis, bars=bars, y_steps=2)
