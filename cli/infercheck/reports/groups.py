"""A stage's figures by replica and by prompt length, and what its cache and its SLO did, for every report."""

from collections.abc import Sequence

from infercheck.reports.text import Table, amount, count, figure, percent
from infercheck.results.load import GroupFigures, StageResult

_MOST_BREACHES = 3


def replica_tables(stage: StageResult) -> list[Table]:
    """One from the response header, and one from the metrics pages, as far as each tells several apart."""
    tables = [_of_groups("replica", stage, [each for each in stage.groups if each.by == "replica"]), _of_pages(stage)]
    return [table.without_empty_columns() for table in tables if len(table.rows) > 1]


def length_tables(stage: StageResult) -> list[Table]:
    table = _of_groups("prompt tokens", stage, [each for each in stage.groups if each.by == "prompt_tokens"])
    return [table.without_empty_columns()] if table.rows else []


def _of_groups(title: str, stage: StageResult, groups: Sequence[GroupFigures]) -> Table:
    rows = [
        [each.name, f"{each.requests.total:,}", percent(each.requests.total / (stage.requests.total or 1))]
        + [figure(value) for value in (each.ttft_ms.p50, each.ttft_ms.p95, each.tpot_ms.p50, each.e2e_ms.p95)]
        + [percent(each.error_rate or None)]
        for each in groups
    ]
    return Table([title, "requests", "share", "ttft p50", "ttft p95", "tpot p50", "e2e p95", "errors"], rows)


def _of_pages(stage: StageResult) -> Table:
    rows = [
        [name, *(amount(page.get(key)) for key in ("requests", "output_tokens"))]
        + [figure(page.get(f"{latency}_mean_ms")) for latency in ("ttft", "tpot", "e2e")]
        + [amount(page.get("queue_max")), percent(page.get("prefix_hit_rate"))]
        for name, page in (stage.server.replicas if stage.server else {}).items()
    ]
    return Table(["metrics of", "requests", "tokens", "ttft mean", "tpot mean", "e2e mean", "queue", "cached"], rows)


def cache_summary(stage: StageResult) -> str:
    if (cache := stage.cache) is None:
        return ""
    possible = f"{percent(cache.possible_share)} of prompt tokens could be reused"
    if cache.cached_share is None:
        return f"{possible}; the server does not say how many were"
    return f"{possible}, and {'at most ' * (cache.source == 'ttft')}{percent(cache.cached_share)} were"


def breach_summary(stage: StageResult) -> str:
    spans = [
        f"from {each.start_s:,.1f} s to {f'{each.end_s:,.1f} s' if each.ended else 'the end'} "
        f"({each.missed:,} of {count(each.requests, 'request')} missed it)"
        for each in stage.slo_breaches
    ]
    more = len(spans) - _MOST_BREACHES
    return ", ".join(spans[:_MOST_BREACHES]) + (f", and {count(more, 'more time')}" if more > 0 else "")
