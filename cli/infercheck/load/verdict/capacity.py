"""Finds the capacity from the steps of a sweep or a search."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from infercheck.load.verdict.stage import JudgedStage
from infercheck.results.base import Notice
from infercheck.results.figures import reliable_figure
from infercheck.results.gates import Gate, parse_gate
from infercheck.results.load import Capacity, GateResult, StageResult
from infercheck.results.notice_codes import NoticeCode

_STEADY_IT = (
    "Something other than the load failed that step, such as a cold start, a restart or chance. "
    "Add a warm-up stage or make the steps longer, then run again."
)


@dataclass
class JudgedSweep:
    capacity: Capacity
    gates: list[Gate]
    """The gates on `capacity`."""
    problems: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    is_floor: bool = False
    """The capacity is only a lower bound, since no higher step is known to fail."""


def judge_sweep(number: int, steps: Mapping[int, JudgedStage], names_workload: bool = False) -> JudgedSweep:
    """`steps` are by their position in the result. Only the step just above the capacity has to be decided."""
    ordered = sorted(steps, key=lambda position: steps[position].stage.load)
    # A higher step that passed does not clear a lower one that failed.
    clean = list(takewhile(lambda position: not steps[position].shows_overload, ordered))
    position = next((position for position in reversed(clean) if steps[position].stage.verdict == "pass"), None)
    best = None if position is None else steps[position].stage
    higher = [steps[other] for other in ordered if best is None or steps[other].stage.load > best.load]
    above = higher[0] if higher else None
    workload = steps[ordered[0]].stage.workload if names_workload else None
    label = f"{workload.name}: " if workload else ""
    capacity = Capacity(
        workload=workload.name if workload else None,
        sweep=number,
        unit="rate" if steps[ordered[0]].stage.users is None else "users",
        value=best.load if best else None,
        stage=position,
        sentence=label + _sentence(best, above),
    )
    gates = steps[ordered[0]].capacity_gates
    judged = JudgedSweep(capacity, gates, is_floor=above is None or above.stage.verdict == "invalid")
    passed_above = [step.stage for step in higher if step.stage.verdict == "pass"]
    # Canaries are a small sample, so it is no contradiction if a higher step happened to get them all right.
    if passed_above and not (failed := steps[ordered[len(clean)]]).broke_canaries:
        capacity.sentence = (
            f"{label}The sweep shows no clear capacity: at {_load(failed.stage)}, {_fault(failed)}, "
            f"yet the higher load of {_load(passed_above[-1])} met the gates."
        )
        judged.problems = [Notice(code=NoticeCode.UNSTEADY_SWEEP, message=capacity.sentence, remedy=_STEADY_IT)]
        judged.is_floor = True
    elif above and above.stage.verdict == "invalid":
        judged.problems = list(above.problems)
    elif best is None:
        remedy = "Start from a lower load, or loosen the gates."
        judged.problems = [Notice(code=NoticeCode.NO_CAPACITY, message=capacity.sentence, remedy=remedy)]
    for step in steps.values():
        for problem in step.problems:
            if problem.code == NoticeCode.WORKER_LOST and problem not in judged.problems:
                judged.problems.append(problem)
            elif problem not in judged.problems and (
                step.stage.verdict == "invalid" or step.broke_canaries or problem.code == NoticeCode.STUCK_REQUESTS
            ):
                judged.warnings.append(problem)
    return judged


def judge_capacity_gate(gate: Gate, sweep: JudgedSweep | None) -> GateResult:
    observed = sweep.capacity.value if sweep else None
    result = GateResult(
        rule=gate.rule,
        stage=None,
        observed=observed,
        passed=observed is not None and gate.holds(observed),
        metric=gate.name,
        workload=sweep.capacity.workload if sweep else None,
        threshold=gate.threshold,
    )
    if sweep is None:
        result.note = "no sweep or capacity search ran"
    elif not result.passed and sweep.is_floor:
        result.note = "the highest load that the server can take was not found"
    return result


def _sentence(best: StageResult | None, above: JudgedStage | None) -> str:
    if best is None:
        assert above is not None
        return f"No load is known to meet the gates: at {_load(above.stage)}, the lowest tried, {_fault(above)}."
    if reliable_figure(best, "output_tokens_per_s"):
        found = f"{_load(best)} ({best.output_tokens_per_s:,.0f} output tokens/s)"
    elif best.users and reliable_figure(best, "requests_per_s"):
        found = f"{_load(best)} ({best.requests_per_s:,.1f} requests/s)"
    else:
        found = _load(best)
    if above is None:
        return f"Capacity is at least {found}: the highest load tried met the gates."
    if above.broke_canaries:
        return f"Capacity is {found}: answers were right up to that load, but at {_load(above.stage)}, {_fault(above)}."
    bound = "at least " if above.stage.verdict == "invalid" else ""
    return f"Capacity is {bound}{found}: at {_load(above.stage)}, {_fault(above)}."


def _load(stage: StageResult) -> str:
    if stage.users is None:
        return f"{round(stage.load, 3):,g} requests/s"
    return "1 user" if stage.users == 1 else f"{stage.users:,} users"


def _fault(step: JudgedStage) -> str:
    if (canaries := step.stage.canaries) and canaries.broken:
        return f"{canaries.wrong:,} of {canaries.answered:,} canaries got a wrong answer"
    for missed in step.missed:
        if missed.observed is not None:
            return f"'{missed.rule}' was missed with {parse_gate(missed.rule).show(missed.observed)}"
    if step.is_stuck:
        return "requests got stuck"
    if step.stage.queue_growth_ms_per_s:
        return "the queue kept growing"
    if not step.stage.generator.kept_up:
        return "the load generator fell behind"
    if step.stage.stopped_early:
        return "the run was stopped"
    if any(problem.code == NoticeCode.STEP_TOO_SHORT for problem in step.problems):
        return "the step was too short to tell"
    return next((f"'{gate.rule}' was undecided" for gate in step.gates if gate.note), "part of the load was not sent")
