"""The likely cause of each `output` finding on particular servers, with the setting to try."""

_ENGINE_FLAGS = {
    "vllm": "--enforce-eager, --kv-cache-dtype auto and no --speculative-config",
    "sglang": "--disable-cuda-graph, --kv-cache-dtype auto and no --speculative-algorithm",
    "llama.cpp": "--flash-attn off, --cache-type-k f16 --cache-type-v f16 and no draft model",
    "ollama": "OLLAMA_FLASH_ATTENTION=0 and OLLAMA_KV_CACHE_TYPE=f16",
}
_ONE_AT_A_TIME = {
    "vllm": "--max-num-seqs 1",
    "sglang": "--max-running-requests 1",
    "llama.cpp": "--parallel 1",
    "ollama": "OLLAMA_NUM_PARALLEL=1",
}

OUTPUT_FIXES: dict[str, dict[str, str]] = {
    "output.no-text": {
        "llama.cpp": "The chat template is probably another model's. Remove --chat-template and --no-jinja, so "
        "that the one in the GGUF file is used. If neither is set, remove any --rope-* flag.",
        "vllm": "Remove --chat-template, or give the model's own. If the text is in the reasoning field, "
        "--reasoning-parser does not suit this model.",
        "sglang": "Remove --chat-template, or give the model's own. If the text is in the reasoning field, "
        "--reasoning-parser does not suit this model.",
        "ollama": "Compare TEMPLATE and the stop parameters in `ollama show --modelfile` with the model's own.",
    },
    "output.degenerate": {
        "llama.cpp": "Remove any --rope-scaling, --rope-scale and --rope-freq-base flag. Then try "
        f"{_ENGINE_FLAGS['llama.cpp']}, and last a fresh GGUF file.",
        "vllm": "One token over and over usually means NaN: try --dtype bfloat16 and no --quantization. Then remove "
        f"RoPE changes from --hf-overrides, and try {_ENGINE_FLAGS['vllm']}.",
        "sglang": "One token over and over usually means NaN: try --dtype bfloat16 and no --quantization. Then try "
        f"{_ENGINE_FLAGS['sglang']}.",
        "ollama": f"Try {_ENGINE_FLAGS['ollama']}. Then try a single GPU, and pull the model again.",
    },
    "output.control-token": {
        "llama.cpp": "Remove --special. Otherwise --chat-template is another model's, or the GGUF file does not mark "
        "these tokens as control tokens and must be converted again.",
        "vllm": "Check that no client or gateway sets skip_special_tokens to false, and that --tokenizer and "
        "--chat-template are this model's own.",
        "ollama": "Add a `PARAMETER stop` line for the token to the Modelfile, and check its TEMPLATE.",
    },
    "output.reasoning-tag": {
        "llama.cpp": "Start llama-server with --reasoning-format deepseek, and without --no-jinja.",
        "vllm": "Start vLLM with the model's --reasoning-parser, such as qwen3 or deepseek_r1.",
        "sglang": "Start SGLang with the model's --reasoning-parser, such as qwen3 or deepseek-r1.",
        "ollama": "Pull the model again. A Modelfile of your own needs a TEMPLATE that uses .Thinking.",
    },
    "output.past-turn": {
        "llama.cpp": "Use the model's own template: remove --chat-template and --no-jinja. If the GGUF names the "
        "wrong end token, set it with --override-kv tokenizer.ggml.eos_token_id=int:ID.",
        "vllm": "Add the end-of-turn token to `eos_token_id` in the model's generation_config.json, and check "
        "--chat-template.",
        "ollama": "Add a `PARAMETER stop` line for the end-of-turn token to the Modelfile.",
    },
    "output.json": {
        "vllm": "For endless white space, start with --structured-outputs-config "
        """'{"backend": "xgrammar", "disable_any_whitespace": true}'. For JSON in the reasoning field, or broken """
        "JSON with thinking off, check --reasoning-parser and upgrade.",
        "sglang": "For endless white space, start with --constrained-json-disable-any-whitespace. Otherwise check "
        "--reasoning-parser, or try another --grammar-backend.",
    },
    "output.long-prompt": {
        "llama.cpp": f"Remove any --rope-* flag, and try {_ENGINE_FLAGS['llama.cpp']}. Keep the context of one slot "
        "(--ctx-size divided by --parallel) within what the model was trained on.",
        "vllm": "Check the RoPE scaling in config.json and --hf-overrides, and unset VLLM_ALLOW_LONG_MAX_MODEL_LEN. "
        "Then try --kv-cache-dtype auto and --no-enable-chunked-prefill. Meanwhile, lower --max-model-len.",
        "sglang": "Check the RoPE scaling in config.json, then try --chunked-prefill-size -1 and --kv-cache-dtype "
        "auto. Meanwhile, lower --context-length.",
        "ollama": f"Try {_ENGINE_FLAGS['ollama']}. Meanwhile, lower OLLAMA_CONTEXT_LENGTH.",
    },
    "output.prefix-cache": {
        "llama.cpp": "Confirm it with --no-cache-prompt. Then remove --cache-reuse, or try --swa-full.",
        "vllm": "Confirm it with --no-enable-prefix-caching. Then remove any KV offloading or connector, and upgrade.",
        "sglang": "Confirm it with --disable-radix-cache. Then remove --enable-hierarchical-cache, and upgrade.",
        "litellm": "A semantic cache takes similar prompts for equal ones. Raise its similarity_threshold, or turn it "
        "off; then probe the backend directly.",
    },
    "output.under-concurrency": {
        server: f"Confirm it with {_ONE_AT_A_TIME[server]}. Then try {flags}."
        for server, flags in _ENGINE_FLAGS.items()
    },
    "output.long-answer": {server: f"Try {flags}." for server, flags in _ENGINE_FLAGS.items()},
    "output.embeddings": {
        "llama.cpp": "Set --pooling to what the model card names (mean, cls or last), or remove the flag.",
        "vllm": "Set the pooling that the model card names in --pooler-config, and try --dtype float32.",
        "tei": "Set --pooling to what the model card names, and try --dtype float32.",
    },
    "output.ranking": {
        "llama.cpp": "Start with --reranking. Many GGUF files of rerankers lack the classification head "
        "(cls.output.weight); convert the model again with a current convert_hf_to_gguf.py.",
        "vllm": "Rerankers built on a language model need the --hf-overrides and the score template from their model "
        "card.",
    },
}
