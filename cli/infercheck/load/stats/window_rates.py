"""Corrects the rates of a timed stage for the time that an idle server needs to deliver its first replies."""

from array import array
from collections.abc import Sequence
from statistics import fmean, linear_regression, variance
from typing import NamedTuple

from infercheck.load.stats.request_stats import RequestStats
from infercheck.load.stats.summary import ratio
from infercheck.results.load import Figures, StageResult
from infercheck.results.metrics import RATES
from infercheck.results.outcomes import Outcome

_RATES_OF_TOTALS = {
    "output_tokens_per_s": "output_tokens",
    "prompt_tokens_per_s": "prompt_tokens",
    "items_per_s": "items",
    "audio_seconds_per_s": "audio_s",
}
_RATES = ("requests_per_s", *_RATES_OF_TOTALS, "goodput_per_s")
_FEWEST_REQUESTS = 4
_FEWEST_FOR_WHOLE_RUN = 3
_EDGE_SHARE = 0.2
_NEGLIGIBLE_BACKLOG = 0.01
"""As a share of the window."""
_NEGLIGIBLE_FAILURES = 0.05
_TOO_SHORT = "the stage was too short for its replies to show a steady rate"
_LONGEST_FILLING_SHARE = 0.5
"""If the first reply takes more of the window than this, the rest is too short to show a steady rate."""


class SteadyRate(NamedTuple):
    requests_per_s: float
    kept_up: bool
    """All successes count, as when an open loop was answered as fast as it was sent."""


def correct_rates(
    stage: StageResult, part_stats: Sequence[RequestStats], window_s: float, busy_s: float | None
) -> None:
    """Replaces the stage's plain rates, which divide what ended within the window by the whole window.

    `busy_s` is the length of a closed loop with its drain, if all its users were busy for nearly all of that time.
    """
    measured = [name for name in _RATES if getattr(stage, name) is not None]
    uncounted = 0
    for figures, stats in zip(stage.parts or [stage], part_stats, strict=True):
        if steady := _steady_rate(stats, window_s, stage.users is None, bool(stage.queue_growth_ms_per_s)):
            _apply(steady, figures, stats)
        elif not (late := len(stats.successes) - len(stats.in_window)):
            continue
        elif busy_s and len(stats.successes) >= _FEWEST_FOR_WHOLE_RUN and not stats.outcomes[Outcome.UNFINISHED]:
            _apply(SteadyRate(len(stats.successes) / busy_s, kept_up=True), figures, stats)
        else:
            uncounted += late
            figures.unreliable |= dict.fromkeys(RATES, _TOO_SHORT)
    if uncounted > _NEGLIGIBLE_FAILURES * stage.requests.ok:
        stage.unreliable |= dict.fromkeys(RATES, _TOO_SHORT)
    for name in measured if stage.parts else ():
        setattr(stage, name, ratio(sum(getattr(part, name) or 0 for part in stage.parts), 1))


def _apply(steady: SteadyRate, figures: Figures, stats: RequestStats) -> None:
    replies = len(stats.successes if steady.kept_up else stats.in_window)
    figures.requests_per_s = ratio(steady.requests_per_s, 1)
    for name, column in _RATES_OF_TOTALS.items():
        if (plain := getattr(figures, name)) is not None:
            total = stats.total(column, in_window=not steady.kept_up).sum
            setattr(figures, name, max(plain, ratio(total * steady.requests_per_s, replies) or 0))
    if figures.goodput_per_s:
        # Goodput counts the successes of the drain too, which a server that fell behind did not deliver in time.
        figures.goodput_per_s = min(figures.goodput_per_s, figures.requests_per_s or 0)


def _steady_rate(stats: RequestStats, window_s: float, is_open_loop: bool, queue_grew: bool) -> SteadyRate | None:
    """The successes a second once the server had filled. None if the stage is too short to tell."""
    rows, unfinished = stats.successes, stats.outcomes[Outcome.UNFINISHED]
    latencies_ms = rows.column("e2e_from_schedule")
    ends_s = array("d", (at + ms / 1000 for at, ms in zip(rows.column("scheduled_s"), latencies_ms, strict=True)))
    in_window = array("d", sorted(end_s for end_s in ends_s if end_s < window_s))
    if len(ends_s) < _FEWEST_REQUESTS or not in_window or in_window[0] > _LONGEST_FILLING_SHARE * window_s:
        return None
    # A server that sheds load keeps its latency level with a full queue, and empties that queue in the drain.
    sheds_load = stats.outcomes.total() - stats.outcomes[Outcome.CANCELLED] > (1 + _NEGLIGIBLE_FAILURES) * len(ends_s)
    if is_open_loop and not (sheds_load or queue_grew or _fell_behind(latencies_ms, window_s)):
        return SteadyRate(len(ends_s) / window_s, kept_up=True)
    if in_window[0] == in_window[-1]:
        return None
    # Replies that end in waves make a plain count too high or too low by up to one wave; the slope is not misled.
    slope = linear_regression(in_window, range(len(in_window))).slope
    highest = min(len(in_window) / (window_s - in_window[0]), (len(ends_s) + unfinished) / window_s)
    return SteadyRate(max(len(in_window) / window_s, min(slope, highest)), kept_up=False)


def _fell_behind(latencies_ms: Sequence[float], window_s: float) -> bool:
    """Whether the last requests waited longer than the first, by more than chance explains."""
    size = max(2, int(len(latencies_ms) * _EDGE_SHARE))
    first, last = latencies_ms[:size], latencies_ms[-size:]
    chance_ms = 2 * ((variance(first) + variance(last)) / size) ** 0.5
    return bool(fmean(last) - fmean(first) > chance_ms + _NEGLIGIBLE_BACKLOG * window_s * 1000)
