"""Looks for uneven replicas, a cache that goes unused, and a server that gets worse, and says what it found."""

from collections import Counter
from collections.abc import Iterator, Sequence

from infercheck.load.plan import StagePlan
from infercheck.load.records.format import RunHeader
from infercheck.load.stats import replicas
from infercheck.load.stats.cache_reuse import TEMPLATE_TOKENS, cache_reuse
from infercheck.load.stats.over_time import degradation, settled_requests
from infercheck.load.stats.request_stats import RequestStats
from infercheck.load.stats.table import RequestTable, defined
from infercheck.results.base import Notice
from infercheck.results.load import StageResult
from infercheck.results.notice_codes import NoticeCode

_FEWEST_CHOICES = 20
_FEWEST_REQUESTS = 10
_BALANCE = (
    "Check the router's policy and its list of healthy replicas. If it balances connections and not requests, "
    "`reuse_connections: false` spreads the load."
)
_SOURCES = {"usage": "", "metrics": ", by its metrics", "ttft": " at most, to judge by the time to the first token"}


def find_symptoms(
    stage: StageResult, header: RunHeader, plan: StagePlan, whole: RequestStats, parts: Sequence[RequestStats]
) -> list[Notice]:
    """Fills in the stage's figures about them, and returns the warnings."""
    warnings = [*_uneven_replicas(stage, header, plan, parts), *_cache_not_reused(stage, whole)]
    warnings += _degrading(stage, plan, parts)
    stage.warned |= {warning.code: True for warning in warnings}
    return warnings


def _uneven_replicas(
    stage: StageResult, header: RunHeader, plan: StagePlan, parts: Sequence[RequestStats]
) -> Iterator[Notice]:
    slower: list[replicas.Slower] = []
    skews: list[replicas.Skewed | None] = []
    for stats in parts:
        names, numbers = stats.table.replicas(), Counter(defined(stats.table.column("replica_number")))
        if len(numbers) > 1 and numbers.total() >= _FEWEST_REQUESTS and names:
            slower += replicas.slower_by_header(stats.successes)
            loads = {names[int(number)]: float(count) for number, count in numbers.items()}
            skews.append(replicas.skewed(loads, _choices(stats.table, plan)))
    # The pages of different models are no replicas of each other.
    if stage.server and len({(part.url, part.model) for part in header.parts}) == 1:
        pages = replicas.serving_pages(stage.server.replicas, stage.requests.ok)
        if (loads := replicas.loads_by_pages(pages)) and stage.requests.ok >= _FEWEST_REQUESTS:
            slower += () if skews or len(parts) > 1 else replicas.slower_by_pages(pages, parts[0].successes)
            skews.append(replicas.skewed(loads, sum(_choices(stats.successes, plan) for stats in parts)))
    if skews:
        stage.warned[NoticeCode.UNEVEN_REPLICAS] = False
    if slow := max(slower, key=lambda each: each.own_ms / each.others_ms, default=None):
        message = (
            f"replica {slow.replica} is {slow.own_ms / slow.others_ms:.1f} times as slow as the others: its "
            f"{slow.latency} is {_ms(slow.own_ms)}, against {_ms(slow.others_ms)}."
        )
        remedy = "Compare its GPU, its clocks, its settings and its load with theirs, or restart it."
    elif skew := next(filter(None, skews), None):
        message = (
            f"replica {skew.replica} got {skew.share:.0%} of the load, and an even share is {1 / skew.replicas:.0%}."
        )
        remedy = _BALANCE
    elif header.replica_header and not skews and len(names := parts[0].table.replicas()) == 1:
        if sum(_choices(stats.table, plan) for stats in parts) < _FEWEST_CHOICES:
            return
        message, remedy = f"every answer came from one replica, {names[0]}, by {header.replica_header}.", _BALANCE
    else:
        return
    yield Notice(code=NoticeCode.UNEVEN_REPLICAS, message=f"{stage.name}: {message}", remedy=remedy)


def _choices(table: RequestTable, plan: StagePlan) -> int:
    """The requests that began a conversation. In a log, only their prompts show which those are."""
    if plan.arrivals == "trace":
        return sum(not tokens >= TEMPLATE_TOKENS for tokens in table.column("reusable_tokens"))
    return table.column("turn").count(0)


def _cache_not_reused(stage: StageResult, whole: RequestStats) -> Iterator[Notice]:
    reuse = cache_reuse(whole.successes, stage.server.summary.get("prefix_hit_rate") if stage.server else None)
    if reuse is None:
        return
    cache = stage.cache = reuse.figures
    stage.cache_reuse = reuse.share
    if reuse.is_poor is not None:
        stage.warned[NoticeCode.CACHE_NOT_REUSED] = False
    if reuse.is_poor and cache.source:
        yield Notice(
            code=NoticeCode.CACHE_NOT_REUSED,
            message=f"{stage.name}: the cache served {cache.cached_share:.0%} of the prompt tokens"
            f"{_SOURCES[cache.source]}, where it could have served {cache.possible_share:.0%}.",
            remedy="With several replicas, route by prefix or by session, not in turn. With one, turn prefix caching "
            "on, or give the KV cache more memory.",
        )


def _degrading(stage: StageResult, plan: StagePlan, parts: Sequence[RequestStats]) -> Iterator[Notice]:
    found = []
    for figures, stats in zip(stage.parts or [stage], parts, strict=True):
        if settled := settled_requests(stats.successes, plan):
            stage.warned[NoticeCode.DEGRADING] = False
            if worsening := degradation(settled, is_open_loop=plan.users is None):
                worsening.part = figures.name if stage.parts else None
                found.append(worsening)
    if stage.queue_growth_ms_per_s or not stage.generator.kept_up:
        # A queue that grows has its own warning, and says nothing of whether the server got worse.
        stage.warned.pop(NoticeCode.DEGRADING, None)
        return
    if (worst := max(found, key=lambda each: each.to_ms / each.from_ms, default=None)) is None:
        return
    stage.degradation = worst
    grown = [_growth(name, *values) for name, values in (stage.server.growth if stage.server else {}).items()]
    yield Notice(
        code=NoticeCode.DEGRADING,
        message=f"{stage.name}: under a steady load, {worst.latency}{f' of {worst.part}' if worst.part else ''} rose "
        f"by {worst.to_ms / worst.from_ms - 1:.0%}, from {_ms(worst.from_ms)} to {_ms(worst.to_ms)}, which is "
        f"{_ms(worst.slope_ms_per_min)} a minute." + (f" On the server, {'; '.join(grown[:3])}." if grown else ""),
        remedy="Look for a leak, a cache that grows without limit, or a GPU that throttles as it heats. A longer "
        "stage shows whether it levels off.",
    )


def _growth(name: str, first: float, last: float) -> str:
    if name.endswith("_bytes") and last >= 2**20:
        return f"{name} grew from {first / 2**20:,.0f} to {last / 2**20:,.0f} MiB"
    return f"{name} grew from {first:,.6g} to {last:,.6g}"


def _ms(value: float) -> str:
    return f"{value:,.0f} ms" if value >= 100 else f"{value:.3g} ms"
