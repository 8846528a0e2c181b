"""Finds the highest rate at which one simulated replica meets the gates, how sure that is, and what limits it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import fmean

from infercheck.load.bottleneck.naming import is_prefill_bound
from infercheck.load.bottleneck.remedies import limited_by
from infercheck.load.planning.equations import TIMES
from infercheck.load.planning.prediction import Prediction
from infercheck.load.planning.simulator import simulate
from infercheck.load.planning.traffic import Traffic
from infercheck.results.bottleneck import Bottleneck
from infercheck.results.gates import Gate
from infercheck.results.plan import CurvePoint, Engine, Fit, Interval, RateLimit

_REQUESTS = 6000
_REQUESTS_FOR_EACH_RUNNING = 25
_EDGE = 0.08
_SUSTAINED = 0.985
"""At its very limit of throughput, a queue with random arrivals grows without end."""
_PRECISION = 1.02
_LOWEST_SHARE = 1 / 500
_LEAST_ERROR = 0.02
_ERROR_FOR_EACH_DOUBLING = 0.05
_CHANCE = 0.05
"""How far two runs of some minutes disagree about the capacity of one server."""
_LUCK = 0.08
"""A run begins with an empty queue, so it errs more often on the high side."""
_MARGIN_BEYOND_MEASURED = 1.1
_ONE_LENGTH = 1.5
_SHORT_OF_ROOM = 0.02
_CURVE = (0.1, 0.4, 0.65, 0.8, 0.9, 1.0, 1.05, 1.15, 1.3)


class Replica:
    """One engine under the planned traffic."""

    def __init__(self, engine: Engine, limit: RateLimit | None, traffic: Traffic, gates: Sequence[Gate]) -> None:
        self.engine, self._limit, self._traffic, self._gates = engine, limit, traffic, gates
        self.at = cache(self._predict)

    @cached_property
    def _flat_out(self) -> Prediction:
        slots = self.engine.slots or 1
        users = 2 * slots + 8
        # Requests that start together stay together, and share their steps as random arrivals never would.
        apart_s = self.engine.step_ms / 1000 * self._traffic.mean_output_tokens / slots
        lengths = self._traffic.lengths(max(_REQUESTS // 3, 6 * users))
        return Prediction(simulate(self.engine, lengths, [apart_s * user for user in range(users)]))

    @cached_property
    def most_rate(self) -> float:
        """With a request always waiting. Work is counted in tokens, since the first to end are the short ones."""
        run = self._flat_out.run
        start, end = sorted(run.last)[len(run.last) // 6], run.sent[-1]
        done = 0.0
        for first, last, (_, _, output) in zip(run.first, run.last, run.lengths, strict=True):
            overlap = min(last, end) - max(first, start)
            done += output * (max(overlap, 0) / (last - first) if last > first else start <= last < end)
        return done / fmean(output for _, _, output in run.lengths) / max(end - start, 1e-9)

    @property
    def idle(self) -> Prediction:
        return self.at(_LOWEST_SHARE * self.most_rate)

    def _predict(self, rate: float) -> Prediction:
        count = max(_REQUESTS, _REQUESTS_FOR_EACH_RUNNING * self._flat_out.run.most_running)
        lengths, arrivals = self._traffic.requests(rate, count)
        # Every part of a log counts, since its one burst may be at either end.
        return Prediction(
            simulate(self.engine, lengths, arrivals, limit=self._limit), 0 if self._traffic.log else _EDGE
        )

    def capacity(self, guess: float | None = None) -> float | None:
        """None if even an idle replica misses a gate."""
        ceiling = _SUSTAINED * self.most_rate
        met, missed, rate, stride = 0.0, math.inf, min(guess or ceiling, ceiling), 1.06 if guess else 1.3
        while not (met and missed / met <= _PRECISION):
            if self.at(rate).missed(self._gates):
                missed = rate
            elif (met := rate) >= ceiling:
                break
            if missed < _LOWEST_SHARE * ceiling:
                return None
            if met and missed < math.inf:
                rate = math.sqrt(met * missed)
            else:
                rate, stride = min(rate * stride, ceiling) if met else rate / stride, stride**2
        return math.sqrt(met * missed) if missed < math.inf else met


@dataclass(frozen=True)
class Sizing:
    replica: Replica
    rates: Interval | None
    """None if no rate meets the gates."""
    is_beyond_measurements: bool = False
    """More requests would run at once than ever did, so the estimate is the least that the replica carries."""


def size(fit: Fit, traffic: Traffic, gates: Sequence[Gate], replicas: int = 1) -> Sizing:
    """The interval allows for the fit's error, for lengths and limits that were not measured, and for chance."""
    engine, seen, limit = fit.engine, fit.coverage, _share_of(fit.rate_limit, replicas)
    error = max(fit.error, _LEAST_ERROR) + _ERROR_FOR_EACH_DOUBLING * doublings_beyond(fit, traffic)

    def replica(speed: float, slots: float, kv_tokens: float | None = None, engine: Engine = engine) -> Replica:
        slots = engine.slots or math.ceil(min(slots, max(seen.running, _most_productive_batch(engine))))
        changes = {name: getattr(engine, name) / speed for name in TIMES} | {"slots": slots}
        if kv_tokens and not engine.kv_tokens:
            changes |= {"kv_tokens": math.ceil(kv_tokens), "reserves_kv": True}
        return Replica(engine.model_copy(update=changes), limit, traffic, gates)

    # A limit that no stage met may lie just beyond the most that was seen, or far beyond it.
    known_room = _known_room(fit, traffic)
    likely = replica(1, 2.5 * known_room)
    if (estimate := likely.capacity()) is None:
        return Sizing(likely, None)
    if is_beyond := not engine.slots and estimate * likely.at(estimate).mean_streaming_s > 1.2 * known_room:
        likely = replica(1, 1.2 * known_room)
        estimate = likely.capacity(estimate) or estimate
    worst = replica(1 / (1 + error), _MARGIN_BEYOND_MEASURED * seen.running, _MARGIN_BEYOND_MEASURED * seen.tokens)
    best = replica(1 + error, 2.5 * known_room, engine=_with_cheapest_prefill(fit, traffic))
    low = max(worst.capacity(estimate / (1 + error)) or 0, estimate / 4)
    high = best.capacity(estimate * (1 + error)) or estimate
    rates = Interval(
        low=_rounded(min(low, estimate) * (1 - _CHANCE)),
        estimate=_rounded(estimate),
        high=_rounded(max(high, estimate) * (1 + _LUCK)),
    )
    return Sizing(likely, rates, is_beyond)


def _most_productive_batch(engine: Engine) -> float:
    """Beyond it, the model's squared term makes a larger batch serve less. Only a measurement can show that."""
    return math.sqrt(engine.step_ms / engine.per_squared_request_ms) if engine.per_squared_request_ms else math.inf


def _with_cheapest_prefill(fit: Fit, traffic: Traffic) -> Engine:
    """Short prompts hardly show the cost of attention, and one length cannot tell reading from a fixed delay."""
    engine, (shortest, longest) = fit.engine, fit.coverage.prompt_tokens
    measured = min(longest / fmean(prompt for prompt, _, _ in traffic.planned.lengths), 1)
    reading = 1 if longest > _ONE_LENGTH * shortest else measured
    return engine.model_copy(
        update={
            "per_token_pair_ms": engine.per_token_pair_ms * (measured * reading),
            "per_prompt_token_ms": engine.per_prompt_token_ms * reading,
        }
    )


def _known_room(fit: Fit, traffic: Traffic) -> float:
    """How many requests can be expected to run at once. Shorter ones than were measured fit in greater number."""
    tokens = fmean(prompt + output for prompt, _, output in traffic.planned.lengths)
    return max(fit.coverage.running, min(fit.coverage.tokens / tokens, 4 * fit.coverage.running))


def _share_of(limit: RateLimit | None, replicas: int) -> RateLimit | None:
    if limit is None:
        return None
    return RateLimit(
        rate=limit.rate and limit.rate / replicas,
        burst=max(limit.burst / replicas, 1),
        in_flight=limit.in_flight and math.ceil(limit.in_flight / replicas),
    )


def doublings_beyond(fit: Fit, traffic: Traffic) -> float:
    """How far the planned lengths lie outside the measured ones."""
    prompts, _, outputs = zip(*traffic.planned.lengths, strict=True)
    pairs = ((fmean(prompts), fit.coverage.prompt_tokens), (fmean(outputs), fit.coverage.output_tokens))
    return sum(max(math.log2(mean / longest), math.log2(shortest / mean) / 2, 0) for mean, (shortest, longest) in pairs)


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def _short_of(replica: Replica, rate: float) -> tuple[float, float, float]:
    """The shares of the time in which slots and the KV cache kept a request waiting, and prompts were read."""
    run = replica.at(rate).run
    span_s = max(run.sent[-1] - run.sent[0], 1e-9)
    return min(run.short_of_slots_s / span_s, 1), min(run.short_of_kv_s / span_s, 1), min(run.prefill_s / span_s, 1)


def bottleneck_of(sizing: Sizing, fit: Fit, gates: Sequence[Gate], server: str | None) -> Bottleneck | None:
    """What happens in the simulation just above the estimate."""
    if sizing.rates is None:
        return None
    replica, engine, rate = sizing.replica, fit.engine, 1.05 * sizing.rates.estimate
    beyond = replica.at(rate)
    missed = beyond.missed(gates)
    if (limit := fit.rate_limit) and any(gate.metric == "error_rate" for gate in missed):
        rule = f"{limit.rate:.3g} requests a second" if limit.rate else f"{limit.in_flight:,} requests in flight"
        return limited_by("rate-limit", f"The target refuses requests beyond about {rule}.", server)
    slots, kv_cache, prefill = _short_of(replica, rate)
    # A queue delays the first token, but no later one.
    only_pace = bool(missed) and all(gate.metric in ("tpot", "itl") for gate in missed)
    at = f"At {rate:.3g} requests a second"
    if sizing.is_beyond_measurements and not only_pace and prefill < 0.5:
        evidence = f"The server kept up with the most that it was given, {fit.coverage.running:,} requests at once."
        return Bottleneck(kind="unknown", evidence=evidence, remedy="Plan again with a higher --max-users.")
    if (
        engine.kv_tokens
        and kv_cache > max(slots, _SHORT_OF_ROOM)
        and not (only_pace and engine.reserves_kv)
        and prefill < 0.8
    ):
        evidence = f"{at}, its {engine.kv_tokens:,} tokens or so keep requests waiting {kv_cache:.0%} of the time."
        return limited_by("kv-cache", evidence, server)
    if engine.slots and slots > _SHORT_OF_ROOM and not only_pace and prefill < 0.8:
        evidence = f"{at}, requests wait for one of the {engine.slots:,} slots {slots:.0%} of the time."
        return limited_by("slots", evidence, server)
    alone, loaded = (each.figure("tpot.mean") or 0 for each in (replica.idle, beyond))
    # A gate on the first token is missed by prompts that wait for each other, long before steps grow slow.
    only_first_token = bool(missed) and all(gate.metric == "ttft" for gate in missed)
    if is_prefill_bound(prefill, 1 if only_first_token else loaded / (alone or 1)):
        return limited_by("prefill", f"{at}, reading prompts takes {prefill:.0%} of the engine's time.", server)
    pace = f"each token takes {loaded:,.1f} ms, against {alone:,.1f} ms when idle"
    evidence = f"{at}, the model has about {rate * beyond.mean_e2e_s:,.0f} in flight and {pace}."
    return limited_by("decode", evidence, server)


def curve(sizing: Sizing, names: Sequence[str]) -> list[CurvePoint]:
    replica = sizing.replica
    around, ceiling = sizing.rates.estimate if sizing.rates else replica.most_rate, _SUSTAINED * replica.most_rate
    rates = sorted({min(share * around, ceiling) for share in _CURVE})
    figures = ({name: replica.at(rate).figure(name) for name in names} for rate in rates)
    return [
        CurvePoint(rate=round(rate, 5), latencies_ms={name: ms for name, ms in each.items() if ms is not None})
        for rate, each in zip(rates, figures, strict=True)
    ]
