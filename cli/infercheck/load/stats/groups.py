"""Divides a stage's requests by replica, prompt length or turn."""

import math
from array import array
from collections.abc import Mapping, Sequence

from infercheck.load.stats.request_stats import RequestStats
from infercheck.load.stats.summary import Period, summarise
from infercheck.load.stats.table import RequestTable, defined
from infercheck.results.gates import compares
from infercheck.results.load import Figures, GroupFigures, StageResult
from infercheck.results.scopes import Scope

_SHORTEST_BAND = 128
_LEAST_SPREAD = 2
"""Prompts are shown by length if the longest is this many times the shortest."""


def keys_of(table: RequestTable, scope: Scope) -> Sequence[float]:
    """For each request, the number that it is grouped by. NaN if that is unknown, as it often is for a failure."""
    if scope.by == "turn":
        return array("d", (turn + 1 for turn in table.column("turn")))
    if scope.by == "replica":
        return table.column("replica_number") if table.replicas() else [math.nan] * len(table)
    lengths = zip(table.column("prompt_tokens"), table.column("asked_prompt_tokens"), strict=True)
    return array("d", (asked if math.isnan(counted) else counted for counted, asked in lengths))


def groups_of(table: RequestTable, scope: Scope) -> dict[str, RequestTable]:
    keys = keys_of(table, scope)
    if scope.comparison:
        operator, limit = scope.comparison
        chosen = table.where(compares(key, operator, limit) for key in keys)
        return {f"{operator} {limit:,}".removeprefix("== "): chosen} if len(chosen) else {}
    known = table.where(not math.isnan(key) for key in keys)
    numbers = map(_band if scope.by == "prompt_tokens" else int, defined(keys))
    named = {_name(table, scope, number): group for number, group in sorted(known.grouped(numbers).items())}
    names = sorted(named) if scope.by == "replica" else named
    return {name: named[name] for name in names if scope.name in (None, name)}


def figures_of(name: str, stats: RequestStats, stage: StageResult, slo_ms: Mapping[str, float]) -> Figures:
    """A group's rates are its share of the stage's."""
    seconds = stage.requests.ok / stage.requests_per_s if stage.requests_per_s else 0
    figures = summarise(name, stats, Period(seconds, is_window=False), slo_ms, stage.item_name, with_curves=False)
    figures.unreliable = dict(stage.unreliable)
    return figures


def reported_groups(table: RequestTable, stage: StageResult, slo_ms: Mapping[str, float]) -> list[GroupFigures]:
    groups = []
    if table.replicas():
        groups += [("replica", *group) for group in groups_of(table, Scope("replica")).items()]
    lengths = set(defined(keys_of(table, Scope("prompt_tokens"))))
    if lengths and max(lengths) >= _LEAST_SPREAD * min(lengths) and _band(max(lengths)) > _band(min(lengths)):
        groups += [("prompt_tokens", *group) for group in groups_of(table, Scope("prompt_tokens")).items()]
    return [
        GroupFigures.model_validate({"by": by, **dict(figures_of(name, RequestStats(group, math.inf), stage, slo_ms))})
        for by, name, group in groups
    ]


def _band(tokens: float) -> int:
    """The power of two at which it ends."""
    return max(_SHORTEST_BAND, 1 << (int(tokens) - 1).bit_length())


def _name(table: RequestTable, scope: Scope, number: int) -> str:
    if scope.by == "replica":
        return table.replicas()[number]
    if scope.by == "turn":
        return str(number)
    return f"up to {number}" if number == _SHORTEST_BAND else f"{number // 2 + 1:,} to {number:,}"
