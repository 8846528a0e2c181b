"""A plan's model, drawn over what was measured."""

from collections.abc import Iterator

from infercheck.reports.html.chart import Axis, Band, Chart, Dot, Line, LogAxis, series_style
from infercheck.reports.plan import like_the_traffic
from infercheck.reports.text import figure
from infercheck.results.gates import parse_gate
from infercheck.results.plan import MeasuredStage, PlanResult

_HEADROOM = 3
"""A latency grows without end near the capacity, so the line stops at this many times its gate."""
_TITLES = {"ttft_ms": "First token", "tpot_ms": "Time per token", "e2e_ms": "End to end"}


def against_rate(result: PlanResult) -> Iterator[Chart]:
    """For the planned traffic. Only open loops are drawn on it, since users who wait for answers queue differently."""
    if not result.curve:
        return
    gates, rates = [parse_gate(rule) for rule in result.gates], result.rate_per_replica
    runs = [(stage.rate / result.measured_replicas, stage) for stage in like_the_traffic(result) if stage.rate]
    widest = max([result.curve[-1].rate, rates.high if rates else 0, *(rate for rate, _ in runs)])
    for name in result.curve[0].latencies_ms:
        chart = Chart(f"{name}, ms", Axis.covering(widest, 6), "requests/s for one replica")
        chart.limits = {gate.threshold: gate.rule for gate in gates if gate.name == name}
        line = [(point.rate, point.latencies_ms[name]) for point in result.curve if name in point.latencies_ms]
        top = _HEADROOM * max([*chart.limits, line[len(line) // 2][1]])
        chart.lines = [Line("model", series_style(0), [_up_to(line, top)])]
        chart.shades = [Band(rates.low, rates.high, "")] if rates else []
        for rate, stage in runs:
            if (ms := stage.latencies_ms.get(name)) is not None and ms <= top:
                chart.dots.append(Dot((rate, ms), "", series_style(1), f"{stage.name}: {figure(ms)} ms"))
        if chart.dots:
            chart.lines.append(Line("measured", series_style(1), [[dot.at] for dot in chart.dots]))
        yield chart


def _up_to(line: list[tuple[float, float]], top: float) -> list[tuple[float, float]]:
    for index, (x, y) in enumerate(line):
        if y > top and index:
            before_x, before_y = line[index - 1]
            return [*line[:index], (before_x + (x - before_x) * (top - before_y) / (y - before_y), top)]
    return line


def against_load(result: PlanResult) -> Iterator[Chart]:
    """Each stage beside its own simulation."""
    stages = sorted((stage for stage in result.measured if _in_flight(stage)), key=_in_flight)
    alike = like_the_traffic(result)
    for name, title in _TITLES.items():
        chart = Chart(f"{title}, mean, ms", LogAxis.through(map(_in_flight, stages)), "requests in flight")
        measured = [(stage, ms) for stage in stages if (ms := getattr(stage.measured, name)) is not None]
        modelled = [(stage, ms) for stage in stages if (ms := getattr(stage.modelled, name, None)) is not None]
        for label, style, points in (
            ("model", series_style(0, True), modelled),
            ("measured", series_style(1), measured),
        ):
            dots = [
                Dot((_in_flight(each), ms), "", style, f"{each.name}, {label}: {figure(ms)} ms") for each, ms in points
            ]
            chart.dots += dots
            # Stages with other lengths or another kind of load do not lie on this curve.
            joined = [
                (_in_flight(each), ms) for each, ms in points if each.users and each in alike and label == "model"
            ]
            chart.lines += [Line(label, style, [joined, *([dot.at] for dot in dots)])] if dots else []
        if measured:
            yield chart


def _in_flight(stage: MeasuredStage) -> float:
    return stage.users or float(f"{(stage.requests_per_s or 0) * (stage.measured.e2e_ms or 0) / 1000:.2g}")
