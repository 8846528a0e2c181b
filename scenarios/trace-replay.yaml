# Replays recorded arrival times and lengths: Mooncake JSONL, or Azure or BurstGPT CSV.
target: localhost:8000
stages:
  - trace:
      file: data/trace.jsonl
      speed: 2  # in half the time
      spread: true  # rows that share a timestamp are spaced out
      too_long: clamp  # shorten rows that do not fit the context; the default is skip
      block_tokens: 64  # for each hash id; 512 in Mooncake's own traces
