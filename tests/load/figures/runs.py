"""Made-up runs, and a simulated server whose capacity is known."""

import heapq
import random

from infercheck.load.aggregator import RunAggregator
from infercheck.load.plan import StagePlan
from infercheck.load.records.format import Record, RecordedPart, RunHeader, StageEnd


def part(name="chat", **fields):
    return RecordedPart(name=name, url="http://localhost:8000", protocol="openai-chat", model="m", **fields)


def header(*gates, **fields):
    return RunHeader(**{"parts": [part()], "gates": gates, **fields})


def plan(index=0, **fields):
    load = {} if "rate" in fields else {"users": 1}
    return StagePlan(**{"index": index, "name": f"stage {index}", **load, **fields})


def stream(at=0.0, ttft=100.0, gaps=(20,) * 4, **fields):
    """A success sent at `at` seconds, with its times in milliseconds."""
    defaults = {
        "stage": 0,
        "number": 0,
        "outcome": "ok",
        "status": 200,
        "scheduled_s": at,
        "sent_s": at,
        "ttft_ms": ttft,
        "ttfo_ms": ttft,
        "gaps_us": [round(gap * 1000) for gap in gaps],
        "e2e_ms": ttft + sum(gaps),
        "output_tokens": len(gaps) + 1,
    }
    return Record(**defaults | fields)


def unstreamed(at=0.0, e2e=50.0, **fields):
    return Record(**{"stage": 0, "number": 0, "outcome": "ok", "scheduled_s": at, "sent_s": at, "e2e_ms": e2e} | fields)


def failure(outcome="http_error", at=0.0, **fields):
    return unstreamed(at, outcome=outcome, **fields)


def streams(count, **fields):
    return [stream(at=number / 10, number=number, **fields) for number in range(count)]


def run(records, *gates, stage=None, end=None, **fields):
    return run_stages([(stage or plan(), records, end)], *gates, **fields)


def run_stages(stages, *gates, **fields):
    aggregator = RunAggregator(header(*gates, **fields))
    for stage, records, *end in stages:
        for record in records:
            record.stage = stage.index
        aggregator.begin_stage(stage, 0)
        aggregator.add(records)
        aggregator.end_stage(next(iter(end), None) or StageEnd())
    return aggregator.result()


def codes(notices):
    return [notice.code for notice in notices]


def simulate(seed, count, rate=None, slots=8, slowdown=1.0, jitter=0.1):
    """Poisson arrivals at `rate`, or one user a slot. A request holds its slot for 500 ms on average."""
    rng = random.Random(seed)
    free_at, now, records = [0.0] * slots, 0.0, []
    for number in range(count):
        slot_free = heapq.heappop(free_at)
        now = now + rng.expovariate(rate) if rate else slot_free
        prefill, gap = (ms * slowdown * rng.lognormvariate(-(jitter**2) / 2, jitter) for ms in (100, 100))
        wait_ms = max(0, slot_free - now) * 1000
        records.append(stream(now, wait_ms + prefill, (gap,) * 4, number=number))
        heapq.heappush(free_at, now + records[-1].e2e_ms / 1000)
    return records
