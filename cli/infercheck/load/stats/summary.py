"""Turns running totals into the figures of a result."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from infercheck.load.stats.latency_rows import defined
from infercheck.load.stats.percentiles import nearest_rank
from infercheck.load.stats.request_stats import RequestStats
from infercheck.results.load import Figures, RequestCounts
from infercheck.results.metrics import LATENCIES
from infercheck.results.outcomes import FAILURE_CLASSES, Outcome

_BLOCKS = 10
_UNCHARTED = ("connect", "send_lag")


class Period(NamedTuple):
    """The length of time that rates are divided by."""

    seconds: float
    is_window: bool

    def rate(self, whole_run: float, in_window: float) -> float | None:
        return ratio(in_window if self.is_window else whole_run, self.seconds)


def ratio(amount: float, over: float) -> float | None:
    return float(f"{amount / over:.7g}") if over > 0 else None


def summarise(
    name: str, stats: RequestStats, period: Period, slo_ms: Mapping[str, float], item_name: str | None
) -> Figures:
    outcomes, sums = stats.outcomes, stats.sums
    failed = {outcome: outcomes[outcome] for outcome in FAILURE_CLASSES if outcomes[outcome]}
    counts = RequestCounts(
        total=outcomes.total(), ok=outcomes[Outcome.OK], cancelled=outcomes[Outcome.CANCELLED], failed=failed
    )
    figures = Figures(name=name, requests=counts, failures=stats.failures.by_count())
    figures.finish_reasons = dict(stats.finishes.most_common())
    if judged := counts.total - counts.cancelled:
        figures.error_rate = sum(failed.values()) / judged
        figures.requests_per_s = period.rate(counts.ok, sums.window_requests)
        if slo_ms:
            figures.attainment = sums.within_slo / judged
            figures.goodput_per_s = ratio(sums.within_slo, period.seconds)
    if item_name and sums.items:
        figures.item_name, figures.items_per_s = item_name, period.rate(sums.items, sums.window_items)
    if sums.audio_s:
        figures.audio_seconds_per_s = period.rate(sums.audio_s, sums.window_audio_s)
    _add_tokens(figures, stats, period)
    for latency in LATENCIES:
        _add_latency(figures, stats, latency)
    if sums.batched_streams:
        figures.itl_sample_requests = figures.ttft_ms.count - sums.batched_streams
    if len(stats.rows) == 1:
        _add_blocks(figures, stats)
    return figures


def blocks_of(values: Sequence[float]) -> list[Sequence[float]]:
    count = min(_BLOCKS, len(values))
    edges = [len(values) * block // count for block in range(count + 1)] if count else []
    return [values[start:end] for start, end in pairwise(edges)]


def _add_tokens(figures: Figures, stats: RequestStats, period: Period) -> None:
    sums = stats.sums
    if sums.with_output_tokens or (stats.generates and figures.error_rate == 1):
        figures.output_tokens = sums.output_tokens
        figures.output_tokens_per_s = period.rate(sums.output_tokens, sums.window_output_tokens)
        figures.output_tokens_estimated = sums.with_estimated_tokens > 0
    if sums.with_prompt_tokens:
        figures.prompt_tokens = sums.prompt_tokens
        figures.prompt_tokens_per_s = period.rate(sums.prompt_tokens, sums.window_prompt_tokens)
    if sums.with_cached_tokens:
        figures.cached_tokens = sums.cached_tokens
    figures.hidden_reasoning_tokens = sums.hidden_reasoning_tokens or None
    figures.tokens_per_event = ratio(sums.streamed_tokens, sums.events)
    figures.prompt_tokens_mean = ratio(sums.prompt_tokens, sums.with_prompt_tokens)
    figures.output_tokens_mean = ratio(sums.output_tokens, sums.with_output_tokens)
    figures.prompt_tokens_stddev = _stddev(sums.prompt_tokens, sums.prompt_tokens_squared, sums.with_prompt_tokens)
    figures.output_tokens_stddev = _stddev(sums.output_tokens, sums.output_tokens_squared, sums.with_output_tokens)
    figures.asked_prompt_tokens_mean = ratio(sums.asked_prompt_tokens, sums.with_asked_prompt_tokens)
    figures.asked_output_tokens_mean = ratio(sums.asked_output_tokens, sums.with_asked_output_tokens)


def _stddev(total: int, squares: int, count: int) -> float | None:
    return round(((squares * count - total**2) / (count * (count - 1))) ** 0.5, 3) if count > 1 else None


def _add_latency(figures: Figures, stats: RequestStats, latency: str) -> None:
    samples = stats.samples(latency)
    setattr(figures, f"{latency}_ms", samples.distribution())
    if samples.count and latency not in _UNCHARTED:
        figures.quantiles_ms[latency] = samples.quantiles()


def _add_blocks(figures: Figures, stats: RequestStats) -> None:
    for latency in ("ttft", "ttfa", "tpot", "e2e"):
        if blocks := blocks_of(array("d", defined(stats.rows[0].column(latency)))):
            for percent in (50, 95):
                figures.blocks[f"{latency}.p{percent}"] = [nearest_rank(block, percent) or 0 for block in blocks]
            figures.blocks[f"{latency}.mean"] = [round(fmean(block), 3) for block in blocks]
