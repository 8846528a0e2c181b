"""What decided a load run: its gates, its capacity and its changes against a baseline."""

from dataclasses import dataclass
from typing import Literal

from infercheck.reports.stages import failed
from infercheck.reports.text import UNKNOWN, Table, amount, count, listing, measure
from infercheck.results.base import Notice
from infercheck.results.load import Change, GateResult, LoadResult
from infercheck.results.notice_codes import NoticeCode

_MINOR_WARNINGS = (
    NoticeCode.GENERATOR_BUSY,
    NoticeCode.IDLE_USERS,
    NoticeCode.METRICS_RESET,
    NoticeCode.METRICS_STALE,
    NoticeCode.METRICS_UNAVAILABLE,
    NoticeCode.METRICS_UNMATCHED,
    NoticeCode.NOT_CALIBRATED,
    NoticeCode.REQUESTS_RESENT,
    NoticeCode.SHORT_WINDOW,
    NoticeCode.USER_SPACE_TIMESTAMPS,
    NoticeCode.WIDE_BOUNDS,
)
_ALWAYS_NAMED = ("stuck requests", "not recovered", "wrong answers")


@dataclass(frozen=True)
class GateLine:
    state: Literal["met", "missed", "undecided"]
    rule: str
    scope: str
    observed: str
    note: str | None

    @property
    def sentence(self) -> str:
        return f"{self.rule}: {self.note or f'observed {self.observed}'}"


def is_minor(warning: Notice) -> bool:
    """Whether it is about the precision of the figures, and not about what the server did."""
    return warning.code in _MINOR_WARNINGS


def hardware(gpus: float | None, gpu_hour_price: float | None) -> str:
    text = f"{amount(gpus)} GPU{'' if gpus == 1 else 's'}" if gpus else ""
    return text + (f" at {amount(gpu_hour_price)} a GPU-hour" if gpu_hour_price else "")


def setup(result: LoadResult) -> str:
    """What the user said of the configuration."""
    tags = (f"{key}={value}" for key, value in result.tags.items())
    return ", ".join(filter(None, (result.name, hardware(result.gpus, result.gpu_hour_price), *tags)))


def stage_name(result: LoadResult, index: int | None) -> str:
    if index is None:
        return "whole run"
    name = result.stages[index].name
    return name if sum(stage.name == name for stage in result.stages) == 1 else f"{name}, stage {index + 1}"


def gate_line(result: LoadResult, gate: GateResult) -> GateLine:
    scope, observed = gate.workload or stage_name(result, gate.stage), measure(gate.observed, gate.unit)
    if gate.part and not gate.rule.removesuffix(" abort").rstrip(",").endswith(gate.part):
        observed += f" ({gate.part})"
    if gate.passed:
        return GateLine("met", gate.rule, scope, observed, None)
    return GateLine("undecided" if gate.note else "missed", gate.rule, scope, observed, gate.note)


def deciding_gates(result: LoadResult) -> list[GateLine]:
    """A sweep is meant to miss its gates at some step, so there they decide capacity and not the verdict."""
    gates = [gate for gate in result.gates if gate.stage is None or result.stages[gate.stage].sweep is None]
    return [gate_line(result, gate) for gate in gates]


def changes(result: LoadResult) -> list[Change]:
    return result.comparison.changes if result.comparison else []


def changed_metric(change: Change) -> str:
    return f"{change.metric} for {change.part}" if change.part else change.metric


def signed(relative: float | None) -> str:
    return UNKNOWN if relative is None else f"{relative:+.1%}"


def describe_change(change: Change) -> str:
    before, after = measure(change.baseline, change.unit), measure(change.current, change.unit)
    return f"{before} to {after}" + (f" ({signed(change.relative)})" if change.relative is not None else "")


def change_table(title: str, rows: list[Change]) -> Table:
    cells = [
        [
            changed_metric(change),
            measure(change.baseline, change.unit),
            measure(change.current, change.unit),
            signed(change.relative),
            UNKNOWN if change.noise is None else f"{change.noise:.1%}",
            _judgement(change),
        ]
        for change in rows
    ]
    return Table([title, "baseline", "current", "change", "noise", "judgement"], cells)


def _judgement(change: Change) -> str:
    if change.judgement == "unknown" and change.note:
        return change.note
    return "within noise" if _is_noise(change) else change.judgement


def _is_noise(change: Change) -> bool:
    """A figure that doubled in a noisy run should not be called unchanged."""
    beyond_noise = change.noise is not None and abs(change.relative or 0) > change.noise
    return change.judgement == "unchanged" and change.baseline != change.current and not beyond_noise


def change_tables(result: LoadResult) -> list[Table]:
    by_stage: dict[int, list[Change]] = {}
    for change in changes(result):
        by_stage.setdefault(change.stage, []).append(change)
    return [change_table(stage_name(result, index), rows) for index, rows in by_stage.items()]


def headline(result: LoadResult) -> str:
    """The sentence that follows the verdict."""
    gates = deciding_gates(result)
    missed = [gate.rule for gate in gates if gate.state == "missed"]
    undecided = [gate.rule for gate in gates if gate.state == "undecided"]
    regressions = [changed_metric(change) for change in changes(result) if change.judgement == "regression"]
    killed = any(problem.code == NoticeCode.KILLED for problem in result.problems)
    parts = ["killed" if killed else "interrupted"] if result.interrupted else []
    if missed:
        parts.append(f"missed {listing(missed, 2)}")
    if any(problem.code == NoticeCode.NO_CAPACITY for problem in result.problems):
        failed_in = [each.workload for each in result.capacity if each.value is None and each.workload]
        parts.append(
            "no step of the sweep met the gates" + (f" for {listing(failed_in, 2, ' and ')}" if failed_in else "")
        )
    if regressions:
        parts.append(f"{listing(regressions, 3)} regressed")
    if undecided:
        parts.append(f"could not decide {listing(undecided, 2)}")
    codes = [problem.code.replace("-", " ") for problem in result.problems if problem.code != NoticeCode.NO_CAPACITY]
    parts += [code for code in dict.fromkeys(codes) if code in _ALWAYS_NAMED and code not in parts]
    if codes and (result.verdict == "invalid" or "server gone" in codes or not parts):
        parts.extend(dict.fromkeys(code for code in codes if code not in parts))
    return "; ".join(parts or _good_news(result, len(gates)))


def _capacities(result: LoadResult) -> list[str]:
    loads = [
        (each.value, count(int(each.value), "user") if each.unit == "users" else f"{amount(each.value)} requests/s")
        for each in result.capacity
        if each.value is not None
    ]
    if len(loads) <= 2 and len(set(loads)) == len(loads):
        return [f"capacity {text}" for _, text in loads]
    lowest, highest = min(loads)[1], max(loads)[1]
    return [f"capacity {lowest if lowest == highest else f'from {lowest} to {highest}'} in {len(loads)} sweeps"]


def _good_news(result: LoadResult, gates: int) -> list[str]:
    parts = _capacities(result)
    if gates:
        parts.append(f"{count(gates, 'gate')} met")
    if not result.capacity:
        total = sum(stage.requests.total for stage in result.stages)
        parts.append(f"{sum(map(failed, result.stages)):,} of {count(total, 'request')} failed")
    if outages := sum(len(stage.outages) for stage in result.stages):
        parts.append(count(outages, "outage"))
    if result.comparison:
        parts.append("no regression")
    return parts
