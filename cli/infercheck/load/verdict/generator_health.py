"""Estimates how much the load generator itself distorted a stage's figures."""

from bisect import bisect
from collections.abc import Sequence

from infercheck.load.stats.percentiles import Samples
from infercheck.load.stats.request_stats import RequestStats
from infercheck.load.stats.table import defined
from infercheck.results.base import Notice
from infercheck.results.gates import Gate
from infercheck.results.load import Figures, StageResult
from infercheck.results.notice_codes import NoticeCode

MORE_WORKERS = "Add workers with --workers, run infercheck on a machine with idle cores, or lower the load."

NOTICEABLE_MS = 10.0
NOTICEABLE_SHARE = 0.1
_SATURATED_CPU = 0.9
_IDLE_CPU = 0.25
_HICCUP_S = 0.25
_READING_S = 0.005
_GAP_METRICS = ("itl", "max_stall")
_FROM_READS = ("ttft", "ttfo", "ttfa", "tpot", "e2e", "e2e_from_schedule", *_GAP_METRICS)


def fell_behind(stage: StageResult, turnaround_ms: float) -> Notice | None:
    """A problem if the generator made the figures unusable. `turnaround_ms` is its mean delay in a closed loop."""
    health = stage.generator
    lag_ms, delay_ms = stage.send_lag_ms.p99 or 0, health.loop_delay_p99_ms or 0
    e2e_ms = stage.e2e_ms.p50
    if e2e_ms is None:
        return None
    if stage.users is None and _noticeable(lag_ms, e2e_ms):
        reason = f"requests left up to {lag_ms:,.0f} ms late (p99), against a median latency of {e2e_ms:,.0f} ms"
    elif turnaround_ms > NOTICEABLE_MS and kept_users_waiting(stage):
        reason = f"users spent {health.turnaround_share:.0%} of their time waiting for it instead of the server"
    elif (health.cpu_share or 0) >= _SATURATED_CPU and _noticeable(delay_ms, stage.ttft_ms.p50 or e2e_ms):
        reason = f"it used {health.cpu_share:.0%} of a core and read replies up to {delay_ms:,.0f} ms late (p99)"
    else:
        return None
    message = f"{stage.name}: the load generator fell behind: {reason}."
    return Notice(code=NoticeCode.GENERATOR_BEHIND, message=message, remedy=generator_remedy(stage))


def generator_remedy(stage: StageResult) -> str:
    """What would let the generator keep up."""
    share = stage.generator.cpu_share
    if share is None or share >= _IDLE_CPU:
        return MORE_WORKERS
    return (
        f"It averaged only {share:.0%} of a core, so other work on this machine or a burst of requests held it up. "
        "Use a machine with idle cores; for bursts, add --workers."
    )


def kept_users_waiting(stage: StageResult) -> bool:
    """Whether closed-loop users waited too long for the generator. One brief pause of the machine does not count."""
    share = stage.generator.turnaround_share or 0
    return bool(stage.requests.ok) and share > NOTICEABLE_SHARE and share * (stage.duration_s or 0) > _HICCUP_S


def true_range(
    gate: Gate, observed: float, stage: StageResult, figures: Figures, samples: Samples | None
) -> tuple[float, float]:
    """The range in which the figure would lie without the generator's own timing error."""
    if gate.unit == "ms" and samples is not None and samples.count:
        return _latency_range(gate, observed, stage, figures, samples)
    if gate.unit == "per_s" and (lost := stage.generator.turnaround_share or 0) > NOTICEABLE_SHARE:
        return observed, observed / max(1 - lost, 0.01)
    return observed, observed


def without_pauses(gate: Gate, observed: float, stats: RequestStats, pauses: Sequence[tuple[float, float]]) -> float:
    """The least that a latency could be, given that tokens read after a pause of ours all take the last one's time."""
    if not pauses or gate.unit != "ms" or gate.metric not in ("ttft", "ttfo", *_GAP_METRICS):
        return observed
    if gate.metric in _GAP_METRICS:
        if gate.name.startswith("itl.") and gate.statistic != "max":
            return observed
        longest_ms = max(end_s - start_s for start_s, end_s in pauses) * 1000
        spans = ((row.sent_s, row.sent_s + row.e2e / 1000, row.max_stall) for row in stats.successes)
        values = (ms - longest_ms * any(a < end and start < b for a, b in pauses) for start, end, ms in spans)
    else:
        ordered = sorted(pauses)
        firsts = zip(stats.successes.column("sent_s"), stats.successes.column(gate.metric), strict=True)
        values = (ms - min(ms, _paused_ms(ordered, sent_s + ms / 1000)) for sent_s, ms in firsts)
    least = Samples.of(defined(values))
    if not least.count:
        return observed
    return least.distribution().mean or 0 if gate.statistic == "mean" else least.percentile(gate.percentile or 1)


def _paused_ms(pauses: Sequence[tuple[float, float]], moment_s: float) -> float:
    """How long a pause had lasted at that moment."""
    start_s, end_s = pauses[max(0, bisect(pauses, (moment_s,)) - 1)]
    return (moment_s - start_s) * 1000 if start_s < moment_s <= end_s + _READING_S else 0


def _latency_range(
    gate: Gate, observed: float, stage: StageResult, figures: Figures, samples: Samples
) -> tuple[float, float]:
    if gate.metric not in _FROM_READS:
        return observed, observed
    health = stage.generator
    delay_ms = health.loop_delay_p99_ms or 0
    # The kernel's timestamp is late only for an event that was read together with a later one.
    late_share = 1.0 if health.timestamps == "user-space" else health.merged_read_share or 0
    if health.timestamps != "user-space" and gate.metric not in _GAP_METRICS:
        late_share = 0
    if gate.metric == "max_stall":
        late_share = min(1, late_share * figures.itl_ms.count / samples.count)
    elif gate.metric == "tpot":
        delay_ms /= max(1, (figures.output_tokens_mean or 0) - 1)
    if not late_share:
        low = high = observed
    elif gate.statistic == "mean":
        # Late reads move time from one gap to another, and leave their sum alone.
        error_ms = 0 if gate.metric == "itl" else delay_ms * late_share
        low, high = observed - error_ms, observed + error_ms
    else:
        share = float(gate.percentile or 1)
        low, high = observed - delay_ms, observed + delay_ms
        if share > late_share:
            low = max(low, samples.percentile(share - late_share))
        if share + late_share < 1:
            high = min(high, samples.percentile(share + late_share))
    if gate.metric == "e2e_from_schedule":
        lag = figures.send_lag_ms
        low -= (lag.mean if gate.statistic == "mean" else getattr(lag, gate.statistic or "", lag.max)) or 0
    # Reading late can only lengthen a time counted from the send.
    return min(low, observed), max(high, observed) if gate.metric in ("tpot", *_GAP_METRICS) else observed


def _noticeable(error_ms: float, against_ms: float) -> bool:
    return error_ms > max(NOTICEABLE_MS, NOTICEABLE_SHARE * against_ms)
