"""The run second by second: the client's figures and the server's, in panels on one time axis."""

import math
from collections.abc import Iterable
from statistics import fmean

from infercheck.reports.html.chart import Axis, Band, Chart, Line, Point
from infercheck.reports.text import amount
from infercheck.results.load import Stage

_MOST_POINTS = 150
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


def timeline(stages: list[Stage]) -> list[Chart]:
    stages = [stage for stage in stages if stage.timeline]
    if sum(len(stage.timeline) for stage in stages) < 2:
        return []
    spans = [Band(stage.started_s, stage.started_s + stage.timeline[-1].t_s + 1, stage.name) for stage in stages]
    axis = Axis.covering(max(span.end for span in spans), 8, exact=True)
    step_s = math.ceil(axis.end / _MOST_POINTS)
    panels = [_panel(*panel, stages, axis, step_s) for panel in _PANELS]
    panels.insert(1, _failures(stages, axis, step_s))
    panels = [panel for panel in panels if panel.largest > 0]
    for panel in panels:
        panel.shades = spans if len(spans) > 1 else []
    if panels:
        panels[-1].x_title = "seconds into the run" + (f", in means of {step_s} s" if step_s > 1 else "")
    return panels


def _samples(stage: Stage, key: str) -> list[Point]:
    if not hasattr(stage.timeline[0], key):
        return [point for point in stage.server.series.get(key, []) if math.isfinite(point[1])] if stage.server else []
    return [(second.t_s, value) for second in stage.timeline if (value := getattr(second, key)) is not None]


def _buckets(stage: Stage, samples: Iterable[Point], step_s: int) -> dict[Point, list[float]]:
    """Values by the start and end, in seconds into the run, of the step that holds them."""
    length_s = stage.timeline[-1].t_s + 1
    buckets: dict[Point, list[float]] = {}
    for t_s, value in samples:
        start = min(max(t_s, 0), length_s - 1) // step_s * step_s
        span = (stage.started_s + start, stage.started_s + min(start + step_s, length_s))
        buckets.setdefault(span, []).append(value)
    return buckets


def _panel(title: str, factor: float, names: dict[str, str], stages: list[Stage], axis: Axis, step_s: int) -> Chart:
    chart = Chart(title, axis, y_steps=3)
    readings: dict[Point, list[str]] = {}
    for (key, name), style in zip(names.items(), _STYLES, strict=False):
        runs = []
        for stage in stages:
            buckets = _buckets(stage, _samples(stage, key), step_s)
            means = {span: fmean(values) * factor for span, values in buckets.items()}
            runs.append([(fmean(span), mean) for span, mean in means.items()])
            for span, mean in means.items():
                readings.setdefault(span, []).append(f"{amount(mean)} {name}")
        if any(runs):
            chart.lines.append(Line(name if len(names) > 1 else "", style, runs))
    chart.hovers = [Band(*span, f"{span[0]:.0f} s: {', '.join(texts)}") for span, texts in readings.items()]
    return chart


def _failures(stages: list[Stage], axis: Axis, step_s: int) -> Chart:
    """Counted, not averaged, so that one failure in an hour still shows."""
    bars = [
        Band(*span, f"{span[0]:.0f} s: {sum(values):,.0f} failed", sum(values))
        for stage in stages
        for span, values in _buckets(stage, _samples(stage, "failed"), step_s).items()
        if any(values)
    ]
    return Chart("Failures" + (f" in {step_s} s" if step_s > 1 else " a second"), axis, bars=bars, y_steps=2)
