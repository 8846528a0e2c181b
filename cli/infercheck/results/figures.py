"""Looks up a figure of a stage by its name. Gates, rankings, trends and comparisons all read figures here."""

import math
from fractions import Fraction

from infercheck.results.gates import Gate
from infercheck.results.load import Distribution, Figures, RequestCounts, ServerMetrics, StageResult
from infercheck.results.metrics import ERROR_RATE_WITHOUT_429, LATENCIES, LONGEST_OUTAGE, SLO_BROKEN
from infercheck.results.scopes import Scope


def figure(figures: Figures, name: str, as_share: bool = False) -> float | None:
    """None if the stage, or the part of it, has no such figure. `as_share` divides a count by the requests."""
    family, _, detail = name.partition(".")
    counts = figures.requests
    if family == "server":
        server = getattr(figures, "server", None)
        return server.summary.get(detail) if server else None
    if family == "warnings":
        found = getattr(figures, "warned", {}).get(detail)
        return None if found is None else int(found)
    if not counts.total:
        # A replica's own page can show that it got nothing.
        return 0 if family == "requests" and figure(figures, "server.requests") == 0 else None
    if name == ERROR_RATE_WITHOUT_429:
        judged = counts.total - counts.cancelled
        return (sum(counts.failed.values()) - figures.rate_limited) / judged if judged else None
    if family in LATENCIES:
        return _latency(figures, family, detail)
    if family in ("failed", "finish"):
        tally = counts.failed if family == "failed" else figures.finish_reasons
        judged = counts.total - counts.cancelled
        if not judged or (family == "finish" and not tally):
            return None
        count = tally.get(detail, 0) if detail else sum(tally.values())
        return count / judged if as_share else count
    field = f"{name}_ms" if name in (LONGEST_OUTAGE, SLO_BROKEN) else name
    value: float | None = getattr(counts, detail) if family == "requests" else getattr(figures, field, None)
    return value


def reliable_figure(figures: Figures, name: str) -> float | None:
    return None if why_unreliable(figures, name) else figure(figures, name)


def why_unreliable(figures: Figures, name: str) -> str | None:
    return figures.unreliable.get(name) or figures.unreliable.get(name.partition(".")[0])


def distribution(figures: Figures, latency: str) -> Distribution:
    found: Distribution = getattr(figures, f"{latency}_ms")
    return found


def saved_groups(stage: StageResult, scope: Scope, of_server: bool) -> list[Figures]:
    """The figures that a result holds for a scope. `of_server` asks for those of the replicas' metrics pages."""
    groups: list[Figures] = [*stage.parts] if scope.by == "part" else [g for g in stage.groups if g.by == scope.by]
    if scope.by == "replica" and (of_server or not groups):
        groups = [_of_page(*replica) for replica in (stage.server.replicas if stage.server else {}).items()]
    return [] if scope.comparison else [group for group in groups if scope.name in (None, group.name)]


def _of_page(name: str, summary: dict[str, float]) -> Figures:
    requests = int(summary.get("requests", 0))
    return StageResult(
        name=name,
        server=ServerMetrics(summary=summary),
        requests=RequestCounts(total=requests, ok=requests),
        ttft_ms=Distribution(mean=summary.get("ttft_mean_ms")),
        e2e_ms=Distribution(mean=summary.get("e2e_mean_ms")),
        unreliable={"failed": "a metrics page does not show which of these requests failed"},
    )


def meets(figures: Figures, gate: Gate) -> bool | None:
    """Whether saved figures meet a gate that their run did not have. None if they cannot tell."""
    observed = figure(figures, gate.name, gate.unit == "share")
    if why_unreliable(figures, gate.name):
        return None
    if gate.percentile is None:
        return None if observed is None else gate.holds(observed)
    if distribution(figures, gate.metric).count < gate.fewest_samples:
        return None
    # A result holds whole percentiles, so p99.9 is known only to lie between two of them.
    bounds = [_latency(figures, gate.metric, f"p{edge(gate.percentile * 100)}") for edge in (math.floor, math.ceil)]
    verdicts = {None if bound is None else gate.holds(bound) for bound in bounds}
    return verdicts.pop() if len(verdicts) == 1 else None


def _latency(figures: Figures, latency: str, statistic: str) -> float | None:
    if statistic in Distribution.model_fields:
        value: float | None = getattr(distribution(figures, latency), statistic)
        return value
    percent, quantiles = Fraction(statistic[1:]), figures.quantiles_ms.get(latency, [])
    return quantiles[int(percent)] if percent.denominator == 1 and percent < len(quantiles) else None
