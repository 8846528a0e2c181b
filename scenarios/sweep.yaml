# One step for each number, which draws the curve of throughput against latency. `rate` takes a list too.
target: localhost:8000
workload: {prompt_tokens: 128, output_tokens: 64}
stages:
  - {users: [1, 2, 4, 8, 16, 32], duration: 30s}
gates:  # the highest step that meets them is reported as the capacity
  - ttft.p50 < 500ms
