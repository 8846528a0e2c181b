"""Looks up a figure of a stage by its name. Gates, rankings, trends and comparisons all read figures here."""

import math
from fractions import Fraction

from infercheck.results.gates import Gate
from infercheck.results.load import Distribution, Figures
from infercheck.results.metrics import LATENCIES, LONGEST_OUTAGE


def figure(figures: Figures, name: str, as_share: bool = False) -> float | None:
    """None if the stage, or the part of it, has no such figure. `as_share` divides a count by the requests."""
    family, _, detail = name.partition(".")
    counts = figures.requests
    if family == "server":
        server = getattr(figures, "server", None)
        return server.summary.get(detail) if server else None
    if not counts.total:
        return None
    if family in LATENCIES:
        return _latency(figures, family, detail)
    if family in ("failed", "finish"):
        tally = counts.failed if family == "failed" else figures.finish_reasons
        judged = counts.total - counts.cancelled
        if not judged or (family == "finish" and not tally):
            return None
        count = tally.get(detail, 0) if detail else sum(tally.values())
        return count / judged if as_share else count
    field = f"{name}_ms" if name == LONGEST_OUTAGE else name
    value: float | None = getattr(counts, detail) if family == "requests" else getattr(figures, field, None)
    return value


def reliable_figure(figures: Figures, name: str) -> float | None:
    return None if why_unreliable(figures, name) else figure(figures, name)


def why_unreliable(figures: Figures, name: str) -> str | None:
    return figures.unreliable.get(name) or figures.unreliable.get(name.partition(".")[0])


def distribution(figures: Figures, latency: str) -> Distribution:
    found: Distribution = getattr(figures, f"{latency}_ms")
    return found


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
