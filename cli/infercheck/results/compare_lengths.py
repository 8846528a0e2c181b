"""Compares the lengths of prompts and answers. A server that does less work is not a faster server."""

import math
from collections.abc import Iterator
from statistics import NormalDist

from infercheck.results.base import Notice
from infercheck.results.load import Change, Figures, LoadResult
from infercheck.results.notice_codes import NoticeCode

OUTPUT_LENGTH, PROMPT_LENGTH, TEMPLATE_LENGTH = "output_tokens_mean", "prompt_tokens_mean", "template_tokens"

_TEMPLATE_ERROR_TOKENS = 4
"""Calibration fits a line through two prompts, so two runs can differ by this much."""
_EXACT_SHARE = 0.01


def length_noise(before: Figures, after: Figures, metric: str, chance: float) -> float | None:
    """By how many tokens the two means can differ by chance."""
    asked_before, asked_after = (getattr(figures, f"asked_{metric}") for figures in (before, after))
    if asked_before and asked_after and abs(getattr(before, metric) / asked_before - 1) < _EXACT_SHARE:
        # The baseline got the lengths that it asked for, so only what the runs asked for differs by chance.
        return float(abs(asked_after - asked_before))
    name = metric.replace("_mean", "_stddev")
    known = [stddev for figures in (before, after) if (stddev := getattr(figures, name)) is not None]
    if not known:
        return None
    error = math.hypot(known[0] / math.sqrt(before.requests.ok), known[-1] / math.sqrt(after.requests.ok))
    return float(-NormalDist().inv_cdf(chance) * error)


def template_changes(baseline: LoadResult, current: LoadResult, min_effect: float) -> Iterator[tuple[Change, Notice]]:
    """Calibration sends fewer words when the template grows, so no latency shows what real prompts will pay."""
    for index, (before, after) in enumerate(zip(baseline.targets, current.targets, strict=False)):
        if before.template_tokens is None or after.template_tokens is None or not current.stages:
            continue
        growth = after.template_tokens - before.template_tokens
        if abs(growth) <= _TEMPLATE_ERROR_TOKENS:
            continue
        stage = current.stages[0]
        figures = stage.parts[index] if stage.parts else stage
        matters = growth > min_effect * (figures.asked_prompt_tokens_mean or 0)
        change = Change(
            stage=0,
            metric=TEMPLATE_LENGTH,
            part=figures.name if stage.parts else None,
            baseline=round(before.template_tokens),
            current=round(after.template_tokens),
            relative=growth / before.template_tokens if before.template_tokens >= 1 else None,
            noise=None,
            judgement="regression" if matters else "unknown",
            note="longer template" if growth > 0 else "shorter template",
        )
        message = (
            f"The server now adds {change.current:,.0f} tokens to every prompt for {after.model}, and added "
            f"{change.baseline:,.0f} in the baseline. Synthetic prompts were resized to keep their total length, "
            "so the latencies do not show this."
        )
        remedy = "Check whether the chat template or a default system prompt has changed."
        yield change, Notice(code=NoticeCode.TEMPLATE_CHANGED, message=message, remedy=remedy)
