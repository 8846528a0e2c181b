"""Holds what a prefix cache served against the most that it could have."""

import math
from statistics import fmean, median
from typing import NamedTuple

from infercheck.load.stats.percentiles import rank_excess
from infercheck.load.stats.table import RequestTable, Row
from infercheck.results.symptoms import CacheReuse

TEMPLATE_TOKENS = 64
"""A chat template's opening is the same in every prompt, and is cached whatever we send."""

_LEAST_POSSIBLE_SHARE = 0.1
_FEWEST_REQUESTS = 6
_USUAL_LOSS, _LEAST_LOSS = 0.1, 0.15
"""Caches work in blocks, and each replica must see a shared prefix once."""
_LEAST_LOSS_BY_TTFT = 0.4
_LEAST_RISE_MS = 10
_MOST_ROWS = 5000
_LEAST_SHARE_OF_REPEATS = 0.05


class Reuse(NamedTuple):
    figures: CacheReuse
    share: float | None
    """Of the most that was possible."""
    is_poor: bool | None


def cache_reuse(successes: RequestTable, hit_rate: float | None) -> Reuse | None:
    """`hit_rate` is the server's own, if these are all the requests that it got."""
    if not any(tokens >= TEMPLATE_TOKENS for tokens in successes.column("reusable_tokens")):
        return None
    rows = [row for row in _latest(successes) if row.prompt_tokens > 0]
    warm = [row for row in rows if row.reusable_tokens >= TEMPLATE_TOKENS]
    prompts, possible = sum(row.prompt_tokens for row in rows), sum(row.reusable_tokens for row in warm)
    if len(warm) < _FEWEST_REQUESTS or possible < _LEAST_POSSIBLE_SHARE * prompts:
        return None
    figures = CacheReuse(possible_share=round(possible / prompts, 4))
    least_loss = max(_LEAST_LOSS, _USUAL_LOSS + 2 * math.sqrt(_USUAL_LOSS * (1 - _USUAL_LOSS) / len(warm)))
    is_counted = any(not math.isnan(row.cached_tokens) for row in rows)
    if any(row.cached_tokens > 0 for row in rows) or (is_counted and not hit_rate):
        # A server may also reuse its own answers, which must not make up for a prompt that it computed again.
        share = sum(min(row.cached_tokens, row.reusable_tokens) for row in warm if row.cached_tokens > 0) / possible
        figures.source, cached = "usage", sum(row.cached_tokens for row in rows if row.cached_tokens > 0) / prompts
    elif hit_rate is not None:
        figures.source, cached, share = "metrics", hit_rate, min(1.0, hit_rate * prompts / possible)
    elif (loss := _loss_by_ttft(rows, warm)) is None:
        return Reuse(figures, None, None)
    elif loss < _LEAST_LOSS_BY_TTFT:
        return Reuse(figures, None, False)
    else:
        figures.source, cached, share = "ttft", (1 - loss) * possible / prompts, 1 - loss
    figures.cached_share, figures.possible_share = round(cached, 4), round(max(possible / prompts, cached), 4)
    return Reuse(figures, round(share, 4), 1 - share > least_loss)


def _loss_by_ttft(rows: list[Row], warm: list[Row]) -> float | None:
    """The least share of the reusable tokens that was computed again, by how the wait grows with a prompt's history.

    All of a new prompt's wait is put down to its tokens, which overstates what a token costs. So this errs low.
    """
    fresh = [row for row in rows if row.reusable_tokens < TEMPLATE_TOKENS and not math.isnan(row.ttft)]
    if len(fresh) < 3:
        return None
    size, wait_ms = median(row.prompt_tokens for row in fresh), median(row.ttft for row in fresh)
    longer = [row for row in warm if row.prompt_tokens >= 1.5 * size and not math.isnan(row.ttft)]
    if len(longer) < _FEWEST_REQUESTS or not wait_ms:
        return None
    new = [max(size, row.prompt_tokens - row.reusable_tokens) for row in longer]
    scaled_ms = [row.ttft * size / tokens for row, tokens in zip(longer, new, strict=True)]
    if median(scaled_ms) < wait_ms + _LEAST_RISE_MS or rank_excess(scaled_ms, [row.ttft for row in fresh]) < 3:
        return 0
    history = median(row.prompt_tokens / tokens - 1 for row, tokens in zip(longer, new, strict=True))
    return min(1.0, (median(scaled_ms) / wait_ms - 1) / history) if history > 0 else 0


def repeats_hit_a_cache(successes: RequestTable, hit_rate: float | None, did_before: bool) -> bool:
    """Whether a file's prompts, sent again because it ran out, were cheaper for the server than new ones."""
    if sum(successes.column("is_repeat")) <= _LEAST_SHARE_OF_REPEATS * len(successes):
        return False
    repeats = _latest(successes.where(successes.column("is_repeat")))
    firsts = _latest(successes.where(not each for each in successes.column("is_repeat")))
    # What a shared prefix would have saved anyway is no gain from repeating.
    usual = TEMPLATE_TOKENS + max((row.reusable_tokens for row in firsts if row.reusable_tokens > 0), default=0)
    if any(row.cached_tokens > 0 for row in repeats):
        if fmean(row.cached_tokens if row.cached_tokens > 0 else 0 for row in repeats) > usual:
            return True
    elif hit_rate and hit_rate * fmean(row.prompt_tokens if row.prompt_tokens > 0 else 0 for row in repeats) > usual:
        return True
    if not firsts:
        return did_before
    is_long = any(row.prompt_tokens > TEMPLATE_TOKENS for row in firsts)
    again_ms, first_ms = median(map(_first_wait_ms, repeats)), sorted(map(_first_wait_ms, firsts))[len(firsts) // 10]
    return (is_long or len(firsts) >= _FEWEST_REQUESTS) and first_ms > max(2 * again_ms, again_ms + 2 * _LEAST_RISE_MS)


def _first_wait_ms(row: Row) -> float:
    return row.e2e if math.isnan(row.ttft) else row.ttft


def _latest(table: RequestTable) -> list[Row]:
    return [table[position] for position in range(max(0, len(table) - _MOST_ROWS), len(table))]
