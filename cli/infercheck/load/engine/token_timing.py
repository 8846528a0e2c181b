"""Decides whether a stage may read some streams in batches, or must time every token."""

from infercheck.load.engine.worker_setup import WorkerSetup
from infercheck.load.plan import StagePlan
from infercheck.load.scenario import Scenario
from infercheck.results.gates import parse_gate
from infercheck.results.metrics import LONGEST_OUTAGE
from infercheck.transport.timed.batching import BatchPolicy


def batch_policies(plan: StagePlan, setup: WorkerSetup, worker: int) -> list[BatchPolicy]:
    """One for each part of the mix, or none."""
    if not setup.kernel_stamps or needs_every_token(setup.scenario, plan):
        return []
    gates = map(parse_gate, (*setup.scenario.gates, *plan.gates))
    times_answer = setup.scenario.slo.ttfo is not None or any(gate.metric == "ttfo" for gate in gates)
    return [
        BatchPolicy(
            counter.forces_length, seed=f"{setup.scenario.seed} {plan.index} {worker} {part}", times_answer=times_answer
        )
        for part, counter in enumerate(setup.counters)
    ]


def needs_every_token(scenario: Scenario, plan: StagePlan) -> bool:
    """A sample gives the mean and the percentiles of `itl`, but it would miss the one stream that breaks a limit."""
    gates = map(parse_gate, (*scenario.gates, *plan.gates))
    return (
        scenario.time_every_token
        or scenario.slo.max_stall is not None
        or any(gate.metric in ("max_stall", LONGEST_OUTAGE) or gate.name in ("itl.max", "itl.count") for gate in gates)
    )
