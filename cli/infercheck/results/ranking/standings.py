"""Ranks the runs on one workload, and marks the frontier."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from infercheck.results.compare_changes import edge_share
from infercheck.results.compare_noise import FEWEST_BLOCKS, between_blocks
from infercheck.results.load import LoadResult, StageResult, StageWorkload
from infercheck.results.ranking.model import Basis, Standing, Step, WorkloadRanking
from infercheck.results.ranking.steps import capacity_step, exclusions, gates_of, is_lower_bound, rule_key

_CHANCE_OF_A_FALSE_WINNER = 0.025
_NOISE_OF_A_FEW_REQUESTS = 0.5
_COARSE_STEP = 1.2
_SAME_ON_THE_CHART = 1.02
"""Figures within this factor count as equal on the frontier, which would otherwise follow their jitter."""


class Entrant(NamedTuple):
    name: str
    result: LoadResult
    stages: Mapping[int, StageResult]
    """Those that sent the workload, by their position in the result."""


def rank_workload(
    workload: StageWorkload, entrants: Sequence[Entrant], basis: Basis, min_effect: float
) -> WorkloadRanking:
    measured = [stage for entrant in entrants for stage in entrant.stages.values() if stage.requests.ok]
    gates = {rule_key(gate): gate for entrant in entrants for gate in gates_of(entrant.result, list(entrant.stages))}
    has_pace = all(stage.tpot_ms.p50 and "tpot" not in stage.unreliable for stage in measured)
    ranking = WorkloadRanking(
        workload=workload,
        unit="output tokens" if any(stage.output_tokens_per_s for stage in measured) else "requests",
        latency="ttft" if all(stage.ttft_ms.count for stage in measured) else "e2e",
        user_speed="tpot" if has_pace else "e2e",
        gates=[gate.rule for gate in gates.values()],
        standings=[],
    )
    for name, result, stages in entrants:
        reasons = exclusions(result, list(stages), list(gates.values()))
        steps = [_step(ranking, result, position, reasons[position]) for position in stages]
        steps.sort(key=lambda step: (step.users is None, step.load))
        capacity = capacity_step(steps)
        is_bound = capacity is not None and is_lower_bound(capacity, steps, stages)
        ranking.standings.append(Standing(run=name, capacity=capacity, is_lower_bound=is_bound, steps=steps))
        if capacity:
            ranking.standings[-1].content_checked = _was_checked(result, stages[capacity.stage])
    ranking.standings.sort(key=lambda standing: -_score(standing.capacity, basis))
    _assign_ranks(ranking.standings, {entrant.name: entrant.stages for entrant in entrants}, basis, min_effect)
    _mark_challengers(ranking.standings, basis, min_effect)
    _mark_frontier([step for standing in ranking.standings for step in standing.steps], basis)
    return ranking


def _was_checked(result: LoadResult, stage: StageResult) -> bool:
    has_all = stage.canaries is not None and stage.canaries.answered > 0 and not stage.canaries.unchecked_parts
    return has_all and all(target.answers_canaries is not False for target in result.targets)


def chart_height(step: Step, basis: Basis) -> float | None:
    return step.per_s if basis == "throughput" else step.per_s_per_gpu


def _step(ranking: WorkloadRanking, result: LoadResult, position: int, excluded: str | None) -> Step:
    stage, counts_tokens = result.stages[position], ranking.unit == "output tokens"
    step = Step(stage=position, users=stage.users, rate=None if stage.users else stage.rate or stage.sent_per_s)
    step.per_s = stage.output_tokens_per_s if counts_tokens else stage.requests_per_s
    step.excluded = excluded or (None if step.per_s else "no throughput was measured")
    step.latency_p95_ms = getattr(stage, f"{ranking.latency}_ms").p95
    if ranking.user_speed == "tpot":
        step.per_s_per_user = 1000 / stage.tpot_ms.p50 if stage.tpot_ms.p50 else None
    elif stage.e2e_ms.mean:
        step.per_s_per_user = 1000 * ((stage.output_tokens_mean or 0) if counts_tokens else 1) / stage.e2e_ms.mean
    if step.per_s and result.gpus:
        step.per_s_per_gpu = step.per_s / result.gpus
        if result.gpu_hour_price:
            step.cost_per_million = result.gpu_hour_price / (step.per_s_per_gpu * 3600 / 1e6)
    return step


def _score(step: Step | None, basis: Basis) -> float:
    """Output for the same means, so that higher is always better."""
    if step is None:
        return 0
    return 1 / (step.cost_per_million or math.inf) if basis == "cost" else chart_height(step, basis) or 0


def _assign_ranks(
    standings: Sequence[Standing], stages: Mapping[str, Mapping[int, StageResult]], basis: Basis, min_effect: float
) -> None:
    """A run ties with the best run of the rank above it, so a chain of small differences does not make one long tie."""
    ranked = [(each, each.capacity) for each in standings if each.capacity]
    scores = [_score(step, basis) for _, step in ranked]
    at_capacity = [stages[each.run][step.stage] for each, step in ranked]
    leader = 0
    for index, (standing, _) in enumerate(ranked):
        if scores[leader] / scores[index] - 1 > max(min_effect, _noise(at_capacity[leader], at_capacity[index])):
            leader = index
        standing.rank = leader + 1
        if index:
            standing.behind, standing.noise = scores[0] / scores[index] - 1, _noise(at_capacity[0], at_capacity[index])


def _mark_challengers(standings: Sequence[Standing], basis: Basis, min_effect: float) -> None:
    """A capacity lies between two steps of a sweep. If they are far apart, the lower one may understate it badly."""
    for standing in standings[1:]:
        if capacity := standing.capacity:
            above = next((step for step in standing.steps if step.load > capacity.load), None)
            if above and above.load > max(_COARSE_STEP * capacity.load, (capacity.users or 0) + 1):
                standing.could_lead = _score(above, basis) > (1 + min_effect) * _score(standings[0].capacity, basis)


def _noise(one: StageResult, other: StageResult) -> float:
    """The share by which the throughputs of two stages can differ by chance."""
    # An open loop delivers what arrived, and n random arrivals are off by 1 in the root of n.
    arrivals = 2 * math.sqrt(sum(1 / stage.requests.total for stage in (one, other) if stage.users is None))
    if one.users is None and other.users is None:
        return arrivals
    # With a fixed number of users, throughput is as noisy as the mean latency.
    first, second = _relative_blocks(one), _relative_blocks(other)
    if min(len(first), len(second)) < FEWEST_BLOCKS:
        return _NOISE_OF_A_FEW_REQUESTS
    latency = between_blocks(first, second, _CHANCE_OF_A_FALSE_WINNER)
    return math.hypot(arrivals, latency, max(edge_share(one), edge_share(other)))


def _relative_blocks(stage: StageResult) -> list[float]:
    """A mix has blocks only for its parts, of which the one that took the most time decides the throughput."""
    figures = max(stage.parts or [stage], key=lambda part: (part.e2e_ms.mean or 0) * part.requests.ok)
    blocks = figures.blocks.get("e2e.mean", [])
    return [block / fmean(blocks) for block in blocks] if any(blocks) else []


def _mark_frontier(steps: Sequence[Step], basis: Basis) -> None:
    places = [
        (step, step.per_s_per_user, height)
        for step in steps
        if step.excluded is None and step.per_s_per_user and (height := chart_height(step, basis))
    ]
    for step, x, y in places:
        factors = ((other_x / x, other_y / y) for _, other_x, other_y in places)
        step.on_frontier = not any(
            min(pair) >= 1 / _SAME_ON_THE_CHART and max(pair) > _SAME_ON_THE_CHART**2 for pair in factors
        )
