# Capacity for each combination of prompt and output length: 2 x 2 workloads, each with a sweep of 3 steps.
target: localhost:8000
grid:
  prompt_tokens: [64, 256]
  output_tokens: [16, 64]
stages:
  - {users: 1, requests: 2, warmup: true}
  - {users: [1, 4, 16], requests_per_user: 5}
gates:
  - ttft.p95 < 2s
