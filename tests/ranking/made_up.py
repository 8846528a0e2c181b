"""Sweeps of a simulated server, whose capacity and throughput are known exactly."""

import heapq
import random
from datetime import UTC, datetime, timedelta

from infercheck.load.plan import WorkloadIdentity
from infercheck.load.records.format import RecordedWorkload
from infercheck.results.content import CanaryResult
from tests.load.figures import runs

GATE = "ttft.p90 < 150ms"
TOKENS = 11


def closed_loop(users, slots, gap_ms, jitter, rng, waves=20):
    """A request holds its slot for 100 ms and ten gaps."""
    free_at, due, records = [0.0] * slots, [0.0] * users, []
    for number in range(users * waves):
        sent = heapq.heappop(due)
        wait_ms = max(0, heapq.heappop(free_at) - sent) * 1000
        gap = gap_ms * rng.lognormvariate(0, jitter)
        records.append(runs.stream(sent, wait_ms + 100, (gap,) * (TOKENS - 1), number=number))
        for heap in (due, free_at):
            heapq.heappush(heap, sent + records[-1].e2e_ms / 1000)
    return records


def sweep(name, slots=4, gap_ms=10, *, loads=(1, 2, 4, 8), gates=(GATE,), jitter=0, seed=0, day=0, edit=None, **fields):
    rng, stages = random.Random(seed), []
    workloads = fields.pop("workloads", ["chat"])
    for position, _ in enumerate(workloads):
        its_gap_ms = gap_ms[position] if isinstance(gap_ms, list) else gap_ms
        for users in loads:
            plan = runs.plan(len(stages), name=f"{users} users", users=users, sweep=position, workload=position)
            records = closed_loop(users, slots, its_gap_ms, jitter, rng)
            stages.append((plan, edit(users, records) if edit else records))
    defaults = {
        "gpus": 1,
        "gpu_hour_price": 3.6,
        "started_at": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day),
        "workloads": [RecordedWorkload(WorkloadIdentity(id=each, name=each), [False], [True]) for each in workloads],
        "workload": {"stages": [{"users": list(loads)}]},
    }
    result = runs.run_stages(stages, *gates, name=name, **defaults | fields)
    for stage in result.stages:
        stage.canaries = CanaryResult(sent=1, answered=1)
    return result
