"""What one stage's requests show of the engine: who waited, for what, and how full it was meanwhile."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, linear_regression, median, pstdev

from infercheck.load.bottleneck.streams import Fill, Fills, Stream, union, weighted_quantile
from infercheck.load.stats.table import defined

_STEPS_TO_START = 3
"""A request that is admitted at once waits for the step under way, and takes one or two of its own."""
_JITTER_S = 0.02
_BURST_LOOKAHEAD = 8
_STALL_STEPS = 6
_MOST_STALLS_EXAMINED = 40
_FEWEST_TO_PACE = 4
_LEAST_SIZE_SPREAD = 0.02
_PREFILL_FILLS_THE_WAIT = 0.75
_PREFILL_IN_EVERY_STEP = 0.5


@dataclass(frozen=True)
class Queue:
    """The times at which some request had waited longer than starting takes."""

    share: float
    """Of the requests."""
    waiting: float
    running: int
    """The most that ran at once for more than a moment."""
    usual_running: float
    whole_tokens: float
    """What the running requests usually add up to, prompts and whole answers."""
    is_for_room: bool
    """The requests waited for others to end, while the engine had time to read their prompts."""
    size_effect: float | None
    """How the number running follows their size: -1 if their tokens are limited, 0 if their number is.

    None if the sizes hardly varied.
    """


@dataclass(frozen=True)
class Occupancy:
    running: float
    """On average, while any ran."""
    often_running: int
    """Reached for a tenth of the time. Unlike the most, it is not raised by a stream whose end was read late."""
    most_running: int
    most_whole_tokens: int
    most_held_tokens: float
    prompt_tokens: float
    output_tokens: float
    ttft_s: float
    tpot_s: float
    prefill_s_per_token: float
    prompt_tokens_per_s: float
    """Uncached ones, while the engine had work."""
    queue: Queue | None
    paused: int
    """Streams that stood still while the others went on, as after a preemption."""
    start_interval_s: float | None
    """Set if requests were let in one by one at a fixed pace, whether or not others had ended."""

    @property
    def tokens(self) -> float:
        return self.prompt_tokens + self.output_tokens


def occupancy_of(streams: Sequence[Stream], mean_running: float = 0) -> Occupancy | None:
    """`mean_running` is of the whole stage. Streams that are only a part of it seem fewer where that part was cut."""
    if not streams:
        return None
    fills = Fills(streams)
    busy = [fill for fill in fills.all if fill.running]
    # Streams that end and begin in one step may seem to overlap, by the order in which they were read.
    tpot_s = median(each.tpot for each in streams)
    lasting = [fill for fill in busy if fill.end - fill.start > tpot_s / 2] or busy
    per_token_s = _prefill_s_per_token(streams)
    start_s = min(each.ttft for each in streams) + _STEPS_TO_START * tpot_s + _JITTER_S
    overdue = [
        (due, each) for each in streams if each.first > (due := each.sent + start_s + _read_s(each, per_token_s))
    ]
    working_s = sum(end - start for start, end in union((each.sent, each.last) for each in streams))
    busy_s = sum(fill.end - fill.start for fill in busy)
    often_running = int(weighted_quantile(((fill.running, fill.end - fill.start) for fill in busy), 0.9))
    return Occupancy(
        running=max(mean_running, sum(fill.running * (fill.end - fill.start) for fill in busy) / busy_s if busy else 1),
        often_running=often_running,
        most_running=max((fill.running for fill in lasting), default=1),
        most_whole_tokens=max([*(fill.whole_tokens for fill in lasting), *(each.tokens for each in streams)]),
        most_held_tokens=max([*(fill.held_tokens for fill in lasting), *(each.tokens for each in streams)]),
        prompt_tokens=fmean(each.prompt for each in streams),
        output_tokens=fmean(each.output for each in streams),
        ttft_s=median(each.ttft for each in streams),
        tpot_s=tpot_s,
        prefill_s_per_token=per_token_s,
        prompt_tokens_per_s=sum(each.uncached for each in streams) / max(working_s, 1e-6),
        queue=_queue(streams, overdue, fills, per_token_s, tpot_s, often_running) if len(overdue) > 1 else None,
        paused=len(paused_streams(streams, per_token_s)),
        start_interval_s=_start_interval_s(streams, [each for _, each in overdue]),
    )


def _read_s(stream: Stream, per_token_s: float) -> float:
    return stream.uncached * per_token_s


def _prefill_s_per_token(streams: Sequence[Stream]) -> float:
    """The best pace that was seen: of prompts that were sent and read within one stretch of time."""
    paces = []
    by_first = sorted(streams, key=lambda each: each.first)
    for at in range(len(by_first)):
        tokens, earliest = 0, math.inf
        best = math.inf
        for each in by_first[at : at + _BURST_LOOKAHEAD] if at else by_first:
            tokens, earliest = tokens + each.uncached, min(earliest, each.sent)
            best = min(best, (each.first - earliest) / tokens)
        paces.append(best)
    return min(paces)


def _queue(
    streams: Sequence[Stream],
    overdue: list[tuple[float, Stream]],
    fills: Fills,
    per_token_s: float,
    tpot_s: float,
    full: int,
) -> Queue:
    spans = union((due, each.first) for due, each in overdue)
    queued_s = sum(end - start for start, end in spans)
    during = [
        (fill, min(fill.end, end) - max(fill.start, start))
        for start, end in spans
        for fill in fills.all[max(fills.index_at(start), 0) : fills.index_at(end) + 1]
        if fill.running and min(fill.end, end) > max(fill.start, start)
    ]
    ends = sorted(each.last for each in streams)
    # An end just before a first token is too late to have made room for it.
    saw_an_end = [each for _, each in overdue if bisect_left(ends, each.first) > bisect_left(ends, each.sent)]
    reading = sum(_read_s(each, per_token_s) for _, each in overdue) / (
        queued_s + sum(_read_s(each, per_token_s) for each in _first_of_each(spans, overdue))
    )
    every_step_reads = tpot_s > 0.6 * median([*defined(each.longest_gap for each in streams)] or [math.inf])
    is_for_prefill = reading > (_PREFILL_IN_EVERY_STEP if every_step_reads else _PREFILL_FILLS_THE_WAIT)
    running = [(fill.running, seconds) for fill, seconds in during]
    usual = weighted_quantile(running, 0.5)
    return Queue(
        share=len(overdue) / len(streams),
        waiting=sum(each.first - due for due, each in overdue) / queued_s,
        running=int(weighted_quantile(running, 0.9)),
        usual_running=usual,
        whole_tokens=weighted_quantile(((fill.whole_tokens, seconds) for fill, seconds in during), 0.75),
        is_for_room=not is_for_prefill and 2 * len(saw_an_end) >= len(overdue) and usual >= 0.66 * full > 0,
        size_effect=_size_effect(during, tpot_s),
    )


def _first_of_each(spans: list[tuple[float, float]], overdue: list[tuple[float, Stream]]) -> list[Stream]:
    """The reading of these may have begun before they counted as overdue."""
    starts = {start for start, _ in spans}
    return [each for due, each in overdue if due in starts]


def _size_effect(during: list[tuple[Fill, float]], tpot_s: float) -> float | None:
    # Just before a request ends, the engine is as full as it gets.
    peaks = [
        fill
        for (fill, seconds), (after, _) in pairwise(during)
        if after.running < fill.running and seconds > tpot_s / 2
    ]
    sizes = [math.log(fill.whole_tokens / fill.running) for fill in peaks]
    if len(peaks) < 8 or pstdev(sizes) < _LEAST_SIZE_SPREAD:
        return None
    counts = [math.log(fill.running) for fill in peaks]
    slope, intercept = linear_regression(sizes, counts)
    scatter = pstdev(count - slope * size - intercept for size, count in zip(sizes, counts, strict=True))
    # Successive peaks hold mostly the same requests.
    independent = max(len(peaks) / math.sqrt(fmean(fill.running for fill in peaks)), 2)
    return slope if scatter / pstdev(sizes) / math.sqrt(independent) < 0.3 else None


def paused_streams(streams: Sequence[Stream], per_token_s: float) -> list[Stream]:
    """Reading a prompt or a pause of the whole server holds up every stream. A preemption holds up only its own."""
    tpot_s = median(each.tpot for each in streams)
    least_s = _STALL_STEPS * tpot_s + 2 * per_token_s * max(each.uncached for each in streams) + _JITTER_S
    stalled = [each for each in streams if each.longest_gap > least_s]
    paused = []
    for stream in heapq.nlargest(_MOST_STALLS_EXAMINED, stalled, key=lambda each: each.longest_gap):
        half = stream.longest_gap / 2
        others = union(
            (max(each.first, stream.first), min(each.last, stream.last))
            for each in streams
            if each.longest_gap < half and each.first < stream.last and each.last > stream.first
        )
        edges = [stream.first, *(edge for span in others for edge in span), stream.last]
        if max(end - start for start, end in zip(edges[::2], edges[1::2], strict=True)) < 0.9 * stream.longest_gap:
            paused.append(stream)
    return paused


def _start_interval_s(streams: Sequence[Stream], overdue: list[Stream]) -> float | None:
    if len(overdue) < max(_FEWEST_TO_PACE, len(streams) / 2):
        return None
    starts = sorted(each.first for each in overdue)
    intervals = [later - earlier for earlier, later in pairwise(starts)]
    usual = median(intervals)
    is_even = sum(abs(each - usual) < usual / 4 for each in intervals) >= 0.9 * len(intervals)
    # One slot also starts its requests evenly, but only as each ends. So does an engine that reads prompts in turn.
    early = bisect_right(starts, min(each.last for each in streams))
    is_idle_between = usual > 1.5 * median(
        each.last - each.first + min(s.ttft for s in streams[:8]) for each in overdue[:50]
    )
    is_own_pace = (early >= 2 or is_idle_between) and usual > 2 * min(each.ttft for each in streams)
    return usual if is_even and is_own_pace else None
