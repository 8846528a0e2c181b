"""The names by which gates and comparisons refer to a result's figures, and the unit of each."""

from typing import Literal

from infercheck.results.finish_reasons import Finish
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.outcomes import FAILURE_CLASSES

Unit = Literal["ms", "share", "count", "per_s", "bytes", "number"]

LATENCIES = ("ttft", "ttfo", "ttfa", "tpot", "itl", "max_stall", "e2e", "e2e_from_schedule", "connect", "send_lag")
"""Each is the field `<name>_ms` of a stage."""

COUNTS = (
    *("requests.total", "requests.ok", "requests.cancelled", "failed"),
    *(f"failed.{failure}" for failure in FAILURE_CLASSES),
    *(f"finish.{finish}" for finish in Finish),
)

LONGEST_OUTAGE = "longest_outage"
"""The field `longest_outage_ms` of a stage."""

SLO_BROKEN = "slo_broken"
"""The field `slo_broken_ms` of a stage."""

ERROR_RATE_WITHOUT_429 = "error_rate_without_429"

GATED_WARNINGS = (NoticeCode.UNEVEN_REPLICAS, NoticeCode.CACHE_NOT_REUSED, NoticeCode.DEGRADING)
"""`warnings.CODE` is 1 if the stage got that warning, and 0 if it was looked for and not found."""

PART_FIGURES: dict[str, Unit] = {
    LONGEST_OUTAGE: "ms",
    "error_rate": "share",
    ERROR_RATE_WITHOUT_429: "share",
    "rate_limited": "count",
    "attainment": "share",
    "goodput_per_s": "per_s",
    "requests_per_s": "per_s",
    "output_tokens_per_s": "per_s",
    "prompt_tokens_per_s": "per_s",
    "items_per_s": "per_s",
    "audio_seconds_per_s": "per_s",
    "prompt_tokens": "count",
    "output_tokens": "count",
    "cached_tokens": "count",
    "prompt_tokens_mean": "number",
    "output_tokens_mean": "number",
    "tokens_per_event": "number",
}
"""Reported for a stage and for each part of its mix."""

PER_GPU = "output_tokens_per_s_per_gpu"
COST = "cost_per_million_output_tokens"

RATES = (
    *("requests_per_s", "output_tokens_per_s", "prompt_tokens_per_s", "items_per_s", "audio_seconds_per_s"),
    *("goodput_per_s", PER_GPU, COST),
)
"""The figures that follow from the pace at which the server delivered."""

STAGE_FIGURES: dict[str, Unit] = {
    SLO_BROKEN: "ms",
    "cache_reuse": "share",
    **{f"warnings.{code}": "count" for code in GATED_WARNINGS},
    "sent_per_s": "per_s",
    "mean_concurrency": "number",
    "tokens_per_joule": "number",
    PER_GPU: "per_s",
    COST: "number",
}

SERVER_SERIES: dict[str, Unit] = {
    "queue": "number",
    "running": "number",
    "slots": "number",
    "kv_cache": "share",
    "draft_acceptance": "share",
    "gpu_utilization": "share",
    "gpu_memory_bytes": "bytes",
    "gpu_power_w": "number",
    "gpu_temperature_c": "number",
}
"""The keys of `server.series`."""

SERVER_SUMMARY: dict[str, Unit] = {
    **{f"{name}_{statistic}": unit for name, unit in SERVER_SERIES.items() for statistic in ("mean", "max")},
    "requests": "count",
    "failures": "count",
    "aborts": "count",
    "corrupted_requests": "count",
    "prompt_tokens": "count",
    "output_tokens": "count",
    "preemptions": "count",
    "prefix_hit_rate": "share",
    "batch_size_mean": "number",
    "queue_time_mean_ms": "ms",
    "ttft_mean_ms": "ms",
    "tpot_mean_ms": "ms",
    "e2e_mean_ms": "ms",
    "gpu_energy_j": "number",
    "gpus_in_use": "count",
}
"""The keys of `server.summary`."""

CAPACITY = "capacity"

SCALARS: dict[str, Unit] = {
    **PART_FIGURES,
    **STAGE_FIGURES,
    **dict.fromkeys(COUNTS, "count"),
    **{f"server.{name}": unit for name, unit in SERVER_SUMMARY.items()},
    CAPACITY: "number",
}
