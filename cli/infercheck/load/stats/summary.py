"""Turns a set of requests into the figures of a result."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from infercheck.load.stats.percentiles import Samples, nearest_rank
from infercheck.load.stats.request_stats import RequestStats, Total, meets_slo
from infercheck.load.stats.table import RequestTable, defined
from infercheck.results.load import Figures, RequestCounts, StageResult, TurnFigures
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

    def rate_of(self, stats: RequestStats, column: str) -> float | None:
        return ratio(stats.total(column, self.is_window).sum, self.seconds)


def ratio(amount: float, over: float) -> float | None:
    return float(f"{amount / over:.7g}") if over > 0 else None


def summarise(
    name: str,
    stats: RequestStats,
    period: Period,
    slo_ms: Mapping[str, float],
    item_name: str | None,
    with_curves: bool = True,
) -> Figures:
    outcomes = stats.outcomes
    failed = {outcome: outcomes[outcome] for outcome in FAILURE_CLASSES if outcomes[outcome]}
    counts = RequestCounts(
        total=outcomes.total(), ok=outcomes[Outcome.OK], cancelled=outcomes[Outcome.CANCELLED], failed=failed
    )
    figures = Figures(name=name, requests=counts, failures=stats.tallies.failures.by_count())
    figures.finish_reasons, figures.rate_limited = dict(stats.tallies.finishes.most_common()), stats.rate_limited
    if judged := counts.total - counts.cancelled:
        figures.error_rate = sum(failed.values()) / judged
        figures.requests_per_s = period.rate(counts.ok, len(stats.in_window))
        if slo_ms:
            within_slo = sum(meets_slo(row, slo_ms) for row in stats.successes)
            figures.attainment = within_slo / judged
            figures.goodput_per_s = ratio(within_slo, period.seconds)
    if item_name and stats.total("items").sum:
        figures.item_name, figures.items_per_s = item_name, period.rate_of(stats, "items")
    if stats.total("audio_s").sum:
        figures.audio_seconds_per_s = period.rate_of(stats, "audio_s")
    _add_tokens(figures, stats, period)
    for latency in LATENCIES:
        _add_latency(figures, stats, latency, with_curves)
    if stats.batched_streams:
        figures.itl_sample_requests = figures.ttft_ms.count - stats.batched_streams
    if with_curves and len(set(stats.table.column("part"))) == 1:
        _add_blocks(figures, stats)
    return figures


def blocks_of(values: Sequence[float]) -> list[Sequence[float]]:
    count = min(_BLOCKS, len(values))
    edges = [len(values) * block // count for block in range(count + 1)] if count else []
    return [values[start:end] for start, end in pairwise(edges)]


def turn_figures(successes: RequestTable) -> list[TurnFigures]:
    """Empty unless some conversation went past its first turn."""
    turns = successes.column("turn")
    return (
        [_of_turn(int(turn), table) for turn, table in sorted(successes.grouped(turns).items())] if any(turns) else []
    )


def _of_turn(turn: int, table: RequestTable) -> TurnFigures:
    prompt, cached = Total(table.column("prompt_tokens")), Total(table.column("cached_tokens"))
    return TurnFigures(
        turn=turn + 1,
        requests=len(table),
        prompt_tokens_mean=_mean(prompt),
        cached_share=ratio(cached.sum, prompt.sum) if cached.count else None,
        ttft_ms=Samples.of(defined(table.column("ttft"))).distribution(),
        e2e_ms=Samples.of(table.column("e2e")).distribution(),
    )


def add_cost(stage: StageResult, gpus: float | None, gpu_hour_price: float | None) -> None:
    """The whole price is put on the output tokens of successful requests, so failures make them dearer."""
    if gpus and stage.output_tokens_per_s is not None:
        stage.output_tokens_per_s_per_gpu = ratio(stage.output_tokens_per_s, gpus)
        if gpu_hour_price:
            millions_per_hour = stage.output_tokens_per_s * 3600 / 1e6
            stage.cost_per_million_output_tokens = ratio(gpus * gpu_hour_price, millions_per_hour)


def _add_tokens(figures: Figures, stats: RequestStats, period: Period) -> None:
    prompt, output, cached = map(stats.total, ("prompt_tokens", "output_tokens", "cached_tokens"))
    if output.count or (figures.error_rate == 1 and stats.generates):
        figures.output_tokens = int(output.sum)
        figures.output_tokens_per_s = period.rate(output.sum, stats.total("tokens_in_window").sum)
        figures.output_tokens_estimated = stats.total("is_estimated").sum > 0
    if prompt.count:
        figures.prompt_tokens, figures.prompt_tokens_per_s = int(prompt.sum), period.rate_of(stats, "prompt_tokens")
    if cached.count:
        figures.cached_tokens = int(cached.sum)
    figures.hidden_reasoning_tokens = int(stats.total("hidden_reasoning_tokens").sum) or None
    counted = stats.successes.where(tokens > 0 for tokens in stats.successes.column("streamed_tokens"))
    figures.tokens_per_event = ratio(sum(counted.column("streamed_tokens")), sum(counted.column("events")))
    figures.prompt_tokens_mean, figures.prompt_tokens_stddev = _mean(prompt), prompt.stddev
    figures.output_tokens_mean, figures.output_tokens_stddev = _mean(output), output.stddev
    figures.asked_prompt_tokens_mean = _mean(stats.total("asked_prompt_tokens"))
    figures.asked_output_tokens_mean = _mean(stats.total("asked_output_tokens"))


def _mean(total: Total) -> float | None:
    return ratio(total.sum, total.count)


def _add_latency(figures: Figures, stats: RequestStats, latency: str, with_curves: bool) -> None:
    samples = stats.samples(latency)
    setattr(figures, f"{latency}_ms", samples.distribution())
    if with_curves and samples.count and latency not in _UNCHARTED:
        figures.quantiles_ms[latency] = samples.quantiles()


def _add_blocks(figures: Figures, stats: RequestStats) -> None:
    for latency in ("ttft", "ttfa", "tpot", "e2e"):
        if blocks := blocks_of(array("d", defined(stats.successes.column(latency)))):
            for percent in (50, 95):
                figures.blocks[f"{latency}.p{percent}"] = [nearest_rank(block, percent) or 0 for block in blocks]
            figures.blocks[f"{latency}.mean"] = [round(fmean(block), 3) for block in blocks]
