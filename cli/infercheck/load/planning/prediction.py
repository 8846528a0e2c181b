"""The figures that gates are about, from a simulation."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from functools import cache, cached_property

from infercheck.errors import InputError
from infercheck.load.planning.simulator import Simulated
from infercheck.load.stats.percentiles import Samples
from infercheck.results.gates import DEFAULT_RULE, Gate, parse_gate

_LATENCIES = ("ttft", "tpot", "itl", "max_stall", "e2e", "e2e_from_schedule")
_SAME_STEP_S = 1e-9


def can_be_planned(gate: Gate) -> bool:
    is_known = gate.metric == "error_rate" or (gate.metric in _LATENCIES and gate.unit == "ms")
    return is_known and gate.is_ceiling and gate.part is None


def plannable_gates(rules: Iterable[str]) -> list[Gate]:
    """With the default gate on errors, unless they have their own."""
    try:
        gates = [parse_gate(rule) for rule in dict.fromkeys(rules)]
    except ValueError as error:
        raise InputError(f"--gate: {error}") from None
    for gate in gates:
        if not can_be_planned(gate) or gate.abort:
            hint = (
                f"A plan takes upper limits on {', '.join(_LATENCIES[:-1])} and error_rate, as in 'ttft.p95 < 800ms'."
            )
            raise InputError(f"a plan cannot predict the gate '{gate.rule}'", hint)
    return gates if any(gate.metric == "error_rate" for gate in gates) else [*gates, parse_gate(DEFAULT_RULE)]


class Prediction:
    """`edge` is the share of the requests that is left out at each end, where the engine fills and empties."""

    def __init__(self, run: Simulated, edge: float = 0) -> None:
        self.run = run
        count = len(run.sent)
        self._counted = range(int(edge * count), count - int(edge * count))
        self._served = [index for index in self._counted if not math.isnan(run.last[index])]
        self._samples = cache(self._samples_of)

    @cached_property
    def mean_e2e_s(self) -> float:
        return (self.figure("e2e.mean") or 0) / 1000

    @property
    def mean_streaming_s(self) -> float:
        return self.mean_e2e_s - (self.figure("ttft.mean") or 0) / 1000

    def figure(self, name: str) -> float | None:
        if name == "error_rate":
            return 1 - len(self._served) / len(self._counted)
        latency, _, statistic = name.partition(".")
        if not (samples := self._samples(latency)).count:
            return None
        if statistic == "mean":
            return samples.distribution().mean
        return samples.percentile(1 if statistic == "max" else Fraction(statistic[1:]) / 100)

    def missed(self, gates: Iterable[Gate]) -> list[Gate]:
        return [gate for gate in gates if (value := self.figure(gate.name)) is not None and not gate.holds(value)]

    def strain(self, gates: Iterable[Gate]) -> float:
        """The highest share of its limit that any gate uses."""
        return max((self.figure(gate.name) or 0) / (gate.threshold or 1e-9) for gate in gates)

    def _samples_of(self, latency: str) -> Samples:
        run, served = self.run, self._served
        if latency == "itl":
            return self._gaps()
        if latency == "max_stall":
            return Samples.of(self._longest_gaps())
        if latency == "tpot":
            long_enough = ((at, output) for at in served if (output := run.lengths[at][2]) > 1)
            return Samples.of((run.last[at] - run.first[at]) * 1000 / (output - 1) for at, output in long_enough)
        until = run.first if latency == "ttft" else run.last
        return Samples.of((until[at] - run.sent[at]) * 1000 for at in served)

    def _gaps(self) -> Samples:
        weights: Counter[float] = Counter()
        for _, gap_s, tokens in self.run.stretches:
            weights[gap_s * 1000] += tokens
        weights = +weights
        total = sum(gap * tokens for gap, tokens in weights.items())
        return Samples.weighted(weights, total, max(weights, default=0), weights.total())

    def _longest_gaps(self) -> Iterable[float]:
        run = self.run
        ends, gaps = [end for end, _, _ in run.stretches], [gap for _, gap, _ in run.stretches]
        for at in self._served:
            start, end = (
                bisect_right(ends, moment - run.latency_s + _SAME_STEP_S) for moment in (run.first[at], run.last[at])
            )
            if end > start:
                yield max(*gaps[start:end], run.paused_s.get(at, 0)) * 1000
