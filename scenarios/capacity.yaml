# How much can it take? Doubles the rate until a gate is missed, then bisects to within 5%.
target: localhost:8000
workload: {prompt_tokens: 128, output_tokens: 64}
stages:
  - search: rate  # or users
    start: 2
    max: 200
    duration: 1m  # of each step; long enough for a queue to build
gates:
  - ttft.p95 < 500ms
  - error_rate < 1%
