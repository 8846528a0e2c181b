"""What each measured request says about the times of an `Engine`, as linear equations. They give the fit its start,
and keep it from explaining the stages' means in a way that single requests contradict."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from infercheck.load.bottleneck.occupancy import paused_streams
from infercheck.load.bottleneck.streams import Fills, Stream
from infercheck.load.planning.least_squares import Equation
from infercheck.load.planning.measurement import Measurement

TIMES = (
    *("step_ms", "per_request_ms", "per_root_request_ms", "per_squared_request_ms", "per_held_token_ms"),
    *("prefill_ms", "free_prefill_ms", "per_prompt_token_ms", "per_token_pair_ms", "latency_ms"),
)
"""The fields of an `Engine` that are the unknowns, in order."""

_MOST_EACH = 60
_TTFT_WEIGHT = 0.5
TTFT_NOISE_MS = 40
"""Added to a ttft before its relative error is taken, since a delayed TCP acknowledgement alone can add this much."""


def equations_of(measurement: Measurement, replicas: int) -> list[Equation]:
    """Each is in relative error, and together they weigh as much as one."""
    if measurement.streams:
        fills = Fills(measurement.streams)
        tpots, ttfts = list(_tpots(measurement, fills, replicas)), list(_ttfts(measurement.streams, fills, replicas))
    else:
        tpots, ttfts = _of_figures(measurement, replicas)
    return [*_weighted(tpots, 1, 0), *_weighted(ttfts, _TTFT_WEIGHT, TTFT_NOISE_MS)]


def _weighted(equations: list[Equation], weight: float, noise_ms: float) -> Iterator[Equation]:
    kept = equations[:: math.ceil(len(equations) / _MOST_EACH) or 1]
    for factors, ms in kept:
        scale = weight / max(ms + noise_ms, 1e-3) / math.sqrt(max(len(kept), 4))
        yield [factor * scale for factor in factors], ms * scale


def _decode(running: float, held: float, replicas: int) -> tuple[float, ...]:
    own = max(running / replicas, 1) if running else 0
    return 1, own, math.sqrt(own), own * own, held * own / (running or 1)


def _prefill(prompt: float, cached: float) -> tuple[float, float]:
    uncached = max(prompt - cached, 1)
    return uncached, uncached * (prompt - uncached / 2)


def _tpots(measurement: Measurement, fills: Fills, replicas: int) -> Iterator[Equation]:
    """A request's time for each token is that of the steps that it was in, with the prompts that they read."""
    streams, occupancy = measurement.streams, measurement.occupancy
    assert occupancy
    areas = [
        [each * (fill.end - fill.start) for each in _decode(fill.running, fill.held_tokens, replicas)]
        for fill in fills.all
    ]
    decode = [list(accumulate(column, initial=0)) for column in zip(*areas, strict=True)]
    by_first = sorted(streams, key=lambda each: each.first)
    firsts, same_step_s = [each.first for each in by_first], min(each.tpot for each in streams) / 2
    new_steps = [1, *(later - earlier > same_step_s for earlier, later in pairwise(firsts))]
    prompts = [(new, -new, *_prefill(each.prompt, each.cached)) for new, each in zip(new_steps, by_first, strict=True)]
    prefill = [list(accumulate(column, initial=0)) for column in zip(*prompts, strict=True)]
    paused = set(paused_streams(streams, occupancy.prefill_s_per_token))
    for stream in streams:
        if stream.output < 4 or stream.last <= stream.first or stream in paused:
            continue
        start, end = fills.index_at(stream.first), fills.index_at(math.nextafter(stream.last, 0)) + 1
        factors = [(sums[end] - sums[start]) / (stream.last - stream.first) for sums in decode]
        start, end = bisect_right(firsts, stream.first + same_step_s), bisect_right(firsts, stream.last + same_step_s)
        factors += [(sums[end] - sums[start]) / (stream.output - 1) / replicas for sums in prefill]
        yield [*factors, 0], stream.tpot * 1000


def _ttfts(streams: Sequence[Stream], fills: Fills, replicas: int) -> Iterator[Equation]:
    """Of the requests that found room, and had no other prompt read before theirs or beside it."""
    most = max((fill.running for fill in fills.all), default=0)
    others_started = -math.inf
    for stream, following in zip(streams, [*streams[1:], None], strict=True):
        fill = fills.at(stream.sent)
        is_alone = others_started <= stream.sent and (following is None or following.sent >= stream.first)
        others_started = max(others_started, stream.first)
        if is_alone and fill.running <= most / 2:
            # It waits half a step for the one under way.
            steps = 1.5 if fill.running else 1
            decode = [steps * each for each in _decode(fill.running, fill.held_tokens, replicas)]
            yield [*decode, 1, -1, *_prefill(stream.prompt, stream.cached), 1], stream.ttft * 1000


def mean_running(measurement: Measurement) -> float:
    """Of the requests in flight, the share that is past its first token."""
    stage, (tpot, _, ttft, _) = measurement.stage, measurement.latencies
    streaming_ms = (tpot or 0) * (mean_lengths(measurement)[2] - 1)
    if stage.users is None:
        return (stage.requests_per_s or stage.load) * streaming_ms / 1000
    return stage.users * streaming_ms / max(streaming_ms + (ttft or 0) + measurement.think_s * 1000, 1e-3)


def mean_lengths(measurement: Measurement) -> list[float]:
    return [sum(column) / len(column) for column in zip(*measurement.lengths, strict=True)]


def _of_figures(measurement: Measurement, replicas: int) -> tuple[list[Equation], list[Equation]]:
    prompt, cached, output = mean_lengths(measurement)
    tpot, _, ttft, _ = measurement.latencies
    running = mean_running(measurement) + (measurement.stage.users is None)
    decode, prefill = _decode(running, running * (prompt + output / 2), replicas), (1, -1, *_prefill(prompt, cached))
    starts_per_step = max(running / replicas - 1, 0) / output
    tpots: list[Equation] = [([*decode, *(each * starts_per_step for each in prefill), 0], tpot)] if tpot else []
    is_light = ttft and running / replicas < 5 and ttft < (tpot or 0) * output / 4
    return tpots, [([*decode, *prefill, 1], ttft)] if ttft and is_light else []
