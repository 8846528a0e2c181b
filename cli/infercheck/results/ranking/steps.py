"""Decides which stages of a run may compete in a ranking, and which of them stands for the run."""

from collections.abc import Mapping, Sequence

from infercheck.results.figures import meets, saved_groups
from infercheck.results.gates import Gate, parse_gate
from infercheck.results.load import LoadResult, StageResult
from infercheck.results.metrics import CAPACITY
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.ranking.model import Step
from infercheck.results.scopes import parse_scope

SLO_RULE = "attainment >= 95%"
"""Applies to a run that has an `slo` but no gate on it, since otherwise its limits would decide nothing."""

_AS_GOOD_AS_THE_PEAK = 0.95


def rule_key(gate: Gate) -> tuple[str, str, float, str | None]:
    """Equal for two spellings of one rule."""
    return gate.name, gate.operator, gate.threshold, gate.part


def gates_of(result: LoadResult, positions: Sequence[int]) -> list[Gate]:
    rules = dict.fromkeys(gate.rule for gate in result.gates if gate.stage in positions and gate.metric != CAPACITY)
    gates = [parse_gate(rule) for rule in rules]
    if result.slo_ms and not any(gate.metric in ("attainment", "goodput_per_s") for gate in gates):
        gates.append(parse_gate(SLO_RULE))
    return gates


def exclusions(result: LoadResult, positions: Sequence[int], gates: Sequence[Gate]) -> dict[int, str | None]:
    """Why each stage cannot win, or None. `gates` are those of all runs, so that a lax run gains nothing by it."""
    # The run's own gates have been judged already, and some may be meant for only one of its stages.
    own = {rule_key(parse_gate(gate.rule)) for gate in result.gates if gate.stage in positions}
    gates = [gate for gate in gates if rule_key(gate) not in own]
    reasons = {position: _exclusion(result, position, gates) for position in positions}
    capacities = {capacity.sweep: capacity.value or 0 for capacity in result.capacity}
    for position in positions:
        stage = result.stages[position]
        if stage.sweep is None or reasons[position]:
            continue
        lower = [
            other
            for other in (result.stages[each] for each in positions)
            if other.sweep == stage.sweep and other.load < stage.load
        ]
        overloaded = any(_missed(other, [gate for gate in gates if not gate.needs_load]) for other in lower)
        if overloaded or stage.load > capacities.get(stage.sweep, 0):
            reasons[position] = "a lower load missed the gates"
    return reasons


def capacity_step(steps: Sequence[Step]) -> Step | None:
    """The highest load that met the gates, unless throughput had clearly passed its peak by then."""
    usable = [step for step in steps if step.excluded is None and step.per_s]
    peak = max((step.per_s or 0 for step in usable), default=0)
    near_peak = (step for step in usable if (step.per_s or 0) >= _AS_GOOD_AS_THE_PEAK * peak)
    return max(near_peak, key=lambda step: step.load, default=None)


def is_lower_bound(capacity: Step, steps: Sequence[Step], stages: Mapping[int, StageResult]) -> bool:
    """Whether a higher load might do better still. One that only went unmeasured is no evidence against it."""
    higher = [step for step in steps if step.load > capacity.load and (step.users is None) == (capacity.users is None)]
    if higher:
        return stages[min(higher, key=lambda step: step.load).stage].verdict == "invalid"
    # Throughput that had stopped rising will not rise with yet more load.
    lower = (step for step in steps if step.load <= capacity.load / 1.5)
    return all((step.per_s or 0) < _AS_GOOD_AS_THE_PEAK * (capacity.per_s or 0) for step in lower)


def _exclusion(result: LoadResult, position: int, gates: Sequence[Gate]) -> str | None:
    stage = result.stages[position]
    if missed := next((gate for gate in result.gates if gate.stage == position and gate.missed), None):
        return f"missed '{missed.rule}'"
    if stage.queue_growth_ms_per_s:
        return "the queue kept growing"
    if (stage.canaries and stage.canaries.broken) or _answers_wrongly_at_any_load(result):
        return "the answers were wrong"
    if stage.verdict == "fail" or not stage.requests.ok:
        return "requests failed or got stuck"
    if not stage.generator.kept_up:
        return "the load generator fell behind"
    if stage.verdict == "invalid" or stage.stopped_early:
        return "the step was too short or incomplete"
    if rule := _missed(stage, gates):
        return f"missed '{rule}'"
    if unknown := next((gate for gate in gates if _meets(stage, gate) is None), None):
        return f"'{unknown.rule}' cannot be decided from its figures"
    return stage.unreliable.get("output_tokens_per_s") or stage.unreliable.get("requests_per_s")


def _answers_wrongly_at_any_load(result: LoadResult) -> bool:
    explained_by_load = any(stage.canaries and stage.canaries.broken for stage in result.stages)
    return not explained_by_load and any(problem.code == NoticeCode.WRONG_ANSWERS for problem in result.problems)


def _missed(stage: StageResult, gates: Sequence[Gate]) -> str | None:
    return next((gate.rule for gate in gates if _meets(stage, gate) is False), None)


def _meets(stage: StageResult, gate: Gate) -> bool | None:
    if gate.part is None:
        return meets(stage, gate)
    scope = parse_scope(gate.part, [part.name for part in stage.parts])
    verdicts = {meets(group, gate) for group in saved_groups(stage, scope, gate.metric.startswith("server."))}
    return False if False in verdicts else True if verdicts == {True} else None
