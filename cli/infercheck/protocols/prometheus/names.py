"""Each server's metrics under common names. Here `:` is written `_`, and counters lack their `_total`."""

from collections.abc import Callable
from typing import NamedTuple

from infercheck.protocols.prometheus.selection import Series


class Source(NamedTuple):
    """A metric, and the factor that brings it to our unit."""

    name: str
    scale: float = 1
    keeps: Callable[[Series], bool] = lambda _: True
    """Chooses among the metric's series, where it also counts other things."""


def _any_of(*names: str) -> tuple[Source, ...]:
    return tuple(Source(name) for name in names)


def _histogram(figure: str, *names: str) -> dict[str, tuple[Source, ...]]:
    return {
        f"{figure}_ms": tuple(Source(f"{name}_sum", 1000) for name in names),
        f"{figure}_count": _any_of(*(f"{name}_count" for name in names)),
    }


def _vllm_ended(*reasons: str) -> Source:
    """Despite its name, this counts every request that ended, by the reason."""
    return Source("vllm_request_success", keeps=lambda series: series.labels.get("finished_reason") in reasons)


def _is_a_success(series: Series) -> bool:
    return series.labels.get("finished_reason") not in ("error", "abort")


def _is_a_failed_post(series: Series) -> bool:
    return series.labels.get("method") == "POST" and series.labels.get("status_code", "").startswith("5")


_MIB = 2**20

SUMMED = ("failures",)
"""The figures whose sources count different things, and so add up."""

# Only the first source that a page has is used: some vLLM releases publish a figure under its old and its new name.
GAUGES: dict[str, tuple[Source, ...]] = {
    "queue": _any_of(
        "vllm_num_requests_waiting",
        "sglang_num_queue_reqs",
        "tgi_queue_size",
        "te_queue_size",
        "llamacpp_requests_deferred",
        "nv_inference_pending_request_count",
        # Dynamo's front end counts a request as queued until its first token, so also while its prompt is read.
        "dynamo_frontend_queued_requests",
    ),
    "running": _any_of(
        "vllm_num_requests_running",
        "sglang_num_running_reqs",
        "tgi_batch_current_size",
        "llamacpp_requests_processing",
    ),
    "slots": _any_of("dynamo_frontend_model_max_num_seqs"),
    # vLLM's and Dynamo's are fractions, whatever their names say.
    "kv_cache": _any_of(
        "vllm_kv_cache_usage_perc",
        "vllm_gpu_cache_usage_perc",
        "sglang_token_usage",
        "llamacpp_kv_cache_usage_ratio",
        "dynamo_component_gpu_cache_usage_percent",
    ),
    # SGLang publishes a zero when it does not speculate.
    "draft_acceptance": (Source("sglang_spec_accept_rate", keeps=lambda series: series.value > 0),),
    # DCGM has only the second for a MIG instance.
    "gpu_utilization": (
        Source("DCGM_FI_DEV_GPU_UTIL", 0.01),
        *_any_of("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "nv_gpu_utilization"),
    ),
    "gpu_memory_bytes": (Source("DCGM_FI_DEV_FB_USED", _MIB), Source("nv_gpu_memory_used_bytes")),
    "gpu_power_w": _any_of("DCGM_FI_DEV_POWER_USAGE", "nv_gpu_power_usage"),
    "gpu_temperature_c": _any_of("DCGM_FI_DEV_GPU_TEMP"),
}

_queue_time = _histogram(
    "queue_time",
    "vllm_request_queue_time_seconds",
    "sglang_queue_time_seconds",
    "tgi_request_queue_duration",
    "te_request_queue_duration",
)
_e2e = _histogram(
    "e2e",
    "vllm_e2e_request_latency_seconds",
    "sglang_e2e_request_latency_seconds",
    "tgi_request_duration",
    "te_request_duration",
    "request_predict_seconds",
    "dynamo_frontend_request_duration_seconds",
)
_TRITON_SUCCESSES = Source("nv_inference_request_success")

COUNTERS: dict[str, tuple[Source, ...]] = {
    "requests": (
        Source("vllm_request_success", keeps=_is_a_success),
        *_any_of(
            "sglang_num_requests",
            "tgi_request_success",
            "te_request_success",
            "nv_inference_request_success",
            "request_predict_seconds_count",
            "dynamo_frontend_output_sequence_tokens_count",
        ),
    ),
    "failures": (
        _vllm_ended("error"),
        Source("sglang_http_responses", keeps=_is_a_failed_post),
        *_any_of(
            "vllm_admission_rejections",
            "tgi_request_failure",
            "te_request_failure",
            "nv_inference_request_failure",
            "dynamo_frontend_failures",
        ),
    ),
    # A client that disconnects is the usual cause, so these are no failures of the server.
    "aborts": (_vllm_ended("abort"), Source("sglang_num_aborted_requests")),
    "corrupted_requests": _any_of("vllm_corrupted_requests"),
    "accepted_draft_tokens": _any_of("vllm_spec_decode_num_accepted_tokens"),
    "draft_tokens": _any_of("vllm_spec_decode_num_draft_tokens"),
    "prompt_tokens": _any_of(
        "vllm_prompt_tokens",
        "sglang_prompt_tokens",
        "tgi_request_input_length_sum",
        "te_request_input_length_sum",
        "llamacpp_prompt_tokens",
        "dynamo_frontend_input_sequence_tokens_sum",
    ),
    "output_tokens": _any_of(
        "vllm_generation_tokens",
        "sglang_generation_tokens",
        "tgi_request_generated_tokens_sum",
        "llamacpp_tokens_predicted",
        "dynamo_frontend_output_tokens",
    ),
    "preemptions": _any_of("vllm_num_preemptions", "sglang_num_retracted_requests"),
    "prefix_hits": _any_of(
        "vllm_prefix_cache_hits",
        "vllm_gpu_prefix_cache_hits",
        "sglang_cached_tokens",
        "dynamo_frontend_cached_tokens_sum",
    ),
    "prefix_queries": _any_of(
        "vllm_prefix_cache_queries",
        "vllm_gpu_prefix_cache_queries",
        "sglang_prompt_tokens",
        "dynamo_frontend_input_sequence_tokens_sum",
    ),
    "inferences": _any_of("nv_inference_count", "te_batch_next_size_sum"),
    "batches": _any_of("nv_inference_exec_count", "te_batch_next_size_count"),
    "queue_time_ms": (*_queue_time["queue_time_ms"], Source("nv_inference_queue_duration_us", 0.001)),
    "queue_time_count": (*_queue_time["queue_time_count"], _TRITON_SUCCESSES),
    "e2e_ms": (*_e2e["e2e_ms"], Source("nv_inference_request_duration_us", 0.001)),
    "e2e_count": (*_e2e["e2e_count"], _TRITON_SUCCESSES),
    **_histogram(
        "ttft",
        "vllm_time_to_first_token_seconds",
        "sglang_time_to_first_token_seconds",
        "dynamo_frontend_time_to_first_token_seconds",
    ),
    "decode_ms": (Source("llamacpp_tokens_predicted_seconds", 1000),),
    "gpu_energy_j": (Source("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", 0.001), Source("nv_energy_consumption")),
}

RATIOS = {
    "prefix_hit_rate": ("prefix_hits", "prefix_queries"),
    "draft_acceptance_mean": ("accepted_draft_tokens", "draft_tokens"),
    "batch_size_mean": ("inferences", "batches"),
    "queue_time_mean_ms": ("queue_time_ms", "queue_time_count"),
    "ttft_mean_ms": ("ttft_ms", "ttft_count"),
    "tpot_mean_ms": ("decode_ms", "output_tokens"),
    "e2e_mean_ms": ("e2e_ms", "e2e_count"),
}
