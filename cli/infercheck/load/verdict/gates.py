"""Checks one gate against one stage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from infercheck.load.stats.percentiles import Samples
from infercheck.load.stats.request_stats import RequestStats
from infercheck.load.verdict.generator_health import generator_remedy, true_range, without_pauses
from infercheck.results.base import Notice
from infercheck.results.figures import figure, why_unreliable
from infercheck.results.gates import Gate
from infercheck.results.load import Figures, GateResult, StageResult
from infercheck.results.metrics import LONGEST_OUTAGE, SLO_BROKEN
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.outcomes import Outcome

_MORE_REQUESTS = "Give the stage more requests or a longer duration, or gate on a lower percentile."
_LONGER = "Make the stage several times as long as a reply, or give it `requests` instead."
_DOUBT = 0.05
_NO_REUSE = (
    "too few prompts shared a prefix, or nothing shows what the cache served",
    "Send conversations or a shared prefix, and have the server report its cached tokens or its metrics.",
)
_NOT_LOOKED_FOR = {
    "cache_reuse": _NO_REUSE,
    "warnings.cache-not-reused": _NO_REUSE,
    "warnings.uneven-replicas": (
        "no two replicas were told apart in enough requests",
        "Name their header in `replica_header`, or list each one's page under `metrics`.",
    ),
    "warnings.degrading": (
        "the load was not steady for long enough, or its queue kept growing",
        "Use a load that the server sustains, for at least 40 requests and 15 times as long as a reply.",
    ),
}


@dataclass(frozen=True)
class GateInput:
    """A finished stage, with the figures that a gate is about: the whole stage's, or one part's."""

    stage: StageResult
    figures: Figures
    stats: RequestStats
    lost_workers: int
    aborted_by: str | None
    server_gone: bool
    pauses: Sequence[tuple[float, float]]


@dataclass
class GateOutcome:
    result: GateResult
    problem: Notice | None = None
    """Why the gate is undecided, unless the stage has a problem that says so already."""
    warning: Notice | None = None


def judge_gate(gate: Gate, position: int, inputs: GateInput) -> GateOutcome:
    samples = inputs.stats.samples(gate.metric) if gate.statistic else None
    observed = figure(inputs.figures, gate.name, gate.unit == "share")
    if gate.percentile and samples and samples.count:
        # The requests themselves give any percentile, and the stage's figures only the whole ones.
        observed = samples.percentile(gate.percentile)
    result = _result(gate, position, observed)
    if gate.rule == inputs.aborted_by and observed is not None and not result.passed:
        return GateOutcome(result)
    if doubt := _doubt(gate, observed, inputs, samples):
        result.passed, result.note = False, doubt.message
        if doubt.remedy is None:
            return GateOutcome(result)
        doubt.message = f"{inputs.stage.name}: '{gate.rule}' is undecided: {doubt.message}."
        return GateOutcome(result, problem=doubt)
    return GateOutcome(result, warning=_wide_bounds(gate, inputs, samples) if result.passed else None)


def undecided(gate: Gate, position: int, stage: StageResult, reason: str, remedy: str | None) -> GateOutcome:
    result, message = _result(gate, position, None), f"{stage.name}: '{gate.rule}' is undecided: {reason}."
    result.note = reason
    return GateOutcome(result, Notice(code=NoticeCode.TOO_FEW_SAMPLES, message=message, remedy=remedy))


def _result(gate: Gate, position: int, observed: float | None) -> GateResult:
    return GateResult(
        rule=gate.rule,
        stage=position,
        observed=observed,
        passed=observed is not None and gate.holds(observed),
        metric=gate.name,
        threshold=gate.threshold,
        unit=gate.unit,
        part=gate.part,
    )


def _doubt(gate: Gate, observed: float | None, inputs: GateInput, samples: Samples | None) -> Notice | None:
    """Why the gate cannot be decided. A notice without a remedy follows from a problem that is reported elsewhere."""
    stage = inputs.stage
    if unreliable := why_unreliable(inputs.figures, gate.name):
        remedy = "Remove that cause, as the warning about it describes, or gate on another figure."
        return Notice(code=NoticeCode.UNRELIABLE_FIGURE, message=unreliable, remedy=remedy)
    if observed is None:
        reason, advice = _no_data(gate, inputs.figures)
        return Notice(code=NoticeCode.TOO_FEW_SAMPLES, message=reason, remedy=None if stage.stopped_early else advice)
    if samples is not None and gate.percentile and samples.count < gate.fewest_samples:
        reason = f"{gate.statistic} needs {gate.fewest_samples:,} samples, and there are {samples.count:,}"
        return Notice(
            code=NoticeCode.TOO_FEW_SAMPLES, message=reason, remedy=None if stage.stopped_early else _MORE_REQUESTS
        )
    if gate.unit == "per_s" and not observed and inputs.figures.requests.ok and not stage.requests_per_s:
        return Notice(code=NoticeCode.TOO_FEW_SAMPLES, message="no reply ended within the stage", remedy=_LONGER)
    if gate.metric == LONGEST_OUTAGE and gate.holds(observed) and _ended_in_outage(stage, gate.part):
        reason = "the stage ended during an outage, so its full length is unknown"
        return Notice(code=NoticeCode.TOO_FEW_SAMPLES, message=reason, remedy="Give the stage a longer duration.")
    if not gate.holds(observed) and (excuse := _excuse(gate, inputs)):
        return Notice(code=NoticeCode.EXCUSED, message=excuse)
    if gate.metric == SLO_BROKEN and gate.holds(observed) and not all(each.ended for each in stage.slo_breaches):
        reason = "the SLO was still broken when the stage ended"
        return Notice(code=NoticeCode.TOO_FEW_SAMPLES, message=reason, remedy="Give the stage a longer duration.")
    low, high = true_range(gate, observed, stage, inputs.figures, samples)
    if gate.is_ceiling and not gate.holds(observed):
        low = min(low, without_pauses(gate, observed, inputs.stats, inputs.pauses))
    if gate.holds(low) != gate.holds(high):
        reason = (
            f"given the load generator's own delays, it lies between {gate.show(max(low, 0))} and {gate.show(high)}"
        )
        return Notice(code=NoticeCode.GENERATOR_BEHIND, message=reason, remedy=generator_remedy(stage))
    return None


def _ended_in_outage(stage: StageResult, part: str | None) -> bool:
    return any(not each.ended and (not part or not each.parts or part in each.parts) for each in stage.outages)


def _excuse(gate: Gate, inputs: GateInput) -> str | None:
    """Why a missed gate may not be the server's fault."""
    stage, figures = inputs.stage, inputs.figures
    if stage.stopped_early and not inputs.server_gone:
        return "the stage was stopped early"
    if inputs.lost_workers and gate.needs_load:
        return "a worker was lost"
    if ours := figures.requests.failed.get(Outcome.CLIENT, 0):
        share = ours / (figures.requests.total - figures.requests.cancelled)
        if gate.needs_load or _holds_without(gate, figures, ours, share):
            return "requests failed on this machine"
    if not stage.generator.kept_up and not gate.counts_failures and gate.metric != LONGEST_OUTAGE:
        return "the load generator fell behind"
    return None


def _holds_without(gate: Gate, figures: Figures, ours: int, share: float) -> bool:
    if gate.metric == "attainment":
        return gate.holds((figures.attainment or 0) + share)
    if gate.metric in ("error_rate", "failed"):
        theirs = sum(figures.requests.failed.values()) - ours
        return gate.holds(
            theirs / (figures.requests.total - figures.requests.cancelled) if gate.unit == "share" else theirs
        )
    return gate.metric == "failed.client"


def _no_data(gate: Gate, figures: Figures) -> tuple[str, str | None]:
    if gate.metric in _NOT_LOOKED_FOR and figures.requests.ok:
        return _NOT_LOOKED_FOR[gate.metric]
    if gate.statistic and isinstance(figures, StageResult) and figures.server and not figures.timeline:
        return (
            "a replica's metrics page gives only the means of ttft and e2e",
            "Gate on those, or set `replica_header`.",
        )
    if gate.metric.startswith("server.") or gate.metric == "tokens_per_joule":
        return "no metrics URL reported this figure", "Check the scenario's `metrics` URLs, or remove the gate."
    if figures.requests.total == figures.requests.cancelled:
        return "no request ran to its end", "Give the stage more requests or a longer duration."
    if not figures.requests.ok:
        return "no request succeeded", "Fix the failures first."
    if gate.metric in ("attainment", "goodput_per_s"):
        return "the scenario has no `slo`", "Add an `slo`, or remove the gate."
    if gate.statistic and not figures.ttft_ms.count:
        return f"{gate.metric} is undefined for replies that are not streamed", "Stream the replies, or gate on e2e."
    return f"no reply gave a value for {gate.metric}", "Gate on a figure that this workload reports."


def _wide_bounds(gate: Gate, inputs: GateInput, samples: Samples | None) -> Notice | None:
    """Warns when a gate passed on too few samples for 95% confidence."""
    counts = inputs.figures.requests
    if gate.percentile and samples is not None and gate.is_ceiling:
        have, allowed = samples.count, 1 - float(gate.percentile)
    elif gate.counts_failures and gate.unit == "share" and gate.is_ceiling and 0 < gate.threshold < 1:
        have, allowed = counts.total - counts.cancelled, gate.threshold
    else:
        return None
    needed = math.ceil(math.log(_DOUBT) / math.log1p(-allowed))
    if have >= needed:
        return None
    message = (
        f"{inputs.stage.name}: '{gate.rule}' was met, but with only {have:,} samples. "
        f"It takes {needed:,} to be 95% sure."
    )
    return Notice(code=NoticeCode.WIDE_BOUNDS, message=message, remedy="Run more requests.")
