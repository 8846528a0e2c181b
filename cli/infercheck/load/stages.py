"""Expands a scenario's grid, sweeps and capacity searches into the stages that workers run."""

import math
from collections import Counter
from collections.abc import Container, Generator, Sequence
from itertools import count

from msgspec.structs import replace

from infercheck.load.plan import StagePlan, StepOutcome, Undecided
from infercheck.load.scenario.cells import Cell, expand
from infercheck.load.scenario.model import Scenario
from infercheck.load.scenario.stage import MAX_RATE, MAX_USERS, StageConfig
from infercheck.results.gates import parse_gate

_DEFAULT_BURSTINESS = 0.5
# Gates that an all but idle server misses will not be met at a lower rate.
_LOWEST_SHARE_OF_START = 1 / 8
_LENGTHENING = 3


def plans(scenario: Scenario, whole_traces: Container[int] = ()) -> Generator[StagePlan, StepOutcome, None]:
    """Yields each plan in turn. After running one, the caller sends back whether a search should go higher."""
    indexes, sweeps = count(), count()
    names: Counter[str] = Counter()
    for cell in expand(scenario).cells:
        stage = scenario.stages[cell.source]
        sweep = next(sweeps) if stage.is_sweep else None
        if stage.search:
            search = Search(stage)
            while (step := search.next_step()) is not None:
                plan = _with_enough_samples(_plan(scenario, cell, next(indexes), sweep, step), scenario)
                if isinstance(outcome := (yield plan), Undecided):
                    outcome = yield _repeated(plan, next(indexes), outcome)
                search.record(step, outcome is True)
        else:
            for load in stage.users or stage.rate or [0]:
                plan = _plan(scenario, cell, next(indexes), sweep, load)
                if cell.source in whole_traces:
                    # The last row ends the stage. Its rates must not be divided by the idle time after that.
                    plan = replace(plan, duration_s=None)
                names[plan.name] += 1
                if names[plan.name] > 1:
                    plan = replace(plan, name=f"{plan.name} #{names[plan.name]}")
                if (yield plan) is Undecided.TOO_SHORT:
                    yield _repeated(plan, next(indexes), Undecided.TOO_SHORT)


class Search:
    """Doubles or halves the load until one step has met the gates and one has missed them, then bisects."""

    def __init__(self, stage: StageConfig) -> None:
        self._stage = stage
        self._whole = stage.search == "users"
        self._ceiling = stage.max or (MAX_USERS if self._whole else MAX_RATE)
        if self._whole and stage.requests:
            # Further users would have nothing to send, so every higher step would be this one again.
            self._ceiling = min(self._ceiling, stage.requests)
        self._floor = 1 if self._whole else stage.start * _LOWEST_SHARE_OF_START
        self._met: float | None = None
        self._missed: float | None = None
        self._steps = 0

    def record(self, load: float, met: bool) -> None:
        self._steps += 1
        if met:
            self._met = load
        else:
            self._missed = load

    def next_step(self) -> float | None:
        met, missed = self._met, self._missed
        if self._steps >= self._stage.max_steps:
            return None
        if missed is None:
            step = self._stage.start if met is None else min(met * 2, self._ceiling)
        elif met is None:
            step = self._rounded(missed / 2)
        elif missed <= met * (1 + self._stage.precision):
            return None
        else:
            step = self._rounded((met + missed) / 2)
        return None if step in (met, missed) or step < self._floor * 0.99 else step

    def _rounded(self, load: float) -> float:
        return int(load) if self._whole else float(f"{load:.4g}")


def _repeated(plan: StagePlan, index: int, reason: Undecided) -> StagePlan:
    factor = 1 if reason is Undecided.DISTURBED else _LENGTHENING
    requests, duration_s = plan.requests and plan.requests * factor, plan.duration_s and plan.duration_s * factor
    return replace(plan, index=index, is_repeat=True, requests=requests, duration_s=duration_s)


def _with_enough_samples(plan: StagePlan, scenario: Scenario) -> StagePlan:
    """Lengthens a search step until it has enough requests for its gates, or it would mislead the search."""
    if not (plan.rate and plan.duration_s):
        return plan
    fewest = _fewest_samples(scenario, plan.gates)
    return replace(plan, duration_s=max(plan.duration_s, float(math.ceil(fewest / plan.rate))))


def _plan(scenario: Scenario, cell: Cell, index: int, sweep: int | None, load: float) -> StagePlan:
    stage = scenario.stages[cell.source]
    closed = bool(stage.users) or stage.search == "users"
    arrivals = stage.arrivals or ("gamma" if stage.burstiness else "poisson")
    return StagePlan(
        index=index,
        name=_name(stage, cell.label, closed, load),
        source=cell.source,
        workload=cell.workload,
        warmup=stage.warmup,
        sweep=sweep,
        gates=tuple(stage.gates),
        requests=_requests(scenario, stage, int(load)),
        duration_s=stage.duration,
        drain_s=scenario.drain if stage.drain is None else stage.drain,
        outage_timeout_s=stage.outage_timeout,
        users=int(load) if closed else None,
        ramp_s=stage.ramp,
        think_s=stage.think,
        rate=None if closed or stage.trace else float(load),
        end_rate=stage.end_rate,
        arrivals="trace" if stage.trace else arrivals,
        burstiness=(stage.burstiness or _DEFAULT_BURSTINESS) if arrivals == "gamma" else 1.0,
        max_in_flight=stage.max_in_flight,
    )


def _requests(scenario: Scenario, stage: StageConfig, users: int) -> int | None:
    """With few users, `requests_per_user` is raised until the gates have the samples that they need."""
    if not stage.requests_per_user:
        return stage.requests
    needed = 0 if stage.warmup else _fewest_samples(scenario, stage.gates)
    return users * max(stage.requests_per_user, math.ceil(needed / users))


def _fewest_samples(scenario: Scenario, own_gates: Sequence[str]) -> float:
    shares = {part.name: part.share for part in scenario.parts if part.name}
    gates = map(parse_gate, (*scenario.gates, *own_gates))
    return max((gate.fewest_samples / shares.get(gate.part or "", 1) for gate in gates), default=0)


def _name(stage: StageConfig, lengths: str, closed: bool, load: float) -> str:
    if stage.trace:
        shape = stage.trace.file.name
    elif closed:
        shape = "1 user" if load == 1 else f"{load:.0f} users"
    else:
        shape = f"{load:g} req/s" if stage.end_rate is None else f"{load:g} to {stage.end_rate:g} req/s"
    title = stage.name or ("warm-up" if stage.warmup else None)
    if stage.name and not stage.is_sweep:
        shape = ""
    return ", ".join(filter(None, (title, lengths, shape)))
