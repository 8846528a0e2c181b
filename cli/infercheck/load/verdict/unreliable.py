"""Names the figures that a stage computed but cannot vouch for, and warns of the reasons."""

from collections.abc import Iterator

from infercheck.load.stats.request_stats import RequestStats
from infercheck.results.base import Notice
from infercheck.results.load import Figures, StageResult
from infercheck.results.metrics import RATES, SLO_BROKEN
from infercheck.results.notice_codes import NoticeCode

REPEATS_HIT_A_CACHE = "the file's prompts were repeated, and hit the server's cache"

_PACE = ("tpot", "itl", "max_stall")
_FROM_OUTPUT_COUNTS = (
    "tpot",
    "output_tokens",
    "output_tokens_mean",
    "output_tokens_per_s",
    "output_tokens_per_s_per_gpu",
    "cost_per_million_output_tokens",
    "tokens_per_event",
    "tokens_per_joule",
)
_FROM_PROMPT_COUNTS = ("prompt_tokens", "prompt_tokens_mean", "prompt_tokens_per_s", "cached_tokens")
_FROM_THE_SLO = ("attainment", "goodput_per_s", SLO_BROKEN)
_TOLERATED_SHARE = 0.05
_FEWEST_BUFFERED_MS = 50


def unreliable_figures(
    figures: Figures, stats: RequestStats, stage: StageResult, slo: set[str], repeats_are_cached: bool
) -> dict[str, str]:
    """Maps each such figure to the reason. `slo` names the latencies that the scenario's `slo` limits."""
    tolerated = _TOLERATED_SHARE * figures.requests.ok
    reasons: dict[str, str] = {}
    if repeats_are_cached:
        reasons |= dict.fromkeys(("ttft", "ttfo", "e2e", "e2e_from_schedule", *RATES), REPEATS_HIT_A_CACHE)
    if stats.tallies.usage_faults["prompt"] > tolerated:
        reasons |= dict.fromkeys(_FROM_PROMPT_COUNTS, "the server's counts of prompt tokens cannot be right")
    if stats.tallies.usage_faults["output"] > tolerated:
        reasons |= dict.fromkeys(_FROM_OUTPUT_COUNTS, "the server's counts of output tokens cannot be right")
    if stats.total("is_undercounted").sum > tolerated:
        reasons |= dict.fromkeys(_FROM_OUTPUT_COUNTS, "the server counts no tokens, and sends several in each event")
    if 0 < stats.total("audio_s").count < figures.requests.ok - tolerated and not stage.parts:
        reasons["audio_seconds_per_s"] = "some of the audio does not state its length"
    if _has_untimed_streams(figures, stats):
        reasons["tpot"] = "most replies hold an unknown number of tokens without text"
    if _buffered(figures, stats, stage):
        reasons |= dict.fromkeys(_PACE, "most streams arrived all at once")
    if limited := sorted(slo & reasons.keys()):
        reasons |= dict.fromkeys(_FROM_THE_SLO, f"the `slo` limits {limited[0]}, and {reasons[limited[0]]}")
    return reasons


def count_warnings(label: str, figures: Figures, stats: RequestStats, stage: StageResult) -> Iterator[Notice]:
    ok = figures.requests.ok
    for faulty, example, consequence in (
        (
            stats.tallies.usage_faults["prompt"],
            stats.tallies.first_usage_faults.get("prompt"),
            "They are left out of the prompt figures.",
        ),
        (
            stats.tallies.usage_faults["output"],
            stats.tallies.first_usage_faults.get("output"),
            "A stream's events were counted instead.",
        ),
    ):
        if faulty:
            yield Notice(
                code=NoticeCode.USAGE_NOT_BELIEVED,
                message=f"{label}: {faulty:,} of {ok:,} replies had a token count that cannot be right, such as "
                f"{example}. {consequence}",
                remedy="Have the server count tokens, or gate on figures that need no counts, such as e2e.",
            )
    if figures.hidden_reasoning_tokens:
        yield Notice(
            code=NoticeCode.HIDDEN_REASONING,
            message=f"{label}: the server counted {figures.hidden_reasoning_tokens:,} reasoning tokens that it did not "
            "send. The wait for the answer includes them, and tpot covers the answer alone.",
            remedy="If replies have no text, raise output_tokens or lower the reasoning effort in workload.extra.",
        )
    if stats.total("is_untimed").sum:
        yield Notice(
            code=NoticeCode.TOKENS_WITHOUT_TEXT,
            message=f"{label}: {stats.total('is_untimed').sum:,.0f} of {ok:,} replies counted tokens that "
            "their text does not hold, so they have no tpot.",
            remedy="The model may reason unseen, or repeat its end-of-text token to fill a forced length.",
        )
    if _buffered(figures, stats, stage):
        yield Notice(
            code=NoticeCode.BUFFERED_STREAM,
            message=f"{label}: {stats.total('is_burst').sum:,.0f} of {stats.total('is_burst').count:,} streams "
            "arrived all at once, so ttft includes the whole generation, and tpot and itl mean nothing.",
            remedy="Turn off response buffering and compression in the proxy (nginx: proxy_buffering off; gzip off).",
        )


def _has_untimed_streams(figures: Figures, stats: RequestStats) -> bool:
    return stats.total("is_untimed").sum > figures.tpot_ms.count


def _buffered(figures: Figures, stats: RequestStats, stage: StageResult) -> bool:
    waited_ms = figures.ttft_ms.p50 or 0
    # A generator that looks away for as long as a stream lasts also sees it all at once.
    long_enough = waited_ms > max(_FEWEST_BUFFERED_MS, 2 * (stage.generator.loop_delay_p99_ms or 0))
    return long_enough and stats.total("is_burst").sum * 2 > stats.total("is_burst").count
