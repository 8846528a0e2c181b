"""Throughput against load for one sweep, and the workloads of a grid side by side."""

from collections.abc import Callable, Mapping, Sequence

from infercheck.reports import workloads
from infercheck.reports.html.chart import Chart, Dot, Line, LogAxis, series_style
from infercheck.reports.stages import GATE_WORDS, series_of_stages
from infercheck.reports.text import figure
from infercheck.results.load import LoadResult, StageResult

_Figure = tuple[str, Callable[[StageResult], float | None]]


def throughput_of(stages: Sequence[StageResult]) -> _Figure:
    if any(stage.output_tokens_per_s for stage in stages):
        return "output tokens/s", lambda stage: stage.output_tokens_per_s
    return "requests/s", lambda stage: stage.requests_per_s


def load_axis(steps: Sequence[StageResult]) -> tuple[LogAxis, str]:
    return LogAxis.through(step.load for step in steps), "users" if steps[0].users else "requests/s offered"


def throughput_chart(result: LoadResult, indexes: list[int]) -> Chart:
    steps = [result.stages[index] for index in indexes]
    unit, throughput = throughput_of(steps)
    lengths = workloads.lengths(steps[0])
    chart = Chart(f"Throughput{f' at {lengths}' if lengths else ''}, {unit}", *load_axis(steps))
    best = {capacity.stage for capacity in result.capacity}
    for index, step in zip(indexes, steps, strict=True):
        if (value := throughput(step)) is not None:
            style = "best" if index in best else GATE_WORDS[step.verdict]
            chart.dots.append(Dot((step.load, value), "", style, f"{step.name}: {figure(value)} {unit}"))
    chart.lines.append(Line("", "first", [[dot.at for dot in chart.dots]]))
    return chart


def grid_charts(result: LoadResult) -> list[Chart]:
    """Against load if each workload was swept, and otherwise against the length that varies."""
    series = [[result.stages[index] for index in indexes] for indexes in series_of_stages(result)]
    stages = result.stages
    if len({stage.users is None for stage in stages}) > 1:
        return []
    lines: dict[str, list[tuple[float, StageResult]]] = {}
    if sweeps := [steps for steps in series if len(steps) > 1]:
        for steps in sweeps:
            lines[workloads.name_of(steps[0])] = [(step.load, step) for step in steps]
        return _side_by_side(lines, *load_axis([step for steps in sweeps for step in steps]))
    lengths = [(w.prompt_tokens, w.output_tokens) for stage in stages if (w := stage.workload) and w.prompt_tokens]
    if len(set(lengths)) < len(stages) or len({stage.load for stage in stages}) > 1:
        return []
    by_prompt = len({prompt for prompt, _ in lengths}) > 1
    for (prompt, output), stage in zip(lengths, stages, strict=True):
        name, x = (f"{output} out" if output else "", prompt) if by_prompt else (f"{prompt} in", output)
        lines.setdefault(name, []).append((x or 1, stage))
    x_axis = LogAxis.through(x for points in lines.values() for x, _ in points)
    return _side_by_side(lines, x_axis, "prompt tokens" if by_prompt else "output tokens")


def _side_by_side(lines: Mapping[str, list[tuple[float, StageResult]]], x_axis: LogAxis, x_title: str) -> list[Chart]:
    stages = [stage for points in lines.values() for _, stage in points]
    unit, throughput = throughput_of(stages)
    latency: _Figure = ("End to end (e2e.p95), ms", lambda stage: stage.e2e_ms.p95)
    if any(stage.ttft_ms.count for stage in stages):
        latency = ("First token (ttft.p95), ms", lambda stage: stage.ttft_ms.p95)
    charts = []
    for title, read in ((f"Throughput, {unit}", throughput), latency):
        chart = Chart(title, x_axis, x_title)
        for index, (name, points) in enumerate(lines.items()):
            dots = [
                Dot((x, y), "", series_style(index, stage.verdict != "pass"), f"{stage.name}: {figure(y)}")
                for x, stage in points
                if (y := read(stage)) is not None
            ]
            chart.dots += dots
            chart.lines.append(Line(name, series_style(index), [sorted(dot.at for dot in dots)]))
        charts.append(chart)
    return charts
