"""Judges each figure of a load run against the same figure of its baseline."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from infercheck.results.compare_lengths import OUTPUT_LENGTH, PROMPT_LENGTH, length_noise
from infercheck.results.compare_noise import FEWEST_BLOCKS, between_blocks, between_shares
from infercheck.results.figures import distribution, figure
from infercheck.results.gates import parse_gate
from infercheck.results.load import Capacity, Change, Figures, LoadResult, StageResult
from infercheck.results.metrics import Unit

FALSE_ALARM_CHANCE = 0.004
"""For the whole comparison; it is divided among the figures. Ten blocks give the noise only roughly, so it takes this
little to keep false alarms under 1%."""

TOO_FEW_SAMPLES = "too few samples"
VANISHED = "no longer reported"

_LARGE_FACTOR = 1.5
"""If the noise can hide a change of this size, the runs show nothing about that figure."""
_LARGEST_SWING_OF_A_QUEUE = 2.5
_LARGEST_SWING_OF_A_TAIL = 6
_OVERLOAD_FACTOR = 3
_STEADY_FACTOR = 1.3
_LEAST_ERROR_RATE_CHANGE = 0.005
_LEAST_LENGTH_CHANGE = 1
_FEWEST_FOR_TAIL = 100
# Below these, two runs differ by what else the machine was doing, which one run's blocks cannot show.
_LEAST_CHANGE_MS = {"ttft.p50": 1, "ttft.p95": 5, "tpot.p50": 0.05, "tpot.p95": 0.5, "e2e.p50": 1, "e2e.p95": 5}
_LEAST_CHANGE_MS |= {"ttfa.p50": 1, "ttfa.p95": 5}


class Pair(NamedTuple):
    baseline_position: int
    position: int
    before: StageResult
    after: StageResult


class _Candidate(NamedTuple):
    pair: Pair
    before: Figures
    after: Figures
    metric: str


def changes_of(pairs: Sequence[Pair]) -> list[Change]:
    candidates = [candidate for pair in pairs for candidate in _candidates(pair)]
    chance = FALSE_ALARM_CHANCE / max(1, len(candidates))
    return [_judge(candidate, chance) for candidate in candidates]


def capacity_change(baseline: LoadResult, before: Capacity, current: LoadResult, after: Capacity) -> Change:
    """Capacity lies between the step that passed and the next, so a change must exceed that distance."""
    first_step = next(position for position, stage in enumerate(current.stages) if stage.sweep == after.sweep)
    change = _change(first_step if after.stage is None else after.stage, "capacity", before.value, after.value)
    change.baseline_stage = before.stage
    if before.value is None or before.stage is None or _rules(baseline, before) != _rules(current, after):
        return change
    value = after.value or 0
    lower_run, lower = (current, value) if value < before.value else (baseline, before.value)
    above = [stage for stage in lower_run.stages if stage.is_step_of(after.sweep) and stage.load > lower]
    ceiling = min(above, key=lambda stage: stage.load, default=None)
    if value != before.value and (ceiling is None or ceiling.verdict != "fail"):
        return change
    noise = ceiling.load - lower if ceiling else 0
    if before.unit == "rate":
        # Random arrivals bring a step of n requests a load that is off by 1 in the root of n, in both runs.
        noise = max(noise, 2 * before.value * math.sqrt(2 / max(1, baseline.stages[before.stage].requests.total)))
    change.relative = value / before.value - 1
    return _judged(change, before.value - value, noise, 0)


def _rules(result: LoadResult, capacity: Capacity) -> set[tuple[str, float | None, str | None]]:
    """Other gates define another capacity."""
    in_sweep = (
        gate for gate in result.gates if gate.stage is not None and result.stages[gate.stage].sweep == capacity.sweep
    )
    return {(gate.metric, gate.threshold, parse_gate(gate.rule).part) for gate in in_sweep}


def _candidates(pair: Pair) -> Iterator[_Candidate]:
    # A percentile over a mix jumps between its parts' latencies, so these are compared part by part.
    parts: list[tuple[Figures, Figures]] = list(zip(pair.before.parts, pair.after.parts, strict=False))
    for before, after in parts or [(pair.before, pair.after)]:
        for metric in _LEAST_CHANGE_MS:
            latency, _, statistic = metric.partition(".")
            earlier, later = (distribution(figures, latency).count for figures in (before, after))
            if min(earlier, later) >= _FEWEST_FOR_TAIL if statistic == "p95" else earlier and after.requests.ok:
                yield _Candidate(pair, before, after, metric)
        for metric in (PROMPT_LENGTH, OUTPUT_LENGTH):
            if figure(before, metric) and after.requests.ok:
                yield _Candidate(pair, before, after, metric)
        yield _Candidate(pair, before, after, "error_rate")
    # An open loop's throughput is the offered rate.
    if pair.after.users is not None and not parts:
        yield _Candidate(pair, pair.before, pair.after, "requests_per_s")
        if pair.before.output_tokens_per_s is not None:
            yield _Candidate(pair, pair.before, pair.after, "output_tokens_per_s")


def _judge(candidate: _Candidate, chance: float) -> Change:
    if candidate.metric == "error_rate":
        return _error_rate(candidate, chance)
    if candidate.metric in (PROMPT_LENGTH, OUTPUT_LENGTH):
        return _length(candidate, chance)
    return _latency(candidate, chance) if candidate.metric in _LEAST_CHANGE_MS else _throughput(candidate, chance)


def _latency(candidate: _Candidate, chance: float) -> Change:
    before, after = (figure(figures, candidate.metric) for figures in (candidate.before, candidate.after))
    change = _change_of(candidate, before, after, "ms")
    if after is None:
        return _vanished(change, candidate)
    if before is None or not (blocks := _blocks(candidate, candidate.metric)):
        return change
    # One burst of queueing can set a whole run's percentile, though it moves few blocks. The noise is that of the
    # blocks' mean, so it is scaled to the figure.
    noise, in_blocks = between_blocks(*blocks, chance), abs(fmean(blocks[1]) - fmean(blocks[0]))
    if in_blocks and candidate.pair.after.users is None:
        noise *= max(1, abs(after - before) / in_blocks)
    if _is_overload(*blocks):
        # A queue that grows spreads the blocks so widely that their noise would hide it.
        noise = min(noise, max(blocks[0]))
    _judged(change, after - before, noise, _LEAST_CHANGE_MS[candidate.metric])
    if change.note == TOO_FEW_SAMPLES and _is_swing_of_a_queue(candidate, change):
        change.judgement, change.note = "unchanged", None
    return change


def _is_overload(before: list[float], after: list[float]) -> bool:
    """The whole second half of the run was far slower than the baseline ever was."""
    return len(after) >= 2 * FEWEST_BLOCKS and min(after[len(after) // 2 :]) > _OVERLOAD_FACTOR * max(before)


def _is_swing_of_a_queue(candidate: _Candidate, change: Change) -> bool:
    """Near capacity, random arrivals alone can double a median. The requests that found no queue then take as long."""
    latency, stage = candidate.metric.partition(".")[0], candidate.pair.after
    if stage.users is not None or stage.queue_growth_ms_per_s or stage.requests.ok < _FEWEST_FOR_TAIL:
        return False
    before, after = (figure(figures, f"{latency}.p10") for figures in (candidate.before, candidate.after))
    is_steady = bool(before and after and after < _STEADY_FACTOR * before)
    return is_steady and 1 + (change.relative or 0) < _LARGEST_SWING_OF_A_QUEUE


def _length(candidate: _Candidate, chance: float) -> Change:
    """Shorter answers and longer prompts are regressions. The opposite changes are neither good nor bad."""
    before, after = getattr(candidate.before, candidate.metric), getattr(candidate.after, candidate.metric)
    change, of_answers = _change_of(candidate, before, after, "number"), candidate.metric == OUTPUT_LENGTH
    if of_answers and candidate.after.output_tokens_estimated and not candidate.before.output_tokens_estimated:
        change.current = change.relative = None
    if change.current is None:
        return _vanished(change, candidate)
    if (noise := length_noise(candidate.before, candidate.after, candidate.metric, chance)) is not None:
        _judged(change, before - after if of_answers else after - before, noise, _LEAST_LENGTH_CHANGE)
    if change.judgement == "improvement":
        change.judgement, change.note = "unknown", "longer answers" if of_answers else "shorter prompts"
    return change


def _vanished(change: Change, candidate: _Candidate) -> Change:
    """A figure that the baseline had for most requests, and that no request has now."""
    latency = getattr(candidate.before, f"{candidate.metric.partition('.')[0]}_ms", None)
    if latency is None or 2 * latency.count >= candidate.before.requests.ok:
        change.judgement, change.note = "regression", VANISHED
    return change


def _throughput(candidate: _Candidate, chance: float) -> Change:
    """With a fixed number of users, throughput is as noisy as the mean latency."""
    stages, metric = (candidate.pair.before, candidate.pair.after), candidate.metric
    before, after = (figure(stage, metric) for stage in stages)
    change = _change_of(candidate, before, after, "per_s")
    blocks = _blocks(candidate, "e2e.mean")
    if not (blocks and before and after is not None and (mean_ms := fmean(blocks[0]))):
        return change
    edges = max(edge_share(stage) for stage in stages)
    noise = math.hypot(between_blocks(*blocks, chance) / mean_ms, edges)
    return _judged(change, before - after, noise * before, before * _LEAST_CHANGE_MS["e2e.p50"] / mean_ms)


def edge_share(stage: StageResult) -> float:
    """The share by which a rate can vary with where the last requests happened to end."""
    e2e = stage.e2e_ms
    edge_ms = (e2e.mean or 0) if stage.rate_basis == "window" else (e2e.max or 0) - (e2e.p50 or 0)
    return edge_ms / 1000 / (stage.duration_s or math.inf)


def _error_rate(candidate: _Candidate, chance: float) -> Change:
    before, after = candidate.before.error_rate, candidate.after.error_rate
    change = _change_of(candidate, before, after, "share")
    if before is None or after is None:
        return change
    of, other_of = (f.requests.total - f.requests.cancelled for f in (candidate.before, candidate.after))
    low, high = between_shares(round(before * of), of, other_of, chance)
    return _judged(change, after - before, abs((high if after >= before else low) - before), _LEAST_ERROR_RATE_CHANGE)


def _blocks(candidate: _Candidate, metric: str) -> tuple[list[float], list[float]] | None:
    before, after = (figures.blocks.get(metric, []) for figures in (candidate.before, candidate.after))
    return (before, after) if min(len(before), len(after)) >= FEWEST_BLOCKS else None


def _change_of(candidate: _Candidate, before: float | None, after: float | None, unit: Unit) -> Change:
    change = _change(candidate.pair.position, candidate.metric, before, after)
    change.baseline_stage, change.unit = candidate.pair.baseline_position, unit
    change.part = candidate.after.name if candidate.pair.after.parts else None
    return change


def _change(stage: int, metric: str, before: float | None, after: float | None) -> Change:
    relative = after / before - 1 if before and after is not None else None
    return Change(
        stage=stage, metric=metric, baseline=before, current=after, relative=relative, noise=None, judgement="unknown"
    )


def _judged(change: Change, worsening: float, noise: float, least: float) -> Change:
    """All three amounts are in the figure's own unit."""
    baseline = change.baseline or 0
    change.noise = noise / baseline if baseline else None
    if least < abs(worsening) <= noise and _is_large(change):
        change.note = TOO_FEW_SAMPLES
    elif abs(worsening) <= max(noise, least):
        change.judgement = "unchanged"
    else:
        change.judgement = "regression" if worsening > 0 else "improvement"
    return change


def _is_large(change: Change) -> bool:
    if change.relative is None or change.unit == "share":
        return False
    return not 1 / _LARGE_FACTOR < 1 + change.relative < _LARGE_FACTOR


def may_hide_regression(change: Change) -> bool:
    """A figure got much worse, but the runs are too small to rule out chance."""
    if change.note != TOO_FEW_SAMPLES or change.relative is None:
        return False
    if change.metric.endswith(".p95"):
        return 1 + change.relative > _LARGEST_SWING_OF_A_TAIL
    higher_is_worse = change.unit == "ms" or change.metric == PROMPT_LENGTH
    return (change.relative > 0) == higher_is_worse
