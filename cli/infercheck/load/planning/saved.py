"""Plans without any traffic: from the stages of saved load runs, or from the model in a saved plan."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from infercheck.errors import InputError
from infercheck.load.plan import StagePlan
from infercheck.load.planning.answer import answer, measured_stages
from infercheck.load.planning.asking import Asked
from infercheck.load.planning.fitting import fit
from infercheck.load.planning.measurement import Measurement, from_figures, from_requests
from infercheck.load.planning.prediction import can_be_planned
from infercheck.load.planning.question import Question
from infercheck.load.planning.sizing import size
from infercheck.load.planning.traffic import described, sample_of
from infercheck.load.rebuild import rebuild
from infercheck.load.stats.table import RequestTable
from infercheck.load.verdict.stage import JudgedStage
from infercheck.results.gates import parse_gate
from infercheck.results.load import LoadResult, LoadTarget
from infercheck.results.plan import Fit, MeasuredStage, PlannedTraffic, PlanResult


def measurements_of(result: LoadResult, records: Path | None) -> list[Measurement]:
    """From the run's requests if they were kept with it, and otherwise from its figures."""
    measurements: list[Measurement] = []

    def observe(plan: StagePlan, judged: JudgedStage, table: RequestTable) -> None:
        measurements.append(from_requests(judged.stage, table, plan))

    if records and rebuild(records, observe).started_at == result.started_at:
        return measurements
    return [from_figures(stage, result.seed) for stage in result.stages]


def plan_from_runs(runs: Sequence[tuple[LoadResult, Path | None]], asked: Asked) -> PlanResult:
    """Without flags, the question is about the lengths and the gates of the heaviest stage."""
    first = runs[0][0]
    if len({(target.url, target.model) for result, _ in runs for target in result.targets}) > 1:
        hint = "A plan models one engine. Give results of one server and model, without a mix of several."
        raise InputError("these results are of several servers or models", hint)
    measurements = [each for result, records in runs for each in measurements_of(result, records)]
    if not measurements:
        raise InputError("no stage was measured in these results")
    heaviest = max(measurements, key=lambda each: (bool(each.lengths), each.stage.mean_concurrency or each.stage.load))
    lengths = heaviest.lengths or [(1, 0, 1)]
    rules = [gate.rule for result, _ in runs for gate in result.gates if can_be_planned(parse_gate(gate.rule))]
    traffic = PlannedTraffic(description=described(lengths), lengths=sample_of(lengths))
    question = asked.question(
        traffic, [_without_abort(rule) for rule in rules], None, 1, first.gpus, first.gpu_hour_price
    )
    fitted = fit(measurements, question.measured_replicas)
    return _answer(question, fitted, measured_stages(measurements, fitted, question.measured_replicas), first.targets)


def _without_abort(rule: str) -> str:
    return rule[: -len("abort")].rstrip(", ") if parse_gate(rule).abort else rule


def plan_again(saved: PlanResult, asked: Asked) -> PlanResult:
    """Without flags, the question is the one that the plan was made for."""
    if saved.traffic is None or not saved.measured:
        raise InputError("this plan ended before it measured anything", "Plan against the server again.")
    replicas = saved.measured_replicas
    if (asked.numbers.replicas or replicas) != replicas:
        hint = "To fit its stages again, give its requests.jsonl."
        raise InputError(f"this plan was fitted with --replicas {replicas}, which cannot be changed now", hint)
    gpus = saved.gpus_per_replica and saved.gpus_per_replica * replicas
    question = asked.question(saved.traffic, saved.gates, saved.rate, replicas, gpus, saved.gpu_hour_price)
    is_same = (question.traffic.planned, {gate.rule for gate in question.gates}) == (saved.traffic, set(saved.gates))
    # The rates that were tested still hold for another total rate or price.
    return _answer(question, saved.fit, saved.measured, saved.targets, saved if is_same else None)


def _answer(
    question: Question,
    fitted: Fit | None,
    measured: list[MeasuredStage],
    targets: list[LoadTarget],
    tested: PlanResult | None = None,
) -> PlanResult:
    sizing = (
        size(fitted, question.traffic, question.gates, question.measured_replicas)
        if fitted and fitted.can_plan
        else None
    )
    if sizing and tested and tested.rate_per_replica:
        sizing = replace(sizing, rates=tested.rate_per_replica)
    return answer(question, fitted, sizing, measured, targets, tested.confirmations if tested else ())
