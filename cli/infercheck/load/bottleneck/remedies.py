"""The setting that lifts each limit, on each server."""

from infercheck.results.bottleneck import Bottleneck, BottleneckKind

_ANY_SERVER: dict[BottleneckKind, str] = {
    "slots": "Raise the number of requests that the server runs at once (--max-num-seqs in vLLM), and any limit on "
    "concurrency in front of it.",
    "kv-cache": "Give the KV cache more memory, store it in 8 bits, or spread the model over more GPUs.",
    "prefill": "Shorten the prompts, let the prefix cache serve more of them, or add replicas.",
    "decode": "Add replicas, or make each step faster with quantization, more GPUs or speculative decoding.",
    "rate-limit": "Raise the limit of the gateway or of this key. More replicas behind it will not help.",
}
_BY_SERVER: dict[str, dict[BottleneckKind, str]] = {
    "vllm": {
        "slots": "Raise --max-num-seqs.",
        "kv-cache": "Raise --gpu-memory-utilization, set --kv-cache-dtype fp8, or raise --tensor-parallel-size.",
        "prefill": "Raise --max-num-batched-tokens if it is small, keep --enable-prefix-caching on, or add replicas.",
        "decode": "Add replicas, or make each step faster with --quantization, --tensor-parallel-size or "
        "--speculative-config. A lower --max-num-seqs trades throughput for speed.",
    },
    "sglang": {
        "slots": "Raise --max-running-requests.",
        "kv-cache": "Raise --mem-fraction-static, set --kv-cache-dtype fp8_e4m3, or raise --tp-size.",
        "prefill": "Raise --chunked-prefill-size if it is small, leave out --disable-radix-cache, or add replicas.",
        "decode": "Add replicas, or make each step faster with --quantization, --tp-size or --speculative-algorithm.",
    },
    "dynamo": {
        "slots": "Raise the workers' --max-num-seqs (--max-running-requests with SGLang).",
        "kv-cache": "Give the workers more KV blocks with --gpu-memory-utilization or --num-gpu-blocks-override "
        "(--mem-fraction-static with SGLang), or set --kv-cache-dtype fp8.",
        "prefill": "Add workers, or prefill workers with --disaggregation-mode prefill. Raise --max-num-batched-tokens "
        "if it is small. If prompts share prefixes, use --router-mode kv.",
        "decode": "Add workers, or make each step faster with quantization or --tensor-parallel-size.",
    },
    "tgi": {
        "slots": "Raise --max-batch-size.",
        "kv-cache": "Raise --max-batch-total-tokens or --cuda-memory-fraction, or set --kv-cache-dtype fp8_e4m3fn.",
        "prefill": "Raise --max-batch-prefill-tokens if it is small, or add replicas.",
        "decode": "Add replicas, or make each step faster with --quantize, --num-shard or --speculate.",
        "rate-limit": "Raise --max-concurrent-requests, or the limit of the gateway in front of TGI.",
    },
    "llama.cpp": {
        "slots": "Raise --parallel (-np), and --ctx-size with it, since the slots share the context.",
        "kv-cache": "Raise --ctx-size. --cache-type-k q8_0 and --cache-type-v q8_0 make room for that.",
        "prefill": "Raise --n-gpu-layers, --threads-batch or --ubatch-size, or add replicas.",
        "decode": "Raise --n-gpu-layers or --threads, use a smaller quantization, or add replicas.",
    },
    "ollama": {
        "slots": "Raise OLLAMA_NUM_PARALLEL.",
        "prefill": "Check with `ollama ps` that the whole model is on the GPU, shorten the prompts, or add replicas.",
        "decode": "Check with `ollama ps` that the whole model is on the GPU, use a smaller quantization, or add "
        "replicas.",
    },
    "triton": {"slots": "Raise the model's instance_group count or max_batch_size, and turn on dynamic_batching."},
    "litellm": {"rate-limit": "Raise the rpm, tpm or max_parallel_requests of this key, team or deployment."},
}


def limited_by(kind: BottleneckKind, evidence: str, server: str | None) -> Bottleneck:
    remedy = _BY_SERVER.get(server or "", {}).get(kind) or _ANY_SERVER.get(kind)
    return Bottleneck(kind=kind, evidence=evidence, remedy=remedy)
