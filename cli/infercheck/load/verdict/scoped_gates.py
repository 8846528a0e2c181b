"""Judges a gate that is about some of a stage's requests, and chooses the default gates on failures."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from infercheck.load.stats.groups import figures_of, groups_of, keys_of
from infercheck.load.stats.request_stats import RequestStats
from infercheck.load.verdict.gates import GateInput, GateOutcome, judge_gate, undecided
from infercheck.results.figures import figure, saved_groups
from infercheck.results.gates import DEFAULT_RULE, Gate, parse_gate
from infercheck.results.load import Figures, StageResult
from infercheck.results.metrics import ERROR_RATE_WITHOUT_429
from infercheck.results.outcomes import Outcome
from infercheck.results.scopes import Scope, parse_scope

_ON_THE_WHOLE = ("error_rate", ERROR_RATE_WITHOUT_429)
_ON_ALL_FAILURES = (*_ON_THE_WHOLE, "failed")
_ON_REFUSALS = ("failed.http_error", "rate_limited")
_THROTTLED_SHARE = 0.05
_NO_GROUP = {
    "replica": "Name the header that tells them apart in `replica_header`, or list each one's page under `metrics`.",
    "turn": "Gate on a turn that the conversations reach.",
    "prompt_tokens": "Gate on lengths that the workload has. The server must count prompt tokens.",
}


def default_gates(gates: Sequence[Gate], stage: StageResult, part_names: Sequence[str]) -> list[Gate]:
    """A gate on one part's failures replaces the default for the whole, and the other parts each keep their own.

    While the gated parts get through, a 429 for another part is a fair limiter at work, and is not counted.
    """
    metrics: defaultdict[str | None, set[str]] = defaultdict(set)
    for gate in gates:
        scope = parse_scope(gate.part, part_names) if gate.part else Scope("part")
        if scope.by == "part" and gate.metric in (_ON_ALL_FAILURES + _ON_REFUSALS if scope.name else _ON_THE_WHOLE):
            metrics[scope.name].add(gate.metric)
    if None in metrics:
        return []
    if not metrics:
        return [parse_gate(DEFAULT_RULE)]
    parts = dict(zip(part_names, stage.parts or [stage], strict=True))
    are_served = all(
        parts[name].rate_limited <= _THROTTLED_SHARE * parts[name].requests.total for name in parts if name in metrics
    )
    defaults = []
    for name, figures in parts.items():
        if figures.requests.total and metrics.get(name, set()).isdisjoint(_ON_ALL_FAILURES):
            rule = (
                DEFAULT_RULE.replace("error_rate", ERROR_RATE_WITHOUT_429)
                if are_served or name in metrics
                else DEFAULT_RULE
            )
            defaults.append(replace(parse_gate(rule), rule=f"{rule} for {name}", part=name))
    return defaults


def judge_scoped_gate(
    gate: Gate, position: int, whole: GateInput, parts: Mapping[str, RequestStats], slo_ms: Mapping[str, float]
) -> GateOutcome:
    """A gate for each of several groups has the outcome of the worst."""
    assert gate.part is not None
    scope = parse_scope(gate.part, parts)
    groups = _groups(gate, scope, whole, parts, slo_ms)
    if not groups:
        known = ", ".join(group.name for group in saved_groups(whole.stage, Scope(scope.by), of_server=False))
        reason = (
            "no replica was told apart" if scope.is_each and scope.by == "replica" else "no request was of that kind"
        )
        remedy = f"The replicas are {known}." if known and scope.by == "replica" else _NO_GROUP.get(scope.by)
        return undecided(gate, position, whole.stage, reason, remedy)
    outcomes = []
    for figures, stats in groups:
        outcomes.append(judge_gate(gate, position, replace(whole, figures=figures, stats=stats)))
        if scope.is_each:
            outcomes[-1].result.part = figures.name if scope.by == "part" else f"{scope.by} {figures.name}"
    worst = max(outcomes, key=lambda each: (each.result.missed, not each.result.passed, _badness(gate, each)))
    if worst.result.passed and (unplaced := _unplaced_failures(gate, scope, whole, groups)):
        reason = f"{unplaced:,} requests failed without showing which group they belong to"
        return undecided(gate, position, whole.stage, reason, "Gate on the error rate of the whole stage.")
    return worst


def _groups(
    gate: Gate, scope: Scope, whole: GateInput, parts: Mapping[str, RequestStats], slo_ms: Mapping[str, float]
) -> list[tuple[Figures, RequestStats]]:
    stage, table = whole.stage, whole.stats.table
    if scope.by == "part":
        each = zip(parts, stage.parts or [stage], parts.values(), strict=True)
        return [(figures, stats) for name, figures, stats in each if scope.name in (None, name)]
    if scope.by == "replica" and (gate.metric.startswith("server.") or not table.replicas()):
        nothing = RequestStats(table.where(()), math.inf)
        return [(figures, nothing) for figures in saved_groups(stage, scope, of_server=True)]
    named = {name: RequestStats(group, math.inf) for name, group in groups_of(table, scope).items()}
    return [(figures_of(name, stats, stage, slo_ms), stats) for name, stats in named.items()]


def _badness(gate: Gate, outcome: GateOutcome) -> float:
    return (outcome.result.observed or 0) * (1 if gate.is_ceiling else -1)


def _unplaced_failures(
    gate: Gate, scope: Scope, whole: GateInput, groups: Sequence[tuple[Figures, RequestStats]]
) -> int:
    """How many there are, if they could break the gate."""
    if scope.by == "part" or not (gate.counts_failures or gate.metric == "attainment"):
        return 0
    table, kind = whole.stats.table, gate.metric.partition(".")[2]
    unplaced = table.where(map(math.isnan, keys_of(table, scope)))
    count = sum(row.outcome not in (Outcome.OK, Outcome.CANCELLED) and kind in ("", row.outcome) for row in unplaced)
    for figures, _ in groups:
        total, share = figures.requests.total, figure(figures, gate.name, gate.unit == "share") or 0
        worse = (
            (share * total + count * gate.counts_failures) / (total + count) if gate.unit == "share" else share + count
        )
        if count and not gate.holds(worse):
            return count
    return 0
