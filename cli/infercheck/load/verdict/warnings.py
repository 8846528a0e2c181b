"""Warnings that a stage measured something other than what its scenario describes."""

from collections.abc import Iterator

from infercheck.load.records.format import RecordedPart
from infercheck.load.stats.cache_reuse import TEMPLATE_TOKENS
from infercheck.load.stats.request_stats import RequestStats
from infercheck.load.verdict.generator_health import (
    NOTICEABLE_MS,
    NOTICEABLE_SHARE,
    generator_remedy,
    kept_users_waiting,
)
from infercheck.load.verdict.unreliable import REPEATS_HIT_A_CACHE
from infercheck.results.base import Notice
from infercheck.results.load import Figures, StageResult
from infercheck.results.notice_codes import NoticeCode

_SHORT_OUTPUT_SHARE = 0.95
_PROMPT_TOLERANCE = 0.02
_TOKEN_TOLERANCE = 2
_ACCIDENTAL_HIT_SHARE = 0.1
_MERGED_TAIL_SHARE = 0.005
"""Enough to move a 99th percentile."""
_FEWEST_MERGED = 100
_SHORT_WINDOW_SHARE = 0.2


def part_warnings(
    label: str, part: RecordedPart, figures: Figures, stats: RequestStats, stage: StageResult
) -> Iterator[Notice]:
    asked, got = figures.asked_output_tokens_mean, figures.output_tokens_mean
    is_whole_count = not (figures.output_tokens_estimated or figures.hidden_reasoning_tokens)
    # Of the user's own requests, only some may ask for a length.
    is_whole_count = is_whole_count and stats.total("asked_output_tokens").count >= stats.total("output_tokens").count
    if stats.total("is_estimated").sum > stats.tallies.usage_faults["output"]:
        yield Notice(
            code=NoticeCode.TOKENS_ESTIMATED,
            message=f"{label}: the server sent no token counts, so each output event was counted as one token.",
            remedy="If an event holds several tokens, throughput reads too low and tpot too high. "
            "Have the server report usage in its streams.",
        )
    elif part.forces_length and is_whole_count and asked and got and got < min(asked * _SHORT_OUTPUT_SHARE, asked - 1):
        yield Notice(
            code=NoticeCode.SHORT_OUTPUTS,
            message=f"{label}: replies averaged {got:,.0f} tokens, not the {asked:,.0f} asked for.",
            remedy="The model stops early or runs out of context, so this load is lighter than the scenario's.",
        )
    asked, got = figures.asked_prompt_tokens_mean, figures.prompt_tokens_mean
    comparable = stats.total("asked_prompt_tokens").count == stats.total("prompt_tokens").count
    if asked and got and comparable and abs(got - asked) > max(_TOKEN_TOLERANCE, asked * _PROMPT_TOLERANCE):
        yield Notice(
            code=NoticeCode.PROMPT_LENGTHS,
            message=f"{label}: the server counted {got:,.0f} tokens per prompt, not the {asked:,.0f} asked for.",
            remedy="No prompt can be shorter than the chat template, and some servers truncate prompts that exceed "
            "their context.",
        )
    if figures.unreliable.get("ttft") == REPEATS_HIT_A_CACHE:
        yield Notice(
            code=NoticeCode.CACHE_HITS,
            message=f"{label}: the file ran out, so {stats.total('is_repeat').sum:,.0f} of {figures.requests.ok:,} "
            "prompts were repeats, which the server's cache made cheaper than new ones.",
            remedy="Use a longer file, or set `workload.unique: true` to make each prompt new. If your real traffic "
            "repeats like this, set `workload.unique: false`.",
        )
    elif not part.shares_prefixes and (share := _accidental_hits(figures, stats, stage)):
        yield Notice(
            code=NoticeCode.CACHE_HITS,
            message=f"{label}: {share:.0%} of prompt tokens came from the server's cache, though no prefix is shared.",
            remedy="This shortens ttft. A long system prompt, or other traffic to the server, can cause it.",
        )


def stage_warnings(stage: StageResult) -> Iterator[Notice]:
    if stage.queue_growth_ms_per_s and stage.sweep is None:
        yield Notice(
            code=NoticeCode.QUEUE_GROWING,
            message=f"{stage.name}: the queue was still growing: each second added "
            f"{stage.queue_growth_ms_per_s:,.0f} ms to the wait, so the latencies depend on the length of the stage.",
            remedy="This rate is above the server's capacity. A capacity search finds the rate that it sustains.",
        )
    if stage.rate_limited:
        yield Notice(
            code=NoticeCode.RATE_LIMITED,
            message=f"{stage.name}: {stage.rate_limited:,} of {stage.requests.total:,} requests were refused with "
            "status 429, so the figures show a rate limit, and perhaps not what the server can do.",
            remedy="Raise the limit for this key, or lower the load.",
        )
    if stage.users and 0 < stage.requests.total < stage.users and not stage.stopped_early:
        yield Notice(
            code=NoticeCode.IDLE_USERS,
            message=f"{stage.name}: only {stage.requests.total:,} of the {stage.users:,} users sent a request.",
            remedy="Give the stage several requests for each user.",
        )
    fastest_s = fastest_reply_s(stage)
    if stage.rate_basis == "window" and fastest_s > _SHORT_WINDOW_SHARE * (stage.duration_s or 0):
        effect = "cannot be trusted" if "requests_per_s" in stage.unreliable else "rest on only a few rounds of replies"
        yield Notice(
            code=NoticeCode.SHORT_WINDOW,
            message=f"{stage.name}: a reply takes {fastest_s:,.2f} s or more and the stage lasted "
            f"{stage.duration_s:g} s, so its rates {effect}.",
            remedy="Make the stage at least 20 times as long as a reply, or give it `requests` instead.",
        )
    health = stage.generator
    if not health.kept_up:
        return
    delay_ms, first_ms = health.loop_delay_p99_ms or 0, stage.ttft_ms.p50 or stage.e2e_ms.p50 or 0
    merged = health.merged_read_share or 0
    stamps_suffer = health.timestamps == "user-space" or merged > NOTICEABLE_SHARE
    if kept_users_waiting(stage):
        reason = (
            f"users spent {health.turnaround_share:.0%} of their time waiting for the load generator, "
            "which lowers the rates"
        )
    elif stamps_suffer and first_ms and delay_ms > max(NOTICEABLE_MS, NOTICEABLE_SHARE * first_ms):
        reason = f"replies were read up to {delay_ms:,.0f} ms late (p99), so the highest latencies are less exact"
    elif merged > _MERGED_TAIL_SHARE and merged * stage.itl_ms.count >= _FEWEST_MERGED:
        reason = (
            f"{merged:.1%} of the tokens were read late, because the load generator was held up, "
            "so the highest ttft, itl and max_stall figures may be too high"
        )
    else:
        return
    yield Notice(code=NoticeCode.GENERATOR_BUSY, message=f"{stage.name}: {reason}.", remedy=generator_remedy(stage))


def fastest_reply_s(stage: StageResult) -> float:
    """The shortest end-to-end latency. Unlike the mean, it includes no time spent in a queue."""
    return min(stage.quantiles_ms.get("e2e", [0])) / 1000


def _accidental_hits(figures: Figures, stats: RequestStats, stage: StageResult) -> float | None:
    if not figures.prompt_tokens:
        return None
    if figures.cached_tokens is not None:
        share = figures.cached_tokens / figures.prompt_tokens
    elif stage.server and not stage.parts:
        share = stage.server.summary.get("prefix_hit_rate", 0)
    else:
        return None
    template_share = TEMPLATE_TOKENS * stats.total("prompt_tokens").count / figures.prompt_tokens
    return share if share > _ACCIDENTAL_HIT_SHARE + template_share else None
