"""Finds the `Engine` that, given the measured requests again, takes as long over them as the server did."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from operator import mul
from statistics import median
from typing import Any

from infercheck.load.bottleneck.streams import weighted_quantile
from infercheck.load.planning.equations import TIMES, TTFT_NOISE_MS, equations_of, mean_lengths, mean_running
from infercheck.load.planning.least_squares import Equation, solve_non_negative
from infercheck.load.planning.measurement import Latencies, Measurement
from infercheck.load.planning.rate_limits import rate_limit_of
from infercheck.results.plan import Coverage, Engine, Fit

_FULL = ("slots", "kv-cache", "prefill", "rate-limit")
_MOST_STAGES = 12
_CHUNKS = (65536, 16384, 8192, 4096, 2048, 1024, 512, 256)
_WEIGHTS = Latencies(tpot=1, e2e=1, ttft=0.3, ttft_p95=0.2)
_NOISE_MS = Latencies(tpot=0, e2e=0, ttft=TTFT_NOISE_MS, ttft_p95=2 * TTFT_NOISE_MS)
_SINGLE_REQUESTS_WEIGHT = 0.4
_ATTENTION_TOKENS = 20_000
"""In usual models, attending to this many tokens costs as much as the rest of a token's work."""
_PRIOR_WEIGHT = 0.05
_OUTLIER = 0.03
"""Beyond this weighted error, a figure counts in proportion and no longer squared."""
_WORTH_A_CHANGE = 0.97
_WORTH_ANOTHER_CHUNK = 0.92
_WORTH_A_LIMIT = 2
_SAME_CEILING = 3
_NUDGE = 0.04
_MOST_ROUNDS = 4
_FEW_REQUESTS = 12
_ENOUGH_REQUESTS = 50
_ERRATIC = 0.8
_MOST_TYPICAL_ERROR = 0.1
_MOST_ERROR = 0.35
_MOST_TTFT_ERROR = 1.0


def fit(measurements: Sequence[Measurement], replicas: int = 1, start: Engine | None = None) -> Fit | None:
    """None if no stage can be fitted. `start` is an earlier fit of most of the same stages."""
    usable = [each for each in measurements if each.lengths]
    if not usable:
        return None
    search = _Search(_spread_out(usable), replicas, start)
    search.choose_structure()
    search.refine()
    if start is None and search.choose_structure():
        search.refine()
    pairs = [(each, each.simulated(search.engine, replicas)) for each in usable]
    tpot, e2e, ttft = (_errors(pairs, name) for name in ("tpot", "e2e", "ttft"))
    # Near its capacity, an open loop's queue magnifies any error, so a closed loop says more about the model.
    steady = [*tpot, *_errors([pair for pair in pairs if pair[0].stage.users], "e2e")] or e2e
    error = sum(each * weight for each, weight in steady) / sum(weight for _, weight in steady)
    worst = max((each for each, weight in steady if weight >= _FEW_REQUESTS), default=0)
    tpot_error, ttft_error = (round(weighted_quantile(each, 0.5), 4) if each else None for each in (tpot, ttft))
    beyond_noise = weighted_quantile(_errors(pairs, "ttft", TTFT_NOISE_MS), 0.5)
    is_close = error <= _MOST_TYPICAL_ERROR and worst <= _MOST_ERROR and beyond_noise <= _MOST_TTFT_ERROR
    is_erratic = _is_erratic(usable)
    return Fit(
        fits=is_close and not is_erratic,
        is_erratic=is_erratic,
        error=round(error, 4),
        worst_error=round(worst, 4),
        tpot_error=tpot_error,
        ttft_error=ttft_error,
        engine=search.engine,
        rate_limit=rate_limit_of([each.attempts for each in measurements]),
        coverage=_coverage(usable, replicas),
    )


def _errors(
    pairs: Sequence[tuple[Measurement, Latencies]], name: str, noise_ms: float = 0
) -> list[tuple[float, float]]:
    """Each with its weight. One hiccup of the server spoils the mean of a few requests."""
    values = ((getattr(each.latencies, name), getattr(modelled, name), each.compared) for each, modelled in pairs)
    return [
        (abs(model - real) / (real + noise_ms), min(requests, _ENOUGH_REQUESTS))
        for real, model, requests in values
        if real and model is not None
    ]


def _is_erratic(measurements: Sequence[Measurement]) -> bool:
    """Whether more users got their tokens clearly faster than fewer did, with the same lengths. No engine does that."""
    closed = [each for each in measurements if each.stage.users and each.compared >= _FEW_REQUESTS]
    return any(
        (heavy.latencies.tpot or 0) < _ERRATIC * (light.latencies.tpot or 0)
        for light, heavy in permutations(closed, 2)
        if heavy.stage.load > light.stage.load and math.dist(_log_lengths(light), _log_lengths(heavy)) < 0.1
    )


def _log_lengths(measurement: Measurement) -> list[float]:
    return [math.log(mean + 32) for mean in mean_lengths(measurement)]


def _spread_out(measurements: Sequence[Measurement]) -> list[Measurement]:
    ordered = sorted(measurements, key=mean_running)
    picks = {round(step * (len(ordered) - 1) / (_MOST_STAGES - 1)) for step in range(_MOST_STAGES)}
    return [ordered[index] for index in sorted(picks)]


def _most_running(measurement: Measurement) -> float:
    return measurement.occupancy.most_running if measurement.occupancy else mean_running(measurement)


def _most_tokens(measurement: Measurement) -> float:
    if measurement.occupancy:
        return measurement.occupancy.most_whole_tokens
    return mean_running(measurement) * median(prompt + output for prompt, _, output in measurement.lengths)


def _coverage(measurements: Sequence[Measurement], replicas: int) -> Coverage:
    prompts, _, outputs = zip(*(lengths for each in measurements for lengths in each.lengths), strict=True)
    loads = [max(mean_running(each), 1) for each in measurements]
    return Coverage(
        running=max(math.ceil(max(map(_most_running, measurements)) / replicas), 1),
        tokens=max(math.ceil(max(map(_most_tokens, measurements)) / replicas), max(prompts) + max(outputs)),
        prompt_tokens=(min(prompts), max(prompts)),
        output_tokens=(min(outputs), max(outputs)),
        has_range=max(loads) >= 2 * min(loads)
        or any(each.stage.bottleneck and each.stage.bottleneck.kind in _FULL for each in measurements),
    )


def _with_times(engine: Engine, times: Iterable[float]) -> Engine:
    return engine.model_copy(update=dict(zip(TIMES, times, strict=True)))


def _usual_attention(measurements: Sequence[Measurement]) -> Equation:
    """Short prompts cannot show how attention grows, and without this any bend in their times would be put down to it,
    and be blown up for long ones."""
    prompt = max(prompt for each in measurements for prompt, _, _ in each.lengths)
    weight = _PRIOR_WEIGHT * prompt / (min(each.latencies.ttft or 0 for each in measurements) + TTFT_NOISE_MS)
    factors = {
        "per_token_pair_ms": weight * prompt / 2,
        "per_prompt_token_ms": -weight * prompt / 2 / _ATTENTION_TOKENS,
    }
    return [factors.get(name, 0) for name in TIMES], 0


def _robust(error: float) -> float:
    return error**2 if abs(error) < _OUTLIER else _OUTLIER * (2 * abs(error) - _OUTLIER)


def _downweighted(equation: Equation, error: float) -> Equation:
    weight = math.sqrt(_OUTLIER / max(abs(error), _OUTLIER))
    return [factor * weight for factor in equation[0]], equation[1] * weight


class _Search:
    """Limits and scheduling are chosen by trial, and the times by Gauss-Newton steps on the simulation."""

    def __init__(self, measurements: Sequence[Measurement], replicas: int, start: Engine | None) -> None:
        self._measurements, self._replicas = measurements, replicas
        self._named = {each.stage.bottleneck.kind for each in measurements if each.stage.bottleneck}
        self._equations: list[Equation] = [
            ([factor * _SINGLE_REQUESTS_WEIGHT for factor in factors], target * _SINGLE_REQUESTS_WEIGHT)
            for each in measurements
            for factors, target in equations_of(each, replicas)
        ]
        self._equations += [_usual_attention(measurements)] * bool(self._equations)
        self.engine = start or self._from_single_requests()
        self._errors = self._stage_errors(self.engine)
        self._loss = self._loss_of(self.engine, self._errors)

    def _from_single_requests(self) -> Engine:
        if not self._equations:
            return Engine(step_ms=min(each.latencies.ttft or 1 for each in self._measurements))
        return _with_times(Engine(), solve_non_negative(self._equations))

    def _stage_errors(self, engine: Engine) -> list[float]:
        errors = []
        for each in self._measurements:
            certainty = min(1, math.sqrt(each.compared / _ENOUGH_REQUESTS))
            figures = zip(each.latencies, each.simulated(engine, self._replicas), _WEIGHTS, _NOISE_MS, strict=True)
            errors += [
                certainty * (weight or 0) * math.log((max(model, 1e-6) + (noise or 0)) / (real + (noise or 0)))
                for real, model, weight, noise in figures
                if real and model is not None
            ]
        return errors

    def _request_errors(self, engine: Engine) -> list[float]:
        times = [getattr(engine, name) for name in TIMES]
        return [sum(map(mul, factors, times)) - target for factors, target in self._equations]

    def _loss_of(self, engine: Engine, stage_errors: list[float]) -> float:
        return sum(map(_robust, (*stage_errors, *self._request_errors(engine))))

    def _try(self, engine: Engine, needed: float = 1) -> bool:
        if engine == self.engine:
            return False
        errors = self._stage_errors(engine)
        if is_better := (loss := self._loss_of(engine, errors)) < needed * self._loss:
            self.engine, self._errors, self._loss = engine, errors, loss
        return is_better

    def _try_each(self, changes: Iterable[dict[str, Any]], needed: float = _WORTH_A_CHANGE) -> None:
        for change in changes:
            self._try(self.engine.model_copy(update=change), needed)

    def choose_structure(self) -> bool:
        """Returns whether anything changed."""
        before = self.engine
        self._try_each(self._limits())
        self._try_each(({"chunk_tokens": tokens} for tokens in _CHUNKS), _WORTH_ANOTHER_CHUNK)
        self._try_each([{"prefill_first": not self.engine.prefill_first}])
        if kv_tokens := self.engine.kv_tokens:
            self._try_each({"kv_tokens": round(kv_tokens * share)} for share in (0.85, 0.92, 0.96, 1.03))
        # A second limit that is set just above what was seen explains a little by chance, and would mislead plans
        # for other lengths.
        if self.engine.slots and self.engine.kv_tokens:
            for name, kind in (("slots", "slots"), ("kv_tokens", "kv-cache")):
                if kind not in self._named and self._try(self.engine.model_copy(update={name: None}), _WORTH_A_LIMIT):
                    break
        return self.engine != before

    def _limits(self) -> Iterator[dict[str, Any]]:
        """The fewest limits first. One that a stage was named for is never left out."""
        stages, replicas, named = self._measurements, self._replicas, self._named
        seen = [each.occupancy for each in stages if each.occupancy]
        queues = [each.queue for each in seen if each.queue and each.queue.is_for_room]
        # Slots also hold requests back on an engine that spends most of its time on prompts. They then show as one
        # number that runs whatever the load and the lengths.
        top = max((each.often_running for each in seen), default=0)
        if not queues and sum(bool(each.queue) and each.often_running == top for each in seen) >= _SAME_CEILING:
            yield {"slots": max(round(top / replicas), 1)}
        if seen and not (queues or any(each.paused for each in seen)):
            return
        running = {max(map(_most_running, stages)), *sorted(queue.running for queue in queues)[-1:]}
        slots = [{"slots": max(round(each / replicas), 1)} for each in sorted(running)]
        whole = max(map(_most_tokens, stages))
        held = max((each.most_held_tokens for each in seen), default=whole)
        caches = [
            {"kv_tokens": max(math.ceil(tokens / replicas), 1), "reserves_kv": reserves}
            for tokens, reserves in ((whole, True), (held, False), (0.92 * held, False))
        ]
        if "kv-cache" not in named:
            yield from (each | {"kv_tokens": None} for each in slots)
        if "slots" not in named:
            yield from (each | {"slots": None} for each in caches)
        yield from (one | other for one in slots for other in caches)

    def refine(self) -> None:
        for _ in range(_MOST_ROUNDS):
            before, times = self._loss, [getattr(self.engine, name) for name in TIMES]
            target = solve_non_negative(self._linearised(times))
            for share in (1, 0.5, 0.2):
                trial = (old + share * (new - old) for old, new in zip(times, target, strict=True))
                if self._try(_with_times(self.engine, trial)):
                    break
            if self._loss > _WORTH_A_CHANGE * before:
                return

    def _linearised(self, times: list[float]) -> list[Equation]:
        slopes, nudges = [], self._nudges()
        for name, time, nudge in zip(TIMES, times, nudges, strict=True):
            nudged = self._stage_errors(self.engine.model_copy(update={name: time + nudge}))
            slopes.append([(after - before) / nudge for after, before in zip(nudged, self._errors, strict=True)])
        equations = [
            _downweighted((factors, sum(map(mul, factors, times)) - error), error)
            for factors, error in zip(zip(*slopes, strict=True), self._errors, strict=True)
        ]
        return equations + list(map(_downweighted, self._equations, self._request_errors(self.engine)))

    def _nudges(self) -> list[float]:
        """For each time, a change that adds a few percent where it matters most. A smaller one would be lost among
        the changes of order that any change causes."""
        coverage = _coverage(self._measurements, self._replicas)
        running, prompt = coverage.running, coverage.prompt_tokens[1]
        tpots = [each.latencies.tpot for each in self._measurements if each.latencies.tpot] or [1]
        ttft = min(each.latencies.ttft or 1 for each in self._measurements)
        slow, read = max(tpots), min(ttft, max(tpots) * coverage.output_tokens[1] / running)
        sizes = (min(tpots), slow / running, slow / math.sqrt(running), slow / running**2, slow / coverage.tokens)
        return [
            _NUDGE * size for size in (*sizes, 2 * read, 2 * read, 2 * read / prompt, 4 * read / prompt**2, 2 * ttft)
        ]
