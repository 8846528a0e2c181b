"""The engine's state as Prometheus text, under each server's names."""

NAMES = {
    "vllm": {
        "vllm:num_requests_running": "running",
        "vllm:num_requests_waiting": "waiting",
        "vllm:kv_cache_usage_perc": "cache_use",
        "vllm:prompt_tokens_total": "prompt_tokens",
        "vllm:generation_tokens_total": "output_tokens",
        "vllm:prefix_cache_queries_total": "prompt_tokens",
        "vllm:prefix_cache_hits_total": "cached_tokens",
        "vllm:request_success_total": "successes",
        "vllm:num_preemptions_total": "preemptions",
    },
    "sglang": {
        "sglang:num_running_reqs": "running",
        "sglang:num_queue_reqs": "waiting",
        "sglang:token_usage": "cache_use",
        "sglang:prompt_tokens_total": "prompt_tokens",
        "sglang:generation_tokens_total": "output_tokens",
        "sglang:cached_tokens_total": "cached_tokens",
        "sglang:num_requests_total": "successes",
    },
    "tgi": {
        "tgi_batch_current_size": "running",
        "tgi_queue_size": "waiting",
        "tgi_request_input_length_sum": "prompt_tokens",
        "tgi_request_generated_tokens_sum": "output_tokens",
        "tgi_request_success": "successes",
    },
    "tei": {"te_queue_size": "waiting", "te_request_success": "successes"},
    "llamacpp": {
        "llamacpp:requests_processing": "running",
        "llamacpp:requests_deferred": "waiting",
        "llamacpp:prompt_tokens_total": "prompt_tokens",
        "llamacpp:tokens_predicted_total": "output_tokens",
    },
    "triton": {"nv_inference_pending_request_count": "waiting", "nv_inference_request_success": "successes"},
}


def exporter(server):
    def metrics(request):
        engine = request.engine
        running = len(engine.running)
        gauges = {
            "running": running,
            "waiting": len(engine.waiting),
            "cache_use": min(running / (engine.slots or 64), 1),
        }
        values = vars(engine) | gauges | {"preemptions": 0}
        labels = f'{{engine="0",model_name="{engine.model}"}}' if server in ("vllm", "sglang") else ""
        return "".join(
            f"# TYPE {name} {'gauge' if source in gauges else 'counter' if name.endswith('_total') else 'untyped'}\n"
            f"{name}{labels} {float(values[source])}\n"
            for name, source in NAMES[server].items()
        )

    return metrics
