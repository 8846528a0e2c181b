"""CSV with a row for each stage, finding, ranked run or request. Numbers are unrounded, and unknown ones are empty."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from infercheck.reports.load_summary import changed_metric, changes, stage_name
from infercheck.reports.stages import failed
from infercheck.reports.text import printable, without_runner_commands
from infercheck.results.load import LoadResult, StageResult
from infercheck.results.metrics import COST, PER_GPU
from infercheck.results.plan import PlanResult
from infercheck.results.probe import ProbeResult, distinct_labels
from infercheck.results.ranking.model import Ranking, Step
from infercheck.results.store import Reportable

Row = Mapping[str, Any]

_FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_RUN = ("run", "started_at", "target", "model", "tags", "gpus", "gpu_hour_price")
_STAGE = ("stage", "workload", "verdict", "is_capacity", "requests", "ok", "failed")
_FIGURES = (
    *("users", "rate", "duration_s", "error_rate", "prompt_tokens_mean", "output_tokens_mean", "requests_per_s"),
    *("output_tokens_per_s", "prompt_tokens_per_s", "items_per_s", PER_GPU, COST, "goodput_per_s", "attainment"),
    "longest_outage_ms",
)
_LATENCIES = {
    f"{latency}_{statistic}_ms": (f"{latency}_ms", statistic)
    for latency in ("ttft", "ttfo", "tpot", "itl", "max_stall", "e2e")
    for statistic in ("mean", "p50", "p90", "p95", "p99", "max")
}
_COMPARED = ("baseline", "regressions", "improvements")
_FINDING = (
    *("check", "severity", "id", "protocol", "model", "route", "title", "expected", "observed", "fix", "by_design"),
    *("baseline", "curl"),
)
_STANDING = ("workload", "unit", "run", "rank", "is_lower_bound", "behind", "noise")
_STEP = ("users", "rate", "per_s", "per_s_per_gpu", "per_s_per_user", "cost_per_million", "latency_p95_ms")
_PLAN = (
    *("started_at", "verdict", "rate", "rate_per_replica_low", "rate_per_replica_estimate", "rate_per_replica_high"),
    *("replicas", "concurrency_per_replica", "bottleneck", "confirmed", "cost_per_hour"),
)


def render_csv(result: Reportable) -> str:
    if isinstance(result, ProbeResult):
        columns, rows = ["started_at", "target", *_FINDING, "waived"], _findings(result)
    elif isinstance(result, LoadResult):
        columns = [*_RUN, *_STAGE, *_FIGURES, *_LATENCIES, "unreliable", *(_COMPARED if result.comparison else ())]
        rows = (_stage(result, position, stage) for position, stage in enumerate(result.stages))
    elif result.kind == "plan":
        columns, rows = list(_PLAN), iter([dict(result) | _planned_rates(result)])
    elif result.basis:
        columns, rows = [*_STANDING, *_STEP, *_RUN[1:]], _standings(result)
    else:
        columns, rows = ["run", "started_at", "verdict", "scope", "metric", "value"], _trend(result)
    return "".join(csv_lines(columns, rows))


def _planned_rates(result: PlanResult) -> dict[str, Any]:
    rates = {f"rate_per_replica_{end}": rate for end, rate in result.rate_per_replica or ()}
    return rates | {"bottleneck": result.bottleneck and result.bottleneck.kind}


def csv_lines(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    yield _line(columns)
    for row in rows:
        yield _line([row.get(column) for column in columns])


def _line(values: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return value.isoformat()
    if not isinstance(value, str):
        return value
    text = without_runner_commands(printable(value))
    # A spreadsheet would run such a cell as a formula, and servers choose much of our text.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text


def _run(name: str | None, urls: Iterable[str], models: Iterable[str], run: Any) -> Row:
    return {
        "run": name,
        "target": " ".join(dict.fromkeys(urls)),
        "model": " ".join(dict.fromkeys(models)),
        "tags": " ".join(f"{key}={value}" for key, value in run.tags.items()),
        **{key: getattr(run, key) for key in ("started_at", "gpus", "gpu_hour_price")},
    }


def _stage(result: LoadResult, position: int, stage: StageResult) -> Row:
    name = result.compared.current if result.compared else result.name
    return {
        **_run(name, (each.url for each in result.targets), (each.model for each in result.targets), result),
        "stage": stage_name(result, position),
        "workload": stage.workload.name if stage.workload else None,
        "verdict": stage.verdict,
        "is_capacity": any(capacity.stage == position for capacity in result.capacity),
        "requests": stage.requests.total,
        "ok": stage.requests.ok,
        "failed": failed(stage),
        **{name: getattr(stage, name) for name in _FIGURES},
        **{column: getattr(getattr(stage, latency), statistic) for column, (latency, statistic) in _LATENCIES.items()},
        "unreliable": " ".join(stage.unreliable),
        "baseline": result.compared.baseline if result.compared else None,
        **{
            f"{judgement}s": "; ".join(
                changed_metric(each)
                for each in changes(result)
                if (each.stage, each.judgement) == (position, judgement)
            )
            for judgement in ("regression", "improvement")
        },
    }


def _findings(result: ProbeResult) -> Iterator[Row]:
    for label, target in zip(distinct_labels(result.targets), result.targets, strict=True):
        for finding in target.findings:
            waived = finding.waived and (finding.waived.reason or "waived")
            yield {**dict(finding), "started_at": result.started_at, "target": label, "waived": waived}


def _standings(ranking: Ranking) -> Iterator[Row]:
    runs = {run.name: _run(run.name, run.urls, run.models, run) for run in ranking.runs}
    for each in ranking.workloads:
        for standing in each.standings:
            step = dict(standing.capacity or Step(stage=0))
            yield {
                **runs.get(standing.run, {}),
                **dict(standing),
                **step,
                "workload": each.workload.name,
                "unit": each.unit,
            }


def _trend(ranking: Ranking) -> Iterator[Row]:
    for series in ranking.trend.series if ranking.trend else ():
        for run, value in zip(ranking.runs, series.values, strict=True):
            yield {**dict(run), **dict(series), "run": run.name, "value": value}
