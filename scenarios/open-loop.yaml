# Arrivals at set times that never wait for replies, as on a public service. Overload shows as a growing queue.
target: localhost:8000
workload: {prompt_tokens: 128, output_tokens: 64}
stages:
  - {rate: 5, duration: 30s}  # Poisson
  - {rate: 5, duration: 30s, arrivals: constant}
  - {rate: 5, duration: 30s, arrivals: gamma, burstiness: 0.3, name: bursts}
  - {rate: 1, end_rate: 20, duration: 1m, max_in_flight: 200}  # a ramp; arrivals over max_in_flight count as dropped
drain: 30s  # requests still running this long after a stage count as unfinished
gates:
  - e2e_from_schedule.p95 < 10s
