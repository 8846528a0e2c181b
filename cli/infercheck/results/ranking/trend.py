"""Follows the figures of one scenario, or the findings of one probe, through many runs."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from infercheck.errors import InputError
from infercheck.results.compare import against_baseline
from infercheck.results.compare_load import require_same_workload
from infercheck.results.figures import reliable_figure
from infercheck.results.load import LoadResult, StageResult
from infercheck.results.metrics import CAPACITY, COST, SCALARS, Unit
from infercheck.results.probe import SEVERITIES, ProbeResult, distinct_labels
from infercheck.results.ranking.model import Series, Shift, Trend

ResultT = TypeVar("ResultT", LoadResult, ProbeResult)
_Differences = dict[tuple[str, str, bool], float | None]
"""The relative change, by scope, metric and whether it is for the worse."""


def load_trend(runs: Mapping[str, LoadResult], min_effect: float) -> Trend:
    """`runs` has the oldest first."""
    measured = {name: result for name, result in runs.items() if result.stages}
    _require_one_scenario(measured)
    series: dict[tuple[str, str], Series] = {}
    for index, result in enumerate(runs.values()):
        for scope, metric, unit, value in _figures(result):
            if value is not None:
                blank = Series(scope=scope, metric=metric, unit=unit, values=[None] * len(runs))
                series.setdefault((scope, metric), blank).values[index] = value

    def differences(first: LoadResult, later: LoadResult) -> _Differences:
        comparison = against_baseline(first, later, min_effect).comparison
        found: _Differences = {}
        for change in comparison.changes if comparison else ():
            if change.judgement in ("regression", "improvement"):
                stage = later.stages[change.stage]
                scope = _sweep_name(later, stage) if change.metric == CAPACITY else stage.name
                relative = None if change.unit == "share" else change.relative
                found[scope, change.metric, change.judgement == "regression"] = relative
        return found

    usable = {name: result for name, result in measured.items() if _is_whole(result)}
    return Trend(of="load", series=[*series.values()], shifts=_shifts(usable, differences), compared_runs=len(usable))


def probe_trend(runs: Mapping[str, ProbeResult]) -> Trend:
    usable = {
        name: result
        for name, result in runs.items()
        if not result.interrupted and any(target.surfaces for target in result.targets)
    }
    series = [
        Series(
            scope="Findings",
            metric=f"{severity}s",
            unit="count",
            values=[_count(result, severity) if name in usable else None for name, result in runs.items()],
        )
        for severity in SEVERITIES[:2]
    ]
    return Trend(of="probe", series=series, shifts=_shifts(usable, _changed_findings), compared_runs=len(usable))


def _require_one_scenario(runs: Mapping[str, LoadResult]) -> None:
    names = list(runs)
    for name in names[1:]:
        try:
            require_same_workload(runs[names[0]].workload, runs[name].workload)
        except InputError as error:
            message = f"a trend needs runs of one scenario, but {name} differs from {names[0]}"
            raise InputError(f"{message}: {error.message.partition(': ')[2]}", "Use --rank to rank them.") from None


def _is_whole(result: LoadResult) -> bool:
    plain = (stage for stage in result.stages if stage.sweep is None)
    return not result.interrupted and all(stage.generator.kept_up for stage in plain)


def _figures(result: LoadResult) -> Iterator[tuple[str, str, Unit, float | None]]:
    for position, stage in enumerate(result.stages):
        if stage.sweep is None and stage.generator.kept_up:
            is_repeated = any(earlier.name == stage.name for earlier in result.stages[:position])
            scope = f"{stage.name}, stage {position + 1}" if is_repeated else stage.name
            yield from ((scope, *figure) for figure in _of_stage(stage))
    for capacity in result.capacity:
        scope = _sweep_name(result, next(stage for stage in result.stages if stage.sweep == capacity.sweep))
        yield scope, CAPACITY, "number", capacity.value or (0 if result.verdict == "fail" else None)
        if capacity.stage is not None:
            yield from ((scope, *figure) for figure in _of_stage(result.stages[capacity.stage]))


def _of_stage(stage: StageResult) -> Iterator[tuple[str, Unit, float | None]]:
    throughput = "requests_per_s" if stage.output_tokens_per_s is None else "output_tokens_per_s"
    for name in (throughput, "ttft.p50", "tpot.p50", "e2e.p95", "error_rate", COST):
        yield name, SCALARS.get(name, "ms"), reliable_figure(stage, name)


def _sweep_name(result: LoadResult, step: StageResult) -> str:
    workload = next((each.workload for each in result.capacity if each.sweep == step.sweep), None)
    is_ambiguous = sum(each.workload == workload for each in result.capacity) > 1
    name = f"sweep {(step.sweep or 0) + 1}" if is_ambiguous else "the sweep"
    return f"{name} of {workload}" if workload else name


def _count(result: ProbeResult, severity: str) -> int:
    findings = (finding for target in result.targets for finding in target.findings)
    return len({finding.check for finding in findings if finding.severity == severity and not finding.waived})


def _changed_findings(first: ProbeResult, later: ProbeResult) -> _Differences:
    found: _Differences = {}
    targets = against_baseline(first, later).targets
    for label, target in zip(distinct_labels(targets), targets, strict=True):
        new = (finding for finding in target.findings if finding.baseline == "new" and not finding.waived)
        found |= {(label, finding.check, True): None for finding in new}
        found |= {(label, finding.check, False): None for finding in target.fixed}
    return found


def _shifts(runs: Mapping[str, ResultT], differences: Callable[[ResultT, ResultT], _Differences]) -> list[Shift]:
    """Compares with the first run and not with the one before, so that a slow drift is found too."""
    names = list(runs)
    if len(names) < 2:
        return []
    first = runs[names[0]]
    latest = differences(first, runs[names[-1]])
    since, lasting = dict.fromkeys(latest, names[-1]), set(latest)
    for name in reversed(names[1:-1]):
        if lasting:
            lasting &= differences(first, runs[name]).keys()
            since |= dict.fromkeys(lasting, name)
    shifts = [
        Shift(scope=scope, metric=metric, is_worse=is_worse, relative=relative, since=since[scope, metric, is_worse])
        for (scope, metric, is_worse), relative in latest.items()
    ]
    return sorted(shifts, key=lambda shift: (not shift.is_worse, -abs(shift.relative or 1)))
