"""The traffic to plan for: the lengths of its requests, and when they come at any rate."""

import math
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, cycle, islice, pairwise
from random import Random
from statistics import fmean, median, pvariance

from infercheck.inputs.traffic.entry import Entry
from infercheck.load.scenario.lengths import Length
from infercheck.results.plan import Lengths, PlannedTraffic

SAMPLE = 500
_MOST_LOGGED = 20_000
_FEWEST_FOR_BURSTINESS = 30


@dataclass(frozen=True)
class Log:
    """A log's requests in order, or the busiest stretch of a long one."""

    times: Sequence[float]
    lengths: Sequence[Lengths]

    @property
    def rate(self) -> float:
        return (len(self.times) - 1) / self.times[-1]


@dataclass(frozen=True)
class Traffic:
    planned: PlannedTraffic
    log: Log | None = None
    total_rate: float | None = None
    """The rate of the whole deployment, to which a log is sped up or slowed down."""

    @property
    def mean_output_tokens(self) -> float:
        return fmean(output for _, _, output in self.planned.lengths)

    def lengths(self, count: int) -> list[Lengths]:
        lengths = list(islice(cycle(self.planned.lengths), count))
        Random(1).shuffle(lengths)
        return lengths

    def requests(self, rate: float, count: int) -> tuple[list[Lengths], list[float]]:
        """About `count` requests for one replica, with their times. Every rate gets the same draws."""
        if self.log:
            return self._share_of_log(self.log, rate, count)
        random, shape = Random(0), self.planned.burstiness
        times = list(accumulate(random.gammavariate(shape, 1) for _ in range(count)))
        return self.lengths(count), [time / times[-1] * count / rate for time in times]

    def _share_of_log(self, log: Log, rate: float, count: int) -> tuple[list[Lengths], list[float]]:
        """A replica gets a random share of each burst, and a burst lasts as long as it did. If one replica can take
        more than all, the log is played faster. The log is repeated, with other shares, until there are enough."""
        total = max(self.total_rate or log.rate, rate)
        random, share, stretch = Random(0), rate / total, log.rate / total
        round_s = len(log.times) / total
        lengths, times = [], []
        for number in range(min(math.ceil(count / (share * len(log.times))), count)):
            for index in sorted(random.sample(range(len(log.times)), _whole(share * len(log.times), random))):
                lengths.append(log.lengths[index])
                times.append(number * round_s + log.times[index] * stretch)
        return lengths or [log.lengths[0]], times or [0.0]


def _whole(expected: float, random: Random) -> int:
    return int(expected) + (random.random() < expected % 1)


def sample_of(lengths: Sequence[Lengths]) -> list[Lengths]:
    """Evenly by size, so that the sample has the same mean and the same tail."""
    ordered = sorted(lengths, key=lambda each: each[0] + each[2])
    if len(ordered) > SAMPLE:
        ordered = [ordered[int((index + 0.5) * len(ordered) / SAMPLE)] for index in range(SAMPLE)]
    return ordered[:1] if len(set(ordered)) == 1 else ordered


def described(lengths: Sequence[Lengths]) -> str:
    prompts, cached, outputs = zip(*lengths, strict=True)
    words = [
        f"{median(column):,.0f}" if max(column) <= 1.1 * min(column) else f"about {fmean(column):,.0f}"
        for column in (prompts, outputs)
    ]
    share = sum(cached) / sum(prompts)
    return f"{words[0]} prompt and {words[1]} output tokens" + (
        f", {share:.0%} of prompts cached" if share > 0.2 else ""
    )


def with_lengths(base: PlannedTraffic, prompt: Length | None, output: Length | None) -> PlannedTraffic:
    """What is not given stays as it was."""
    if not (prompt or output):
        return base
    quantiles = [(index + 0.5) / SAMPLE for index in range(SAMPLE)]
    shuffled, olds = Random(2).sample(quantiles, SAMPLE), [base.lengths[int(q * len(base.lengths))] for q in quantiles]
    lengths = [
        (
            *((prompt.at(one), 0) if prompt else (old_prompt, old_cached)),
            output.at(other) if output else old_output,
        )
        for one, other, (old_prompt, old_cached, old_output) in zip(quantiles, shuffled, olds, strict=True)
    ]
    return PlannedTraffic(description=described(lengths), lengths=sample_of(lengths), burstiness=base.burstiness)


def of_log(name: str, entries: Iterable[Entry], output: Length | None) -> Traffic:
    """Raises ValueError if the log cannot be planned for. `output` replaces the lengths of the answers."""
    times, prompts, outputs = array("d"), array("q"), array("q")
    for entry in entries:
        if not entry.is_empty:
            times.append(entry.at_s or 0)
            prompts.append(entry.prompt_size)
            outputs.append(entry.output_tokens or 0)
    if len(times) < 2 or times[-1] == times[0]:
        raise ValueError("it needs requests at two different times at least, to have a rate")
    known = [each for each in outputs if each]
    if not (known or output):
        raise ValueError("it does not say how long the answers were; give --output-tokens")
    start, random = _busiest(times), Random(3)
    kept = range(start, min(start + _MOST_LOGGED, len(times)))
    lengths = [
        (prompts[at], 0, output.at(random.uniform(1e-6, 1 - 1e-6)) if output else outputs[at] or random.choice(known))
        for at in kept
    ]
    log = Log([times[at] - times[start] for at in kept], lengths)
    if not log.times[-1]:
        raise ValueError(f"{_MOST_LOGGED:,} of its requests have the same time")
    part = f"the busiest {len(kept):,} of the {len(times):,}" if len(kept) < len(times) else f"the {len(times):,}"
    description = f"{part} requests of {name}, with {described(lengths)}"
    return Traffic(
        PlannedTraffic(description=description, lengths=sample_of(lengths), burstiness=_burstiness(log)), log
    )


def _busiest(times: Sequence[float]) -> int:
    starts = range(0, max(len(times) - _MOST_LOGGED, 0) + 1, 100)
    return min(starts, key=lambda at: times[min(at + _MOST_LOGGED, len(times)) - 1] - times[at])


def _burstiness(log: Log) -> float:
    """The gamma shape whose gaps vary as much."""
    gaps = [later - earlier for earlier, later in pairwise(log.times)]
    if len(gaps) < _FEWEST_FOR_BURSTINESS:
        return 1
    return round(min(max(fmean(gaps) ** 2 / (pvariance(gaps) or 1e-12), 0.05), 1000), 2)
