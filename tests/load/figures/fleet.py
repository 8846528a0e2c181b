"""A simulated router before replicas whose speed and cache are known."""

import heapq
import random
from collections import defaultdict
from statistics import fmean

from infercheck.load.records.format import StageEnd
from tests.load.figures.runs import plan, run, stream

SLOTS, TOKENS, TURN_TOKENS = 4, 5, 300


def fleet(
    seed,
    *gates,
    count=200,
    rate=None,
    users=8,
    speeds=(1, 1),
    route="random",
    turns=1,
    drift=0.0,
    jitter=0.2,
    shown_by="header",
    reports_cache=True,
    **fields,
):
    """A first turn holds its slot for 500 ms, so a replica carries 8 a second. `drift` is the slowing each minute."""
    rng, records = random.Random(seed), []
    free_at = [[0.0] * SLOTS for _ in speeds]
    cached = defaultdict(int)
    at, due = 0.0, []
    for conversation in range(count // turns if rate else users):
        at += rng.expovariate(rate) if rate else 0.001
        due.append((at, conversation, 0))
    while due and len(records) < count:
        at, conversation, turn = heapq.heappop(due)
        replica = {
            "random": rng.randrange(len(speeds)),
            "in turn": len(records) % len(speeds),
            "sticky": random.Random(f"{seed} {conversation}").randrange(len(speeds)),
            "first": int(len(records) % 50 == 0),
        }[route]
        prompt, hit = TURN_TOKENS * (turn + 1), cached[replica, conversation]
        cached[replica, conversation] = prompt
        slowing = speeds[replica] * (1 + drift * at / 60)
        prefill, gap = (100 * slowing * rng.lognormvariate(-(jitter**2) / 2, jitter) for _ in range(2))
        wait_ms = max(0, heapq.heappop(free_at[replica]) - at) * 1000
        record = stream(at, wait_ms + prefill * (prompt - hit) / TURN_TOKENS, (gap,) * (TOKENS - 1), turn=turn)
        record.number, record.prompt_tokens, record.reusable_tokens = conversation, prompt, prompt - TURN_TOKENS
        record.cached_tokens, record.replica = hit if reports_cache else None, f"pod-{replica}"
        records.append(record)
        heapq.heappush(free_at[replica], end_s := at + record.e2e_ms / 1000)
        if turn + 1 < turns:
            heapq.heappush(due, (end_s, conversation, turn + 1))
        elif not rate:
            heapq.heappush(due, (end_s, conversation + users, 0))
    end = StageEnd(server={"replicas": _pages(records, len(speeds))}) if shown_by == "pages" else None
    for record in records if shown_by != "header" else ():
        record.replica = None
    stage = plan(rate=rate, requests=count) if rate else plan(users=users, requests=count)
    return run(records, *gates, stage=stage, end=end, **fields)


def _pages(records, replicas):
    pages = {}
    for name in (f"pod-{replica}" for replica in range(replicas)):
        own = [record for record in records if record.replica == name]
        pages[name] = {"requests": len(own), "output_tokens": TOKENS * len(own)}
        if own:
            pages[name] |= {f"{each}_mean_ms": fmean(getattr(r, f"{each}_ms") for r in own) for each in ("ttft", "e2e")}
    return pages


STEADY = {
    "closed loop": {},
    "20 requests": {"count": 20, "users": 4},
    "85% of capacity": {"rate": 13.6, "count": 400},
    "85% of capacity, by pages": {"rate": 13.6, "count": 400, "shown_by": "pages"},
    "4 replicas, by pages": {"speeds": (1,) * 4, "users": 12, "jitter": 0.5, "shown_by": "pages"},
    "sticky conversations": {"speeds": (1,) * 4, "route": "sticky", "turns": 5, "users": 6},
    "the same, by pages and ttft": {
        "speeds": (1,) * 4, "route": "sticky", "turns": 5, "users": 6, "shown_by": "pages", "reports_cache": False
    },
}  # fmt: skip
"""Healthy fleets, on which each of the warnings is false."""
