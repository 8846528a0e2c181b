"""Throughput per GPU against speed per user for a ranking, and figures against time for a trend."""

from infercheck.reports.html.chart import Axis, Chart, Dot, Line, Point, series_style
from infercheck.reports.ranking import load_of
from infercheck.reports.text import amount, figure, measure, moment, price
from infercheck.results.ranking.model import Ranking, Series, Step, WorkloadRanking
from infercheck.results.ranking.standings import chart_height

_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_AXIS_UNITS = {"ms": (", ms", 1), "share": (", %", 100)}


def frontier_chart(ranking: Ranking, workload: WorkloadRanking) -> Chart:
    basis = ranking.basis or "throughput"
    styles = {run.name: series_style(index) for index, run in enumerate(ranking.runs)}
    placed: dict[str, list[tuple[Step, Point]]] = {name: [] for name in styles}
    for standing in workload.standings:
        for step in standing.steps:
            if step.per_s_per_user and (height := chart_height(step, basis)):
                placed[standing.run].append((step, (step.per_s_per_user, height)))
    everything = [(name, step, at) for name, steps in placed.items() for step, at in steps]
    waits = "after the first token" if workload.user_speed == "tpot" else "over the whole request"
    chart = Chart(
        f"{workload.workload.name}: {workload.unit}/s{'' if basis == 'throughput' else ' per GPU'}",
        Axis.covering(max((x for _, _, (x, _) in everything), default=0) * 1.05, 5),
        f"{workload.unit}/s per user, {waits}",
    )
    chart.lines.append(Line("frontier", "frontier", [sorted(at for _, step, at in everything if step.on_frontier)]))
    chart.lines += [Line(name, styles[name], [[at for _, at in steps]]) for name, steps in placed.items() if steps]
    capacities = [standing.capacity for standing in workload.standings]
    # The first dot at a place keeps its label.
    everything.sort(key=lambda each: (each[1] not in capacities, each[1].excluded is not None))
    for name, step, at in everything:
        mark = " hollow" if step.excluded else " ringed" if step.on_frontier else ""
        chart.add_dot(Dot(at, amount(step.load), styles[name] + mark, _hover(name, step, at)))
    return chart


def _hover(name: str, step: Step, at: Point) -> str:
    cost = f", {price(step.cost_per_million)} per million" if step.cost_per_million else ""
    return (
        f"{name}, {load_of(step)}: {figure(at[1])}, {figure(at[0])} per user{cost}; {step.excluded or 'met the gates'}"
    )


def trend_chart(ranking: Ranking, series: Series) -> Chart:
    seconds = [run.started_at.timestamp() - ranking.runs[0].started_at.timestamp() for run in ranking.runs]
    unit, unit_s = next((each for each in _TIME_UNITS if seconds[-1] >= 2 * each[1]), _TIME_UNITS[-1])
    suffix, scale = _AXIS_UNITS.get(series.unit, ("", 1))
    x_axis = Axis.covering(seconds[-1] / unit_s, 6, exact=True)
    chart = Chart(series.metric + suffix, x_axis, f"{unit} since {moment(ranking.runs[0].started_at)}")
    # A run without the figure breaks the line.
    stretches: list[list[Point]] = [[]]
    for run, at_s, value in zip(ranking.runs, seconds, series.values, strict=True):
        if value is None:
            stretches.append([])
            continue
        stretches[-1].append(at := (at_s / unit_s, value * scale))
        hover = f"{run.name}, {moment(run.started_at)}: {measure(value, series.unit)}, {run.verdict}"
        chart.dots.append(Dot(at, "", "first" if run.verdict == "pass" else "missed", hover))
    chart.lines.append(Line("", "first", stretches))
    return chart
