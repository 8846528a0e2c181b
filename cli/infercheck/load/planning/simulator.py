"""Runs requests through an `Engine` on a virtual clock. Steps in which nothing changes are taken all at once."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush

from infercheck.results.plan import Engine, Lengths, RateLimit

_SHORTEST_STEP_S = 1e-6


@dataclass
class Simulated:
    """The lists of times have an entry for each request, in seconds. One that was refused ends at NaN."""

    lengths: Sequence[Lengths]
    sent: list[float]
    first: list[float]
    last: list[float]
    stretches: list[tuple[float, float, int]] = field(default_factory=list)
    """For each run of equal steps: when it ended, the gap between its tokens, and how many tokens had that gap."""
    paused_s: dict[int, float] = field(default_factory=dict)
    """By request, the longest that it was preempted for."""
    latency_s: float = 0
    prefill_s: float = 0
    short_of_slots_s: float = 0
    """The time in which a request waited for a slot."""
    short_of_kv_s: float = 0
    most_running: int = 0


def simulate(
    engine: Engine,
    lengths: Sequence[Lengths],
    arrivals: Sequence[float],
    think_s: float = 0,
    limit: RateLimit | None = None,
) -> Simulated:
    """Requests beyond those in `arrivals` make a closed loop: each is sent `think_s` after an earlier one has ended."""
    # One function with local names, because a plan takes millions of turns of this loop.
    base, per_request = max(engine.step_ms / 1000, _SHORTEST_STEP_S), engine.per_request_ms / 1000
    per_root, per_square = engine.per_root_request_ms / 1000, engine.per_squared_request_ms / 1000
    per_held, latency = engine.per_held_token_ms / 1000, engine.latency_ms / 1000
    per_prefill, per_token = (engine.prefill_ms - engine.free_prefill_ms) / 1000, engine.per_prompt_token_ms / 1000
    per_pair, chunk, prefill_first = engine.per_token_pair_ms / 1000, engine.chunk_tokens, engine.prefill_first
    slots, room, reserves = engine.slots or math.inf, engine.kv_tokens or math.inf, engine.reserves_kv
    grows = engine.kv_tokens is not None and not reserves
    total = len(lengths)
    out = Simulated(lengths, [math.nan] * total, [math.nan] * total, [math.nan] * total, latency_s=latency)
    sent, first, last, stretches = out.sent, out.first, out.last, out.stretches
    gate = _Limiter(limit) if limit else None

    due, begun = sorted(arrivals[:total]), 0
    unsent = total - len(due)
    waiting: deque[int] = deque()
    reading: deque[list[int]] = deque()  # The request, its tokens that are still to be read, and all that it holds.
    running: dict[int, int] = {}  # The step at which each ends, the newest last.
    endings: list[tuple[int, int]] = []
    written = [0] * total  # By a request that was preempted.
    preempted_at: dict[int, float] = {}
    now, step, held, used, stalled = 0.0, 0, 0, 0, 0.0

    def take_arrivals() -> None:
        nonlocal begun
        while due and due[0] <= now:
            sent[begun] = heappop(due)
            if gate is None or gate.lets_in(sent[begun], len(waiting) + len(reading) + len(running)):
                waiting.append(begun)
            begun += 1

    while due or waiting or reading or running:
        if not (waiting or reading or running):
            now = max(now, due[0])
        if due and due[0] <= now:
            take_arrivals()
        lacks_slot = lacks_kv = False
        unread = sum(entry[1] for entry in reading) if reading else 0
        while waiting and unread < chunk:
            prompt, cached, output = lengths[request := waiting[0]]
            size = prompt + written[request]
            need = prompt + output if reserves else size
            if lacks_slot := len(running) + len(reading) >= slots:
                break
            if lacks_kv := used > 0 and used + need + grows * (len(running) + 1) > room:
                break
            waiting.popleft()
            reading.append([request, max(size - cached, 1), size])
            used, unread = used + need, unread + reading[-1][1]
        count = len(running)
        if not (count or reading):
            continue
        decodes = count and not (prefill_first and reading)
        step_s = base
        if decodes:
            step_s += per_request * count + per_root * math.sqrt(count) + per_square * count * count + per_held * held
        steps, started = 1, []
        if reading:
            read_s, budget = per_prefill, chunk
            while reading and budget:
                entry = reading[0]
                tokens = min(entry[1], budget)
                entry[1] -= tokens
                budget -= tokens
                read_s += tokens * (per_token + per_pair * (entry[2] - entry[1] - tokens / 2))
                if not entry[1]:
                    started.append(reading.popleft())
            read_s = max(read_s, 0)
            step_s += read_s
            out.prefill_s += read_s
        else:
            while running.get(endings[0][1]) != endings[0][0]:
                heappop(endings)
            steps = endings[0][0] - step
            if due and not waiting:
                steps = min(steps, int((due[0] - now) / step_s) + 1)
            if grows and count > 1:
                steps = max(min(steps, int(room - used) // count), 1)
            step_s += per_held * count * (steps - 1) / 2
        now += steps * step_s
        if lacks_slot:
            out.short_of_slots_s += steps * step_s
        elif lacks_kv:
            out.short_of_kv_s += steps * step_s
        if gate and due and due[0] <= now:
            take_arrivals()
        if decodes:
            step, held = step + steps, held + steps * count
            used += 0 if reserves else steps * count
            if stalled:
                stretches.append((now, step_s + stalled, count))
            stretches.append((now, step_s, (steps - bool(stalled)) * count))
            stalled = 0
        elif count:
            stalled += step_s
        for request, _, size in started:
            if not written[request]:
                first[request] = now + latency
            else:
                out.paused_s[request] = max(out.paused_s.get(request, 0), now - preempted_at[request])
            held, used = held + size + 1, used + (not reserves)
            running[request] = ending = step + lengths[request][2] - written[request] - 1
            heappush(endings, (ending, request))
        if started and len(running) > out.most_running:
            out.most_running = len(running)
        while endings and endings[0][0] <= step:
            ending, request = heappop(endings)
            if running.get(request) == ending:
                del running[request]
                prompt, _, output = lengths[request]
                held, used, last[request] = held - prompt - output, used - prompt - output, now + latency
                if unsent:
                    unsent -= 1
                    heappush(due, now + latency + think_s)
        while grows and len(running) > 1 and used + len(running) > room:
            request, ending = running.popitem()
            prompt, _, output = lengths[request]
            written[request] = output - (ending - step)
            held, used = held - prompt - written[request], used - prompt - written[request]
            preempted_at[request] = now
            waiting.appendleft(request)
    return out


class _Limiter:
    def __init__(self, limit: RateLimit) -> None:
        self._limit, self._tokens, self._at = limit, limit.burst, 0.0

    def lets_in(self, moment: float, in_flight: int) -> bool:
        limit = self._limit
        if limit.in_flight and in_flight >= limit.in_flight:
            return False
        if limit.rate:
            self._tokens, self._at = min(limit.burst, self._tokens + (moment - self._at) * limit.rate), moment
            if self._tokens < 1:
                return False
            self._tokens -= 1
        return True
