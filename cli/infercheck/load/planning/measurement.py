"""One measured stage, in the form in which it can be simulated again and compared."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from random import Random
from statistics import fmean
from typing import NamedTuple

from infercheck.load.bottleneck.occupancy import Occupancy, occupancy_of
from infercheck.load.bottleneck.streams import MOST_STREAMS, Stream, streams_of
from infercheck.load.plan import StagePlan
from infercheck.load.planning.simulator import simulate
from infercheck.load.stats.percentiles import nearest_rank
from infercheck.load.stats.table import RequestTable
from infercheck.load.workload.arrivals import arrival_offsets
from infercheck.results.load import StageResult
from infercheck.results.outcomes import Outcome
from infercheck.results.plan import Engine, Lengths

_REFUSALS = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
"""Of a rate limiter, or of a queue that is full."""
_MOST_FAILED = 0.05
"""What a failed request cost the engine is unknown."""
_REPLAYED = 400
"""A longer stage is fitted on its beginning, which is this many requests or a few for each that was in flight."""
_REPLAYED_EACH = 4


class Latencies(NamedTuple):
    """In milliseconds."""

    tpot: float | None
    e2e: float | None
    ttft: float | None
    ttft_p95: float | None


class Attempt(NamedTuple):
    sent: float
    ended: float
    was_refused: bool


@dataclass(frozen=True)
class Measurement:
    stage: StageResult
    lengths: Sequence[Lengths] = ()
    """Empty if the stage cannot be fitted."""
    arrivals: Sequence[float] = ()
    """In a closed loop, those of each user's first request."""
    think_s: float = 0
    compared: int = 0
    """How many of the first requests `latencies` is about. The others keep up the load around them."""
    latencies: Latencies = field(default=Latencies(None, None, None, None))
    streams: Sequence[Stream] = ()
    """Empty if only the stage's figures were saved."""
    occupancy: Occupancy | None = None
    attempts: Sequence[Attempt] = ()

    def simulated(self, engine: Engine, replicas: int) -> Latencies:
        """Each replica is taken to get its share of the requests in turn, and one of them is simulated."""
        run = simulate(engine, self.lengths[::replicas], self.arrivals[::replicas], self.think_s)
        requests = zip(run.sent, run.first, run.last, (output for _, _, output in run.lengths), strict=True)
        return _latencies(list(requests)[: math.ceil(self.compared / replicas)])


def _latencies(requests: Sequence[tuple[float, float, float, int]]) -> Latencies:
    ttfts = [(first - sent) * 1000 for sent, first, _, _ in requests]
    tpots = [(last - first) * 1000 / (output - 1) for _, first, last, output in requests if output > 1]
    e2e = fmean(last - sent for sent, _, last, _ in requests) * 1000
    return Latencies(fmean(tpots) if tpots else None, e2e, fmean(ttfts), nearest_rank(ttfts, 95))


def refused(stage: StageResult) -> int:
    return sum(each.count for each in stage.failures if each.status in _REFUSALS)


def _is_sound(stage: StageResult) -> bool:
    counts = stage.requests
    was_served = counts.total - refused(stage) - counts.ok <= _MOST_FAILED * counts.ok
    return bool(counts.ok and was_served and stage.ttft_ms.count and not {"tpot", "ttft"} & stage.unreliable.keys())


def _replayed(stage: StageResult) -> int:
    return max(_REPLAYED, _REPLAYED_EACH * math.ceil(stage.users or stage.mean_concurrency or 1))


def from_requests(stage: StageResult, table: RequestTable, plan: StagePlan) -> Measurement:
    attempts = list(_attempts(table))
    if not (_is_sound(stage) and (streams := streams_of(table, in_a_row=True))):
        return Measurement(stage, attempts=attempts)
    kept = streams[: _replayed(stage)]
    is_closed = stage.users is not None and not refused(stage)
    # Those that ended before the first request that is left out was sent cannot have felt it.
    cut_s = streams[len(kept)].sent if len(streams) > len(kept) else math.inf
    compared = max(sum(each.last <= cut_s for each in kept), len(kept) // 2)
    return Measurement(
        stage,
        lengths=[(each.prompt, each.cached, each.output) for each in kept],
        arrivals=[each.sent for each in kept[: stage.users if is_closed else None]],
        think_s=plan.think_s,
        compared=compared,
        latencies=_latencies([(each.sent, each.first, each.last, each.output) for each in kept[:compared]]),
        streams=streams,
        occupancy=occupancy_of(streams),
        attempts=attempts,
    )


def _attempts(table: RequestTable) -> Iterable[Attempt]:
    causes = table.causes()
    for row in map(table.__getitem__, range(min(len(table), 10 * MOST_STREAMS))):
        was_refused = causes[int(row.cause_number)].status in _REFUSALS
        if row.outcome != Outcome.DROPPED:
            yield Attempt(row.sent_s, row.sent_s + row.e2e / 1000, was_refused)


def from_figures(stage: StageResult, seed: int | None) -> Measurement:
    """For a result without its requests. They are made up to have the stage's lengths and load."""
    prompt = stage.prompt_tokens_mean or stage.asked_prompt_tokens_mean
    output = stage.output_tokens_mean or stage.asked_output_tokens_mean
    if not (_is_sound(stage) and prompt and output and stage.load) or refused(stage):
        return Measurement(stage)
    # A queue that grows must be simulated whole, since the figures are of the whole stage.
    count = min(stage.requests.ok, 10 * _replayed(stage) if stage.queue_growth_ms_per_s else _replayed(stage))
    random, cached_share = Random(0), (stage.cached_tokens or 0) / (stage.prompt_tokens or math.inf)
    lengths = []
    for _ in range(count):
        tokens = _drawn(random, prompt, stage.prompt_tokens_stddev)
        lengths.append((tokens, int(tokens * cached_share), _drawn(random, output, stage.output_tokens_stddev)))
    arrivals, think_s = [0.0] * (stage.users or 0), 0.0
    if stage.users is None:
        plan = StagePlan(
            index=stage.journal_stage or 0, name="", rate=stage.rate, duration_s=stage.requests.ok / stage.load
        )
        arrivals = list(arrival_offsets(plan, seed or 0))[:count]
    elif stage.mean_concurrency and stage.e2e_ms.mean and stage.mean_concurrency < 0.7 * stage.users:
        think_s = (stage.users / stage.mean_concurrency - 1) * stage.e2e_ms.mean / 1000
    times = (stage.tpot_ms, stage.e2e_ms, stage.ttft_ms)
    tpot, e2e, ttft = (each.p50 if each.mean is None else each.mean for each in times)
    return Measurement(stage, lengths, arrivals, think_s, count, Latencies(tpot, e2e, ttft, stage.ttft_ms.p95))


def _drawn(random: Random, mean: float, stddev: float | None) -> int:
    if not stddev:
        return max(round(mean), 1)
    return max(round(random.gammavariate((mean / stddev) ** 2, stddev**2 / mean)), 1)
