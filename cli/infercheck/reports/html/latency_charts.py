"""How latency is distributed within a stage, and how it grows with throughput over a sweep."""

from infercheck.reports.html.chart import Axis, Band, Chart, Dot, Line, Point
from infercheck.reports.html.load_charts import load_axis, throughput_of
from infercheck.reports.stages import GATE_WORDS, LATENCY_NAMES, latencies
from infercheck.reports.text import amount, figure, percent
from infercheck.results.load import GateResult, LoadResult, StageResult

_CHARTED = ("ttft", "ttfa", "tpot", "itl", "e2e")
_LEAST_GROWTH = 1.5


def baseline_of(result: LoadResult, index: int) -> StageResult | None:
    if result.comparison is None:
        return None
    before = result.comparison.baseline_stages
    for change in result.comparison.changes:
        if change.stage == index and change.baseline_stage is not None and change.metric != "capacity":
            return before[change.baseline_stage]
    return next((stage for stage in before if stage.name == result.stages[index].name), None)


def distributions(result: LoadResult, index: int) -> list[Chart]:
    """Up to p99, since one outlier would flatten the rest. The table beside them has the maximum."""
    stage, baseline = result.stages[index], baseline_of(result, index)
    charts = []
    for name in _CHARTED:
        now, before = _quantiles(stage, name), _quantiles(baseline, name)
        if not now:
            continue
        chart = Chart(f"{LATENCY_NAMES[name].capitalize()} ({name}), ms", Axis(100, 25), "percentile")
        if before:
            chart.lines.append(Line("baseline", "baseline", [list(enumerate(before))]))
        chart.lines.append(Line("current" if before else "", "first", [list(enumerate(now))]))
        for rank in range(0, len(now), 5):
            text = f"p{rank}: {figure(now[rank])} ms" + (f", baseline {figure(before[rank])} ms" if before else "")
            chart.hovers.append(Band(max(rank - 2.5, 0), rank + 2.5, text))
        chart.hovers.append(Band(97.5, 100, f"p{len(now) - 1}: {figure(now[-1])} ms"))
        limits = _limits(result, _latency_gates(result, [index], name), name)
        chart.limits = {limit: label for limit, label in limits.items() if limit <= 3 * chart.largest}
        charts.append(chart)
    return charts


def _quantiles(stage: StageResult | None, name: str) -> list[float]:
    return (stage.quantiles_ms.get(name) or [])[:100] if stage else []


def _latency_gates(result: LoadResult, indexes: list[int], name: str) -> list[GateResult]:
    """Leaves out gates on one part of a mix, which say nothing of the stage's curve."""
    return [
        gate
        for gate in result.gates
        if gate.stage in indexes
        and gate.metric.startswith(f"{name}.")
        and gate.metric != f"{name}.count"
        and gate.part is None
    ]


def _limits(result: LoadResult, gates: list[GateResult], name: str) -> dict[float, str]:
    slo = result.slo_ms.get(name)
    limits = {slo: f"SLO {amount(slo)} ms"} if slo else {}
    return limits | {gate.threshold: gate.rule for gate in gates if gate.threshold}


def curves(result: LoadResult, indexes: list[int]) -> list[Chart]:
    measured = {name for index in indexes for name in latencies(result.stages[index])}
    gated = {gate.metric.partition(".")[0] for gate in result.gates if gate.stage in indexes}
    names = [name for name in LATENCY_NAMES if name in measured & {"ttft", "ttfa", "tpot", "e2e", *gated}]
    return [_curve(result, indexes, name) for name in sorted(names, key=lambda name: name not in gated)]


def _curve(result: LoadResult, indexes: list[int], name: str) -> Chart:
    gates = _latency_gates(result, indexes, name)
    metric = gates[0].metric if gates else f"{name}.p95"
    statistic = metric.partition(".")[2]
    observed = {gate.stage: gate.observed for gate in gates if gate.metric == metric}
    steps = [result.stages[index] for index in indexes]
    unit, throughput = throughput_of(steps)
    rates = [rate for step in steps if (rate := throughput(step))]
    # If more load brought little more throughput, a curve against throughput would be a scribble in one corner.
    against_load = max(rates, default=0) < _LEAST_GROWTH * min(rates, default=0)

    def place(stage: StageResult | None, known: float | None = None) -> Point | None:
        if stage is None:
            return None
        x = stage.load if against_load else throughput(stage)
        y = known or getattr(getattr(stage, f"{name}_ms"), statistic, None)
        return None if x is None or y is None else (x, y)

    now = {index: at for index in indexes if (at := place(result.stages[index], observed.get(index)))}
    before = [at for index in indexes if (at := place(baseline_of(result, index)))]
    x_axis = Axis.covering(max((x for x, _ in [*now.values(), *before]), default=0) * 1.05, 5)
    title = f"{LATENCY_NAMES[name].capitalize()} ({metric}), ms"
    chart = Chart(title, *load_axis(steps)) if against_load else Chart(title, x_axis, unit)
    if before:
        chart.lines.append(Line("baseline", "baseline", [before]))
    chart.lines.append(Line("current" if before else "", "first", [list(now.values())]))
    chart.limits = _limits(result, [gate for gate in gates if gate.metric == metric], name)
    _add_steps(result, chart, now)
    return chart


def _add_steps(result: LoadResult, chart: Chart, places: dict[int, Point]) -> None:
    """Steps crowd around the capacity, so it is labelled first."""
    best = {capacity.stage for capacity in result.capacity}
    for index, (x, y) in sorted(places.items(), key=lambda item: item[0] not in best):
        stage = result.stages[index]
        hover = f"{stage.name}: {figure(x)} {chart.x_title}, {figure(y)} ms, {percent(stage.error_rate)} errors"
        chart.add_dot(Dot((x, y), amount(stage.load), "best" if index in best else GATE_WORDS[stage.verdict], hover))
